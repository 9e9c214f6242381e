// Asks for an answer, and folds its stream into the conversation.

import { throttled } from "../common/dom.js";
import { Problem, stream } from "../common/server.js";
import { newAnswer, openCall } from "./conversation.js";
import { PATH, requestBody } from "./request.js";
import { changed, state } from "./state.js";

// Each drawing renders the answer's Markdown anew, which is too much work for every token.
const DRAW_MS = 60;

/**
 * Makes `messages` the open conversation's, and has the model answer unless a call still lacks its result.
 * If the settings make no request, this throws a Problem and changes nothing.
 */
export function continueWith(messages) {
  const conversation = state.current;
  const body = requestBody(conversation.settings, messages);
  stop(conversation);
  Object.assign(conversation, { messages, updated: Date.now() });
  Object.assign(state, { editing: null, notice: null, isModelSettled: true });
  if (!openCall(messages)) receive(conversation, body);
}

export function stop(conversation) {
  const run = state.runs.get(conversation.id);
  if (run) end(conversation, run, { ending: "stopped" });
}

async function receive(conversation, body) {
  const answer = newAnswer(body.model, Boolean(body.response_format));
  const run = {
    answer,
    controller: new AbortController(),
    began: performance.now(),
    joinedAt: null,
    finish: null,
  };
  const { signal } = run.controller;
  const drawSoon = throttled(() => changed(conversation), DRAW_MS);
  conversation.messages.push(answer);
  state.runs.set(conversation.id, run);
  try {
    for await (const chunk of stream(
      PATH,
      { ...body, stream: true, stream_options: { include_usage: true } },
      signal,
    )) {
      signal.throwIfAborted();
      fold(run, chunk);
      drawSoon();
    }
    end(conversation, run, { ending: run.finish });
  } catch (error) {
    const reason = error instanceof Problem ? error.message : "The connection to the server failed.";
    end(conversation, run, { ending: "failed", error: reason });
  }
}

function end(conversation, run, outcome) {
  if (state.runs.get(conversation.id) !== run) return;
  state.runs.delete(conversation.id);
  run.controller.abort();
  Object.assign(run.answer, outcome, { totalMs: performance.now() - run.began });
  conversation.updated = Date.now();
  changed(conversation);
}

function fold(run, { worker, usage, choices = [] }) {
  const { answer } = run;
  if (worker) {
    run.joinedAt = performance.now();
    // A worker that takes its own job up again is no takeover.
    if (worker !== answer.workers.at(-1)?.id) answer.workers.push({ id: worker, at: answer.content.length });
  }
  if (usage) answer.usage = usage;
  for (const { delta, finish_reason } of choices) {
    if (delta.content || delta.reasoning_content || delta.tool_calls)
      answer.firstMs ??= performance.now() - run.began;
    answer.content += delta.content ?? "";
    answer.reasoning += delta.reasoning_content ?? "";
    for (const { index, id, function: piece } of delta.tool_calls ?? []) {
      answer.calls[index] ??= { id, name: piece.name, arguments: "" };
      answer.calls[index].arguments += piece.arguments;
    }
    run.finish = finish_reason ?? run.finish;
  }
}
