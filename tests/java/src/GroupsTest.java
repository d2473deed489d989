import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.common.GroupState;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.FencedInstanceIdException;
import org.junit.jupiter.api.Test;

class GroupsTest {
    @Test
    void aNewMemberCarriesOnFromTheCommittedOffset() throws Exception {
        var partition = Broker.createTopic("resume", 1, Map.of());
        Broker.sendValues(Map.of(), partition, Broker.numbered(0, 20));
        OffsetAndMetadata commit;
        try (var first = new Member("resume", Map.of())) {
            assertNull(first.consumer.committed(Set.of(partition)).get(partition));
            var epoch = Broker.take(first.consumer, 20).get(11).leaderEpoch();
            commit = new OffsetAndMetadata(12, epoch, "a note");
            first.consumer.commitSync(Map.of(partition, commit));
        }

        var stored = Broker.ADMIN.listConsumerGroupOffsets("resume").partitionsToOffsetAndMetadata();
        assertEquals(Map.of(partition, commit), stored.get());
        try (var second = new Member("resume", Map.of())) {
            assertEquals(Broker.numbered(12, 20), Broker.values(Broker.take(second.consumer, 8)));
        }
    }

    @Test
    void anEagerRebalanceRevokesEveryPartition() throws Exception {
        assertEquals(4, revokedWhenASecondMemberJoins("eager", RangeAssignor.class));
    }

    @Test
    void aCooperativeRebalanceRevokesOnlyWhatMoves() throws Exception {
        assertEquals(2, revokedWhenASecondMemberJoins("cooperative", CooperativeStickyAssignor.class));
    }

    private static int revokedWhenASecondMemberJoins(String name, Class<?> assignor) throws Exception {
        Broker.createTopic(name, 4, Map.of());
        Map<String, Object> settings = Map.of("partition.assignment.strategy", assignor.getName());
        try (var first = new Member(name, settings)) {
            Member.untilEachHolds(4, first);
            int revoked;
            try (var second = new Member(name, settings)) {
                Member.untilEachHolds(2, first, second);
                assertTrue(Collections.disjoint(first.consumer.assignment(), second.consumer.assignment()));
                revoked = first.revoked.size();
            }
            Member.untilEachHolds(4, first);
            return revoked;
        }
    }

    @Test
    void aStaticMemberRestartsWithoutARebalance() throws Exception {
        Broker.createTopic("static", 4, Map.of());
        try (var staying = new Member("static", Map.of("group.instance.id", "staying"))) {
            Set<TopicPartition> held;
            try (var before = new Member("static", Map.of("group.instance.id", "restarting"))) {
                Member.untilEachHolds(2, staying, before);
                held = before.consumer.assignment();
            }
            int generation = staying.generation();
            try (var after = new Member("static", Map.of("group.instance.id", "restarting"))) {
                Member.untilEachHolds(2, staying, after);
                assertEquals(held, after.consumer.assignment());
                assertEquals(generation, after.generation());
            }
        }
    }

    @Test
    void aStaticMemberIsFencedByItsSuccessor() throws Exception {
        Broker.createTopic("fenced", 1, Map.of());
        Map<String, Object> settings = Map.of("group.instance.id", "only");
        try (var earlier = new Member("fenced", settings); var later = new Member("fenced", settings)) {
            Member.untilEachHolds(1, earlier);
            Member.untilEachHolds(1, later);
            assertThrows(FencedInstanceIdException.class, () -> Broker.take(earlier.consumer, 1));
        }
    }

    @Test
    void aGroupIsListedAndDescribed() throws Exception {
        var partition = Broker.createTopic("described", 1, Map.of());
        try (var member = new Member("described", Map.of("client.id", "reader"))) {
            Member.untilEachHolds(1, member);
            var listed = Broker.ADMIN.listGroups().all().get();
            assertTrue(listed.stream().anyMatch(group -> group.groupId().equals("described")));

            var group = Broker.describeGroup("described");
            assertEquals(GroupState.STABLE, group.groupState());
            assertEquals("range", group.partitionAssignor());
            assertEquals(1, group.members().size());
            var described = group.members().iterator().next();
            assertEquals("reader", described.clientId());
            assertEquals(Set.of(partition), described.assignment().topicPartitions());
        }
    }
}
