// Builds elements. A string only ever becomes a text node, so nothing from the cluster is markup.

import { visible } from "./format.js";

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * A function among the attributes listens for the event of that name.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child)));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives an element these children by changing as little as it can, so that focus, selection and
 * scrolling survive a refresh. A node that stays keeps its old listeners, so the children have none.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function update(element, ...children) {
  match(element, h("div", {}, ...children));
}

/** @param {Element} old @param {Element} fresh */
function match(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
  wanted.forEach((want, place) => {
    const has = old.childNodes[place];
    if (!has) old.append(want);
    else if (has.isEqualNode(want)) return;
    else if (has instanceof Element && want instanceof Element && has.tagName === want.tagName) {
      for (const name of has.getAttributeNames()) if (!want.hasAttribute(name)) has.removeAttribute(name);
      for (const { name, value } of want.attributes) has.setAttribute(name, value);
      match(has, want);
    } else has.replaceWith(want);
  });
}

/**
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {[title: string, cell: (row: T) => Child | Child[], kind?: "number" | "wide"][]} columns
 */
export function table(label, rows, columns) {
  const head = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const body = rows.map((row) => h("tr", {}, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
  const whole = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "card scroll" }, whole);
}

/** @param {string} text @param {"good" | "warn" | "bad" | "plain"} tone */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} title @param {string} [hint] */
export const empty = (title, hint) => h("div", { class: "card empty" }, h("strong", {}, title), hint && h("p", {}, hint));

/** @param {string} text */
export const note = (text) => h("p", { class: "notice warn" }, text);

/** @param {unknown} error */
export function failure(error) {
  const text = error instanceof Error ? error.message : String(error);
  return h("p", { class: "notice bad", role: "alert" }, text.charAt(0).toUpperCase() + text.slice(1));
}

export const loading = () => h("div", { class: "card empty loading", role: "status" }, "Loading…");

/** @param {string} text @param {(event: Event) => void} click @param {string} [kind] */
export const button = (text, click, kind) => h("button", { type: "button", class: kind, click }, text);

/** @param {[label: string, value: Child][]} pairs */
export const figures = (pairs) =>
  h("dl", { class: "figures" }, pairs.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))));

/** A bar that is full at 1. @param {number} share @param {string} text */
export function meter(share, text) {
  const width = `${Math.min(100, Math.max(0, share * 100)).toFixed(1)}%`;
  const bar = svg("svg", { "aria-hidden": "true" }, svg("rect", { width, height: "100%" }));
  return h("span", { class: "meter" }, bar, h("span", {}, text));
}

/** @param {"topics" | "groups"} section @param {string} name */
export const place = (section, name) => `#/${section}/${encodeURIComponent(name)}`;

/** @param {"topics" | "groups"} section @param {string} name */
export const link = (section, name) => h("a", { href: place(section, name), class: "name" }, name || "(no name)");

/** @param {string} title @param {Child[]} actions */
export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", { class: "name" }, title), h("div", { class: "actions" }, actions));
