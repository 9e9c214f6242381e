// One model's card: its state, its queue and its workers.

import { element } from "../common/dom.js";
import { facts, size, whole } from "../common/format.js";
import { workerTag } from "../common/workers.js";
import { hitRate } from "./cache.js";
import { gauge } from "./gauge.js";

export const isLoaded = (model) => model.workers.some((worker) => !worker.draining);

export const canAnswer = (model) => isLoaded(model) || model.loadable;

export const runningOf = (model) => model.running + model.batch_running;

export function stateOf(model) {
  if (isLoaded(model)) return "loaded";
  if (model.loadable) return "not loaded";
  return model.workers.length ? "draining" : "no worker";
}

export const toneOf = (model) => (isLoaded(model) ? "good" : model.loadable ? "idle" : "warning");

export function modelView(model, rates) {
  const badge = element("span", `badge ${toneOf(model)}`, stateOf(model));
  const cache = !model.embeds && hitRate(model.workers);
  const ofBatches = model.batch_running ? ` (${whole(model.batch_running)} of batches)` : "";
  const summary = facts(
    model.reranks ? "reranker" : model.embeds && "embeddings",
    model.sees && "sees pictures",
    model.context && `context ${whole(model.context)}`,
    `${whole(runningOf(model))} running${ofBatches}`,
    `${whole(model.waiting)} waiting`,
  );
  return element(
    "div",
    "card model",
    element("div", "bar", element("h2", "", model.name), badge),
    element("p", "quiet", summary),
    cache.tiers && element("p", "quiet", `Cache hits ${cache.rate}: ${cache.tiers}`),
    !model.workers.length &&
      !model.loadable &&
      element("p", "quiet", "No worker is ready. Requests wait for one."),
    ...model.workers.map((worker) => workerView(worker, model, rates)),
  );
}

function workerView(worker, model, { input, output }) {
  const { stats } = worker;
  // A short job begins and ends between two polls, and shows only in the counters.
  const isBusy = worker.busy || input.of(worker) || output.of(worker);
  const state = worker.draining ? "draining" : isBusy ? "busy" : "idle";
  const devices = Object.entries(stats.devices ?? {}).map(([name, layers]) => `${layers} on ${name}`);
  const speed = facts(`${whole(input.of(worker))} in`, !model.embeds && `${whole(output.of(worker))} out`);
  return element(
    "div",
    "row",
    element(
      "div",
      "bar",
      workerTag(worker.id),
      element("span", `state ${state}`, state),
      element("span", "speed", speed),
    ),
    devices.length && element("p", "quiet", `Layers: ${devices.join(", ")}`),
    element(
      "div",
      "gauges",
      gauge("Slots", worker.busy, worker.slots),
      stats.kv_tokens && gauge("KV tokens", stats.kv_used_tokens, stats.kv_tokens),
      stats.ram_limit_bytes && gauge("RAM cache", stats.ram_bytes, stats.ram_limit_bytes, size),
      stats.disk_limit_bytes && gauge("Disk cache", stats.disk_bytes, stats.disk_limit_bytes, size),
    ),
  );
}
