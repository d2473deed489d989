import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordTooLargeException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RecordsTest {
    private static final long HOUR_AGO = System.currentTimeMillis() - 3_600_000;

    @Test
    void keysHeadersNullsAndTimestampsComeBack() throws Exception {
        var partition = Broker.createTopic("fields", 1, Map.of());
        List<Header> headers = List.of(
                new RecordHeader("twice", "1".getBytes(UTF_8)),
                new RecordHeader("twice", "2".getBytes(UTF_8)),
                new RecordHeader("null", null));
        List<ProducerRecord<String, String>> sent = List.of(
                new ProducerRecord<>("fields", 0, HOUR_AGO + 2, "schlüssel", "value", headers),
                new ProducerRecord<>("fields", 0, HOUR_AGO, null, "no key"),
                new ProducerRecord<>("fields", 0, HOUR_AGO + 1, "no value", null, List.of()),
                new ProducerRecord<>("fields", 0, HOUR_AGO + 3, "", ""));
        Broker.send(Map.of(), sent);

        var received = Broker.read(partition, sent.size());
        assertEquals(sent.size(), received.size());
        for (int i = 0; i < sent.size(); i++) {
            var record = received.get(i);
            assertEquals(i, record.offset());
            assertEquals(sent.get(i).key(), record.key());
            assertEquals(sent.get(i).value(), record.value());
            assertEquals(sent.get(i).timestamp(), record.timestamp());
            assertEquals(TimestampType.CREATE_TIME, record.timestampType());
            assertArrayEquals(sent.get(i).headers().toArray(), record.headers().toArray());
        }
    }

    @Test
    void logAppendTimeReplacesTheProducersTimestamp() throws Exception {
        var settings = Map.of("message.timestamp.type", "LogAppendTime");
        var partition = Broker.createTopic("append-time", 1, settings);
        long before = System.currentTimeMillis();
        var ack = Broker.send(Map.of(), List.of(Broker.record(partition, HOUR_AGO, "v"))).get(0);

        var record = Broker.read(partition, 1).get(0);
        assertEquals(TimestampType.LOG_APPEND_TIME, record.timestampType());
        assertEquals(ack.timestamp(), record.timestamp());
        assertTrue(before <= ack.timestamp() && ack.timestamp() <= System.currentTimeMillis());
    }

    @ParameterizedTest
    @ValueSource(strings = {"gzip", "snappy", "lz4", "zstd"})
    void compressedRecordsComeBackAndAreFoundByTime(String codec) throws Exception {
        var partition = Broker.createTopic("codec-" + codec, 1, Map.of());
        var values = Broker.numbered(0, 200);
        var records = IntStream.range(0, values.size())
                .mapToObj(i -> Broker.record(partition, HOUR_AGO + 10L * i, values.get(i)));
        Broker.send(Map.of("compression.type", codec, "linger.ms", 1000), records.toList());

        assertEquals(values, Broker.values(Broker.read(partition, values.size())));
        try (var consumer = Broker.consumer(Map.of())) {
            var found = consumer.offsetsForTimes(Map.of(partition, HOUR_AGO + 65)).get(partition);
            assertEquals(7, found.offset());
            assertEquals(HOUR_AGO + 70, found.timestamp());
            assertNull(consumer.offsetsForTimes(Map.of(partition, HOUR_AGO + 1991)).get(partition));
        }
    }

    @Test
    void offsetsAreListedByEveryKindOfQuestion() throws Exception {
        var partition = Broker.createTopic("offsets", 1, Map.of());
        var records = LongStream.of(5, 9, 7).mapToObj(t -> Broker.record(partition, HOUR_AGO + t, ""));
        Broker.send(Map.of(), records.toList());

        assertEquals(0, offset(partition, OffsetSpec.earliest()));
        assertEquals(0, offset(partition, OffsetSpec.earliestLocal()));
        assertEquals(3, offset(partition, OffsetSpec.latest()));
        assertEquals(1, offset(partition, OffsetSpec.maxTimestamp()));
        assertEquals(1, offset(partition, OffsetSpec.forTimestamp(HOUR_AGO + 7)));
        assertEquals(-1, offset(partition, OffsetSpec.latestTiered()));
    }

    private static long offset(TopicPartition partition, OffsetSpec spec) throws Exception {
        var result = Broker.ADMIN.listOffsets(Map.of(partition, spec));
        return result.partitionResult(partition).get().offset();
    }

    @Test
    void anIdempotentProducersPipelinedBatchesKeepTheirOrder() throws Exception {
        var partition = Broker.createTopic("idempotent", 1, Map.of());
        var values = Broker.numbered(0, 1000);
        Map<String, Object> settings = Map.of("enable.idempotence", true, "batch.size", 2048);
        var offsets = Broker.sendValues(settings, partition, values).stream().map(RecordMetadata::offset);

        assertEquals(LongStream.range(0, 1000).boxed().toList(), offsets.toList());
        assertEquals(values, Broker.values(Broker.read(partition, values.size())));
    }

    @ParameterizedTest
    @ValueSource(strings = {"0", "1", "all"})
    void recordsAreStoredAtEveryAcksLevel(String acks) throws Exception {
        var partition = Broker.createTopic("acks-" + acks, 1, Map.of());
        var values = Broker.numbered(0, 10);
        // Without an acknowledgement, only reading tells when the producer may be closed.
        try (var producer = Broker.producer(Map.of("acks", acks))) {
            values.forEach(value -> producer.send(Broker.record(partition, null, value)));
            assertEquals(values, Broker.values(Broker.read(partition, values.size())));
        }
    }

    @Test
    void aBatchLargerThanTheFetchLimitStillArrives() throws Exception {
        var partition = Broker.createTopic("large", 1, Map.of());
        var values = List.of("a".repeat(900_000), "b".repeat(900_000), "c");
        Broker.sendValues(Map.of(), partition, values);

        Map<String, Object> limits = Map.of("fetch.max.bytes", 100, "max.partition.fetch.bytes", 100);
        try (var consumer = Broker.consumer(limits)) {
            consumer.assign(List.of(partition));
            assertEquals(values, Broker.values(Broker.take(consumer, values.size())));
        }
    }

    @Test
    void aRecordOverTheTopicsLimitIsRefused() throws Exception {
        var partition = Broker.createTopic("small", 1, Map.of("max.message.bytes", "1000"));
        var refusal = assertThrows(ExecutionException.class,
                () -> Broker.sendValues(Map.of(), partition, List.of("x".repeat(2000))));
        assertInstanceOf(RecordTooLargeException.class, refusal.getCause());
    }

    @Test
    void readingPastTheEndIsOutOfRange() throws Exception {
        var partition = Broker.createTopic("short", 1, Map.of());
        try (var consumer = Broker.consumer(Map.of("auto.offset.reset", "none"))) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 5);
            assertThrows(OffsetOutOfRangeException.class, () -> Broker.take(consumer, 1));
        }
    }

    @Test
    void aFetchSessionFollowsWritesToEachOfItsPartitions() throws Exception {
        Broker.createTopic("session", 8, Map.of());
        var partitions = IntStream.range(0, 8).mapToObj(p -> new TopicPartition("session", p)).toList();
        try (var producer = Broker.producer(Map.of()); var consumer = Broker.consumer(Map.of())) {
            consumer.assign(partitions);
            for (var partition : partitions) {
                producer.send(Broker.record(partition, null, partition.toString())).get();
                assertEquals(List.of(partition.toString()), Broker.values(Broker.take(consumer, 1)));
            }
        }
    }
}
