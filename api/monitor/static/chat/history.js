// The list of conversations.

import { $, actionButton, element, onAction, patch } from "../common/dom.js";
import { showPane } from "../panes.js";
import { stop } from "./answer.js";
import { isBlank, newConversation, titleOf } from "./conversation.js";
import { addView, forget, newestFirst, notify, open, redraw, state } from "./state.js";

function matches({ messages, draft }, words) {
  return [draft, ...messages.map(({ content }) => content)].some((text) =>
    text.toLowerCase().includes(words),
  );
}

function entryView(conversation) {
  const title = titleOf(conversation);
  const hint = new Date(conversation.updated).toLocaleString();
  return element(
    "li",
    {
      "data-id": conversation.id,
      "aria-current": conversation === state.current && "true",
      class: state.runs.has(conversation.id) && "running",
    },
    actionButton("open", title, { class: "title", title: hint }),
    actionButton("remove", "×", { "aria-label": `Delete “${title}”` }),
  );
}

function draw() {
  const words = $("search").value.trim().toLowerCase();
  const listed = newestFirst().filter((each) => !isBlank(each) && (!words || matches(each, words)));
  const none = element("li", "quiet", words ? "No chat holds that." : "Your chats are kept in this browser.");
  patch($("conversations"), listed.length ? listed.map(entryView) : [none]);
}

const conversationOf = (button) => state.conversations.get(button.closest("li").dataset.id);

function show(conversation) {
  showPane("chat");
  open(conversation);
}

function remove(conversation) {
  stop(conversation);
  if (conversation === state.current) open(newConversation(conversation.settings));
  forget(conversation);
  showPane("chat"); // The way to undo is there.
  notify({ text: `Deleted “${titleOf(conversation)}”.`, undo: () => open(conversation) });
}

onAction($("conversations"), {
  open: (button) => show(conversationOf(button)),
  remove: (button) => remove(conversationOf(button)),
});
$("search").oninput = redraw;
$("new-chat").onclick = () => {
  show(newConversation(state.current.settings));
  $("message").focus();
};
addView(draw);
