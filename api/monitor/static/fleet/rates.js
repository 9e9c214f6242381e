// Workers report totals. Rates come from comparing one poll with earlier ones.

import { sum } from "../common/format.js";

export const SPAN_MS = 60_000;
// Workers report on their own clock, so a rate over a single poll would flicker.
const WINDOW_MS = 2500;

/** The last minute of one counter. A sample is `{ at, counts, rates }`, with Maps by worker. */
export class Rates {
  samples = [];

  constructor(counter) {
    this.counter = counter;
  }

  add(workers) {
    const at = performance.now();
    const counts = new Map(workers.map((worker) => [worker.id, worker.stats[this.counter]]));
    const recent = this.samples.filter(
      (sample) => at - sample.at < WINDOW_MS || sample === this.samples.at(-1),
    );
    const rates = new Map();
    for (const [id, count] of counts) {
      const before = recent.find((sample) => sample.counts.has(id));
      rates.set(id, before ? ((count - before.counts.get(id)) * 1000) / (at - before.at) : 0);
    }
    this.samples = [...this.samples.filter((sample) => at - sample.at <= SPAN_MS), { at, counts, rates }];
  }

  of(worker) {
    return this.samples.at(-1).rates.get(worker.id);
  }
}

export const total = ({ rates }) => sum([...rates.values()], (rate) => rate);
