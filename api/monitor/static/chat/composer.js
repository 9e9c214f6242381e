// The box in which the next message is typed.

import { copy } from "../common/clipboard.js";
import { $ } from "../common/dom.js";
import { storedKey } from "../common/key.js";
import { continueWith, stop } from "./answer.js";
import { attachedTo, hasDraft, openCall, withReply } from "./conversation.js";
import { reporting } from "./notice.js";
import { asCurl, requestBody } from "./request.js";
import { addView, changed, state } from "./state.js";

const box = $("message");
// A phone's keyboard has no Shift+Enter, so there Enter adds a line.
const isTouch = matchMedia("(pointer: coarse)").matches;
const HINT = isTouch ? "Ask something" : "Ask something. Shift+Enter adds a line.";

function send() {
  const conversation = state.current;
  if (state.runs.has(conversation.id) || !hasDraft(conversation)) return;
  continueWith(withReply(conversation.messages, conversation.draft, attachedTo(conversation)));
  Object.assign(conversation, { draft: "", attached: [] });
  changed(conversation);
  if (!isTouch) box.focus();
}

/** The request that Send would make or, with nothing typed, the one for the last answer. */
function copyAsCurl() {
  const { settings, messages, draft } = state.current;
  const asked = messages.slice(0, messages.findLastIndex(({ role }) => role !== "assistant") + 1);
  const last = asked.length ? asked : withReply(messages, "Hello");
  const sent = hasDraft(state.current) ? withReply(messages, draft, attachedTo(state.current)) : last;
  copy(asCurl(requestBody(settings, sent), Boolean(storedKey())), $("curl"));
}

function draw() {
  const { id, messages, draft } = state.current;
  const call = openCall(messages);
  if (box.value !== draft) box.value = draft;
  box.placeholder = call ? `The result of ${call.name}` : HINT;
  // Stop has a place of its own: in that of Send, it would take the second click of a double click.
  $("send").disabled = state.runs.has(id);
  $("stop").hidden = !state.runs.has(id);
}

box.oninput = () => {
  state.current.draft = box.value;
  changed(state.current);
};
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouch) return;
  event.preventDefault();
  $("send").click();
};
$("send").onclick = reporting(send);
$("stop").onclick = () => stop(state.current);
$("curl").onclick = reporting(copyAsCurl);
addView(draw);
