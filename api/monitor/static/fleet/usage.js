// Usage by named key. /metrics holds it: all keys' for an admin, and otherwise the caller's own.

import { $, element, patch } from "../common/dom.js";
import { whole } from "../common/format.js";

const SERIES = /^llamarelay_key_(\w+)_total\{key=(".*")\} (\S+)$/gm;
const COLUMNS = ["requests", "prompt_tokens", "completion_tokens"];

export function showUsage(metrics) {
  const keys = new Map();
  for (const [, counter, label, value] of metrics.matchAll(SERIES)) {
    const name = JSON.parse(label); // Prometheus escapes a label as JSON does.
    keys.set(name, { ...keys.get(name), [counter]: Number(value) });
  }
  $("usage").hidden = !keys.size;
  patch(
    $("usage-rows"),
    [...keys].map(([name, counts]) => rowView(name, counts)),
  );
}

function rowView(name, counts) {
  const cells = COLUMNS.map((counter) => element("td", "", whole(counts[counter])));
  return element("tr", "", element("th", { scope: "row" }, name), ...cells);
}
