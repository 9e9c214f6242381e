import { $ } from "./dom.js";
import { showFleet } from "./fleet.js";
import { offerModels } from "./playground.js";
import { askForKey, hasKey, request } from "./server.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 10_000;

function showLink(text, isLive) {
  if ($("link").textContent !== text) $("link").textContent = text;
  $("link").className = isLive ? "live" : "lost";
  $("fleet").classList.toggle("stale", !isLive);
  $("change-key").hidden = !hasKey();
}

async function poll() {
  try {
    const { models } = await (await request("status", { timeoutMs: TIMEOUT_MS })).json();
    showFleet(models);
    offerModels(models.filter((model) => !model.embeds).map((model) => model.name));
    showLink("Live", true);
  } catch (error) {
    showLink(error.name === "Error" ? error.message : "The server cannot be reached.", false);
  }
  setTimeout(poll, POLL_MS);
}

$("base-url").textContent = new URL("v1", location.href);
$("change-key").onclick = () => askForKey(false);
poll();
