// The franz-go suite.
package franz

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/tests/internal/suite"
)

func newClient(t *testing.T, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(suite.Address))...)
	suite.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// A client caches metadata, so each question gets a new one.
func admin(t *testing.T) *kadm.Client {
	return kadm.NewClient(newClient(t))
}

func untilPartitionCount(t *testing.T, topic string, count int) {
	t.Helper()
	suite.Until(t, "metadata shows the change", func() bool {
		topics, err := admin(t).ListTopics(suite.Context(t))
		suite.Check(t, err)
		return len(topics[topic].Partitions) == count
	})
}

func createTopic(t *testing.T, topic string, partitions int, settings map[string]*string) {
	t.Helper()
	_, err := admin(t).CreateTopic(suite.Context(t), int32(partitions), 1, settings, topic)
	suite.Check(t, err)
	untilPartitionCount(t, topic, partitions)
}

func send(t *testing.T, client *kgo.Client, topic string, values []string) {
	t.Helper()
	var records []*kgo.Record
	for i, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value), Timestamp: suite.TimeOf(i)})
	}
	suite.Check(t, client.ProduceSync(suite.Context(t), records...).FirstErr())
}

func take(t *testing.T, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := suite.Context(t); len(records) < count; {
		fetches := client.PollFetches(ctx)
		suite.Check(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func read(t *testing.T, topic string, count int) []*kgo.Record {
	t.Helper()
	return take(t, newClient(t, kgo.ConsumeTopics(topic)), count)
}

func values(records []*kgo.Record) (values []string) {
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return values
}
