import { followFleet } from "./chat/index.js";
import { $, setText } from "./common/dom.js";
import { askForKey, storedKey } from "./common/key.js";
import { getJson, KeyNeeded, Problem } from "./common/server.js";
import { showBatches } from "./fleet/batches.js";
import { showFleet } from "./fleet/overview.js";

const STATUS_MS = 1000;
const LISTS_MS = 2000;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Set once the user has closed the key dialog, which a poll must then not open again. */
let lacksKey = false;
let isLive = false;

function showLink(text) {
  setText($("link"), text);
  $("link").className = isLive ? "live" : "lost";
  $("fleet").classList.toggle("stale", !isLive);
  $("change-key").hidden = !storedKey() && !lacksKey;
  setText($("change-key"), storedKey() ? "Change key" : "Enter key");
}

async function refreshStatus() {
  const askedAt = performance.now();
  let status;
  try {
    status = await getJson("status", { asks: !lacksKey });
  } catch (error) {
    isLive = false;
    lacksKey ||= error instanceof KeyNeeded;
    return showLink(error instanceof Problem ? error.message : "The server cannot be reached.");
  }
  isLive = true;
  lacksKey = false;
  showLink("Live");
  showFleet(status.models);
  followFleet(status.models, askedAt);
}

/** A list that cannot be read is hidden. The header tells of a server that is away. */
async function refreshLists() {
  const batches = await getJson("v1/batches").catch(() => null);
  showBatches(batches?.data ?? []);
}

async function poll(refresh, intervalMs) {
  for (;;) {
    await pause(intervalMs);
    await refresh().catch(reportError);
  }
}

$("base-url").textContent = new URL("v1", location.href);
$("change-key").onclick = async () => {
  if (await askForKey()) lacksKey = false;
};

await refreshStatus();
poll(refreshStatus, STATUS_MS);
await refreshLists();
poll(async () => isLive && refreshLists(), LISTS_MS);
