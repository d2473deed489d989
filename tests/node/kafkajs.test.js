// The KafkaJS suite. $BROKERS names a new, empty broker.
// KafkaJS has neither cooperative rebalancing nor static membership.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import kafkajs from "kafkajs";

import { codecs } from "./codecs.js";

const { ConfigResourceTypes, Kafka, Partitioners, logLevel } = kafkajs;
const PATIENCE_MS = 60_000;
const HOUR_AGO_MS = Date.now() - 3_600_000;

const kafka = new Kafka({ brokers: [process.env.BROKERS], logLevel: logLevel.WARN });
const admin = kafka.admin();
before(() => admin.connect());
after(() => admin.disconnect());

/** Distinct values that every codec shrinks. */
function numbered(from, to) {
  return Array.from({ length: to - from }, (_, i) => `${from + i}${" millrace".repeat(50)}`);
}

/** Records that are 10 ms apart. */
function timed(values) {
  return values.map((value, i) => ({ value, timestamp: String(HOUR_AGO_MS + 10 * i) }));
}

function values(messages) {
  return messages.map((message) => message.value.toString());
}

async function until(what, condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(10);
  }
}

async function isListed(topic) {
  return (await admin.listTopics()).includes(topic);
}

async function createTopic(topic, numPartitions = 1, configEntries = []) {
  const topics = [{ topic, numPartitions, configEntries }];
  assert(await admin.createTopics({ topics, waitForLeaders: false }));
  await until(`${topic} is listed`, () => isListed(topic));
}

async function newProducer(t, options = {}) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...options });
  t.after(() => producer.disconnect());
  await producer.connect();
  return producer;
}

/** A member of the group that is named after its topic. */
async function join(t, topic) {
  const consumer = kafka.consumer({ groupId: topic, heartbeatInterval: 200, maxWaitTimeInMs: 100 });
  const member = { consumer, held: [], messages: [] };
  t.after(() => consumer.disconnect());
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.held = payload.memberAssignment[topic] ?? [];
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    autoCommit: false,
    eachMessage: async ({ message }) => member.messages.push(message),
  });
  return member;
}

async function take(member, count) {
  await until(`${count} records arrive`, () => member.messages.length >= count);
  return member.messages;
}

test("keys, headers, nulls and timestamps come back", async (t) => {
  await createTopic("fields");
  const [key, value, empty] = [Buffer.from([0, 255]), Buffer.from("value"), Buffer.alloc(0)];
  const sent = [
    { key, value, headers: { once: value, twice: [key, value] } },
    { key: null, value, headers: {} },
    { key, value: null, headers: {} },
    { key: empty, value: empty, headers: {} },
  ].map((message, i) => ({ ...message, timestamp: String(HOUR_AGO_MS - i) }));
  await (await newProducer(t)).send({ topic: "fields", messages: sent });

  const received = await take(await join(t, "fields"), sent.length);
  const fields = ({ key, value, headers, timestamp }) => ({ key, value, headers, timestamp });
  assert.deepEqual(received.map(fields), sent);
});

for (const [name, compression] of Object.entries(codecs)) {
  test(`${name} records come back and are found by time`, async (t) => {
    const topic = `codec-${name}`;
    await createTopic(topic);
    await (await newProducer(t)).send({ topic, compression, messages: timed(numbered(0, 200)) });

    assert.deepEqual(values(await take(await join(t, topic), 200)), numbered(0, 200));
    const found = await admin.fetchTopicOffsetsByTimestamp(topic, HOUR_AGO_MS + 65);
    assert.deepEqual(found, [{ partition: 0, offset: "7" }]);
  });
}

test("an idempotent producer's batches keep their order", async (t) => {
  await createTopic("idempotent");
  const producer = await newProducer(t, { idempotent: true });
  for (let from = 0; from < 200; from += 5) {
    const messages = timed(numbered(from, from + 5));
    const [acknowledged] = await producer.send({ topic: "idempotent", messages });
    assert.equal(acknowledged.baseOffset, String(from));
  }
  assert.deepEqual(values(await take(await join(t, "idempotent"), 200)), numbered(0, 200));
});

test("a topic is created, grown, described and deleted", async () => {
  const limit = { name: "max.message.bytes", value: "5000" };
  await createTopic("admin", 2, [limit]);
  assert.equal(await admin.createTopics({ topics: [{ topic: "admin" }] }), false);

  await admin.createPartitions({ topicPartitions: [{ topic: "admin", count: 3 }] });
  await until("it has grown", async () => {
    const { topics } = await admin.fetchTopicMetadata();
    return topics.find(({ name }) => name === "admin").partitions.length === 3;
  });

  const resource = { type: ConfigResourceTypes.TOPIC, name: "admin", configNames: [limit.name] };
  const { resources } = await admin.describeConfigs({ resources: [resource] });
  assert.deepEqual(resources[0].configEntries.map((entry) => entry.configValue), [limit.value]);

  await admin.deleteTopics({ topics: ["admin"] });
  await until("it is gone", async () => !(await isListed("admin")));
});

test("a new member carries on from the committed offset", async (t) => {
  await createTopic("resume");
  await (await newProducer(t)).send({ topic: "resume", messages: timed(numbered(0, 20)) });
  const first = await join(t, "resume");
  await take(first, 20);
  const commit = { partition: 0, offset: "12", metadata: "a note" };
  await first.consumer.commitOffsets([{ topic: "resume", ...commit }]);
  await first.consumer.disconnect();

  const stored = await admin.fetchOffsets({ groupId: "resume", topics: ["resume"] });
  assert.deepEqual(stored, [{ topic: "resume", partitions: [commit] }]);
  assert.deepEqual(values(await take(await join(t, "resume"), 8)), numbered(12, 20));
});

test("two members share a topic until one leaves", async (t) => {
  await createTopic("shared", 4);
  const first = await join(t, "shared");
  const second = await join(t, "shared");
  await until("each holds two", () => first.held.length === 2 && second.held.length === 2);
  assert.deepEqual([...first.held, ...second.held].sort(), [0, 1, 2, 3]);
  const { groups } = await admin.describeGroups(["shared"]);
  assert.deepEqual([groups[0].state, groups[0].members.length], ["Stable", 2]);

  await second.consumer.disconnect();
  await until("the first holds all", () => first.held.length === 4);
});

test("records and offsets are committed or aborted together", async (t) => {
  await createTopic("atomic");
  const producer = await newProducer(t, { transactionalId: "atomic", idempotent: true, maxInFlightRequests: 1 });
  // Offset 1 is the last that is committed, and lies between the first two records.
  for (const [value, offset] of [["passed", "0"], ["kept", "1"], ["dropped", "4"], ["last", null]]) {
    const transaction = await producer.transaction();
    await transaction.send({ topic: "atomic", messages: [{ value }] });
    if (offset) {
      const topics = [{ topic: "atomic", partitions: [{ partition: 0, offset }] }];
      await transaction.sendOffsets({ consumerGroupId: "atomic", topics });
    }
    await (value === "dropped" ? transaction.abort() : transaction.commit());
  }
  assert.deepEqual(values(await take(await join(t, "atomic"), 2)), ["kept", "last"]);
});
