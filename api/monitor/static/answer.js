import { colourOf, element, whole, workerTag } from "./dom.js";

const ENDINGS = { length: "cut off at the token limit" };

/** One streamed answer: its place in the transcript, and the message that it adds to the conversation. */
export class Answer {
  message = { role: "assistant", content: "" };
  #route = element("div", "route", "Waiting for a worker");
  #thoughts = element("div");
  #reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), this.#thoughts);
  #text = element("div", "text");
  #calls = element("div");
  #footer = element("div", "quiet");
  node = element("article", "assistant", this.#route, this.#reasoning, this.#text, this.#calls, this.#footer);

  #stretch = null;
  #began = performance.now();
  #firstToken = null;
  #finish = null;

  constructor({ isJson }) {
    Object.assign(this.#reasoning, { hidden: true, open: true });
    this.#text.classList.toggle("code", isJson);
  }

  add(chunk) {
    if (chunk.worker) this.#moveTo(chunk.worker);
    if (chunk.usage) this.#sumUp(chunk.usage);
    for (const { delta, finish_reason } of chunk.choices ?? []) {
      if (delta.content || delta.reasoning_content || delta.tool_calls) this.#firstToken ??= performance.now();
      if (delta.reasoning_content) this.#addReasoning(delta.reasoning_content);
      if (delta.content) this.#addText(delta.content);
      for (const piece of delta.tool_calls ?? []) this.#addToCall(piece);
      this.#finish = finish_reason ?? this.#finish;
    }
  }

  fail(reason) {
    if (!this.#stretch) this.#route.remove();
    this.#footer.className = "error";
    this.#footer.textContent = reason;
  }

  /** Each worker's stretch of the text is underlined in its colour once there is more than one. */
  #moveTo(worker) {
    if (this.#stretch) {
      this.#route.append(element("span", "takeover", "→ taken over by"), workerTag(worker));
      this.#text.classList.add("relayed");
    } else {
      this.#route.replaceChildren(workerTag(worker));
    }
    this.#stretch = element("span");
    this.#stretch.style.setProperty("--colour", colourOf(worker));
    this.#text.append(this.#stretch);
  }

  #addReasoning(text) {
    this.message.reasoning_content = (this.message.reasoning_content ?? "") + text;
    this.#reasoning.hidden = false;
    this.#thoughts.append(text);
  }

  #addText(text) {
    this.message.content += text;
    this.#stretch.append(text);
  }

  #addToCall({ index, id, function: piece }) {
    const calls = (this.message.tool_calls ??= []);
    if (id) {
      calls[index] = { id, type: "function", function: { name: piece.name, arguments: "" } };
      this.#calls.append(element("div", "call code", element("b", "", piece.name), " "));
    }
    calls[index].function.arguments += piece.arguments;
    this.#calls.children[index].append(piece.arguments);
  }

  #sumUp(usage) {
    const cached = usage.prompt_tokens_details.cached_tokens;
    const facts = [
      `${whole(usage.prompt_tokens)} tokens in${cached ? ` (${whole(cached)} cached)` : ""}`,
      `${whole(usage.completion_tokens)} out in ${((performance.now() - this.#began) / 1000).toFixed(1)} s`,
      this.#firstToken && `first after ${whole(this.#firstToken - this.#began)} ms`,
      ENDINGS[this.#finish],
    ];
    this.#footer.textContent = facts.filter(Boolean).join(" · ");
  }
}
