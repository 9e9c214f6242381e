import { element } from "./dom.js";

const COLOURS = 8; // As many as base.css has.
const seen = new Map();

/** A worker keeps one colour in the charts, the list and the chat. The value is for `data-colour`. */
export function colourOf(worker) {
  if (!seen.has(worker)) seen.set(worker, seen.size % COLOURS);
  return seen.get(worker);
}

export const workerTag = (worker) =>
  element("span", { class: "worker", "data-colour": colourOf(worker) }, worker);
