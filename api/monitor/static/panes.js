// A narrow screen shows one pane at a time. A wide one shows all three, and has no tabs.

import { $ } from "./common/dom.js";

export function showPane(name) {
  document.body.dataset.pane = name;
  for (const tab of $("tabs").children) tab.setAttribute("aria-pressed", tab.value === name);
}

for (const tab of $("tabs").children) tab.onclick = () => showPane(tab.value);
