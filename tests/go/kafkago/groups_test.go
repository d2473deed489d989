package kafkago

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"millrace/tests/internal/suite"
)

// member belongs to the group that is named after its topic.
type member struct {
	suite.Holding
	leave func()
}

func join(t *testing.T, topic string, balancer kafka.GroupBalancer) *member {
	t.Helper()
	group, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID: topic, Brokers: brokers, Topics: []string{topic}, GroupBalancers: []kafka.GroupBalancer{balancer},
		HeartbeatInterval: 200 * time.Millisecond, JoinGroupBackoff: 250 * time.Millisecond,
	})
	suite.Check(t, err)
	m := &member{}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			generation, err := group.Next(context.Background())
			if errors.Is(err, kafka.ErrGroupClosed) {
				return
			} else if err != nil {
				t.Log("joining again after:", err)
				continue
			}
			var partitions []int32
			for _, assignment := range generation.Assignments[topic] {
				partitions = append(partitions, int32(assignment.ID))
			}
			generation.Start(func(ctx context.Context) {
				m.Assign(partitions)
				<-ctx.Done()
				m.Revoke(partitions)
			})
		}
	})
	m.leave = sync.OnceFunc(func() {
		suite.Check(t, group.Close())
		running.Wait()
	})
	t.Cleanup(m.leave)
	return m
}

func TestANewMemberCarriesOnFromTheCommittedOffset(t *testing.T) {
	createTopic(t, "resume", 1)
	send(t, newWriter("resume"), timed(suite.Numbered(0, 20)))
	first := newReader(t, "resume", "resume")
	suite.Check(t, first.CommitMessages(suite.Context(t), take(t, first, 20)[11]))
	suite.Check(t, first.Close())
	suite.Equal(t, values(take(t, newReader(t, "resume", "resume"), 8)), suite.Numbered(12, 20))
}

func TestTwoMembersShareATopicUntilOneLeaves(t *testing.T) {
	for _, balancer := range []kafka.GroupBalancer{kafka.RangeGroupBalancer{}, kafka.RoundRobinGroupBalancer{}} {
		topic := balancer.ProtocolName()
		t.Run(topic, func(t *testing.T) {
			createTopic(t, topic, 4)
			first := join(t, topic, balancer)
			suite.UntilShared(t, &first.Holding)

			second := join(t, topic, balancer)
			suite.UntilShared(t, &first.Holding, &second.Holding)
			suite.Equal(t, first.Revoked(), 4)

			second.leave()
			suite.UntilShared(t, &first.Holding)
		})
	}
}

func TestAGroupIsListedDescribedAndDeletedOnceItIsEmpty(t *testing.T) {
	const name = "described"
	ctx, partitions := suite.Context(t), map[string][]int{name: {0}}
	createTopic(t, name, 1)
	send(t, newWriter(name), timed(suite.Numbered(0, 1)))
	reader := newReader(t, name, name)
	suite.Check(t, reader.CommitMessages(ctx, take(t, reader, 1)...))

	isListed := func() bool {
		listed, err := client.ListGroups(ctx, &kafka.ListGroupsRequest{})
		suite.Check(t, err)
		return slices.ContainsFunc(listed.Groups, func(g kafka.ListGroupsResponseGroup) bool { return g.GroupID == name })
	}
	// It gives the offset that is left, and why.
	deleteOffset := func() (int64, error) {
		deleted, err := client.OffsetDelete(ctx, &kafka.OffsetDeleteRequest{GroupID: name, Topics: partitions})
		suite.Check(t, err)
		fetched, err := client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: name, Topics: partitions})
		suite.Check(t, err)
		return fetched.Topics[name][0].CommittedOffset, deleted.Topics[name][0].Error
	}
	deleteGroup := func() error {
		deleted, err := client.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{name}})
		suite.Check(t, err)
		return deleted.Errors[name]
	}

	described, err := client.DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{name}})
	suite.Check(t, err)
	group := described.Groups[0]
	suite.Equal(t, group.GroupState, "Stable")
	suite.Equal(t, group.Members[0].MemberAssignments.Topics, []kafka.GroupMemberTopic{{Topic: name, Partitions: []int{0}}})
	offset, err := deleteOffset()
	suite.Equal(t, []any{offset, errors.Is(err, kafka.GroupSubscribedToTopic)}, []any{int64(1), true})
	suite.Equal(t, errors.Is(deleteGroup(), kafka.NonEmptyGroup), true)

	suite.Check(t, reader.Close())
	offset, err = deleteOffset()
	suite.Check(t, err)
	suite.Equal(t, offset, -1)
	suite.Equal(t, isListed(), true)
	suite.Check(t, deleteGroup())
	suite.Equal(t, isListed(), false)
}
