import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.kafka.clients.admin.TransactionListing;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.TransactionalIdNotFoundException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TransactionsTest {
    private static KafkaProducer<String, String> producer(String id, int timeoutMs) {
        var producer = Broker.producer(Map.of("transactional.id", id, "transaction.timeout.ms", timeoutMs));
        producer.initTransactions();
        return producer;
    }

    private static KafkaProducer<String, String> producer(String id) {
        return producer(id, 600_000);
    }

    /** Begins a transaction, and stores the value in each partition. */
    private static void begin(KafkaProducer<String, String> producer, String value, TopicPartition... to)
            throws Exception {
        producer.beginTransaction();
        for (var partition : to) {
            producer.send(Broker.record(partition, null, value)).get();
        }
    }

    private static long end(TopicPartition partition, IsolationLevel level) throws Exception {
        var wanted = Map.of(partition, OffsetSpec.latest());
        return Broker.ADMIN.listOffsets(wanted, new ListOffsetsOptions(level)).all().get().get(partition).offset();
    }

    /** All that can be read once the last stable offset is `stable`, which markers count in. */
    private static List<String> read(TopicPartition partition, IsolationLevel level, long stable) throws Exception {
        Broker.until("it is stable up to " + stable, () -> end(partition, IsolationLevel.READ_COMMITTED) == stable);
        long end = end(partition, level);
        var values = new ArrayList<String>();
        try (var consumer = Broker.consumer(Map.of("isolation.level", level.toString()))) {
            consumer.assign(List.of(partition));
            Broker.until("all is read", () -> {
                consumer.poll(Broker.POLL).forEach(record -> values.add(record.value()));
                return consumer.position(partition) >= end;
            });
        }
        return values;
    }

    private static List<String> committed(TopicPartition partition, long stable) throws Exception {
        return read(partition, IsolationLevel.READ_COMMITTED, stable);
    }

    private static TransactionDescription describe(String id) throws Exception {
        return Broker.ADMIN.describeTransactions(List.of(id)).description(id).get();
    }

    private static void untilState(String id, TransactionState state) throws Exception {
        Broker.until(id + " is " + state, () -> describe(id).state() == state);
    }

    private static List<String> list(ListTransactionsOptions options) throws Exception {
        var listed = Broker.ADMIN.listTransactions(options).all().get();
        return listed.stream().map(TransactionListing::transactionalId).sorted().toList();
    }

    @Test
    void commitsShowInEveryPartitionAndAbortsInNone() throws Exception {
        var first = Broker.createTopic("atomic", 2, Map.of());
        var all = new TopicPartition[] {first, new TopicPartition("atomic", 1), Broker.createTopic("atomic-too", 1, Map.of())};
        try (var producer = producer("atomic")) {
            begin(producer, "kept", all);
            producer.commitTransaction();
            begin(producer, "dropped", all);
            producer.abortTransaction();
            begin(producer, "kept too", all);
            producer.commitTransaction();
        }
        for (var partition : all) {
            assertEquals(List.of("kept", "kept too"), committed(partition, 6));
        }
        assertEquals(List.of("kept", "dropped", "kept too"), read(first, IsolationLevel.READ_UNCOMMITTED, 6));
    }

    @Test
    void anOpenTransactionHoldsBackWhatFollowsIt() throws Exception {
        var partition = Broker.createTopic("held", 1, Map.of());
        Broker.sendValues(Map.of(), partition, List.of("before"));
        try (var slow = producer("slow"); var quick = producer("quick")) {
            begin(slow, "slow", partition);
            begin(quick, "quick", partition);
            quick.commitTransaction();
            untilState("quick", TransactionState.COMPLETE_COMMIT);
            assertEquals(List.of("before"), committed(partition, 1));
            assertEquals(List.of("before", "slow", "quick"), read(partition, IsolationLevel.READ_UNCOMMITTED, 1));
            slow.abortTransaction();
        }
        assertEquals(List.of("before", "quick"), committed(partition, 5));
    }

    @Test
    void eachTransactionHasItsOwnEpoch() throws Exception {
        var partition = Broker.createTopic("epochs", 1, Map.of());
        try (var producer = producer("epochs")) {
            for (int epoch = 0; epoch < 3; epoch++) {
                begin(producer, "value", partition);
                assertEquals(epoch, describe("epochs").producerEpoch());
                producer.commitTransaction();
            }
        }
    }

    @Test
    void aSuccessorFencesAProducerAndAbortsItsTransaction() throws Exception {
        var partition = Broker.createTopic("succession", 1, Map.of());
        try (var earlier = producer("succession")) {
            begin(earlier, "earlier", partition);
            try (var later = producer("succession")) {
                begin(later, "later", partition);
                assertThrows(ProducerFencedException.class, earlier::commitTransaction);
                later.commitTransaction();
            }
        }
        assertEquals(List.of("later"), committed(partition, 4));
    }

    @Test
    void anOverdueTransactionIsAbortedAndTakesNoMore() throws Exception {
        var partition = Broker.createTopic("overdue", 1, Map.of());
        try (var producer = producer("overdue", 3000)) {
            begin(producer, "in time", partition);
            untilState("overdue", TransactionState.COMPLETE_ABORT);
            var late = producer.send(Broker.record(partition, null, "late"));
            assertInstanceOf(InvalidProducerEpochException.class, assertThrows(ExecutionException.class, late::get).getCause());
            assertThrows(KafkaException.class, producer::commitTransaction);
        }
        assertEquals(List.of(), committed(partition, 2));
    }

    @Test
    void aTimeoutAboveTheBrokersLimitIsRefused() {
        try (var producer = Broker.producer(Map.of("transactional.id", "patient", "transaction.timeout.ms", 900_001))) {
            var refusal = assertThrows(KafkaException.class, producer::initTransactions);
            assertTrue(refusal.getMessage().contains("transaction.max.timeout.ms"), refusal.getMessage());
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"classic", "consumer"})
    void offsetsAreCommittedWithTheirTransaction(String protocol) throws Exception {
        var name = "copy-" + protocol;
        var input = Broker.createTopic(name, 1, Map.of());
        var output = Broker.createTopic(name + "-output", 1, Map.of());
        Broker.sendValues(Map.of(), input, List.of("value"));
        var offsets = Map.of(input, new OffsetAndMetadata(1, "a note"));
        try (var producer = producer(name);
                var consumer = Broker.consumer(Map.of("group.id", name, "group.protocol", protocol))) {
            consumer.subscribe(List.of(name));
            var value = Broker.take(consumer, 1).get(0).value();
            begin(producer, value, output);
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            // It asks for stable offsets, and is told to wait.
            assertThrows(TimeoutException.class, () -> consumer.committed(Set.of(input), Duration.ofMillis(500)));
            producer.abortTransaction();
            assertNull(consumer.committed(Set.of(input)).get(input));

            begin(producer, value, output);
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
            assertEquals(offsets, consumer.committed(Set.of(input)));

            var formerMember = consumer.groupMetadata();
            consumer.unsubscribe();
            Broker.until("it has left", () -> Broker.describeGroup(name).members().isEmpty());
            begin(producer, value, output);
            assertThrows(CommitFailedException.class, () -> producer.sendOffsetsToTransaction(offsets, formerMember));
            producer.abortTransaction();
        }
        assertEquals(List.of("value"), committed(output, 6));
    }

    @Test
    void transactionsAreListedAndDescribed() throws Exception {
        var partition = Broker.createTopic("listed", 1, Map.of());
        try (var open = producer("listed-open"); var done = producer("listed-done")) {
            begin(done, "done", partition);
            done.commitTransaction();
            untilState("listed-done", TransactionState.COMPLETE_COMMIT);
            long beforeMs = System.currentTimeMillis();
            begin(open, "open", partition);

            var described = describe("listed-open");
            assertEquals(TransactionState.ONGOING, described.state());
            assertEquals(Set.of(partition), described.topicPartitions());
            assertEquals(600_000, described.transactionTimeoutMs());
            assertTrue(described.transactionStartTimeMs().orElseThrow() >= beforeMs);

            var options = new ListTransactionsOptions().filterOnTransactionalIdPattern("listed-.*");
            assertEquals(List.of("listed-done", "listed-open"), list(options));
            assertEquals(List.of("listed-open"), list(options.filterStates(List.of(TransactionState.ONGOING))));
            assertEquals(List.of(), list(options.filterOnDuration(3_600_000)));
            var byProducer = new ListTransactionsOptions().filterProducerIds(List.of(described.producerId()));
            assertEquals(List.of("listed-open"), list(byProducer));
            open.abortTransaction();
        }
        var missing = assertThrows(ExecutionException.class, () -> describe("missing"));
        assertInstanceOf(TransactionalIdNotFoundException.class, missing.getCause());
    }

    @Test
    void anAdministratorFencesAProducer() throws Exception {
        var partition = Broker.createTopic("stopped", 1, Map.of());
        try (var producer = producer("stopped")) {
            begin(producer, "value", partition);
            Broker.ADMIN.fenceProducers(List.of("stopped")).all().get();
            assertThrows(ProducerFencedException.class, producer::commitTransaction);
        }
        assertEquals(List.of(), committed(partition, 2));
    }

    @Test
    void anAdministratorAbortsATransactionInOnePartition() throws Exception {
        var partition = Broker.createTopic("marked", 1, Map.of());
        Broker.sendValues(Map.of("enable.idempotence", false), partition, List.of("before"));
        try (var producer = producer("marked")) {
            begin(producer, "value", partition);
            var described = Broker.ADMIN.describeProducers(List.of(partition)).all().get();
            ProducerState open = described.get(partition).activeProducers().get(0);
            assertEquals(OptionalLong.of(1), open.currentTransactionStartOffset());
            var marker = new AbortTransactionSpec(partition, open.producerId(), (short) open.producerEpoch(), 0);
            Broker.ADMIN.abortTransaction(marker).all().get();
            assertEquals(List.of("before"), committed(partition, 3));
            producer.abortTransaction();
        }
    }
}
