// Forms, and the dialogs that hold them.

import { button, failure, h, update } from "./dom.js";

const TOAST_MS = 6000;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));

/** @param {string} label @param {HTMLInputElement} box */
export const checkbox = (label, box) => h("label", { class: "check" }, box, label);

/** @param {Record<string, string>} labels By value. */
export const select = (labels) => h("select", {}, Object.entries(labels).map(([value, text]) => h("option", { value }, text)));

/** @param {HTMLInputElement} input */
export const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

/**
 * Reads a NAME=VALUE from each line that is not blank.
 * @param {HTMLTextAreaElement} area
 * @returns {[string, string][]}
 */
export function pairsIn(area) {
  return area.value.split("\n").filter((line) => line.trim()).map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`"${line}" needs the form name=value`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}

/**
 * A form that is sent once at a time, and shows what went wrong.
 * @param {{ action: string, danger?: boolean, fields: import("./dom.js").Child[], others?: HTMLElement[],
 *   submit: () => Promise<void> }} parts
 */
export function form({ action, danger, fields, others = [], submit }) {
  const notice = h("div");
  const send = h("button", { class: danger ? "danger solid" : "primary" }, action);
  const element = h("form", { class: "stack" }, fields, notice, h("div", { class: "actions" }, others, send));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    // A disabled button would lose the keyboard's focus.
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    update(notice);
    await submit().catch((error) => update(notice, failure(error)));
    send.ariaDisabled = null;
  });
  return element;
}

/** It closes once its form has been sent. @param {string} title @param {Parameters<typeof form>[0]} parts */
export function dialog(title, parts) {
  const element = h("dialog", { "aria-label": title, close: () => element.remove() });
  const others = [button("Cancel", () => element.close())];
  const submit = () => parts.submit().then(() => element.close());
  element.append(h("h2", { class: "name" }, title), form({ ...parts, others, submit }));
  document.body.append(element);
  element.showModal();
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = h("p", { class: "toast", role: "status" }, text);
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}
