// The open conversation's settings. Each field's `name` is its key in them.

import { $, onAction, setText } from "../common/dom.js";
import { facts } from "../common/format.js";
import { addView, changed, notify, state } from "./state.js";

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

const fields = [...$("settings").querySelectorAll("[name]")];

function set(name, value) {
  state.current.settings[name] = value;
  changed(state.current);
}

function insertExample(name) {
  const field = fields.find((candidate) => candidate.name === name);
  const before = field.value;
  field.focus();
  field.select();
  // Unlike setting `value`, this keeps Ctrl+Z working. The notice is for those with no keyboard.
  document.execCommand("insertText", false, JSON.stringify(EXAMPLES[name], null, 2));
  field.scrollTop = 0;
  if (before.trim() && before !== field.value) {
    notify({ text: `The example replaced your ${name}.`, undo: () => set(name, before) });
  }
}

function draw() {
  const { settings } = state.current;
  for (const field of fields) {
    if (field.value !== settings[field.name]) field.value = settings[field.name];
  }
  // The panel is mostly closed, and what is set in it changes every answer.
  const { system, schema, tools, maxTokens } = settings;
  const limit = maxTokens && `at most ${maxTokens} tokens`;
  setText(
    $("in-use"),
    facts(system.trim() && "system prompt", schema.trim() && "schema", tools.trim() && "tools", limit),
  );
}

$("settings").oninput = ({ target }) => set(target.name, target.value);
onAction($("settings"), { example: (button) => insertExample(button.value) });
addView(draw);
