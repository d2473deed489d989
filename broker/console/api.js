// Calls to the admin API, and the shapes of its replies, which /v1/openapi.json describes in full.

/** @typedef {{ healthy: boolean, answered_by: number, problems: { kind: string, message: string }[] }} Health */
/**
 * @typedef {{ id: number, host: string, port: number, rack: string | null, live: boolean, state: string,
 *   maintenance: boolean, replicas: number, leaders: number }} ClusterNode
 * @typedef {{ cluster_id: string, answered_by: number, metadata_leader: number | null, nodes: ClusterNode[],
 *   partitions: number, leaderless: number, under_replicated: number, moving: number }} Cluster
 * @typedef {{ shard: number, busy_us: number, connections: number, replicas: number, leaders: number,
 *   memory_bytes: number, memory_limit_bytes: number }} Shard
 * @typedef {{ answered_by: number, time_ms: number, produced_records: number, produced_bytes: number,
 *   fetched_bytes: number, requests: number, shards: Shard[],
 *   produce_latency: { requests: number, p50_us: number, p99_us: number } }} Stats
 * @typedef {{ name: string, internal: boolean, partition_count: number, replication_factor: number,
 *   leaderless: number, under_replicated: number }} TopicSummary
 * @typedef {{ partition: number, leader: number | null, replicas: number[], in_sync: number[], moving: boolean,
 *   start_offset: number | null, end_offset: number | null }} Partition
 * @typedef {{ name: string, value: string | null, source: string, documentation: string | null }} Config
 * @typedef {TopicSummary & { partitions: Partition[], next: number | null, configs: Config[] | null }} Topic
 * @typedef {{ key?: string | null, key_base64?: string, value?: string | null, value_base64?: string }} Pair
 * @typedef {{ key_schema_id?: number, key_decoded?: string, key_decode_error?: string,
 *   value_schema_id?: number, value_decoded?: string, value_decode_error?: string }} Decoded
 * @typedef {Pair & Decoded & { partition: number, offset: number, timestamp_ms: number, key_bytes: number | null,
 *   value_bytes: number | null, headers: Pair[], truncated: boolean }} KafkaRecord
 * @typedef {{ partition: number, next_offset: number | null, end_offset: number | null, error: string | null }} Position
 * @typedef {{ records: KafkaRecord[], cursor: string, more: boolean, partitions: Position[] }} Page
 * @typedef {{ name: string, state: string, type: string, coordinator: number }} GroupSummary
 * @typedef {{ id: string, instance_id: string | null, client_id: string, host: string,
 *   assignment: { topic: string, partitions: number[] }[] }} Member
 * @typedef {{ topic: string, partition: number, committed_offset: number | null, end_offset: number | null,
 *   lag: number | null, member: string | null }} GroupOffset
 * @typedef {GroupSummary & { assignor: string, member_count: number, lag: number | null, members: Member[],
 *   offsets: GroupOffset[], truncated: boolean }} Group
 * @typedef {Record<string, string | number | boolean | undefined>} Query
 */

/** A frozen node takes a connection and says nothing, so a quick question gets little time. */
export const QUICK_MS = 5000;
const PATIENCE_MS = 25_000;

/** It has the events `answered`, `silent` and `unauthorized`. */
export const node = new EventTarget();

/** It is kept only here, so it ends with the page, and no other page can make the browser send it. */
let authorization = "";

/** @param {string} header */
export function setAuthorization(header) {
  authorization = header;
}

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const statusOf = (error) => (error instanceof ApiError ? error.status : undefined);

/**
 * @template T
 * @param {string} path Under /v1.
 * @param {{ method?: string, query?: Query, body?: unknown, signal?: AbortSignal, patience?: number }} options
 * @returns {Promise<T>}
 */
export async function call(path, { method = "GET", query = {}, body, signal, patience = PATIENCE_MS } = {}) {
  const url = new URL(`v1/${path}`, location.origin + location.pathname);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  const headers = new Headers({ "X-Requested-With": "console", "Content-Type": "application/json" });
  if (authorization) headers.set("Authorization", authorization);
  const until = AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]);
  let response, reply;
  try {
    response = await fetch(url, { method, headers, body: JSON.stringify(body), signal: until });
    reply = await response.json();
  } catch {
    signal?.throwIfAborted();
    node.dispatchEvent(new Event("silent"));
    throw new ApiError(0, `the node did not answer${method === "GET" ? "" : ", but may have made the change"}`);
  }
  node.dispatchEvent(new Event("answered"));
  if (response.status === 401) node.dispatchEvent(new Event("unauthorized"));
  if (!response.ok) throw new ApiError(response.status, reply.error);
  return reply;
}

/** @param {string} name */
export const topicPath = (name) => `topics/${encodeURIComponent(name)}`;
