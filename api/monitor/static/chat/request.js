// From a conversation to the body of a Chat Completions request.

import { Problem } from "../common/server.js";
import { wholeCalls } from "./conversation.js";
import { urlOf } from "./pictures.js";

export const PATH = "v1/chat/completions";

export function requestBody(settings, messages) {
  if (!settings.model) throw new Problem("No model for chat is known yet.");
  const schema = jsonField("schema", settings.schema);
  const tools = jsonField("tools", settings.tools);
  if (Array.isArray(tools) && tools.some((tool) => tool?.type === "custom"))
    throw new Problem("This page takes only tools of the type function.");
  const system = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
  // A call that is always required would never let the model say what it has learned.
  const hasCalled = settings.toolChoice === "required" && messages.at(-1)?.role === "tool";
  return {
    model: settings.model,
    messages: [...system, ...messages.flatMap(wireMessages)],
    temperature: numberField(settings.temperature),
    max_tokens: numberField(settings.maxTokens),
    reasoning_effort: settings.effort || undefined,
    response_format:
      schema === undefined ? undefined : { type: "json_schema", json_schema: { name: "answer", schema } },
    tools,
    tool_choice: tools && (hasCalled ? "auto" : settings.toolChoice),
  };
}

/** The key is named and not included, as commands get pasted into chats and tickets. */
export function asCurl(body, needsKey) {
  const words = [
    `curl -sS '${new URL(PATH, location.href).href.replaceAll("'", "%27")}'`,
    needsKey && '-H "Authorization: Bearer $API_KEY"',
    "-H 'Content-Type: application/json'",
    "--data-binary @- <<'JSON'",
  ];
  return `${words.filter(Boolean).join(" \\\n  ")}\n${JSON.stringify(body, null, 2)}\nJSON\n`;
}

/** An answer is sent as far as it got. One that failed before its first token is no turn at all. */
function wireMessages(message) {
  const { role, content } = message;
  if (role === "user") return [{ role, content: wireContent(message) }];
  if (role === "tool") return [{ role, content: wireContent(message), tool_call_id: message.callId }];
  const calls = wholeCalls(message).map(({ id, ...call }) => ({ id, type: "function", function: call }));
  if (!content && !message.reasoning && !calls.length) return [];
  const reasoning = message.reasoning || undefined;
  return [{ role, content, reasoning_content: reasoning, tool_calls: calls.length ? calls : undefined }];
}

/** A picture that the browser has lost is left out, as it is on the screen. */
function wireContent({ content, pictures = [] }) {
  const urls = pictures.map(urlOf).filter((url) => url !== null);
  if (urls.includes(undefined)) throw new Problem("The pictures are still being read. Try again.");
  if (!urls.length) return content;
  const parts = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  return content.trim() ? [...parts, { type: "text", text: content }] : parts;
}

function jsonField(name, text) {
  try {
    return text.trim() ? JSON.parse(text.trim()) : undefined;
  } catch (error) {
    throw new Problem(`The ${name} field is not valid JSON: ${error.message}`);
  }
}

const numberField = (text) => (text === "" ? undefined : Number(text));
