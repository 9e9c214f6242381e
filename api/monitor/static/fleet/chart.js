import { patch } from "../common/dom.js";
import { whole } from "../common/format.js";
import { colourOf } from "../common/workers.js";
import { SPAN_MS, total } from "./rates.js";

const MARGIN = { left: 44, right: 4, top: 8, bottom: 18 };

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

/** The next round number whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

/** Stacks one band for each worker. */
export function drawChart(svg, samples) {
  const { width, height } = svg.getBoundingClientRect();
  if (!width) return; // Another pane is shown.
  const now = samples.at(-1).at;
  const top = ceiling(Math.max(...samples.map(total)));
  const x = (at) => width - MARGIN.right - ((now - at) / SPAN_MS) * (width - MARGIN.left - MARGIN.right);
  const y = (rate) => height - MARGIN.bottom - (rate / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].flatMap((rate) => [
    shape("line", { x1: MARGIN.left, x2: x(now), y1: y(rate), y2: y(rate) }),
    shape("text", { x: MARGIN.left - 8, y: y(rate) + 4, "text-anchor": "end" }, whole(rate)),
  ]);
  const times = [
    shape("text", { x: MARGIN.left, y: height - 2 }, `${SPAN_MS / 1000} s ago`),
    shape("text", { x: x(now), y: height - 2, "text-anchor": "end" }, "now"),
  ];

  let floor = samples.map(() => 0);
  const points = (levels) => levels.map((level, index) => `${x(samples[index].at)},${y(level)}`);
  const bands = [...new Set(samples.flatMap((sample) => [...sample.rates.keys()]))].map((worker) => {
    const roof = floor.map((level, index) => level + (samples[index].rates.get(worker) ?? 0));
    const outline = [...points(roof), ...points(floor).reverse()].join(" ");
    floor = roof;
    return shape("polygon", { points: outline, "data-colour": colourOf(worker) });
  });
  patch(svg, [...grid, ...times, ...bands]);
}
