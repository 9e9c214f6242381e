// The prompt cache's hit rate: the share of prompt tokens, since the workers started, that was not computed.

import { facts, percent, sum } from "../common/format.js";

const TIERS = {
  pool_hit_tokens_total: "KV pool",
  ram_hit_tokens_total: "RAM",
  disk_hit_tokens_total: "disk",
};

/** Returns the rate and its split by tier, as text. Embedding workers have no cache: leave them out. */
export function hitRate(workers) {
  const count = (counter) => sum(workers, (worker) => worker.stats[counter]);
  const hits = sum(Object.keys(TIERS), count);
  const all = hits + count("prefilled_tokens_total");
  const tiers = Object.entries(TIERS).map(
    ([counter, tier]) => count(counter) && `${tier} ${percent(count(counter), all)}`,
  );
  return { rate: percent(hits, all), tiers: facts(...tiers) };
}
