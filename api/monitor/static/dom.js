export const $ = (id) => document.getElementById(id);

/** Strings among the children become text nodes. Nothing on this page is ever parsed as markup. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export const whole = (number) => Math.round(number).toLocaleString("en");

const HUES = [172, 28, 258, 330, 205, 88, 300, 52];
const colours = new Map();

/** A worker keeps one colour in the chart, the list and the playground. */
export function colourOf(worker) {
  if (!colours.has(worker)) colours.set(worker, `hsl(${HUES[colours.size % HUES.length]} 68% var(--shade))`);
  return colours.get(worker);
}

export function workerTag(worker) {
  const tag = element("span", "worker", worker);
  tag.style.setProperty("--colour", colourOf(worker));
  return tag;
}
