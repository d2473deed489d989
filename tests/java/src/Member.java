import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;

/** A member of the group that is named after its topic. */
final class Member implements AutoCloseable, ConsumerRebalanceListener {
    final KafkaConsumer<String, String> consumer;
    final List<TopicPartition> revoked = new ArrayList<>();

    Member(String topic, Map<String, Object> settings) {
        var all = new HashMap<>(settings);
        all.put("group.id", topic);
        consumer = Broker.consumer(all);
        consumer.subscribe(List.of(topic), this);
    }

    static void untilEachHolds(int partitions, Member... members) throws Exception {
        Broker.until("each member holds " + partitions + " partitions", () -> {
            List.of(members).forEach(Member::poll);
            return List.of(members).stream().allMatch(member -> member.held().size() == partitions);
        });
    }

    void poll() {
        consumer.poll(Broker.POLL);
    }

    Set<TopicPartition> held() {
        return Set.copyOf(consumer.assignment());
    }

    int generation() {
        return consumer.groupMetadata().generationId();
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        revoked.addAll(partitions);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    @Override
    public void close() {
        consumer.close();
    }
}
