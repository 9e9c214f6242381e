import { drawChart, SPAN_MS, total } from "./chart.js";
import { $, element, whole, workerTag } from "./dom.js";

// Workers report twice a second and the page asks once, so a rate over a single poll would flicker.
const RATE_MS = 2500;

let samples = [];

function takeSample(workers) {
  const at = performance.now();
  const counts = new Map(workers.map((worker) => [worker.id, worker.stats.generated_tokens_total]));
  const recent = samples.filter((sample, index) => at - sample.at < RATE_MS || index === samples.length - 1);
  const rates = new Map();
  for (const [id, count] of counts) {
    const before = recent.find((sample) => sample.counts.has(id));
    rates.set(id, before ? ((count - before.counts.get(id)) * 1000) / (at - before.at) : 0);
  }
  samples = [...samples.filter((sample) => at - sample.at <= SPAN_MS), { at, counts, rates }];
  return rates;
}

function gauge(used, size) {
  const bar = Object.assign(element("progress"), { max: size || 1, value: used });
  return element("td", "gauge", bar, `${whole(used)} / ${whole(size)}`);
}

function workerRow(worker, rates) {
  const state = worker.draining ? "draining" : worker.busy ? "busy" : "idle";
  return element(
    "tr",
    "",
    element("td", "", workerTag(worker.id)),
    element("td", state, state),
    gauge(worker.busy, worker.slots),
    gauge(worker.stats.kv_used_tokens, worker.stats.kv_tokens),
    element("td", "", whole(rates.get(worker.id))),
  );
}

function workerTable(workers, rates) {
  const titles = ["Worker", "State", "Slots", "KV tokens", "Tokens/s"].map((title) => element("th", "", title));
  const rows = workers.map((worker) => workerRow(worker, rates));
  return element("table", "", element("thead", "", element("tr", "", ...titles)), element("tbody", "", ...rows));
}

function modelCard(model, rates) {
  const facts = [`${whole(model.running)} running`, `${whole(model.waiting)} waiting`];
  if (model.batch_running + model.batch_waiting) facts.push(`${whole(model.batch_running)} batch lines running`);
  if (model.embeds) facts.push("embeddings");
  if (model.context) facts.push(`context ${whole(model.context)}`);
  const body = model.workers.length
    ? workerTable(model.workers, rates)
    : element("p", "quiet", "No worker is ready. Requests wait for one.");
  const head = element("div", "bar", element("h2", "", model.name), element("span", "quiet", facts.join(" · ")));
  return element("div", "card model", head, body);
}

let shown = "";

export function showFleet(models) {
  const workers = models.flatMap((model) => model.workers);
  const rates = takeSample(workers);
  $("rate").textContent = whole(total(rates));
  $("workers").textContent = whole(workers.length);
  for (const count of ["running", "waiting"]) {
    $(count).textContent = whole(models.reduce((sum, model) => sum + model[count], 0));
  }
  drawChart(samples);

  // An idle list is left alone, so that a name in it can be selected and copied.
  const state = JSON.stringify([models, [...rates]]);
  if (state === shown) return;
  shown = state;
  const none = element("p", "card quiet", "No model is known yet. Start a worker, and it appears here.");
  $("models").replaceChildren(...(models.length ? models.map((model) => modelCard(model, rates)) : [none]));
}
