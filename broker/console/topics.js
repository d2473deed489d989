// The list of topics, and the form for a new one.

import { call } from "./api.js";
import { badge, button, empty, h, heading, link, place, table } from "./dom.js";
import { whole } from "./format.js";
import { dialog, field, numberIn, pairsIn, toast } from "./forms.js";
import { listing } from "./listing.js";

/** @typedef {import("./api.js").TopicSummary} TopicSummary */

const PAGE = 50;

/** @param {TopicSummary} topic */
export function condition({ leaderless, under_replicated }) {
  if (leaderless) return badge(`${whole(leaderless)} leaderless`, "bad");
  return under_replicated ? badge(`${whole(under_replicated)} under-replicated`, "warn") : badge("In sync", "good");
}

/** @param {AbortSignal} signal */
export function topicsView(signal) {
  const list = listing(signal, "Search topics", async ({ signal, query, show }) => {
    /** @type {{ topics: TopicSummary[], next: string | null }} */
    const { topics, next } = await call("topics", { signal, query: { ...query, limit: PAGE } });
    if (topics.length === 0) {
      return show(null, query.search ? empty("No topic matches") : empty("No topics to show", "Create one, or produce to a new name with any Kafka client."));
    }
    show(next, table("Topics", topics, [
      ["Name", (topic) => [link("topics", topic.name), topic.internal && badge("internal", "plain")], "wide"],
      ["State", condition],
      ["Partitions", (topic) => whole(topic.partition_count), "number"],
      ["Replicas", (topic) => topic.replication_factor, "number"],
    ]));
  });
  return h("div", { class: "stack" }, heading("Topics", button("Create topic", create, "primary")), list);
}

function create() {
  const name = h("input", { required: true, maxlength: 249, spellcheck: "false", autocapitalize: "off" });
  const [partitions, replicas] = [10000, 100].map((max) => h("input", { type: "number", min: 1, max, placeholder: "Default" }));
  const configs = h("textarea", { rows: 3, spellcheck: "false", placeholder: "cleanup.policy=compact" });
  const fields = [
    field("Name", name, "Letters, digits, dots, underscores and hyphens."),
    h("div", { class: "row" }, field("Partitions", partitions), field("Replicas", replicas)),
    field("Settings", configs, "One name=value on each line."),
  ];
  async function submit() {
    const body = {
      name: name.value.trim(),
      partitions: numberIn(partitions),
      replication_factor: numberIn(replicas),
      configs: Object.fromEntries(pairsIn(configs)),
    };
    await call("topics", { method: "POST", body });
    toast(`Created ${body.name}`);
    location.hash = place("topics", body.name);
  }
  dialog("Create a topic", { action: "Create", fields, submit });
}
