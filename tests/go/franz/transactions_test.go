package franz

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"millrace/tests/internal/suite"
)

func TestAbortedRecordsAreReadOnlyUncommitted(t *testing.T) {
	// Kafka 3.7 has one epoch for all of a producer's transactions.
	for topic, versions := range map[string]*kversion.Versions{"one-epoch": kversion.V3_7_0(), "epoch-each": kversion.Stable()} {
		t.Run(topic, func(t *testing.T) {
			createTopic(t, topic, 1, nil)
			producer := newClient(t, kgo.TransactionalID(topic), kgo.MaxVersions(versions))
			for _, value := range []string{"kept", "dropped", "kept too"} {
				suite.Check(t, producer.BeginTransaction())
				send(t, producer, topic, []string{value})
				suite.Check(t, producer.EndTransaction(suite.Context(t), value != "dropped"))
			}
			committed := newClient(t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			suite.Equal(t, values(take(t, committed, 2)), []string{"kept", "kept too"})
			suite.Equal(t, values(read(t, topic, 3)), []string{"kept", "dropped", "kept too"})
		})
	}
}
