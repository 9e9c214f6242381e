import { followFleet } from "./chat/index.js";
import { $, setText } from "./common/dom.js";
import { askForKey, storedKey } from "./common/key.js";
import { getJson, getText, KeyNeeded, Problem } from "./common/server.js";
import { showBatches } from "./fleet/batches.js";
import { showFleet } from "./fleet/overview.js";
import { showUsage } from "./fleet/usage.js";

const STATUS_MS = 1000;
const BATCHES_MS = 2000;
const USAGE_MS = 5000;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The key (null for none) at which the user cancelled the dialog. Polling rests until it changes. */
let refusedKey;
let isLive = false;

function showLink(text) {
  setText($("link"), text);
  $("link").className = isLive ? "live" : "lost";
  $("fleet").classList.toggle("stale", !isLive);
  $("change-key").hidden = !storedKey() && refusedKey === undefined;
  setText($("change-key"), storedKey() ? "Change key" : "Enter key");
}

async function refreshStatus() {
  if (storedKey() === refusedKey) return;
  const askedAt = performance.now();
  let status;
  try {
    status = await getJson("status", { asks: true });
  } catch (error) {
    isLive = false;
    if (error instanceof KeyNeeded) refusedKey = storedKey();
    return showLink(error instanceof Problem ? error.message : "The server cannot be reached.");
  }
  const isBack = !isLive;
  isLive = true;
  refusedKey = undefined;
  showLink("Live");
  showFleet(status.models);
  followFleet(status.models, askedAt);
  if (isBack) await Promise.all([refreshBatches(), refreshUsage()]);
}

/** A list that cannot be read is hidden. The header says why. */
async function refreshBatches() {
  const batches = isLive ? await getJson("v1/batches?limit=100").catch(() => null) : null;
  showBatches(batches?.data ?? []);
}

async function refreshUsage() {
  showUsage(isLive && storedKey() ? await getText("metrics").catch(() => "") : "");
}

async function poll(refresh, intervalMs) {
  for (;;) {
    await refresh().catch(reportError);
    await pause(intervalMs);
  }
}

$("base-url").textContent = new URL("v1", location.href);
$("change-key").onclick = async () => {
  if (await askForKey()) refusedKey = undefined;
};

poll(refreshStatus, STATUS_MS);
poll(refreshBatches, BATCHES_MS);
poll(refreshUsage, USAGE_MS);
