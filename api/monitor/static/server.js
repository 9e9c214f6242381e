// Requests to the pod. URLs are relative, so the page also works under a proxy's prefix.

import { $ } from "./dom.js";

const STORED = "llamarelay.key";
let asking = null;

/** Resolves once the user has entered a key, or has closed the dialog. */
export function askForKey(wasRefused) {
  asking ??= new Promise((resolve) => {
    const dialog = $("key-dialog");
    $("key-refused").hidden = !wasRefused;
    dialog.querySelector("form").onsubmit = () => sessionStorage.setItem(STORED, $("key").value.trim());
    dialog.onclose = () => {
      $("key").value = "";
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

export const hasKey = () => Boolean(sessionStorage.getItem(STORED));

function authorization() {
  if (!hasKey()) return {};
  // A header holds bytes, and the pod compares them with its key in UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED));
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

/** Throws the server's own message for an error. */
export async function request(path, { timeoutMs, ...options }) {
  for (;;) {
    const headers = { "content-type": "application/json", ...authorization() };
    const signal = timeoutMs ? AbortSignal.timeout(timeoutMs) : options.signal;
    const response = await fetch(path, { ...options, headers, signal, cache: "no-store" });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered with HTTP ${response.status}.`);
    }
    await askForKey(hasKey());
  }
}

/** Yields a chat stream's chunks, and `{ worker }` when one starts or takes over. Only [DONE] ends it cleanly. */
export async function* readStream(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith(": worker ")) yield { worker: line.slice(": worker ".length) };
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
