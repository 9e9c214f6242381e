// All that the chat knows. Whoever changes it calls `changed` or `redraw`, which draws every view anew.

import { throttled } from "../common/dom.js";
import { isBlank, newConversation } from "./conversation.js";
import * as storage from "./storage.js";

const SAVE_MS = 300;

export const state = {
  conversations: new Map(storage.readAll().map((conversation) => [conversation.id, conversation])),
  /** The conversation on the screen. */
  current: null,
  /** By conversation id, the answer that is arriving: `{ answer, controller, joinedAt }`. */
  runs: new Map(),
  /** The message that the user is rewriting. */
  editing: null,
  /** `{ text, isError, undo }`, about the last thing that the user did in this conversation. */
  notice: null,
  /** The last reply of /status, and when it was asked for. */
  fleet: { models: [], askedAt: 0 },
  /** Whether the model has been checked against the fleet since this conversation was opened. */
  isModelSettled: false,
  isStorageFull: false,
};

const views = [];
const unsaved = new Set();
const saveSoon = throttled(save, SAVE_MS);

export const addView = (view) => views.push(view);

export function redraw() {
  for (const view of views) view();
}

export function changed(conversation) {
  unsaved.add(conversation.id);
  saveSoon();
  redraw();
}

export function notify(notice) {
  state.notice = notice;
  redraw();
}

export const newestFirst = () => [...state.conversations.values()].sort((a, b) => b.updated - a.updated);

export function open(conversation) {
  const left = state.current;
  if (left && left !== conversation && isBlank(left)) forget(left);
  const isNew = !state.conversations.has(conversation.id);
  state.conversations.set(conversation.id, conversation);
  Object.assign(state, { current: conversation, editing: null, notice: null, isModelSettled: false });
  storage.writeOpenId(conversation.id);
  // Saving one that is only looked at could overwrite what another tab is adding to it.
  if (isNew) changed(conversation);
  else redraw();
}

export function forget({ id }) {
  state.conversations.delete(id);
  unsaved.delete(id);
  storage.erase(id);
  saveSoon(); // There may be room now for one that did not fit.
}

function save() {
  for (const id of unsaved) {
    const conversation = state.conversations.get(id);
    if (!conversation || storage.write(conversation)) unsaved.delete(id);
  }
  if (state.isStorageFull === unsaved.size > 0) return;
  state.isStorageFull = unsaved.size > 0;
  redraw();
}

/** Takes over another tab's change, as far as that undoes nothing in this tab. */
function adopt(id, theirs) {
  if (state.runs.has(id)) return;
  if (unsaved.has(id)) {
    // This tab's next save would otherwise cut off the answer that the other has received meanwhile.
    const own = state.conversations.get(id);
    if (own && theirs?.updated > own.updated)
      Object.assign(own, { messages: theirs.messages, updated: theirs.updated });
  } else if (id !== state.current.id) {
    if (theirs) state.conversations.set(id, theirs);
    else state.conversations.delete(id);
  } else if (theirs) {
    Object.assign(state.current, theirs);
  } else {
    Object.assign(state.current, { messages: [], draft: "", attached: [] });
  }
  redraw();
}

storage.onOtherTab(adopt);
addEventListener("pagehide", save);
// A phone may end a page in the background with no `pagehide`.
document.addEventListener("visibilitychange", save);

state.current = state.conversations.get(storage.readOpenId()) ?? newestFirst()[0] ?? newConversation();
state.conversations.set(state.current.id, state.current);
storage.writeOpenId(state.current.id);
