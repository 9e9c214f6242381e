// This key's batches: those under way, and the last few that have ended.

import { $, element, patch } from "../common/dom.js";
import { facts, whole } from "../common/format.js";
import { gauge } from "./gauge.js";

const ENDINGS = { completed: "good", failed: "error", expired: "warning", cancelled: "" };
const ENDED_SHOWN = 3;

export function showBatches(batches) {
  const hasEnded = (batch) => batch.status in ENDINGS;
  const shown = [
    ...batches.filter((batch) => !hasEnded(batch)),
    ...batches.filter(hasEnded).slice(0, ENDED_SHOWN),
  ];
  $("batches").hidden = !shown.length;
  patch($("batch-list"), shown.map(batchView));
}

function batchView({ id, status, model, endpoint, errors, request_counts: { total, completed, failed } }) {
  const badge = element("span", `badge ${ENDINGS[status] ?? "good"}`, status.replace("_", " "));
  const problem = errors?.data[0];
  return element(
    "div",
    "row",
    element("div", "bar", element("code", "", id), badge),
    element("p", "quiet", facts(model, endpoint, failed && `${whole(failed)} failed`)),
    total && gauge("Lines", completed + failed, total),
    problem &&
      element("p", "error", problem.line ? `Line ${problem.line}: ${problem.message}` : problem.message),
  );
}
