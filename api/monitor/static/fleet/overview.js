// The fleet's figures and charts, and the list of its models.

import { $, element, patch, setText } from "../common/dom.js";
import { sum, whole } from "../common/format.js";
import { hitRate } from "./cache.js";
import { drawChart } from "./chart.js";
import { modelView, runningOf } from "./model.js";
import { Rates, total } from "./rates.js";

const rates = { output: new Rates("generated_tokens_total"), input: new Rates("prefilled_tokens_total") };

const workersOf = (models) => models.flatMap((model) => model.workers);

// A chart is drawn in pixels, and not at all while another pane is shown.
for (const [name, series] of Object.entries(rates)) {
  const chart = $(`${name}-chart`);
  new ResizeObserver(() => series.samples.length && drawChart(chart, series.samples)).observe(chart.parentNode);
}

export function showFleet(models) {
  for (const [name, series] of Object.entries(rates)) {
    series.add(workersOf(models));
    setText($(`${name}-rate`), whole(total(series.samples.at(-1))));
    drawChart($(`${name}-chart`), series.samples);
  }
  setText($("running"), whole(sum(models, runningOf)));
  setText($("waiting"), whole(sum(models, (model) => model.waiting)));
  setText($("workers"), whole(workersOf(models).length));
  setText($("hit-rate"), hitRate(workersOf(models.filter((model) => !model.embeds))).rate);

  const none = element("p", "card quiet", "No model is known yet. Start a worker, and it appears here.");
  patch($("models"), models.length ? models.map((model) => modelView(model, rates)) : [none]);
}
