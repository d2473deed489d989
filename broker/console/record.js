// One record: a line, which opens to show all of it.

import { failure, h, note } from "./dom.js";
import { bytes, hex, hexDump, indented, moment } from "./format.js";

/** @typedef {import("./api.js").KafkaRecord} KafkaRecord */

const PREVIEW_CHARACTERS = 200;

/** @param {import("./api.js").Pair} pair @param {"key" | "value"} part @param {number} length */
function inline(pair, part, length = PREVIEW_CHARACTERS) {
  const [text, base64] = [pair[part], pair[`${part}_base64`]];
  if (base64 !== undefined) return h("code", { class: "binary" }, hex(atob(base64).slice(0, length)));
  return text ? h("code", {}, text.slice(0, length)) : h("em", {}, text === "" ? "empty" : "null");
}

/** @param {KafkaRecord} record @param {"key" | "value"} part */
function preview(record, part) {
  const decoded = record[`${part}_decoded`];
  return inline(decoded === undefined ? record : { [part]: decoded }, part);
}

/** @param {KafkaRecord} record @param {"key" | "value"} part @param {string} title */
function block(record, part, title) {
  const [text, base64, size] = [record[part], record[`${part}_base64`], record[`${part}_bytes`]];
  const [schema, decoded, fault] = [record[`${part}_schema_id`], record[`${part}_decoded`], record[`${part}_decode_error`]];
  const form = decoded !== undefined ? `, decoded with schema ${schema}` : base64 === undefined ? "" : fault ? ", binary" : ", binary with no schema id";
  const content = decoded === undefined && base64 !== undefined ? hexDump(atob(base64)) : indented(decoded ?? text ?? "");
  return h("div", {},
    h("h3", {}, title, " ", h("span", { class: "muted" }, size === null ? "null" : bytes(size) + form)),
    content && h("pre", { tabindex: 0 }, content),
    fault && h("p", { class: "muted" }, `Not decoded with schema ${schema}: ${fault}`),
  );
}

/** @param {KafkaRecord} record */
function contents(record) {
  const headers = record.headers.map((header) => h("li", {}, inline(header, "key", Infinity), ": ", inline(header, "value", Infinity)));
  return h("div", { class: "stack contents" },
    block(record, "key", "Key"),
    block(record, "value", "Value"),
    headers.length > 0 && h("div", {}, h("h3", {}, "Headers"), h("ul", {}, headers)),
    record.truncated && note("This record is too large to show whole."),
  );
}

/** @param {KafkaRecord} record @param {() => Promise<KafkaRecord | undefined>} readWhole */
export function recordRow(record, readWhole) {
  const line = h("summary", {},
    h("time", {}, moment(record.timestamp_ms)),
    h("span", { class: "number partition" }, record.partition),
    h("span", { class: "number offset" }, record.offset),
    h("span", { class: "key" }, preview(record, "key")),
    h("span", { class: "value" }, preview(record, "value")),
  );
  const element = h("details", {}, line);
  const open = async () => {
    try {
      element.append(contents((record.truncated && (await readWhole())) || record));
    } catch (error) {
      element.append(failure(error), contents(record));
    }
  };
  element.addEventListener("toggle", open, { once: true });
  return element;
}

export const recordHead = () =>
  h("div", { class: "head", "aria-hidden": "true" },
    h("span", {}, "Time"),
    h("span", { class: "number" }, "Partition"),
    h("span", { class: "number" }, "Offset"),
    h("span", {}, "Key"),
    h("span", {}, "Value"),
  );
