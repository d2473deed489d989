// What the console's suite runs on: nodes of its own, and a browser that can reach nothing else.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, openSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

/** Only a failing test waits this long. */
export const PATIENCE_MS = 30_000;
/** The browser takes this name for the nodes' address, as it would after DNS rebinding. */
export const OTHER_NAME = "rebound.example";

/** @param {string} name */
function variable(name) {
  const value = process.env[name];
  if (!value) throw new Error(`$${name} is not set: run cargo xtask compat console`);
  return value;
}

export const DATA = variable("NODE_DATA");
export const LOGS = variable("NODE_LOGS");
export const BROKERS = variable("BROKERS").split(",");
export const HOST = BROKERS[0].split(":")[0];
export const PORTS = BROKERS.map((address) => Number(address.split(":")[1]));

/** @param {string} what @param {() => Promise<unknown>} holds */
export async function until(what, holds) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await holds()); await sleep(50)) {
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${what}`);
  }
}

/** It takes a port for Kafka's clients, and the next for HTTP. */
export class Millrace {
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {number} port @param {string[]} flags */
  constructor(port, flags) {
    this.port = port;
    this.url = `http://${HOST}:${port + 1}`;
    this.flags = [
      `--data-dir=${join(DATA, String(port))}`, `--listen=${HOST}:${port}`, `--http=${HOST}:${port + 1}`,
      "--shards=2", "--memory=256MiB", "--set=group.initial.rebalance.delay.ms=0", "--set=offsets.topic.num.partitions=3", ...flags,
    ];
    this.log = openSync(join(LOGS, `compat-console-${port}.log`), "w");
  }

  /** Returns once it answers at this path. */
  async start(path = "/ready") {
    this.#process ??= spawn(variable("NODE_BINARY"), ["start", ...this.flags], { stdio: ["ignore", this.log, this.log] });
    await until(path, () => fetch(this.url + path).then((reply) => reply.ok, () => false));
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    this.#process = undefined;
  }

  /** @param {string} path @param {unknown} [body] Makes it a POST. @param {Record<string, string>} [more] */
  async api(path, body, more) {
    const headers = { "Content-Type": "application/json", ...more };
    const reply = await fetch(`${this.url}/v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(`${path}: ${reply.status} ${await reply.text()}`);
    return reply.json();
  }
}

export function launchBrowser() {
  const places = variable("PATH").split(delimiter).flatMap((dir) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(dir, name)));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  if (!executablePath) throw new Error("install chromium, or give its path in $CHROMIUM");
  const args = [
    "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--no-proxy-server", `--host-resolver-rules=MAP ${OTHER_NAME} ${HOST}, MAP * ~NOTFOUND, EXCLUDE ${HOST}`,
  ];
  return chromium.launch({ executablePath, args });
}
