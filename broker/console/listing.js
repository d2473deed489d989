// A long list, a page at a time.

import { button, h } from "./dom.js";
import { Panel, poll, turns } from "./poll.js";

const REFRESH_MS = 3000;
const TYPING_MS = 150;

/**
 * @typedef {object} Sheet
 * @property {AbortSignal} signal
 * @property {import("./api.js").Query} query
 * @property {(next: string | number | null, ...children: import("./dom.js").Child[]) => void} show
 */

/**
 * @param {AbortSignal} signal
 * @param {string | null} searchLabel Null for a list that cannot be searched.
 * @param {(sheet: Sheet) => Promise<void>} load
 */
export function listing(signal, searchLabel, load) {
  const [panel, nextTurn] = [new Panel(), turns(signal)];
  /** What each page up to this one starts after. @type {(string | number)[]} */
  const trail = [];
  /** @type {string | number | null} */
  let following = null;
  const search = h("input", { type: "search", placeholder: searchLabel ?? "", "aria-label": searchLabel ?? "" });
  const back = button("Previous", () => open(() => trail.pop()));
  const forth = button("Next", () => open(() => following !== null && trail.push(following)));
  const pager = h("div", { class: "actions", hidden: true }, back, forth);

  /** @param {() => void} move */
  function open(move) {
    move();
    following = null;
    const turn = nextTurn();
    /** @type {Sheet["show"]} */
    const show = (next, ...children) => {
      if (turn.aborted) return;
      following = next;
      [back.disabled, forth.disabled] = [trail.length === 0, next === null];
      pager.hidden = back.disabled && forth.disabled;
      panel.show(children);
    };
    const query = { search: search.value.trim() || undefined, after: trail.at(-1) };
    void poll(turn, REFRESH_MS, () => load({ signal: turn, query, show }), (error) => panel.fail(error));
  }

  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = window.setTimeout(() => open(() => trail.splice(0)), TYPING_MS);
  });
  open(() => {});
  return h("div", { class: "stack" }, searchLabel !== null && search, panel.element, pager);
}
