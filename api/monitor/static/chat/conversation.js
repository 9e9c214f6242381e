// A conversation is plain data. The screen, the next request and the browser's storage are all made from it.
//
//   { version, id, updated, draft, settings, messages }
//   { role: "user", content }
//   { role: "tool", content, callId, name }
//   { role: "assistant", content, reasoning, calls, model, isJson, workers, ending, error, usage,
//     firstMs, totalMs }
//
// `workers` lists `{ id, at }`: who wrote the content from which offset on. `ending` is null until the
// answer ends, and is then its finish reason, "stopped" or "failed".

export const VERSION = 1;
const TITLE_CHARS = 80;

/** As the fields of the form hold them. An empty one is left to the server. */
const DEFAULTS = {
  model: "",
  system: "",
  schema: "",
  tools: "",
  toolChoice: "auto",
  temperature: "0.7",
  maxTokens: "",
  effort: "",
};

export function newConversation(settings = DEFAULTS) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  return { version: VERSION, id, updated: Date.now(), draft: "", settings: { ...settings }, messages: [] };
}

export function newAnswer(model, isJson) {
  return {
    role: "assistant",
    content: "",
    reasoning: "",
    calls: [],
    model,
    isJson,
    workers: [],
    ending: null,
  };
}

export const titleOf = ({ messages, draft }) => (messages[0]?.content ?? draft).trim().slice(0, TITLE_CHARS);

export const isBlank = ({ messages, draft }) => !messages.length && !draft.trim();

/** The calls of an answer that was cut short may be half written, so none of them counts. */
export const wholeCalls = (answer) => (["tool_calls", "stop"].includes(answer.ending) ? answer.calls : []);

/** The first call of the last answer that has no result yet. */
export function openCall(messages) {
  const index = messages.findLastIndex((message) => message.role !== "tool");
  if (messages[index]?.role !== "assistant") return undefined;
  return wholeCalls(messages[index])[messages.length - 1 - index];
}

/** The messages, followed by what the user has typed: the result of a call if one is open. */
export function withReply(messages, content) {
  const call = openCall(messages);
  return [
    ...messages,
    call ? { role: "tool", content, callId: call.id, name: call.name } : { role: "user", content },
  ];
}
