// Requests to the pod. URLs are relative, so the pages also work under a proxy's prefix.

import { askForKey, authorization, storedKey } from "./key.js";

const TIMEOUT_MS = 10_000;

/** An error whose message is meant for the user. */
export class Problem extends Error {}

export class KeyNeeded extends Problem {
  message = "An API key is needed.";
}

/** Throws the server's own message for an error. With `asks`, a 401 asks for a key and tries again. */
async function request(path, { asks, body, signal }) {
  for (;;) {
    const key = storedKey();
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "content-type": "application/json", ...authorization() },
      body: JSON.stringify(body),
      signal: signal ?? AbortSignal.timeout(TIMEOUT_MS),
      cache: "no-store",
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const reply = await response.json().catch(() => null);
      throw new Problem(reply?.error?.message ?? `The server answered with HTTP ${response.status}.`);
    }
    if (key !== storedKey()) continue;
    if (!asks || !(await askForKey({ wasRefused: Boolean(key) }))) throw new KeyNeeded();
  }
}

export const getJson = async (path, { asks = false } = {}) => (await request(path, { asks })).json();

export const getText = async (path) => (await request(path, {})).text();

/** Yields a stream's chunks, and `{ worker }` when one starts or takes over. Only [DONE] ends it well. */
export async function* stream(path, body, signal) {
  const response = await request(path, { asks: true, body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Problem("The connection ended before the answer did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith(": worker ")) yield { worker: line.slice(": worker ".length) };
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Problem(chunk.error.message);
      yield chunk;
    }
  }
}
