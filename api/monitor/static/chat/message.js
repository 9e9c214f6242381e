// How one message looks.

import { actionButton, element } from "../common/dom.js";
import { facts, whole } from "../common/format.js";
import { colourOf, workerTag } from "../common/workers.js";
import { wholeCalls } from "./conversation.js";
import { codeBlock, renderMarkdown } from "./markdown.js";
import { pictureView } from "./pictures.js";

const ENDINGS = {
  length: "Cut off at the token limit.",
  stopped: "Stopped.",
  null: "Unfinished: the page was closed, or another tab is receiving the rest.",
};

export function messageView(message, status) {
  return message.role === "assistant" ? answerView(message, status) : inputView(message, status);
}

function inputView({ role, name, content, pictures = [] }, { isEditing }) {
  const label = role === "tool" && element("div", "quiet", `Result of ${name}`);
  const shown = pictures.length && element("div", "pictures", ...pictures.map(pictureView));
  if (!isEditing) {
    const actions = element("div", "actions", actionButton("edit", "Edit"), actionButton("copy", "Copy"));
    return element("article", role, label, shown, content.trim() && element("div", "bubble", content), actions);
  }
  const field = element("textarea", { "aria-label": "Edited text", rows: 3 }, content);
  const actions = element(
    "div",
    "actions",
    actionButton("cancelEdit", "Cancel"),
    actionButton("resend", "Save and resend"),
  );
  return element("article", `${role} editing`, label, shown, field, actions);
}

function answerView(answer, { isRunning, wait }) {
  const isCut = !isRunning && !wholeCalls(answer).length;
  return element(
    "article",
    { class: "assistant", "aria-busy": isRunning && "true" },
    routeView(answer),
    answer.reasoning && reasoningView(answer),
    answer.content && textView(answer),
    ...answer.calls.map((call) => callView(call, isCut)),
    wait && element("p", "wait", wait),
    answer.error && element("p", "error", answer.error),
    !isRunning && ENDINGS[answer.ending] && element("p", "ending", ENDINGS[answer.ending]),
    !isRunning && footerView(answer),
  );
}

function routeView({ model, workers }) {
  const hops = workers.flatMap(({ id }, index) => [
    index && element("span", "takeover", "→ taken over by"),
    workerTag(id),
  ]);
  return element("div", "route", element("span", "", model), ...hops);
}

function reasoningView({ reasoning, content }) {
  const summary = element("summary", "", "Reasoning");
  return element(
    "details",
    { class: "reasoning", open: !content },
    summary,
    element("div", "plain", reasoning),
  );
}

// A link's URL and title with no closing bracket. The scheme tells it from code such as `calls[i](`.
const CUT_URL = /\]\(<?(?:https?|mailto):(?:[^()\n]|\([^()\n]*\))*(?:\([^()\n]*)?$/;

function textView({ content, isJson, workers }) {
  const render = isJson ? (text) => element("div", "text", codeBlock(text, "json")) : renderMarkdown;
  const node = render(content);
  if (workers.length > 1) {
    // An offset in the source becomes one on the screen by rendering the text before it.
    // A link that is cut inside its URL is closed, or the URL would render as text and match later words.
    const before = (at) => content.slice(0, at).replace(CUT_URL, "]()");
    const shown = (at) => sharedLength(render(before(at)).textContent, node.textContent);
    underline(
      node,
      workers.map(({ id, at }) => ({ id, at: shown(at) })),
    );
  }
  return node;
}

/**
 * How much of the start of `text` is in `cut`, which also shows the markup that its end left open.
 * White space is passed over, as a later blank line changes it all through a list.
 */
function sharedLength(cut, text) {
  const ends = Array.from(text.matchAll(/\S/g), ({ index }) => index + 1);
  let count = 0;
  for (const unit of cut.split("")) if (unit === text[ends[count] - 1]) count += 1;
  return ends[count - 1] ?? 0;
}

/** Wraps each worker's stretch of the text in spans of its colour. */
function underline(node, stretches) {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  let offset = 0;
  for (const text of texts) {
    const spans = stretches.map(({ id, at }, index) => {
      const end = stretches[index + 1]?.at ?? Infinity;
      const part = text.data.slice(Math.max(at - offset, 0), Math.max(end - offset, 0));
      return part && element("span", { class: "stretch", "data-colour": colourOf(id) }, part);
    });
    offset += text.length;
    if (text.data.trim()) text.replaceWith(...spans.filter(Boolean));
  }
}

function callView(call, isCut) {
  const note = isCut && element("p", "ending", "This call was cut off, and is not sent back to the model.");
  return element(
    "div",
    "call",
    element("code", "plain", element("b", "", call.name), " ", call.arguments),
    note,
  );
}

function footerView(answer) {
  const copy = answer.content && actionButton("copy", "Copy");
  const usage = answer.usage && element("span", "quiet", usageText(answer));
  return element("div", "actions", actionButton("retry", "Retry"), copy, usage);
}

function usageText({ usage, firstMs, totalMs }) {
  const cached = usage.prompt_tokens_details.cached_tokens;
  return facts(
    `${whole(usage.prompt_tokens)} tokens in${cached ? ` (${whole(cached)} cached)` : ""}`,
    `${whole(usage.completion_tokens)} out in ${(totalMs / 1000).toFixed(1)} s`,
    firstMs && `first after ${whole(firstMs)} ms`,
  );
}
