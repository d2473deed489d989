// A topic's settings, and the form that changes one.

import { call, topicPath } from "./api.js";
import { badge, empty, h, table } from "./dom.js";
import { bytes, duration } from "./format.js";
import { checkbox, dialog, field, toast } from "./forms.js";

/** @typedef {import("./api.js").Config} Config */

/** A time or a size in its larger units. @param {Config} config */
function gloss({ name, value }) {
  const number = Number(value);
  if (!/\.(ms|bytes)$/.test(name)) return null;
  if (number === -1 || number >= 2 ** 62) return "no limit";
  return number >= 1000 ? (name.endsWith(".ms") ? duration(number * 1000) : bytes(number)) : null;
}

/** @param {import("./api.js").Topic} topic */
export function settingsView({ name, configs }) {
  const element = h("div");

  /** @param {Config[] | null} configs @param {string} [focused] */
  function draw(configs, focused) {
    if (!configs) return element.replaceChildren(empty("You may not see these", "It takes an ACL for DescribeConfigs on the topic."));
    const ownFirst = configs.toSorted((a, b) => Number(b.source === "topic") - Number(a.source === "topic"));
    element.replaceChildren(table("Settings", ownFirst, [
      ["Name", (config) => h("code", {}, config.name)],
      ["Value", (config) => [h("code", {}, config.value), " ", h("span", { class: "muted" }, gloss(config))], "wide"],
      ["Set by", ({ source }) => (source === "default" ? h("span", { class: "muted" }, source) : badge(source, "plain"))],
      ["", (it) => h("button", { class: "quiet", name: it.name, "aria-label": `Edit ${it.name}`, click: () => edit(it) }, "Edit"), "number"],
    ]));
    [...element.querySelectorAll("button")].find((button) => button.name === focused)?.focus();
  }

  /** @param {Config} config */
  function edit(config) {
    const value = h("input", { value: config.value ?? "", spellcheck: "false" });
    const reset = h("input", { type: "checkbox", change: () => (value.disabled = reset.checked) });
    async function submit() {
      const body = { [config.name]: reset.checked ? null : value.value.trim() };
      /** @type {{ configs: Config[] | null }} */
      const reply = await call(`${topicPath(name)}/configs`, { method: "PATCH", body });
      toast(`Changed ${config.name}`);
      // The page takes no focus until the dialog has closed.
      setTimeout(() => draw(reply.configs, config.name));
    }
    const fields = [field("Value", value, config.documentation ?? ""), config.source === "topic" && checkbox("Go back to the default", reset)];
    dialog(config.name, { action: "Save", fields, submit });
  }

  draw(configs);
  return element;
}
