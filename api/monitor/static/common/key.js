// The API key, and the dialog that asks for it. Only this tab keeps the key.

import { element } from "./dom.js";

const STORED = "llamarelay.key";

const field = element("input", {
  type: "password",
  "aria-label": "API key",
  autocomplete: "off",
  required: true,
});
const refusal = element("p", { class: "error", role: "alert" }, "That key was refused.");
const forget = element("button", { type: "button" }, "Forget key");
const cancel = element("button", { type: "button" }, "Cancel");
const form = element(
  "form",
  { method: "dialog" },
  element("h2", { id: "key-title" }, "This server needs an API key"),
  element("p", "quiet", "It is kept in this tab until you close it."),
  field,
  refusal,
  element("div", "buttons", forget, cancel, element("button", "primary", "Connect")),
);
const dialog = element("dialog", { class: "card", "aria-labelledby": "key-title" }, form);
document.body.append(dialog);

form.onsubmit = () => sessionStorage.setItem(STORED, field.value.trim());
cancel.onclick = () => dialog.close();
forget.onclick = () => {
  sessionStorage.removeItem(STORED);
  dialog.close();
};

export const storedKey = () => sessionStorage.getItem(STORED);

let asking = null;

/** Resolves to whether the user gave a key. Callers that ask at the same time share one dialog. */
export function askForKey({ wasRefused = false } = {}) {
  asking ??= new Promise((resolve) => {
    let isGiven = false;
    refusal.hidden = !wasRefused;
    forget.hidden = !storedKey();
    form.addEventListener("submit", () => (isGiven = true), { once: true });
    dialog.onclose = () => {
      field.value = "";
      asking = null;
      resolve(isGiven);
    };
    dialog.showModal();
  });
  return asking;
}

export function authorization() {
  if (!storedKey()) return {};
  // A header holds bytes, and the pod compares them with its key in UTF-8.
  const bytes = new TextEncoder().encode(storedKey());
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}
