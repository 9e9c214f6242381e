import { element } from "./dom.js";

const CONFIRM_MS = 1500;

/** Copies the text, and says so on the button that was pressed. */
export async function copy(text, button) {
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else copyBySelection(text, button);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), CONFIRM_MS);
}

/** Plain HTTP to another machine, as on a home network, has no `navigator.clipboard`. */
function copyBySelection(text, button) {
  const field = element("textarea", { class: "unseen", readonly: true }, text);
  document.body.append(field);
  field.select();
  document.execCommand("copy");
  field.remove();
  button.focus();
}
