// The open conversation's messages, and what can be done with each.

import { copy } from "../common/clipboard.js";
import { $, onAction, patchNode } from "../common/dom.js";
import { continueWith, stop } from "./answer.js";
import { messageView } from "./message.js";
import { waitOf } from "./models.js";
import { reporting } from "./notice.js";
import { signatureOf } from "./pictures.js";
import { addView, changed, redraw, state } from "./state.js";

const NEAR_END_PX = 40;

const log = $("transcript");
/** What each article was drawn from. Only those that differ have their Markdown rendered again. */
let drawn = { id: null, sources: [] };

function draw() {
  const { id, messages } = state.current;
  const run = state.runs.get(id);
  const isNewTurn = id !== drawn.id || messages.length > drawn.sources.length;
  const follows = isNewTurn || log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
  if (id !== drawn.id) log.replaceChildren();
  const sources = messages.map((message, index) => {
    const isRunning = message === run?.answer;
    const status = { isRunning, wait: isRunning && waitOf(run), isEditing: message === state.editing };
    const source = JSON.stringify([message, status, signatureOf(message.pictures)]);
    const article = log.children[index];
    if (!article) log.append(messageView(message, status));
    else if (source !== drawn.sources[index]) patchNode(article, messageView(message, status));
    return source;
  });
  while (log.children.length > messages.length) log.lastChild.remove();
  if (follows && (isNewTurn || sources.at(-1) !== drawn.sources.at(-1))) log.scrollTop = log.scrollHeight;
  drawn = { id, sources };
}

const indexOf = (node) => [...log.children].indexOf(node.closest("article"));
const messageOf = (node) => state.current.messages[indexOf(node)];

/** Goes on from an earlier point. What came after it can be brought back. */
function branch(messages, text) {
  const conversation = state.current;
  const before = conversation.messages;
  continueWith(messages);
  const undo = () => {
    stop(conversation);
    conversation.messages = before;
    changed(conversation);
  };
  state.notice = { text, undo };
  changed(conversation);
}

function edit(message) {
  state.editing = message;
  redraw();
  const field = log.querySelector("textarea");
  (field ?? $("message")).focus();
  field?.setSelectionRange(field.value.length, field.value.length);
}

const resend = reporting((node) => {
  const content = log.querySelector("textarea").value;
  if (!content.trim() && !messageOf(node).pictures?.length) return;
  const earlier = state.current.messages.slice(0, indexOf(node));
  branch([...earlier, { ...messageOf(node), content }], "The message and what followed it were replaced.");
});

onAction(log, {
  copy: (button) => copy(messageOf(button).content, button),
  copyCode: (button) => copy(button.closest("figure").querySelector("code").textContent, button),
  edit: (button) => edit(messageOf(button)),
  cancelEdit: () => edit(null),
  resend,
  retry: reporting((button) =>
    branch(state.current.messages.slice(0, indexOf(button)), "The answer was replaced."),
  ),
});

log.onkeydown = (event) => {
  if (!event.target.matches("textarea") || event.isComposing) return;
  if (event.key === "Escape") edit(null);
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) resend(event.target);
};

addView(draw);
