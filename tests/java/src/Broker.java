import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Clients of the new, empty broker that $BROKERS names. */
final class Broker {
    static final String ADDRESS = Objects.requireNonNull(System.getenv("BROKERS"), "$BROKERS");
    static final Admin ADMIN = Admin.create(Map.of("bootstrap.servers", ADDRESS));
    static final Duration POLL = Duration.ofMillis(50);
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    private Broker() {}

    static KafkaProducer<String, String> producer(Map<String, Object> settings) {
        var all = new HashMap<>(settings);
        all.put("bootstrap.servers", ADDRESS);
        return new KafkaProducer<>(all, new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(Map<String, Object> settings) {
        var all = new HashMap<>(settings);
        all.put("bootstrap.servers", ADDRESS);
        all.putIfAbsent("auto.offset.reset", "earliest");
        all.putIfAbsent("enable.auto.commit", false);
        // In the other protocol, the broker sets it.
        if (!"consumer".equals(all.get("group.protocol"))) {
            all.putIfAbsent("heartbeat.interval.ms", 200);
        }
        return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
    }

    /** Creates a topic, and gives its first partition. */
    static TopicPartition createTopic(String name, int partitions, Map<String, String> settings)
            throws Exception {
        var topic = new NewTopic(name, partitions, (short) 1).configs(settings);
        ADMIN.createTopics(List.of(topic)).all().get();
        until(name + " is listed", () -> ADMIN.listTopics().names().get().contains(name));
        return new TopicPartition(name, 0);
    }

    static ConsumerGroupDescription describeGroup(String group) throws Exception {
        return ADMIN.describeConsumerGroups(List.of(group)).all().get().get(group);
    }

    static List<RecordMetadata> send(
            Map<String, Object> settings, List<ProducerRecord<String, String>> records)
            throws Exception {
        List<Future<RecordMetadata>> pending;
        try (var producer = producer(settings)) {
            pending = records.stream().map(producer::send).toList();
        }
        var acknowledged = new ArrayList<RecordMetadata>();
        for (var future : pending) {
            acknowledged.add(future.get());
        }
        return acknowledged;
    }

    static List<RecordMetadata> sendValues(
            Map<String, Object> settings, TopicPartition to, List<String> values) throws Exception {
        return send(settings, values.stream().map(value -> record(to, null, value)).toList());
    }

    static ProducerRecord<String, String> record(TopicPartition to, Long timestamp, String value) {
        return new ProducerRecord<>(to.topic(), to.partition(), timestamp, null, value);
    }

    static List<ConsumerRecord<String, String>> take(KafkaConsumer<String, String> from, int count)
            throws Exception {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        until(count + " records arrive", () -> {
            from.poll(POLL).forEach(records::add);
            return records.size() >= count;
        });
        return records;
    }

    static List<ConsumerRecord<String, String>> read(TopicPartition from, int count)
            throws Exception {
        try (var consumer = consumer(Map.of())) {
            consumer.assign(List.of(from));
            return take(consumer, count);
        }
    }

    static List<String> values(List<ConsumerRecord<String, String>> records) {
        return records.stream().map(ConsumerRecord::value).toList();
    }

    /** Distinct values that every codec shrinks. */
    static List<String> numbered(int from, int to) {
        return IntStream.range(from, to).mapToObj(n -> n + " millrace".repeat(50)).toList();
    }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        var deadline = Instant.now().plus(PATIENCE);
        while (!condition.call()) {
            assertTrue(Instant.now().isBefore(deadline), "gave up waiting until " + what);
            Thread.sleep(10);
        }
    }
}
