// Conversations in localStorage. Each has a key of its own, so that tabs do not overwrite each other's.

import { VERSION } from "./conversation.js";

const PREFIX = "llamarelay.chat.";
const OPEN = "llamarelay.open";

/** A record that is damaged, or of a newer page, is left where it is. */
function parse(text) {
  try {
    const conversation = JSON.parse(text);
    return conversation.version === VERSION ? conversation : null;
  } catch {
    return null;
  }
}

export function readAll() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  return keys.map((key) => parse(localStorage.getItem(key))).filter(Boolean);
}

/** Returns whether there was room. */
export function write(conversation) {
  try {
    localStorage.setItem(PREFIX + conversation.id, JSON.stringify(conversation));
    return true;
  } catch (error) {
    if (error.name !== "QuotaExceededError") throw error;
    return false;
  }
}

export const erase = (id) => localStorage.removeItem(PREFIX + id);

export const readOpenId = () => sessionStorage.getItem(OPEN);
export const writeOpenId = (id) => sessionStorage.setItem(OPEN, id);

/** The listener gets an id, and the conversation or, if it was deleted, null. */
export function onOtherTab(listener) {
  addEventListener("storage", ({ key, newValue }) => {
    if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length), parse(newValue));
  });
}
