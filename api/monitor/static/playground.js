import { Answer } from "./answer.js";
import { $, element } from "./dom.js";
import { readStream, request } from "./server.js";

const EXAMPLES = {
  schema: {
    type: "object",
    properties: { city: { type: "string" }, population: { type: "integer" } },
    required: ["city", "population"],
    additionalProperties: false,
  },
  tools: [
    {
      type: "function",
      function: {
        name: "get_weather",
        description: "The current weather in a city",
        parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
      },
    },
  ],
};

let history = [];
let running = null;

export function offerModels(names) {
  const select = $("model");
  if (JSON.stringify(names) === JSON.stringify([...select.options].map((option) => option.value))) return;
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

function jsonField(id) {
  const text = $(id).value.trim();
  try {
    return text ? JSON.parse(text) : undefined;
  } catch (error) {
    $("options").open = true;
    throw new Error(`The ${id} field is not valid JSON: ${error.message}`);
  }
}

const numberField = (id) => ($(id).value === "" ? undefined : $(id).valueAsNumber);

/** All of the request but its messages. */
function readOptions() {
  if (!$("model").value) throw new Error("No model for chat is known yet.");
  const [schema, tools] = [jsonField("schema"), jsonField("tools")];
  const hasResults = openCall() && $("tool-choice").value === "required";
  return {
    model: $("model").value,
    temperature: numberField("temperature"),
    max_tokens: numberField("max-tokens"),
    response_format: schema === undefined ? undefined : { type: "json_schema", json_schema: { name: "answer", schema } },
    tools,
    // A call that is always required would never let the model say what it has learned.
    tool_choice: tools && (hasResults ? "auto" : $("tool-choice").value),
    stream: true,
    stream_options: { include_usage: true },
  };
}

/** The first call of the last answer that the user has not yet given a result for. */
function openCall() {
  const answer = history.findLastIndex((message) => message.role !== "tool");
  const results = history.length - 1 - answer;
  return history[answer]?.tool_calls?.[results];
}

function showComposer() {
  const call = openCall();
  $("message").placeholder = call ? `The result of ${call.function.name}` : "Ask something. Shift+Enter adds a line.";
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

/** Follow the end of the transcript, unless the user has scrolled away from it. */
function following(change) {
  const log = $("transcript");
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** Returns the answer's message, or nothing if it failed or was stopped. */
async function generate(options, signal) {
  const answer = new Answer({ isJson: Boolean(options.response_format) });
  const system = $("system").value.trim() ? [{ role: "system", content: $("system").value }] : [];
  const body = JSON.stringify({ ...options, messages: [...system, ...history] });
  following(() => $("transcript").append(answer.node));
  try {
    const response = await request("v1/chat/completions", { method: "POST", body, signal });
    for await (const chunk of readStream(response)) following(() => answer.add(chunk));
    return answer.message;
  } catch (error) {
    const reason = error.name === "Error" ? error.message : "The connection to the server failed.";
    following(() => answer.fail(signal.aborted ? "Stopped." : reason));
  }
}

async function send() {
  const content = $("message").value;
  if (running || !content.trim()) return;
  const [options, call, conversation] = [readOptions(), openCall(), history];
  history.push(call ? { role: "tool", tool_call_id: call.id, content } : { role: "user", content });
  $("transcript").append(element("article", call ? "user code" : "user", content));
  $("transcript").scrollTop = $("transcript").scrollHeight;
  $("message").value = "";
  if (!openCall()) {
    running = new AbortController();
    showComposer();
    const message = await generate(options, running.signal);
    running = null;
    if (message) {
      conversation.push(message);
    } else if (conversation === history) {
      history.pop(); // A turn with no answer is taken back, so that it can be sent again.
      $("message").value ||= content;
    }
  }
  showComposer();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  $("problem").hidden = true;
  send().catch((error) => Object.assign($("problem"), { hidden: false, textContent: error.message }));
};
$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => running?.abort();
$("clear").onclick = () => {
  running?.abort();
  history = [];
  $("transcript").replaceChildren();
  showComposer();
};
for (const [id, example] of Object.entries(EXAMPLES)) {
  $(`${id}-example`).onclick = () => ($(id).value = JSON.stringify(example, null, 2));
}
showComposer();
