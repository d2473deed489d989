import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.ListGroupsOptions;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.GroupState;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidRegularExpression;
import org.apache.kafka.common.errors.UnreleasedInstanceIdException;
import org.apache.kafka.common.errors.UnsupportedAssignorException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Groups with group.protocol=consumer (KIP-848). */
class ConsumerProtocolTest {
    private static final Map<String, Object> USUAL = Map.of("group.protocol", "consumer");

    private static Map<String, Object> with(String name, String value) {
        return Map.of("group.protocol", "consumer", name, value);
    }

    @Test
    void aNewMemberCarriesOnFromTheCommittedOffset() throws Exception {
        var partition = Broker.createTopic("new-resume", 1, Map.of());
        Broker.sendValues(Map.of(), partition, Broker.numbered(0, 20));
        try (var first = new Member("new-resume", USUAL)) {
            Broker.take(first.consumer, 20);
            first.consumer.commitSync(Map.of(partition, new OffsetAndMetadata(12)));
        }
        try (var second = new Member("new-resume", USUAL)) {
            assertEquals(Broker.numbered(12, 20), Broker.values(Broker.take(second.consumer, 8)));
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"uniform", "range"})
    void twoMembersShareATopicUntilOneLeaves(String assignor) throws Exception {
        var name = "new-" + assignor;
        var settings = with("group.remote.assignor", assignor);
        Broker.createTopic(name, 4, Map.of());
        try (var first = new Member(name, settings)) {
            Member.untilEachHolds(4, first);
            try (var second = new Member(name, settings)) {
                Member.untilEachHolds(2, first, second);
                assertTrue(Collections.disjoint(first.held(), second.held()));
                assertEquals(second.held(), Set.copyOf(first.revoked));
                assertEquals(assignor, Broker.describeGroup(name).partitionAssignor());
            }
            Member.untilEachHolds(4, first);
        }
    }

    @Test
    void partitionsThatStayAreReadAndCommittedWhileOthersWaitToMove() throws Exception {
        Broker.createTopic("unpaused", 6, Map.of());
        try (var busy = new Member("unpaused", USUAL); var stuck = new Member("unpaused", USUAL)) {
            Member.untilEachHolds(3, busy, stuck);
            busy.revoked.clear();
            try (var joiner = new Member("unpaused", USUAL)) {
                // One member does not poll, so it gives up nothing, and the rebalance cannot end.
                Broker.until("the other has given up a partition", () -> {
                    List.of(busy, joiner).forEach(Member::poll);
                    return busy.held().size() == 2 && joiner.held().size() == 1;
                });
                for (var partition : busy.held()) {
                    Broker.sendValues(Map.of(), partition, List.of("meanwhile"));
                }
                assertEquals(List.of("meanwhile", "meanwhile"), Broker.values(Broker.take(busy.consumer, 2)));
                busy.consumer.commitSync();
                assertEquals(GroupState.RECONCILING, Broker.describeGroup("unpaused").groupState());

                Member.untilEachHolds(2, busy, stuck, joiner);
                assertEquals(1, busy.revoked.size());
            }
        }
    }

    @Test
    void aPatternFollowsTopicsAsTheyComeAndGo() throws Exception {
        Broker.createTopic("match-1", 1, Map.of());
        Broker.createTopic("no-match-1", 1, Map.of());
        try (var consumer = Broker.consumer(with("group.id", "matching"))) {
            consumer.subscribe(new SubscriptionPattern("match-\\d"));
            untilItReads(consumer, "match-1");
            Broker.createTopic("match-2", 1, Map.of());
            untilItReads(consumer, "match-1", "match-2");
            Broker.ADMIN.deleteTopics(List.of("match-1")).all().get();
            untilItReads(consumer, "match-2");
        }
    }

    private static void untilItReads(KafkaConsumer<String, String> consumer, String... topics) throws Exception {
        Broker.until("it reads " + List.of(topics), () -> {
            consumer.poll(Broker.POLL);
            return consumer.assignment().stream().map(TopicPartition::topic).sorted().toList().equals(List.of(topics));
        });
    }

    @Test
    void aBadPatternAndAnUnknownAssignorAreRefused() {
        try (var consumer = Broker.consumer(with("group.id", "unmatched"))) {
            consumer.subscribe(new SubscriptionPattern("("));
            assertThrows(InvalidRegularExpression.class, () -> Broker.take(consumer, 1));
        }
        try (var member = new Member("unassigned", with("group.remote.assignor", "missing"))) {
            assertThrows(UnsupportedAssignorException.class, () -> Broker.take(member.consumer, 1));
        }
    }

    @Test
    void aStaticMemberKeepsItsPartitionsThroughARestartAndItsIdFromOthers() throws Exception {
        Broker.createTopic("new-static", 4, Map.of());
        var restarting = with("group.instance.id", "restarting");
        try (var staying = new Member("new-static", with("group.instance.id", "staying"))) {
            Set<TopicPartition> held;
            try (var before = new Member("new-static", restarting)) {
                Member.untilEachHolds(2, staying, before);
                held = before.held();
                try (var twin = new Member("new-static", restarting)) {
                    assertThrows(UnreleasedInstanceIdException.class, () -> Broker.take(twin.consumer, 1));
                }
            }
            staying.revoked.clear();
            try (var after = new Member("new-static", restarting)) {
                Member.untilEachHolds(2, staying, after);
                assertEquals(held, after.held());
                assertEquals(List.of(), staying.revoked);
            }
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"RangeAssignor", "CooperativeStickyAssignor"})
    void aLiveGroupMovesFromTheClassicProtocolAndBack(String assignor) throws Exception {
        var name = "moving-" + assignor;
        var partition = Broker.createTopic(name, 4, Map.of());
        var strategy = CooperativeStickyAssignor.class.getPackageName() + "." + assignor;
        var offsets = Map.of(partition, new OffsetAndMetadata(0, "from before"));
        try (var classic = new Member(name, Map.of("partition.assignment.strategy", strategy))) {
            Member.untilEachHolds(4, classic);
            classic.consumer.commitSync(offsets);
            assertEquals(GroupType.CLASSIC, Broker.describeGroup(name).type());
            try (var modern = new Member(name, USUAL)) {
                Member.untilEachHolds(2, classic, modern);
                assertTrue(Collections.disjoint(classic.held(), modern.held()));
                assertEquals(GroupType.CONSUMER, Broker.describeGroup(name).type());
                assertEquals(offsets, modern.consumer.committed(Set.of(partition)));
            }
            Member.untilEachHolds(4, classic);
            assertEquals(GroupType.CLASSIC, Broker.describeGroup(name).type());
            assertEquals(offsets, classic.consumer.committed(Set.of(partition)));
            Broker.sendValues(Map.of(), partition, List.of("afterwards"));
            assertEquals(List.of("afterwards"), Broker.values(Broker.take(classic.consumer, 1)));
        }
    }

    @Test
    void aGroupIsListedAndDescribed() throws Exception {
        var partition = Broker.createTopic("new-described", 1, Map.of());
        try (var member = new Member("new-described", with("client.id", "reader"))) {
            Member.untilEachHolds(1, member);
            Broker.until("it is stable", () -> Broker.describeGroup("new-described").groupState() == GroupState.STABLE);
            for (var type : List.of(GroupType.CONSUMER, GroupType.CLASSIC)) {
                var listed = Broker.ADMIN.listGroups(new ListGroupsOptions().withTypes(Set.of(type))).all().get();
                var isListed = listed.stream().anyMatch(group -> group.groupId().equals("new-described"));
                assertEquals(type == GroupType.CONSUMER, isListed);
            }
            var group = Broker.describeGroup("new-described");
            assertEquals("uniform", group.partitionAssignor());
            assertEquals(1, group.members().size());
            var described = group.members().iterator().next();
            assertEquals("reader", described.clientId());
            assertEquals(Set.of(partition), described.assignment().topicPartitions());
            assertEquals(member.generation(), described.memberEpoch().orElseThrow());
        }
    }
}
