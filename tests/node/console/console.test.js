// The web console in Chromium, against three nodes and one that asks for a login. The cases run in
// order, and leave screenshots beside the logs.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";

import kafkajs from "kafkajs";

import { BROKERS, DATA, HOST, LOGS, Millrace, OTHER_NAME, PATIENCE_MS, PORTS, launchBrowser, until } from "./stage.js";

/** @typedef {import("playwright-core").Page} Page */

const MARKUP = `<img src=x onerror="document.title='ran'"><b>&amp;</b>`;
const GROUP = `${MARKUP} a/b?c#d%`;

const seeds = PORTS.map((port) => `${HOST}:${port + 2}`);
/** Only the last node has this port. */
const registry = `${HOST}:${PORTS[2] + 5}`;
const nodes = PORTS.map((port, at) =>
  new Millrace(port, [`--peer=${seeds[at]}`, `--seeds=${seeds.join(",")}`, ...(at === 2 ? [`--registry=${registry}`] : [])]));
const [first, , last] = nodes;
const passwordFile = join(DATA, "password");
const secured = new Millrace(PORTS[0] + 3, ["--sasl", "--superuser=admin", `--superuser-password-file=${passwordFile}`]);
const kafka = new kafkajs.Kafka({ brokers: BROKERS, clientId: MARKUP, logLevel: kafkajs.logLevel.NOTHING });
/** @type {import("playwright-core").Browser} */
let browser;

before(async () => {
  browser = await launchBrowser();
});

after(() => Promise.all([browser?.close(), ...[...nodes, secured].map((node) => node.kill())]));

/**
 * A case in a new tab. It fails if the page throws, breaks its policy or asks another origin.
 * @param {string} name @param {string} url @param {(page: Page) => Promise<void>} body
 * @param {import("playwright-core").BrowserContextOptions & { first?: () => Promise<unknown> }} options
 */
function visit(name, url, body, { first, ...options } = {}) {
  test(name, async () => {
    await first?.();
    const page = await browser.newPage({ viewport: { width: 1200, height: 860 }, ...options });
    page.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
    try {
      await page.goto(url);
      await body(page);
      assert.deepEqual(faults, []);
    } finally {
      await page.screenshot({ path: join(LOGS, `console-${name.split(" ", 5).join("-").replace(/[^\w-]/g, "")}.png`) });
      await page.close();
    }
  });
}

/** @param {Page} page @param {string | RegExp} text */
const see = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
/** @param {Page} page @param {string} name */
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
/** @param {Page} page @param {string[]} wanted */
const untilValues = (page, wanted) =>
  until(`the values ${wanted}`, async () => String(await page.locator(".records .value").allTextContents()) === String(wanted));
/** @param {Page} page */
const assertNoMarkup = async (page) => assert.equal(await page.locator("main img, main b, dialog img, dialog b").count(), 0);

visit("a node that waits for others says so, and then that all is well", first.url, async (page) => {
  await see(page, "This node is not ready");
  await Promise.all(nodes.map((node) => node.start()));
  await see(page, "The cluster is healthy");
  await see(page, "3 of 3");
  for (const section of ["Topics", "Groups"]) {
    await page.getByRole("link", { name: section }).click();
    await see(page, `No ${section.toLowerCase()} to show`);
  }
}, { first: () => first.start("/live") });

visit("the keyboard alone creates a topic and produces a record", `${first.url}/#/topics`, async (page) => {
  /** @param {string} text */
  const tabTo = (text) => until(text, async () => {
    await page.keyboard.press("Tab");
    return page.evaluate((wanted) => document.activeElement?.textContent === wanted, text);
  });
  await tabTo("Create topic");
  await page.keyboard.press("Enter");
  await page.keyboard.type(`${MARKUP}\n`);
  await see(page, `Topic name is invalid: '${MARKUP}'`);
  await assertNoMarkup(page);
  await page.keyboard.press("Control+A");
  await page.keyboard.type("orders");
  await page.keyboard.press("Tab");
  await page.keyboard.type("3\n");
  await see(page, "3 partitions with 3 replicas each");
  await see(page, "No records here");
  await tabTo("Produce record");
  await page.keyboard.press("Enter");
  await page.keyboard.type("first");
  await tabTo("Produce");
  await page.keyboard.press("Enter");
  await untilValues(page, ["first"]);
  await page.locator("summary").press("Enter");
  await see(page, "5 B");
});

visit("records show as text, whatever is in them", `${first.url}/#/topics/odd`, async (page) => {
  const rows = page.locator("details");
  await see(page, "5 records, newest first");
  for (const row of await rows.all()) await row.locator("summary").click();
  await until("the rows to open", async () => (await page.locator(".contents").count()) === 5);
  const [markup, json, binary, turned, long] = await rows.all();
  assert.deepEqual(await markup.locator("pre, li").allTextContents(), [MARKUP, MARKUP, `${MARKUP}: ${MARKUP}`]);
  assert.equal(await json.locator("pre").textContent(), '{\n  "id": 9007199254740993,\n  "tags": [],\n  "note": "a,{b}"\n}');
  assert.match(String(await binary.locator("pre").textContent()), /^0000 {2}00 ff 41 +\.\.A$/);
  assert.equal(await turned.locator("pre").textContent(), "a\\u202eb\\u0000");
  assert.equal((await long.locator("pre").textContent())?.length, 50_000);
  await assertNoMarkup(page);
  assert.equal(await page.title(), "odd · Millrace");
}, {
  colorScheme: "dark",
  async first() {
    await first.api("topics", { name: "odd" });
    for (const record of [
      { value: "x".repeat(50_000) },
      { value: "a\u202eb\0" },
      { value_base64: "AP9B" },
      { value: '{"id":9007199254740993,"tags":[],"note":"a,{b}"}' },
      { key: MARKUP, value: MARKUP, headers: [{ key: MARKUP, value: MARKUP }] },
    ]) await first.api("topics/odd/records", record);
  },
});

visit("records with schemas are decoded, and the others say why not", `${first.url}/#/topics/typed`, async (page) => {
  const rows = page.locator("details");
  await see(page, "6 records, newest first");
  const values = await page.locator(".records .value").allTextContents();
  assert.deepEqual(values.slice(0, 3), [JSON.stringify({ id: 7, note: MARKUP }), '{"city":"Oslo"}', "00 00 00 00 63 ff"]);
  for (const row of await rows.all()) await row.locator("summary").click();
  await until("the rows to open", async () => (await page.locator(".contents").count()) === 6);
  const [avro, , missing, cut, bare, long] = await rows.all();
  assert.deepEqual(await avro.locator("pre").allTextContents(), ["plain key", JSON.stringify({ id: 7, note: MARKUP }, null, 2)]);
  assert.match(String(await avro.textContent()), /decoded with schema 1/);
  assert.match(String(await missing.textContent()), /Not decoded with schema 99: the registry has no such schema/);
  assert.match(String(await cut.textContent()), /Not decoded with schema 1: note: the bytes end inside a value/);
  assert.match(String(await bare.textContent()), /binary with no schema id/);
  assert.equal(await long.locator("pre").textContent(), `{\n  "id": 9007199254740993,\n  "text": "${"x".repeat(5000)}"\n}`);
  await assertNoMarkup(page);
}, {
  async first() {
    const fields = [{ name: "id", type: "long" }, { name: "note", type: "string" }];
    for (const [schemaType, schema] of [
      ["AVRO", JSON.stringify({ type: "record", name: "Order", fields })],
      ["PROTOBUF", 'syntax = "proto3"; message Address { string city = 1; }'],
      ["JSON", "{}"],
    ]) {
      const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ schemaType, schema }) };
      const url = `http://${registry}/subjects/${schemaType}/versions`;
      await until(`the ${schemaType} schema`, () => fetch(url, request).then((reply) => reply.ok, () => false));
    }
    /** @param {number[]} bytes @param {string} text */
    const value = (bytes, text = "") => ({ value_base64: Buffer.concat([Buffer.from(bytes), Buffer.from(text)]).toString("base64") });
    await first.api("topics", { name: "typed" });
    for (const record of [
      value([0, 0, 0, 0, 3], `{"id": 9007199254740993, "text": "${"x".repeat(5000)}"}`),
      value([255, 1]),
      value([0, 0, 0, 0, 1, 14, 128]),
      value([0, 0, 0, 0, 99, 255]),
      value([0, 0, 0, 0, 2, 0, 10, 4], "Oslo"),
      { key: "plain key", ...value([0, 0, 0, 0, 1, 14, 2 * MARKUP.length], MARKUP) },
    ]) await first.api("topics/typed/records", record);
  },
});

visit("a live tail shows each record once, from every leader", `${first.url}/#/topics/orders`, async (page) => {
  await press(page, "Live tail");
  const values = ["first"];
  for (const [partition, node] of nodes.entries()) {
    await untilValues(page, values);
    values.unshift(`to ${partition}`);
    await node.api("topics/orders/records", { partition, value: values[0] });
  }
  await untilValues(page, values);
});

visit("browsing starts at an offset or a time, and pages", `${first.url}/#/topics/many`, async (page) => {
  /** @param {number} from @param {number} to */
  const range = (from, to) => Array.from({ length: to - from }, (_, at) => String(from + at));
  await untilValues(page, range(50, 150).reverse());
  await page.getByLabel("From").selectOption("oldest");
  await untilValues(page, range(0, 100));
  await press(page, "Next page");
  await untilValues(page, range(100, 150));
  await page.getByLabel("From").selectOption("time");
  await page.getByLabel("Time", { exact: true }).fill("2020-01-01T01:02:27");
  await untilValues(page, range(147, 150));
  await page.getByLabel("From").selectOption("offset");
  const offset = page.getByLabel("Offset", { exact: true });
  await offset.fill("999");
  await offset.press("Enter");
  await see(page, "past the end of partition 0");
  await offset.fill("148");
  await offset.press("Enter");
  await untilValues(page, range(148, 150));
}, {
  timezoneId: "Europe/Paris",
  async first() {
    await first.api("topics", { name: "many" });
    const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
    await producer.connect();
    const messages = Array.from({ length: 150 }, (_, at) => ({ value: String(at), timestamp: String(Date.UTC(2020, 0, 1, 0, 0, at)) }));
    await producer.send({ topic: "many", messages }).finally(() => producer.disconnect());
  },
});

visit("a setting is changed and a topic is deleted", `${first.url}/#/topics/many/settings`, async (page) => {
  await press(page, "Edit retention.ms");
  await page.getByLabel("Value").fill("soon");
  await press(page, "Save");
  await page.locator("dialog [role=alert]").waitFor();
  await page.getByLabel("Value").fill("7200000");
  await press(page, "Save");
  await see(page, "2 h");
  await page.getByRole("link", { name: "Partitions" }).click();
  await page.getByRole("cell", { name: "150" }).first().waitFor();
  await press(page, "Delete");
  await page.getByLabel("Type its name").fill("other");
  await press(page, "Delete topic");
  await see(page, "not the topic's name");
  await page.getByLabel("Type its name").fill("many");
  await press(page, "Delete topic");
  await page.getByRole("searchbox").fill("MANY");
  await see(page, "No topic matches");
  await page.goto(`${first.url}/#/topics/many`);
  await see(page, 'There is no topic "many"');
});

visit("a group's name and members show as text, with its lag", `${first.url}/#/groups`, async (page) => {
  const consumer = kafka.consumer({ groupId: GROUP, maxWaitTimeInMs: 100 });
  await consumer.connect();
  try {
    await consumer.subscribe({ topic: "odd" });
    // KafkaJS starts again by itself if the coordinator is still loading.
    let hasJoined = false;
    consumer.on(consumer.events.GROUP_JOIN, () => (hasJoined = true));
    await consumer.run({ autoCommit: false, eachMessage: async () => {} });
    await until("the consumer to join", async () => hasJoined);
    await consumer.commitOffsets([{ topic: "odd", partition: 0, offset: "1" }]);
    await page.getByRole("row", { name: /Stable 1 4$/ }).waitFor();
    await assertNoMarkup(page);
    await page.getByRole("link", { name: GROUP }).click();
    await page.getByRole("row", { name: `odd 0 1 5 4 ${MARKUP}` }).waitFor();
    assert.equal(await page.locator("h1").textContent(), GROUP);
    await assertNoMarkup(page);
  } finally {
    await consumer.disconnect();
  }
});

visit("plots follow the traffic, and each shard has a row", first.url, async (page) => {
  const latency = page.locator("figure", { hasText: "Produce latency" });
  await until("the plots to rise", async () => {
    await Promise.all([0, 1, 2].map((partition) => first.api("topics/orders/records", { partition, value: "x".repeat(1000) })));
    const [rate, median] = [page.locator("figure"), latency].map((plot) => plot.locator("strong").first().textContent());
    const line = await latency.locator(".line").first().getAttribute("d");
    return /[1-9]/.test(String(await rate)) && /\d.+s$/.test(String(await median)) && line?.includes("L");
  });
  assert.equal(await page.getByRole("table", { name: "Shards" }).locator("tbody tr").count(), 2);
});

visit("no page overflows a narrow window", first.url, async (page) => {
  for (const [place, part] of [["", "table"], ["topics", "table"], [`groups/${encodeURIComponent(GROUP)}`, "table"], ["topics/odd", "summary"]]) {
    await page.goto(`${first.url}/#/${place}`);
    await page.locator(part).first().waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, place);
  }
}, { viewport: { width: 360, height: 740 } });

test("a page of another origin can neither act, read nor frame", async () => {
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<body></body>"));
  await once(site.listen(PORTS[0] + 5, HOST), "listening");
  const page = await browser.newPage();
  try {
    await page.goto(`http://${HOST}:${PORTS[0] + 5}/`);
    const formAnswer = page.waitForResponse((response) => response.request().isNavigationRequest() && response.url().endsWith("/v1/topics"));
    const outcomes = await page.evaluate(async (url) => {
      const body = '{"name": "planted"}';
      /** @param {string} path @param {RequestInit} init */
      const attempt = (path, init) => fetch(`${url}/v1/${path}`, init).then((reply) => reply.text(), () => "");
      const texts = await Promise.all([
        attempt("topics", {}),
        attempt("topics", { method: "POST", body, mode: "no-cors" }),
        attempt("topics", { method: "POST", body, headers: { "Content-Type": "application/json" } }),
        attempt("topics/orders", { method: "DELETE" }),
      ]);
      document.body.innerHTML = `<iframe name="console" src="${url}/"></iframe><iframe name="sink"></iframe>
        <form method="post" enctype="text/plain" target="sink" action="${url}/v1/topics">
        <input name='{"name": "planted", "configs": {"retention.ms": "1' value='"}}'></form>`;
      await new Promise((done) => document.querySelector("iframe")?.addEventListener("load", done));
      document.forms[0].submit();
      return texts;
    }, first.url);
    assert.deepEqual(outcomes, ["", "", "", ""]);
    assert.equal((await formAnswer).status(), 403);
    assert.equal(await page.frameLocator("[name=console]").locator(".brand").count(), 0);
    const { topics } = await first.api("topics");
    assert.deepEqual(topics.map((/** @type {{ name: string }} */ topic) => topic.name), ["__consumer_offsets", "_schemas", "odd", "orders", "typed"]);
  } finally {
    await page.close();
    site.close();
  }
});

visit("a foreign name for the node's address gets nothing", first.url.replace(HOST, OTHER_NAME), async (page) => {
  await see(page, "--http-hosts");
  const statuses = await page.evaluate(() => {
    /** @type {RequestInit} */
    const disguise = { headers: { "User-Agent": "Prometheus/3", "Accept-Language": "" }, referrerPolicy: "no-referrer" };
    return Promise.all(["/v1/topics", "/metrics"].map(async (path) => (await fetch(path, disguise)).status));
  });
  assert.deepEqual(statuses, [403, 403]);
});

visit("a node that is down shows on the others", first.url, async (page) => {
  await see(page, "The cluster is healthy");
  await last.kill();
  await see(page, "node 3 is down");
  await see(page, "2 of 3");
  await see(page, "The cluster needs attention");
});

visit("a silent node gets a banner until it is back", `${first.url}/#/topics`, async (page) => {
  await see(page, "orders");
  await first.kill();
  await see(page, "This node does not answer");
  await page.locator(".stale").getByText("orders").waitFor();
  await Promise.all([first.start(), last.start()]);
  await see(page, "Healthy");
  await page.locator(".stale, .banner:visible").first().waitFor({ state: "hidden" });
});

visit("signing in and out works, and keeps no password", `${secured.url}/#/topics`, async (page) => {
  /** @param {string} password */
  const signIn = async (password) => {
    await page.getByLabel("User").fill("admin");
    await page.getByLabel("Password").fill(password);
    await press(page, "Sign in");
  };
  await signIn("guess");
  await see(page, "is not valid");
  await signIn("pässword");
  await press(page, "Create topic");
  await page.getByLabel(/^Name/).fill("private");
  await press(page, "Create");
  await see(page, "1 partition with 1 replica");
  assert.deepEqual(await page.evaluate(() => [localStorage.length, sessionStorage.length, document.cookie]), [0, 0, ""]);
  await press(page, "Sign out");
  await page.getByLabel("Password").waitFor();
  assert.equal(await page.getByText("1 partition").count(), 0);
}, {
  async first() {
    writeFileSync(passwordFile, "pässword");
    await secured.start();
  },
});
