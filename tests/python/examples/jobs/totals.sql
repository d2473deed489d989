CREATE TABLE orders (
  id BIGINT,
  customer STRING,
  cents BIGINT,
  placed_ms BIGINT,
  placed AS TO_TIMESTAMP_LTZ(placed_ms, 3),
  WATERMARK FOR placed AS placed
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'format' = 'json',
  'properties.bootstrap.servers' = '$brokers',
  'properties.group.id' = 'flink',
  'scan.startup.mode' = 'earliest-offset'
);

CREATE TABLE totals (
  customer STRING,
  last_id BIGINT,
  orders BIGINT,
  cents BIGINT
) WITH (
  'connector' = 'kafka',
  'topic' = 'totals',
  'format' = 'json',
  'properties.bootstrap.servers' = '$brokers',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = 'totals',
  -- Flink asks for an hour, which is above transaction.max.timeout.ms, as it is in Kafka.
  'properties.transaction.timeout.ms' = '900000'
);

-- The first sink takes a new transactional id for each checkpoint. This one reuses a few, and
-- asks the brokers which of them are open.
CREATE TABLE pooled WITH (
  'topic' = 'pooled',
  'sink.transactional-id-prefix' = 'pooled',
  'sink.transaction-naming-strategy' = 'POOLING'
) LIKE totals;

CREATE VIEW windows AS
SELECT customer, MAX(id), COUNT(*), SUM(cents)
FROM TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '0.2' SECOND)
GROUP BY window_start, window_end, customer;

EXECUTE STATEMENT SET BEGIN
  INSERT INTO totals SELECT * FROM windows;
  INSERT INTO pooled SELECT * FROM windows;
END;
