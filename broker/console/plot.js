// A plot of the last two minutes. Its legend gives the newest values, or those under the pointer.

import { h, svg, update } from "./dom.js";
import { WINDOW_MS } from "./traffic.js";

/** @typedef {import("./traffic.js").Sample} Sample */
/** @typedef {"records" | "requests" | "bytesIn" | "bytesOut" | "p50" | "p99"} Measure */

/** Readings further apart than this are not joined. */
const MAX_SPAN_MS = 5000;

/** The least round number that is not below `most`. @param {number} most @param {number} base */
function ceiling(most, base) {
  const unit = base ** Math.floor(Math.log(Math.max(most, 1)) / Math.log(base));
  return unit * ([2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600].find((step) => step * unit >= most) ?? base);
}

export class Plot {
  /** @type {Sample[]} */
  #samples = [];
  /** From 0 at the left to 1. @type {number | null} */
  #pointer = null;
  #legend = h("div", { class: "legend" });
  #scale = h("div", { class: "scale", "aria-hidden": "true" });
  #canvas = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });

  /**
   * @param {string} title
   * @param {[label: string, measure: Measure][]} series
   * @param {(value: number) => string} format
   * @param {number} base Of its units: 1000 or 1024.
   */
  constructor(title, series, format, base = 1000) {
    this.series = series;
    this.format = format;
    this.base = base;
    const times = h("div", { class: "times", "aria-hidden": "true" }, h("span", {}, "2 min ago"), h("span", {}, "now"));
    const chart = h("div", { class: "chart" }, this.#scale, this.#canvas, times);
    this.element = h("figure", { class: "card plot" }, h("figcaption", {}, title), this.#legend, chart);
    this.#canvas.addEventListener("pointermove", (event) => {
      const { left, width } = this.#canvas.getBoundingClientRect();
      this.#pointer = (/** @type {PointerEvent} */ (event).clientX - left) / width;
      this.draw(this.#samples);
    });
    this.#canvas.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.draw(this.#samples);
    });
  }

  /** @param {Sample[]} samples */
  draw(samples) {
    this.#samples = samples;
    const end = samples.at(-1)?.time ?? 0;
    /** @param {Sample} sample */
    const x = (sample) => 100 - (100 * (end - sample.time)) / WINDOW_MS;
    const values = samples.flatMap((sample) => this.series.map(([, measure]) => sample[measure] ?? 0));
    const top = ceiling(Math.max(0, ...values), this.base);
    const pointer = this.#pointer;
    const chosen = pointer === null ? samples.at(-1) : samples.find((sample) => x(sample) >= pointer * 100);
    const lines = this.series.map(([, measure], at) => {
      let [path, last] = ["", -Infinity];
      for (const sample of samples) {
        const value = sample[measure];
        if (value === null || sample.span > MAX_SPAN_MS) continue;
        const point = `${x(sample).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
        path += sample.time - sample.span === last ? `L${point}` : `M${point}h0`;
        last = sample.time;
      }
      return svg("path", { d: path, class: `line series-${at}` });
    });
    const rule = pointer !== null && chosen && svg("path", { d: `M${x(chosen)} 0v100`, class: "rule" });
    update(this.#canvas, svg("path", { d: "M0 0h100M0 50h100M0 100h100", class: "grid" }), lines, rule);
    update(this.#scale, [top, top / 2].map((value) => h("span", {}, this.format(value))), h("span", {}, "0"));
    const entries = this.series.map(([label, measure], at) => {
      const value = chosen?.[measure] ?? null;
      return h("div", {}, h("strong", {}, value === null ? "–" : this.format(value)), h("span", { class: `series-${at}` }, label));
    });
    update(this.#legend, entries);
  }
}
