// Consumer groups: the list, and one group's lag and members.

import { call, statusOf } from "./api.js";
import { badge, empty, figures, h, heading, link, meter, note, table } from "./dom.js";
import { whole } from "./format.js";
import { listing } from "./listing.js";
import { live } from "./poll.js";

/** @typedef {import("./api.js").Group} Group */
/** @typedef {import("./api.js").GroupSummary} GroupSummary */

/** Each row of the list costs a request. */
const PAGE = 25;
const REFRESH_MS = 2000;
const MAX_ROWS = 500;

/** @param {AbortSignal} signal @param {string} name @returns {Promise<Group>} */
const describe = (signal, name) => call(`groups/${encodeURIComponent(name)}`, { signal });

/** @param {GroupSummary} group */
const stateOf = ({ state }) => badge(state, state === "Stable" ? "good" : state === "Empty" ? "plain" : "warn");

/** @param {AbortSignal} signal */
export function groupsView(signal) {
  /** Null for a group that the caller may list but not describe. @type {Map<string, Group | null>} */
  let details = new Map();
  const list = listing(signal, "Search groups", async ({ signal, query, show }) => {
    /** @type {{ groups: GroupSummary[], next: string | null, complete: boolean }} */
    const { groups, next, complete } = await call("groups", { signal, query: { ...query, limit: PAGE } });
    details = new Map([...details].filter(([name]) => groups.some((group) => group.name === name)));
    const none = query.search ? empty("No group matches") : empty("No groups to show", "A group appears once a consumer joins it or commits an offset.");
    const draw = () => show(next,
      !complete && note("Some coordinators did not answer, so groups may be missing."),
      groups.length === 0 ? none : table("Groups", groups, [
        ["Name", (group) => link("groups", group.name), "wide"],
        ["State", stateOf],
        ["Protocol", (group) => group.type],
        ["Members", (group) => whole(details.get(group.name)?.member_count), "number"],
        ["Lag", (group) => whole(details.get(group.name)?.lag), "number"],
      ]));
    draw();
    for (const { name } of groups.filter(({ name }) => details.get(name) !== null)) {
      try {
        details.set(name, await describe(signal, name));
      } catch (error) {
        if (!statusOf(error)) throw error;
        if (statusOf(error) === 403) details.set(name, null);
        else details.delete(name);
      }
      draw();
    }
  });
  return h("div", { class: "stack" }, heading("Groups"), list);
}

/** @param {AbortSignal} signal @param {string} name */
export function groupView(signal, name) {
  const body = live(signal, REFRESH_MS, async () => {
    const group = await describe(signal, name);
    const isCut = group.truncated || Math.max(group.offsets.length, group.members.length) > MAX_ROWS;
    return [
      h("div", { class: "card padded" }, figures([
        ["State", stateOf(group)],
        ["Lag", whole(group.lag)],
        ["Members", whole(group.member_count)],
        ["Protocol", group.type],
        ["Assignor", group.assignor || "–"],
        ["Coordinator", `Node ${group.coordinator}`],
      ])),
      isCut && note("This group is too large to show whole. `millrace group describe` lists all of it."),
      h("h2", {}, "Offsets"),
      group.offsets.length > 0 ? offsetTable(group) : empty("No committed offsets"),
      h("h2", {}, "Members"),
      group.members.length > 0 ? memberTable(group) : empty("No members"),
    ];
  });
  return h("div", { class: "stack" }, heading(name), body);
}

/** @param {Group} group */
function offsetTable({ offsets, members }) {
  const worstFirst = offsets.toSorted((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  const [most, shown] = [worstFirst[0].lag || 1, new Set(worstFirst.slice(0, MAX_ROWS))];
  const clients = new Map(members.map((member) => [member.id, member.client_id]));
  return table("Offsets", offsets.filter((row) => shown.has(row)), [
    ["Topic", (row) => link("topics", row.topic)],
    ["Partition", (row) => row.partition, "number"],
    ["Committed", (row) => whole(row.committed_offset), "number"],
    ["End", (row) => whole(row.end_offset), "number"],
    ["Lag", (row) => meter((row.lag ?? 0) / most, whole(row.lag)), "wide"],
    ["Client", (row) => h("span", { class: "name" }, clients.get(row.member ?? "") ?? "–")],
  ]);
}

/** @param {Group} group */
function memberTable({ members }) {
  return table("Members", members.slice(0, MAX_ROWS), [
    ["Client", (member) => [h("span", { class: "name" }, member.client_id), member.instance_id !== null && badge(member.instance_id, "plain")]],
    ["Host", (member) => h("code", {}, member.host)],
    ["Partitions", (it) => it.assignment.map(({ topic, partitions }) => h("div", {}, link("topics", topic), ` ${partitions.join(", ")}`)), "wide"],
    ["Member id", (member) => h("code", { class: "name muted" }, member.id), "wide"],
  ]);
}
