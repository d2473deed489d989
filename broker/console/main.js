// The frame: which view is shown, who is signed in, and whether the node answers.

import { QUICK_MS, call, node, setAuthorization, statusOf } from "./api.js";
import { badge, empty, update } from "./dom.js";
import { counted, visible } from "./format.js";
import { groupView, groupsView } from "./groups.js";
import { loginView } from "./login.js";
import { overview, toneOf } from "./overview.js";
import { poll, turns } from "./poll.js";
import { topicView } from "./topic.js";
import { topicsView } from "./topics.js";
import { Traffic } from "./traffic.js";

const HEALTH_MS = 2000;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, health, signOut, unreachable] = ["main", "#health", "#sign-out", "#unreachable"].map(find);

/** Null while the form for signing in is shown. @type {AbortController | null} */
let session = null;

function begin() {
  const { signal } = (session = new AbortController());
  const [traffic, nextView] = [new Traffic(signal), turns(signal)];
  const move = () => {
    show(nextView(), traffic);
    main.focus({ preventScroll: true });
    window.scrollTo(0, 0);
  };
  window.addEventListener("hashchange", move, { signal });
  show(nextView(), traffic);
  const check = async () => {
    /** @type {import("./api.js").Health} */
    const report = await call("health", { signal, patience: QUICK_MS });
    update(health, badge(report.healthy ? "Healthy" : counted(report.problems.length, "problem"), toneOf(report)));
  };
  void poll(signal, HEALTH_MS, check, (error) => update(health, statusOf(error) === 0 && badge("No answer", "bad")));
}

function end() {
  session?.abort();
  session = null;
  setAuthorization("");
  signOut.hidden = true;
  update(health);
  const view = loginView(() => {
    signOut.hidden = false;
    begin();
  });
  replace("Sign in", view);
  view.querySelector("input")?.focus();
}

/** @param {string} title @param {HTMLElement} view */
function replace(title, view) {
  document.querySelector("dialog")?.close();
  document.title = `${visible(title)} · Millrace`;
  main.replaceChildren(view);
}

function route() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["unreadable"];
  }
}

/** @param {AbortSignal} signal @param {Traffic} traffic */
function show(signal, traffic) {
  const [section = "", name, tab = "records"] = route();
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  if (section === "") replace("Overview", overview(signal, traffic));
  else if (section === "topics") replace(name || "Topics", name ? topicView(signal, name, tab) : topicsView(signal));
  else if (section === "groups") replace(name || "Groups", name ? groupView(signal, name) : groupsView(signal));
  else replace("Not found", empty("There is no such page"));
}

node.addEventListener("answered", () => (unreachable.hidden = true));
node.addEventListener("silent", () => (unreachable.hidden = false));
node.addEventListener("unauthorized", () => session && end());
signOut.addEventListener("click", end);
begin();
