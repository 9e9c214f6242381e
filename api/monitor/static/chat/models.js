// What the fleet means for the chat: which model to ask, and why an answer waits.

import { $, element, patch, setText } from "../common/dom.js";
import { canAnswer, isLoaded, stateOf, toneOf } from "../fleet/model.js";
import { addView, changed, state } from "./state.js";

const chatModels = () => state.fleet.models.filter((model) => !model.embeds);

/** Why a running answer stands still, if the fleet shows a reason. */
export function waitOf({ answer, joinedAt }) {
  const { models, askedAt } = state.fleet;
  const model = models.find(({ name }) => name === answer.model);
  const worker = answer.workers.at(-1)?.id;
  if (!worker && (!model || isLoaded(model))) return "Waiting for a worker…";
  if (!worker)
    return model.loadable ? "Waiting for the model to load…" : "This model has no worker. Waiting for one…";
  // A status from before the worker took the job may not know that worker yet.
  const isGone = askedAt > joinedAt && !model?.workers.some(({ id }) => id === worker);
  if (isGone) return `${worker} is gone. Waiting for another worker to go on from here…`;
  return answer.firstMs === undefined && "Reading the prompt…";
}

/** Acts once when a conversation is opened, so a worker's restart never switches models under the user. */
function settleModel() {
  const { settings } = state.current;
  const ready = chatModels()
    .filter(canAnswer)
    .sort((a, b) => isLoaded(b) - isLoaded(a));
  if (state.isModelSettled || state.runs.has(state.current.id)) return;
  state.isModelSettled = ready.length > 0;
  if (ready.some(({ name }) => name === settings.model)) return;
  if (ready.length && settings.model) {
    const before = settings.model;
    state.notice = {
      text: `${before} has no worker, so ${ready[0].name} is chosen.`,
      undo: () => choose(before),
    };
  }
  settings.model = ready[0]?.name ?? (settings.model || (chatModels()[0]?.name ?? ""));
}

function choose(name) {
  state.current.settings.model = name;
  state.isModelSettled = true;
  changed(state.current);
}

function draw() {
  settleModel();
  const chosen = state.current.settings.model;
  const labels = new Map(
    chatModels().map((model) => [model.name, isLoaded(model) ? "" : ` (${stateOf(model)})`]),
  );
  if (!chosen) labels.set(chosen, "No model yet");
  else if (!labels.has(chosen)) labels.set(chosen, state.fleet.askedAt ? " (not served)" : "");
  patch(
    $("model"),
    [...labels].map(([name, mark]) => element("option", { value: name }, name + mark)),
  );
  if ($("model").value !== chosen) $("model").value = chosen;
  drawState(chatModels().find(({ name }) => name === chosen));
}

/** The closed list cuts a long name short, and with it the mark at its end. */
function drawState(model) {
  const badge = $("model-state");
  badge.hidden = !model || isLoaded(model);
  if (badge.hidden) return;
  badge.className = `badge ${toneOf(model)}`;
  setText(badge, stateOf(model));
}

$("model").onchange = () => choose($("model").value);
addView(draw);
