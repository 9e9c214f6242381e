// The pictures of the next message: chosen, pasted or dropped.

import { $, actionButton, element, onAction, patch } from "../common/dom.js";
import { Problem } from "../common/server.js";
import { attachedTo } from "./conversation.js";
import { keep, pictureView, signatureOf } from "./pictures.js";
import { addView, changed, notify, state } from "./state.js";

const BLIND = "This model cannot see pictures.";

let drawn = "";

/** Of a model that no worker has read yet, nothing is known. */
function maySee() {
  const model = state.fleet.models.find(({ name }) => name === state.current.settings.model);
  return !model?.context || model.sees;
}

async function attach(files) {
  const conversation = state.current;
  notify(maySee() ? null : { text: BLIND, isError: true });
  for (const file of maySee() ? files : []) {
    try {
      const picture = await keep(file);
      conversation.attached = [...attachedTo(conversation), picture];
      changed(conversation);
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      notify({ text: error.message, isError: true });
    }
  }
}

function attachmentView(picture) {
  const remove = actionButton("detach", "×", { value: picture.id, "aria-label": `Remove ${picture.name}` });
  return element("li", "", pictureView(picture), remove);
}

function draw() {
  const attached = attachedTo(state.current);
  $("attach").disabled = !maySee();
  $("attach").title = maySee() ? "You can also paste or drop one." : BLIND;
  const signature = signatureOf(attached);
  if (signature !== drawn) patch($("attached"), attached.map(attachmentView));
  drawn = signature;
}

onAction($("attached"), {
  detach(button) {
    state.current.attached = attachedTo(state.current).filter(({ id }) => id !== button.value);
    changed(state.current);
  },
});
$("attach").onclick = () => $("files").click();
$("files").onchange = ({ target }) => {
  attach([...target.files]);
  target.value = ""; // Or choosing the same file again would be no change.
  $("message").focus();
};
$("message").onpaste = (event) => {
  // What is copied from a spreadsheet comes as text, and as a picture of that text.
  if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/plain")) return;
  event.preventDefault();
  attach([...event.clipboardData.files]);
};
// On the whole page, as a drop that misses would make the browser leave for the file.
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
};
addView(draw);
