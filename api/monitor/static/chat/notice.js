// The line above the composer: what went wrong, or what was just replaced and can be undone.

import { $, actionButton, element, onAction, patch } from "../common/dom.js";
import { Problem } from "../common/server.js";
import { addView, notify, state } from "./state.js";

const STORAGE_FULL =
  "This browser's storage is full, so new messages will not outlast a reload. Delete old chats.";

/** Wraps a handler, so that a Problem is shown to the user. */
export function reporting(handler) {
  return (...parameters) => {
    try {
      handler(...parameters);
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      notify({ text: error.message, isError: true });
    }
  };
}

function noticeView({ text, isError, undo }) {
  const dismiss = actionButton("dismiss", "×", { "aria-label": "Dismiss" });
  return element(
    "p",
    isError ? "error" : "",
    element("span", "", text),
    undo && actionButton("undo", "Undo"),
    dismiss,
  );
}

onAction($("notice"), {
  dismiss: () => notify(null),
  undo() {
    const { undo } = state.notice;
    notify(null);
    undo();
  },
});

addView(() => {
  const { notice, isStorageFull } = state;
  patch($("notice"), [notice && noticeView(notice), isStorageFull && element("p", "error", STORAGE_FULL)]);
});
