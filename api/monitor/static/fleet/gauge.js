import { element } from "../common/dom.js";
import { whole } from "../common/format.js";

export function gauge(label, used, limit, format = whole) {
  const bar = element("progress", { max: limit || 1, value: used, "aria-label": label });
  return element(
    "div",
    "gauge",
    element("span", "", label),
    element("span", "", `${format(used)} / ${format(limit)}`),
    bar,
  );
}
