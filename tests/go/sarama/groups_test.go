package sarama

import (
	"context"
	"sync"
	"testing"

	"github.com/IBM/sarama"

	"millrace/tests/internal/suite"
)

// member belongs to the group that is named after its topic. It commits up to commitUpTo.
type member struct {
	suite.Holding
	messages chan *sarama.ConsumerMessage
	leave    func()
}

const commitUpTo = 12

func (*member) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	m.Assign([]int32{claim.Partition()})
	defer m.Revoke([]int32{claim.Partition()})
	for message := range claim.Messages() {
		if message.Offset < commitUpTo {
			session.MarkMessage(message, "")
		}
		m.messages <- message
	}
	return nil
}

func join(t *testing.T, topic string, config *sarama.Config) *member {
	t.Helper()
	group, err := sarama.NewConsumerGroup(brokers, topic, config)
	suite.Check(t, err)
	// The channel holds every record of a test, so that no claim is ever stuck on it.
	m := &member{messages: make(chan *sarama.ConsumerMessage, 100)}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := group.Consume(ctx, []string{topic}, m); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	m.leave = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		suite.Check(t, group.Close())
	})
	t.Cleanup(m.leave)
	return m
}

func TestANewMemberCarriesOnFromTheCommittedOffset(t *testing.T) {
	createTopic(t, "resume", 1, nil)
	send(t, newConfig(), messages("resume", suite.Numbered(0, 20)))
	first := join(t, "resume", newConfig())
	suite.Equal(t, values(take(t, first.messages, 20)), suite.Numbered(0, 20))
	first.leave()

	second := join(t, "resume", newConfig())
	suite.Equal(t, values(take(t, second.messages, 20-commitUpTo)), suite.Numbered(commitUpTo, 20))
	groups, err := newAdmin(t).DescribeConsumerGroups([]string{"resume"})
	suite.Check(t, err)
	suite.Equal(t, groups[0].State, "Stable")
	suite.Equal(t, len(groups[0].Members), 1)
}

func TestTwoMembersShareATopicUntilOneLeaves(t *testing.T) {
	for _, each := range []struct {
		strategy func() sarama.BalanceStrategy
		revoked  int
	}{
		{sarama.NewBalanceStrategyRange, 4},
		{sarama.NewBalanceStrategyCooperativeSticky, 2},
	} {
		topic := each.strategy().Name()
		config := func() *sarama.Config {
			config := newConfig()
			config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{each.strategy()}
			return config
		}
		t.Run(topic, func(t *testing.T) {
			createTopic(t, topic, 4, nil)
			first := join(t, topic, config())
			suite.UntilShared(t, &first.Holding)

			second := join(t, topic, config())
			suite.UntilShared(t, &first.Holding, &second.Holding)
			suite.Equal(t, first.Revoked(), each.revoked)

			second.leave()
			suite.UntilShared(t, &first.Holding)
		})
	}
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	createTopic(t, "static", 4, nil)
	joinAs := func(instance string) *member {
		config := newConfig()
		config.Consumer.Group.InstanceId = instance
		return join(t, "static", config)
	}
	staying := joinAs("staying")
	suite.UntilShared(t, &staying.Holding)
	before := joinAs("restarting")
	suite.UntilShared(t, &staying.Holding, &before.Holding)
	revoked := staying.Revoked()

	before.leave()
	suite.UntilShared(t, &staying.Holding, &joinAs("restarting").Holding)
	suite.Equal(t, staying.Revoked(), revoked)
}
