// The first page: whether the cluster is well, and what this node is doing.

import { call, statusOf } from "./api.js";
import { badge, figures, h, meter, table } from "./dom.js";
import { bytes, compact, counted, duration, whole } from "./format.js";
import { Plot } from "./plot.js";
import { Panel, poll } from "./poll.js";

/** @typedef {import("./api.js").Health} Health */
/** @typedef {import("./api.js").Cluster} Cluster */

const REFRESH_MS = 2000;
/** With only these, every partition still serves. */
const MILD = ["node_down", "under_replicated", "not_ready"];
const VERDICTS = { good: "The cluster is healthy", warn: "The cluster needs attention", bad: "The cluster cannot serve everything" };

/** @param {Health} health */
export const toneOf = ({ healthy, problems }) => (healthy ? "good" : problems.every(({ kind }) => MILD.includes(kind)) ? "warn" : "bad");

/** @param {AbortSignal} signal @param {import("./traffic.js").Traffic} traffic */
export function overview(signal, traffic) {
  const [summary, nodes, shards] = [new Panel(), new Panel(), new Panel()];
  const plots = [
    new Plot("Throughput per second", [["produced", "bytesIn"], ["fetched", "bytesOut"]], bytes, 1024),
    new Plot("Events per second", [["records produced", "records"], ["requests", "requests"]], compact),
    new Plot("Produce latency", [["median", "p50"], ["99th percentile", "p99"]], duration),
  ];
  const [title, charts] = [h("h2", {}, "This node"), h("div", { class: "plots" }, plots.map((plot) => plot.element))];
  const details = h("div", { class: "stack" }, title, charts, shards.element, h("h2", {}, "Nodes"), nodes.element);

  const load = async () => {
    /** @type {Health} */
    const health = await call("health", { signal });
    /** @type {Cluster | null} */
    const cluster = health.problems[0]?.kind === "not_ready" ? null : await call("cluster", { signal });
    summary.show(verdict(health, cluster));
    details.hidden = !cluster;
    if (cluster) nodes.show(nodeTable(cluster));
  };
  void poll(signal, REFRESH_MS, load, (error) => {
    [summary, nodes].forEach((panel) => panel.fail(error));
    details.hidden ||= statusOf(error) === 403;
  });

  const draw = () => {
    const { samples, latest, error } = traffic;
    plots.forEach((plot) => plot.draw(samples));
    charts.classList.toggle("stale", Boolean(error));
    if (latest) {
      title.textContent = `Traffic on node ${latest.answered_by}`;
      shards.show(shardTable(latest.shards, samples.at(-1)?.busy ?? []));
    }
    if (error) shards.fail(error);
  };
  traffic.addEventListener("change", draw, { signal });
  draw();
  return h("div", { class: "stack" }, summary.element, details);
}

/** @param {Health} health @param {Cluster | null} cluster */
function verdict(health, cluster) {
  const tone = toneOf(health);
  const words = h("div", {},
    h("h1", {}, cluster ? VERDICTS[tone] : "This node is not ready"),
    health.healthy
      ? h("p", { class: "muted" }, "Every node is up, and every replica is in sync.")
      : h("ul", {}, health.problems.map(({ message }) => h("li", {}, message))),
  );
  const counts = cluster && figures([
    ["Nodes up", `${cluster.nodes.filter((node) => node.live).length} of ${cluster.nodes.length}`],
    ["Partitions", whole(cluster.partitions)],
    ["Leaderless", whole(cluster.leaderless)],
    ["Under-replicated", whole(cluster.under_replicated)],
    ["Moving", whole(cluster.moving)],
  ]);
  return h("section", { class: `card verdict ${tone}` }, words, counts);
}

/** @param {import("./api.js").Shard[]} shards @param {number[]} busy */
function shardTable(shards, busy) {
  return table("Shards", shards, [
    ["Shard", (shard) => shard.shard],
    ["Busy", ({ shard }) => meter(busy[shard] ?? 0, shard in busy ? `${Math.min(100, Math.round(busy[shard] * 100))}%` : "–"), "wide"],
    ["Memory", (it) => meter(it.memory_bytes / it.memory_limit_bytes, `${bytes(it.memory_bytes)} of ${bytes(it.memory_limit_bytes)}`), "wide"],
    ["Connections", (shard) => whole(shard.connections), "number"],
    ["Leaders", (shard) => whole(shard.leaders), "number"],
    ["Replicas", (shard) => whole(shard.replicas), "number"],
  ]);
}

/** @param {Cluster} cluster */
function nodeTable(cluster) {
  const list = table("Nodes", cluster.nodes, [
    ["Node", (node) => node.id],
    ["State", (node) => [
      node.live ? badge("Up", "good") : badge("Down", "bad"),
      node.state !== "active" && badge(node.state, "warn"),
      node.maintenance && badge("maintenance", "warn"),
      node.id === cluster.metadata_leader && badge("metadata leader", "plain"),
    ]],
    ["Address", ({ host, port }) => h("code", {}, host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`)],
    ["Rack", (node) => node.rack ?? "–"],
    ["Leaders", (node) => whole(node.leaders), "number"],
    ["Replicas", (node) => whole(node.replicas), "number"],
  ]);
  const footer = `Cluster ${cluster.cluster_id}, with ${counted(cluster.nodes.length, "node")}, as node ${cluster.answered_by} sees it.`;
  return [list, h("p", { class: "muted" }, footer)];
}
