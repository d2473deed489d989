// Asks again and again, for as long as a view is shown and its tab is in front.

import { statusOf } from "./api.js";
import { failure, h, loading, update } from "./dom.js";

/** Asking again would get the same refusal, and add a line to the node's log each time. */
const FINAL = [400, 401, 403];
const LEAST_RETRY_MS = 1000;

/** @param {number} ms */
async function pause(ms) {
  await new Promise((done) => setTimeout(done, ms));
  while (document.hidden) await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
}

/**
 * @param {AbortSignal} signal
 * @param {number} ms Between the end of one try and the next.
 * @param {() => Promise<void>} task
 * @param {(error: unknown) => void} fail
 */
export async function poll(signal, ms, task, fail) {
  while (!signal.aborted) {
    try {
      await task();
      await pause(ms);
    } catch (error) {
      if (signal.aborted) return;
      fail(error);
      if (FINAL.includes(statusOf(error) ?? 0)) return;
      await pause(Math.max(ms, LEAST_RETRY_MS));
    }
  }
}

/** A part of a page that is loading, or has content, an error, or an error over faded content. */
export class Panel {
  #notice = h("div");
  #content = h("div", { class: "stack" }, loading());
  #hasContent = false;
  element = h("div", {}, this.#notice, this.#content);

  /** @param {Parameters<typeof update>[1][]} children */
  show(...children) {
    this.#hasContent = true;
    this.#content.classList.remove("stale");
    update(this.#notice);
    update(this.#content, ...children);
  }

  /** @param {unknown} error */
  fail(error) {
    const status = statusOf(error);
    const keeps = this.#hasContent && status !== 403 && status !== 404;
    this.#content.classList.add("stale");
    if (!keeps) update(this.#content);
    // The banner says that the node is silent.
    update(this.#notice, !(keeps && status === 0) && failure(error));
  }
}

/**
 * @param {AbortSignal} signal
 * @param {number} ms
 * @param {() => Promise<import("./dom.js").Child[]>} draw
 */
export function live(signal, ms, draw) {
  const panel = new Panel();
  void poll(signal, ms, async () => panel.show(await draw()), (error) => panel.fail(error));
  return panel.element;
}

/**
 * Gives a function that ends the last turn and begins another. Every turn ends with `signal`.
 * @param {AbortSignal} signal
 */
export function turns(signal) {
  let turn = new AbortController();
  return () => {
    turn.abort();
    turn = new AbortController();
    return AbortSignal.any([signal, turn.signal]);
  };
}
