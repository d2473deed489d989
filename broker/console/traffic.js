// The node's counters, read each second and turned into rates. They are kept across views.

import { QUICK_MS, call } from "./api.js";
import { poll } from "./poll.js";

export const WINDOW_MS = 120_000;
const INTERVAL_MS = 1000;

/**
 * @typedef {object} Sample
 * @property {number} time By the node's clock.
 * @property {number} span Since the reading before, in ms.
 * @property {number} records
 * @property {number} requests
 * @property {number} bytesIn
 * @property {number} bytesOut
 * @property {number | null} p50
 * @property {number | null} p99
 * @property {number[]} busy Each shard's share of the time.
 */

/** It has the event `change`. */
export class Traffic extends EventTarget {
  /** @type {Sample[]} */
  samples = [];
  /** @type {import("./api.js").Stats | null} */
  latest = null;
  /** @type {unknown} */
  error = null;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    const read = async () => {
      this.#add(await call("stats", { signal, patience: QUICK_MS }));
      this.#settle(null);
    };
    void poll(signal, INTERVAL_MS, read, (error) => this.#settle(error));
  }

  /** @param {unknown} error */
  #settle(error) {
    this.error = error;
    this.dispatchEvent(new Event("change"));
  }

  /** @param {import("./api.js").Stats} now */
  #add(now) {
    const before = this.latest;
    this.latest = now;
    this.samples = this.samples.filter(({ time }) => time >= now.time_ms - WINDOW_MS && time < now.time_ms);
    // After a restart, or from another node behind the same address, the counters start elsewhere.
    if (before?.answered_by !== now.answered_by || before.shards.length !== now.shards.length) return;
    const span = now.time_ms - before.time_ms;
    if (span <= 0) return;
    /** @param {"produced_records" | "requests" | "produced_bytes" | "fetched_bytes"} name */
    const rate = (name) => ((now[name] - before[name]) * 1000) / span;
    const rates = {
      records: rate("produced_records"),
      requests: rate("requests"),
      bytesIn: rate("produced_bytes"),
      bytesOut: rate("fetched_bytes"),
    };
    const busy = now.shards.map((shard, at) => (shard.busy_us - before.shards[at].busy_us) / 1000 / span);
    if ([...Object.values(rates), ...busy].some((value) => value < 0)) return;
    const { requests, p50_us, p99_us } = now.produce_latency;
    const latency = requests ? { p50: p50_us, p99: p99_us } : { p50: null, p99: null };
    this.samples.push({ time: now.time_ms, span, busy, ...rates, ...latency });
  }
}
