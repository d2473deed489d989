package franz

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/tests/internal/suite"
)

// join makes a member of the group that is named after its topic.
func join(t *testing.T, topic string, options ...kgo.Opt) (*kgo.Client, *suite.Holding) {
	holding := new(suite.Holding)
	callback := func(record func([]int32)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) { record(changed[topic]) }
	}
	return newClient(t, append(options,
		kgo.ConsumerGroup(topic),
		kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.OnPartitionsAssigned(callback(holding.Assign)),
		kgo.OnPartitionsRevoked(callback(holding.Revoke)),
	)...), holding
}

func TestANewMemberCarriesOnFromTheCommittedOffset(t *testing.T) {
	createTopic(t, "resume", 1, nil)
	send(t, newClient(t), "resume", suite.Numbered(0, 20))
	first, _ := join(t, "resume")
	suite.Check(t, first.CommitRecords(suite.Context(t), take(t, first, 20)[11]))
	first.Close()

	second, _ := join(t, "resume")
	suite.Equal(t, values(take(t, second, 8)), suite.Numbered(12, 20))
	lags, err := admin(t).Lag(suite.Context(t), "resume")
	suite.Check(t, err)
	suite.Equal(t, lags["resume"].State, "Stable")
	suite.Equal(t, lags["resume"].Lag.Total(), 8)
}

func TestTwoMembersShareATopicUntilOneLeaves(t *testing.T) {
	for balancer, revoked := range map[kgo.GroupBalancer]int{
		kgo.RangeBalancer():             4,
		kgo.CooperativeStickyBalancer(): 2,
	} {
		topic := balancer.ProtocolName()
		t.Run(topic, func(t *testing.T) {
			createTopic(t, topic, 4, nil)
			_, first := join(t, topic, kgo.Balancers(balancer))
			suite.UntilShared(t, first)

			leaving, second := join(t, topic, kgo.Balancers(balancer))
			suite.UntilShared(t, first, second)
			suite.Equal(t, first.Revoked(), revoked)

			leaving.Close()
			suite.UntilShared(t, first)
		})
	}
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	createTopic(t, "static", 4, nil)
	eager := kgo.Balancers(kgo.RangeBalancer())
	_, staying := join(t, "static", eager, kgo.InstanceID("staying"))
	suite.UntilShared(t, staying)
	restarting, before := join(t, "static", eager, kgo.InstanceID("restarting"))
	suite.UntilShared(t, staying, before)
	revoked := staying.Revoked()

	restarting.Close()
	_, after := join(t, "static", eager, kgo.InstanceID("restarting"))
	suite.UntilShared(t, staying, after)
	suite.Equal(t, staying.Revoked(), revoked)
}
