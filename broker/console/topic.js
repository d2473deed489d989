// One topic: its records, its partitions and its settings, a tab each.

import { call, topicPath } from "./api.js";
import { badge, button, empty, h, heading, loading, place, table } from "./dom.js";
import { counted, whole } from "./format.js";
import { dialog, field, toast } from "./forms.js";
import { listing } from "./listing.js";
import { Panel, poll } from "./poll.js";
import { produce } from "./produce.js";
import { recordsView } from "./records.js";
import { settingsView } from "./settings.js";
import { condition } from "./topics.js";

/** @typedef {import("./api.js").Topic} Topic */

const REFRESH_MS = 5000;
const PAGE = 100;
const TABS = { records: "Records", partitions: "Partitions", settings: "Settings" };

/** @param {AbortSignal} signal @param {string} name @param {string} tab */
export function topicView(signal, name, tab) {
  const [summary, body] = [new Panel(), h("div", {}, loading())];
  /** It has the event `written`. */
  const news = new EventTarget();
  const actions = [
    button("Delete", () => remove(name), "danger"),
    button("Produce record", () => produce(name, () => news.dispatchEvent(new Event("written"))), "primary"),
  ];
  const tabs = Object.entries(TABS).map(([id, title]) =>
    h("a", { href: `${place("topics", name)}/${id}`, "aria-current": id === tab && "page" }, title));
  const rest = h("div", { class: "stack", hidden: true }, h("nav", { class: "tabs", "aria-label": "Topic" }, tabs), body);
  actions.forEach((action) => (action.hidden = true));

  const load = async () => {
    /** @type {Topic} */
    const topic = await call(topicPath(name), { signal, query: { limit: 1 } });
    const counts = `${counted(topic.partition_count, "partition")} with ${counted(topic.replication_factor, "replica")} each`;
    summary.show(h("p", { class: "muted" }, condition(topic), topic.internal && badge("internal", "plain"), counts));
    if (!rest.hidden) return;
    rest.hidden = false;
    actions.forEach((action) => (action.hidden = topic.internal));
    if (tab === "records") body.replaceChildren(recordsView(signal, topic, news));
    else if (tab === "partitions") body.replaceChildren(partitionsView(signal, name));
    else body.replaceChildren(tab === "settings" ? settingsView(topic) : empty("There is no such page"));
  };
  void poll(signal, REFRESH_MS, load, (error) => summary.fail(error));
  return h("div", { class: "stack" }, h("div", {}, heading(name, ...actions), summary.element), rest);
}

/** @param {AbortSignal} signal @param {string} name */
function partitionsView(signal, name) {
  return listing(signal, null, async ({ signal, query, show }) => {
    /** @type {Topic} */
    const { partitions, next } = await call(topicPath(name), { signal, query: { ...query, limit: PAGE } });
    show(next, table("Partitions", partitions, [
      ["Partition", (it) => it.partition],
      ["Leader", (it) => it.leader ?? badge("None", "bad")],
      ["Replicas", (it) => [
        ...it.replicas.map((id) => (it.in_sync.includes(id) ? badge(String(id), "plain") : badge(`${id} out of sync`, "warn"))),
        it.moving && badge("moving", "warn"),
      ]],
      ["Start offset", (it) => whole(it.start_offset), "number"],
      ["End offset", (it) => whole(it.end_offset), "number"],
    ]));
  });
}

/** @param {string} name */
function remove(name) {
  const typed = h("input", { required: true, spellcheck: "false", autocapitalize: "off" });
  async function submit() {
    if (typed.value.trim() !== name) throw new Error("That is not the topic's name.");
    await call(topicPath(name), { method: "DELETE" });
    toast(`Deleted ${name}`);
    location.hash = "#/topics";
  }
  const fields = [h("p", {}, "Its records go with it, and cannot be brought back."), field("Type its name to confirm", typed)];
  dialog(`Delete ${name}`, { action: "Delete topic", danger: true, fields, submit });
}
