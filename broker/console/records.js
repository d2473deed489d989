// The record browser: a page from some place in a topic, or its live tail.

import { call, topicPath } from "./api.js";
import { button, empty, failure, h, loading, note, update } from "./dom.js";
import { counted } from "./format.js";
import { checkbox, field, numberIn, select } from "./forms.js";
import { poll, turns } from "./poll.js";
import { recordHead, recordRow } from "./record.js";

/** @typedef {import("./api.js").KafkaRecord} KafkaRecord */
/** @typedef {import("./api.js").Page} Page */
/** @typedef {(query: import("./api.js").Query) => Promise<Page>} Read */

const PAGE = 100;
// These three are the API's limits.
const MAX_PAGE = 1000;
const MAX_PARTITIONS = 256;
const MAX_FIELD_BYTES = 1 << 20;
/** A record's row asks for the rest when it is opened. */
const PREVIEW_BYTES = 1024;
const TAIL = { rows: 200, waitMs: 5000, pauseMs: 300 };
const PAGES_TO_THE_END = 3;

/** @param {KafkaRecord} record */
const idOf = ({ partition, offset }) => `${partition}:${offset}`;

/**
 * The last records of some partitions. Where they are too large to read up to the end, it starts nearer.
 * @param {Read} read @param {number | undefined} partition @param {number} count Of partitions.
 */
async function newest(read, partition, count) {
  for (let last = Math.min(PAGE, Math.floor(MAX_PAGE / count)); ; last = Math.ceil(last / 10)) {
    let page = await read({ partition, last, limit: MAX_PAGE });
    const { records, partitions: first } = page;
    const isBehind = () => page.more && page.partitions.some(({ partition, next_offset, error }) =>
      !error && (next_offset ?? 0) < (first.find((it) => it.partition === partition)?.end_offset ?? Infinity));
    for (let pages = 1; pages < PAGES_TO_THE_END && isBehind(); pages++) {
      page = await read({ cursor: page.cursor, limit: MAX_PAGE });
      records.push(...page.records);
    }
    if (!isBehind() || last === 1) return { ...page, records };
  }
}

/** The rows on the page. One that stays is left alone, as it may be open or have the focus. */
class Rows {
  /** @type {Map<string, { record: KafkaRecord, row: HTMLElement }>} */
  #shown = new Map();
  #list = h("div");
  element = h("div", { class: "card records", hidden: true }, recordHead(), this.#list);

  /** @param {(record: KafkaRecord) => Promise<KafkaRecord | undefined>} readWhole */
  constructor(readWhole) {
    this.readWhole = readWhole;
  }

  get count() {
    return this.#shown.size;
  }

  clear() {
    this.#shown.clear();
    this.#list.replaceChildren();
    this.element.hidden = true;
  }

  /** @param {KafkaRecord[]} records @param {number} limit @param {(a: KafkaRecord, b: KafkaRecord) => number} order */
  add(records, limit, order) {
    const old = [...this.#shown.values()].map(({ record }) => record);
    const kept = [...old, ...records.filter((record) => !this.#shown.has(idOf(record)))].sort(order).slice(0, limit);
    const wanted = kept.map((record) => this.#shown.get(idOf(record)) ?? { record, row: recordRow(record, () => this.readWhole(record)) });
    const next = new Map(wanted.map((entry) => [idOf(entry.record), entry]));
    for (const [id, { row }] of this.#shown) if (!next.has(id)) row.remove();
    wanted.forEach(({ row }, at) => {
      if (this.#list.children[at] !== row) this.#list.insertBefore(row, this.#list.children[at] ?? null);
    });
    this.#shown = next;
    this.element.hidden = next.size === 0;
  }
}

/** @param {AbortSignal} signal @param {import("./api.js").Topic} topic @param {EventTarget} news */
export function recordsView(signal, topic, news) {
  const [path, count, nextTurn] = [`${topicPath(topic.name)}/records`, topic.partition_count, turns(signal)];
  const isWide = count > MAX_PARTITIONS;
  const from = select({ newest: "Newest", oldest: "Oldest", offset: "An offset", time: "A time" });
  const partition = h("input", { type: "number", min: 0, max: count - 1, placeholder: "All", value: isWide && 0, required: isWide });
  const offset = h("input", { type: "number", min: 0, value: 0 });
  const time = h("input", { type: "datetime-local", step: 1 });
  const [offsetField, timeField] = [field("Offset", offset), field("Time", time)];
  const committed = h("input", { type: "checkbox", checked: true });
  const tail = h("button", { type: "button", class: "tail", "aria-pressed": "false" }, "Live tail");
  const controls = h("form", { class: "toolbar" }, field("From", from), field("Partition", partition), offsetField, timeField,
    checkbox("Committed only", committed), h("div", { class: "actions" }, h("button", {}, "Refresh"), tail));
  const [notices, tally] = [h("div", { class: "stack" }), h("span", { class: "muted" })];
  let cursor = "";
  const forth = button("Next page", () => show({ cursor }));
  const rows = new Rows(async (record) => {
    const query = { partition: record.partition, offset: record.offset, limit: 1, max_bytes: MAX_FIELD_BYTES, decode: true };
    /** @type {Page} */
    const page = await call(path, { signal, query });
    return page.records.find((found) => found.offset === record.offset);
  });

  /** @param {import("./api.js").Query} [start] Where a later page starts. */
  function show(start) {
    const [turn, isLive, isNewest] = [nextTurn(), tail.ariaPressed === "true", from.value === "newest"];
    [offsetField.hidden, timeField.hidden] = [from.value !== "offset", from.value !== "time"];
    [offset.disabled, time.disabled] = [offsetField.hidden, timeField.hidden];
    if (!offset.disabled && partition.value === "") partition.value = "0";
    if (!controls.checkValidity()) return void controls.reportValidity();
    const only = numberIn(partition);
    const width = only === undefined ? count : 1;
    /** @type {Read} */
    const read = (query) => call(path, { signal: turn, query: { limit: PAGE, max_bytes: PREVIEW_BYTES, decode: true, read_committed: committed.checked, ...query } });
    // A tail goes by arrival, so that a record with an old time is not buried.
    const arrivals = /** @type {WeakMap<KafkaRecord, number>} */ (new WeakMap());
    let round = 0;
    /** @param {KafkaRecord} a @param {KafkaRecord} b */
    const oldestFirst = (a, b) => (arrivals.get(a) ?? 0) - (arrivals.get(b) ?? 0)
      || (width > 1 && a.timestamp_ms - b.timestamp_ms) || a.offset - b.offset;

    /** @param {Page} page @param {boolean} hasSkipped */
    const draw = (page, hasSkipped = false) => {
      round += 1;
      page.records.forEach((record) => arrivals.set(record, round));
      rows.add(page.records, isLive ? TAIL.rows : PAGE, isNewest ? (a, b) => oldestFirst(b, a) : oldestFirst);
      cursor = page.cursor;
      forth.hidden = isNewest || !page.more;
      const failed = page.partitions.filter(({ error }) => error);
      update(tally, rows.count > 0 && `${counted(rows.count, "record")}, ${isNewest ? "newest" : "oldest"} first`);
      update(notices,
        failed.length > 0 && note(`${counted(failed.length, "partition")} cannot be read: ${failed[0].error}`),
        hasSkipped && note("Records arrive faster than they can be shown, so some are skipped."),
        rows.count === 0 && (isLive ? empty("Waiting for records") : empty("No records here", "Produce one, or start somewhere else.")),
      );
    };
    /** @param {unknown} error */
    const fail = (error) => turn.aborted || update(notices, failure(error));

    rows.clear();
    forth.hidden = true;
    update(tally);
    update(notices, loading());
    if (isLive) {
      let isFollowing = false;
      const follow = async () => {
        const next = isFollowing ? await read({ cursor, limit: TAIL.rows, wait_ms: TAIL.waitMs }) : null;
        const isBehind = Boolean(next?.more && next.records.length === TAIL.rows);
        const page = next && !isBehind ? next : await newest(read, only, width);
        // A cursor leaves out a partition that had no leader, so the tail starts again until it has all.
        isFollowing = page.partitions.every(({ next_offset }) => next_offset !== null);
        draw(page, isBehind);
      };
      void poll(turn, TAIL.pauseMs, follow, fail);
    } else if (isNewest) {
      newest(read, only, width).then(draw).catch(fail);
    } else {
      const time_ms = time.disabled ? undefined : Math.max(0, new Date(time.value).getTime() || 0);
      read(start ?? { partition: only, offset: offset.disabled ? undefined : numberIn(offset), time_ms }).then(draw).catch(fail);
    }
  }

  tail.addEventListener("click", () => {
    const starts = tail.ariaPressed !== "true";
    tail.ariaPressed = String(starts);
    // Stopping leaves the rows as they are, to be read.
    if (!starts && rows.count > 0) return void nextTurn();
    from.value = "newest";
    show();
  });
  controls.addEventListener("change", () => {
    if (from.value !== "newest") tail.ariaPressed = "false";
    show();
  });
  controls.addEventListener("submit", (event) => {
    event.preventDefault();
    show();
  });
  news.addEventListener("written", () => tail.ariaPressed === "true" || show());
  show();
  return h("div", { class: "stack" }, controls, notices, rows.element, h("div", { class: "heading" }, tally, forth));
}
