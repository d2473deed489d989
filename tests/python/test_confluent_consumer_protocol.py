"""librdkafka with group.protocol=consumer (KIP-848)."""

from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType
from confluent_kafka.admin import ConsumerGroupDescription

from broker import numbered, until
from confluent import (
    ADMIN,
    create_topic,
    member,
    new_consumer,
    send,
    take,
    timed,
    until_each_holds,
    values,
)

NEW = {"group.protocol": "consumer"}


def describe(group: str) -> ConsumerGroupDescription:
    described: ConsumerGroupDescription = ADMIN.describe_consumer_groups([group])[group].result()
    return described


def test_a_new_member_carries_on_from_the_committed_offset() -> None:
    create_topic("new-resume")
    send("new-resume", timed(numbered(0, 20)))
    with member("new-resume", NEW) as first:
        first.consumer.commit(message=take(first.consumer, 20)[11], asynchronous=False)
    with member("new-resume", NEW) as second:
        assert values(take(second.consumer, 8)) == numbered(12, 20)


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_two_members_share_a_topic_until_one_leaves(assignor: str) -> None:
    name, settings = f"new-{assignor}", {**NEW, "group.remote.assignor": assignor}
    create_topic(name, 4)
    with member(name, settings) as first:
        until_each_holds(4, first)
        with member(name, settings) as second:
            until_each_holds(2, first, second)
            assert first.held() | second.held() == {0, 1, 2, 3}
            assert {each.partition for each in first.revoked} == second.held()
            assert describe(name).partition_assignor == assignor
        until_each_holds(4, first)


def test_partitions_that_stay_are_read_while_others_wait_to_move() -> None:
    create_topic("unpaused", 6)
    with member("unpaused", NEW) as busy, member("unpaused", NEW) as stuck:
        until_each_holds(3, busy, stuck)
        busy.revoked.clear()
        with member("unpaused", NEW) as joiner:
            # One member does not poll, so it gives up nothing, and the rebalance cannot end.
            until(
                "the other gives one up", lambda: [len(busy.held()), len(joiner.held())] == [2, 1]
            )
            send("unpaused", [{"value": "meanwhile", "partition": each} for each in busy.held()])
            assert values(take(busy.consumer, 2)) == ["meanwhile"] * 2
            assert describe("unpaused").state != ConsumerGroupState.STABLE

            until_each_holds(2, busy, stuck, joiner)
            assert len(busy.revoked) == 1


def test_a_pattern_finds_a_new_topic() -> None:
    create_topic("match-1")
    create_topic("no-match-1")
    with closing(new_consumer("matching", NEW)) as consumer:

        def topics() -> set[str]:
            assert consumer.poll(0.02) is None
            return {each.topic for each in consumer.assignment()}

        consumer.subscribe([r"^match-\d"])
        until("it reads the first", lambda: topics() == {"match-1"})
        create_topic("match-2")
        until("it reads both", lambda: topics() == {"match-1", "match-2"})


def test_a_static_member_restarts_without_a_rebalance() -> None:
    create_topic("new-static", 4)
    restarting = {**NEW, "group.instance.id": "restarting"}
    with member("new-static", {**NEW, "group.instance.id": "staying"}) as staying:
        with member("new-static", restarting) as before:
            until_each_holds(2, staying, before)
            held = before.held()
        staying.revoked.clear()
        with member("new-static", restarting) as after:
            until_each_holds(2, staying, after)
            assert after.held() == held
            assert staying.revoked == []


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_live_group_moves_from_the_classic_protocol_and_back(assignor: str) -> None:
    name = f"moving-{assignor}"
    create_topic(name, 4)
    with member(name, {"partition.assignment.strategy": assignor}) as classic:
        until_each_holds(4, classic)
        with member(name, NEW) as modern:
            until_each_holds(2, classic, modern)
            assert classic.held() | modern.held() == {0, 1, 2, 3}
            assert describe(name).type == ConsumerGroupType.CONSUMER
        until_each_holds(4, classic)
        assert describe(name).type == ConsumerGroupType.CLASSIC
        send(name, timed(["afterwards"]))
        assert values(take(classic.consumer, 1)) == ["afterwards"]
