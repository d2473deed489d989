import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.ConfigEntry.ConfigSource;
import org.apache.kafka.clients.admin.CreateTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicCollection;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.InvalidPartitionsException;
import org.apache.kafka.common.errors.InvalidReplicationFactorException;
import org.apache.kafka.common.errors.InvalidTopicException;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.junit.jupiter.api.Test;

class TopicsTest {
    @Test
    void theClusterHasOneNodeWhoseSettingsCanBeRead() throws Exception {
        var cluster = Broker.ADMIN.describeCluster();
        var node = cluster.controller().get();
        assertEquals(List.of(node), List.copyOf(cluster.nodes().get()));
        assertEquals(Broker.ADDRESS, node.host() + ":" + node.port());

        var resource = new ConfigResource(ConfigResource.Type.BROKER, node.idString());
        var config = Broker.ADMIN.describeConfigs(List.of(resource)).all().get().get(resource);
        assertEquals("1", config.get("num.partitions").value());
    }

    @Test
    void aTopicsSettingsSayWhereTheyComeFrom() throws Exception {
        Broker.createTopic("settings", 1, Map.of("max.message.bytes", "5000"));
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, "settings");
        var config = Broker.ADMIN.describeConfigs(List.of(resource)).all().get().get(resource);

        assertEquals("5000", config.get("max.message.bytes").value());
        assertEquals(ConfigSource.DYNAMIC_TOPIC_CONFIG, config.get("max.message.bytes").source());
        assertEquals("CreateTime", config.get("message.timestamp.type").value());
        assertEquals(ConfigSource.DEFAULT_CONFIG, config.get("message.timestamp.type").source());
    }

    @Test
    void addedPartitionsTakeRecords() throws Exception {
        Broker.createTopic("growing", 2, Map.of());
        growTo(4).get();
        Broker.until("it has grown", () -> describe("growing").partitions().size() == 4);

        var last = new TopicPartition("growing", 3);
        Broker.sendValues(Map.of(), last, List.of("new"));
        assertEquals(List.of("new"), Broker.values(Broker.read(last, 1)));
        assertRefused(InvalidPartitionsException.class, growTo(3));
    }

    private static KafkaFuture<Void> growTo(int count) {
        return Broker.ADMIN.createPartitions(Map.of("growing", NewPartitions.increaseTo(count))).all();
    }

    @Test
    void aTopicMadeAgainHasANewIdAndNoOldRecords() throws Exception {
        var partition = Broker.createTopic("again", 1, Map.of());
        Broker.sendValues(Map.of(), partition, List.of("old"));
        var oldId = describe("again").topicId();
        Broker.ADMIN.deleteTopics(TopicCollection.ofTopicIds(List.of(oldId))).all().get();
        Broker.until("it is gone", () -> !Broker.ADMIN.listTopics().names().get().contains("again"));

        Broker.createTopic("again", 1, Map.of());
        assertNotEquals(oldId, describe("again").topicId());
        assertEquals(0, Broker.sendValues(Map.of(), partition, List.of("new")).get(0).offset());
        assertEquals(List.of("new"), Broker.values(Broker.read(partition, 1)));
    }

    @Test
    void producingCreatesAMissingTopic() throws Exception {
        var partition = new TopicPartition("automatic", 0);
        Broker.sendValues(Map.of(), partition, List.of("first"));
        assertEquals(List.of("first"), Broker.values(Broker.read(partition, 1)));
    }

    @Test
    void aDryRunReportsTheTopicAndCreatesNothing() throws Exception {
        var result = Broker.ADMIN.createTopics(
                List.of(topic("dry", 3, 1)), new CreateTopicsOptions().validateOnly(true));
        assertEquals(3, result.numPartitions("dry").get());
        assertEquals("CreateTime", result.config("dry").get().get("message.timestamp.type").value());
        assertFalse(Broker.ADMIN.listTopics().names().get().contains("dry"));
    }

    @Test
    void badRequestsGetKafkasErrors() throws Exception {
        Broker.createTopic("taken", 1, Map.of());
        assertRefused(TopicExistsException.class, create(topic("taken", 1, 1)));
        assertRefused(InvalidTopicException.class, create(topic("a/b", 1, 1)));
        assertRefused(InvalidPartitionsException.class, create(topic("none", 0, 1)));
        assertRefused(InvalidReplicationFactorException.class, create(topic("three", 1, 3)));
        assertRefused(InvalidConfigurationException.class,
                create(topic("odd", 1, 1).configs(Map.of("no.such.setting", "1"))));
        assertRefused(UnknownTopicOrPartitionException.class,
                Broker.ADMIN.deleteTopics(List.of("missing")).all());
        assertRefused(UnknownTopicOrPartitionException.class,
                Broker.ADMIN.describeTopics(List.of("missing")).allTopicNames());
    }

    private static NewTopic topic(String name, int partitions, int replicas) {
        return new NewTopic(name, partitions, (short) replicas);
    }

    private static KafkaFuture<Void> create(NewTopic topic) {
        return Broker.ADMIN.createTopics(List.of(topic)).all();
    }

    private static TopicDescription describe(String name) throws Exception {
        return Broker.ADMIN.describeTopics(List.of(name)).allTopicNames().get().get(name);
    }

    private static void assertRefused(Class<? extends Exception> error, KafkaFuture<?> request) {
        assertInstanceOf(error, assertThrows(ExecutionException.class, request::get).getCause());
    }
}
