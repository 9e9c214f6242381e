// A conversation is plain data. The screen, the next request and the browser's storage are all made from it.
//
//   { version, id, updated, draft, attached, settings, messages }
//   { role: "user", content, pictures }
//   { role: "tool", content, pictures, callId, name }
//   { role: "assistant", content, reasoning, calls, model, isJson, workers, ending, error, usage,
//     firstMs, totalMs }
//
// `workers` lists `{ id, at }`: who wrote the content from which offset on. `ending` is null until the
// answer ends, and is then its finish reason, "stopped" or "failed". `pictures`, and the draft's
// `attached`, list `{ id, name }` and may be missing.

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

export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

export function newConversation(settings = DEFAULTS) {
  const id = newId();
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

export const attachedTo = (conversation) => conversation.attached ?? [];

export const picturesIn = (conversation) => [
  ...conversation.messages.flatMap(({ pictures = [] }) => pictures),
  ...attachedTo(conversation),
];

export function titleOf(conversation) {
  const text = (conversation.messages[0]?.content ?? conversation.draft).trim();
  return (text || (picturesIn(conversation)[0]?.name ?? "")).slice(0, TITLE_CHARS);
}

export const hasDraft = (conversation) => conversation.draft.trim() !== "" || attachedTo(conversation).length > 0;

export const isBlank = (conversation) => !conversation.messages.length && !hasDraft(conversation);

/** The calls of an answer that was cut short may be half written, so none of them counts. */
export const wholeCalls = (answer) => (["tool_calls", "stop"].includes(answer.ending) ? answer.calls : []);

/** The first call of the last answer that has no result yet. */
export function openCall(messages) {
  const index = messages.findLastIndex((message) => message.role !== "tool");
  if (messages[index]?.role !== "assistant") return undefined;
  return wholeCalls(messages[index])[messages.length - 1 - index];
}

/** The messages, followed by what the user has typed: the result of a call if one is open. */
export function withReply(messages, content, pictures) {
  const call = openCall(messages);
  const sender = call ? { role: "tool", callId: call.id, name: call.name } : { role: "user" };
  return [...messages, { ...sender, content, pictures }];
}
