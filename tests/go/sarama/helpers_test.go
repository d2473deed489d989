// The Sarama suite. Sarama takes its protocol versions from a configured Kafka release.
package sarama

import (
	"testing"
	"time"

	"github.com/IBM/sarama"

	"millrace/tests/internal/suite"
)

var brokers = []string{suite.Address}

// newConfig has the newest versions that Sarama speaks.
func newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Metadata.AllowAutoTopicCreation = false
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 250 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max = 100
	return config
}

func newClient(t *testing.T, config *sarama.Config) sarama.Client {
	t.Helper()
	client, err := sarama.NewClient(brokers, config)
	suite.Check(t, err)
	t.Cleanup(func() { suite.Check(t, client.Close()) })
	return client
}

func newAdmin(t *testing.T) sarama.ClusterAdmin {
	t.Helper()
	admin, err := sarama.NewClusterAdminFromClient(newClient(t, newConfig()))
	suite.Check(t, err)
	return admin
}

func untilPartitionCount(t *testing.T, topic string, count int32) {
	t.Helper()
	admin := newAdmin(t)
	suite.Until(t, "metadata shows the change", func() bool {
		topics, err := admin.DescribeTopics([]string{topic})
		suite.Check(t, err)
		return len(topics[0].Partitions) == int(count)
	})
}

func createTopic(t *testing.T, topic string, partitions int32, settings map[string]*string) {
	t.Helper()
	detail := sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1, ConfigEntries: settings}
	suite.Check(t, newAdmin(t).CreateTopic(topic, &detail, false))
	untilPartitionCount(t, topic, partitions)
}

func send(t *testing.T, config *sarama.Config, messages []*sarama.ProducerMessage) {
	t.Helper()
	producer, err := sarama.NewSyncProducerFromClient(newClient(t, config))
	suite.Check(t, err)
	suite.Check(t, producer.SendMessages(messages))
	suite.Check(t, producer.Close())
}

func messages(topic string, values []string) (messages []*sarama.ProducerMessage) {
	for i, value := range values {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Value: sarama.StringEncoder(value), Timestamp: suite.TimeOf(i),
		})
	}
	return messages
}

func take(t *testing.T, from <-chan *sarama.ConsumerMessage, count int) (taken []*sarama.ConsumerMessage) {
	t.Helper()
	for ctx := suite.Context(t); len(taken) < count; {
		select {
		case message := <-from:
			taken = append(taken, message)
		case <-ctx.Done():
			t.Fatalf("got %d of %d records", len(taken), count)
		}
	}
	return taken
}

func read(t *testing.T, config *sarama.Config, topic string, count int) []*sarama.ConsumerMessage {
	t.Helper()
	consumer, err := sarama.NewConsumerFromClient(newClient(t, config))
	suite.Check(t, err)
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	suite.Check(t, err)
	taken := take(t, partition.Messages(), count)
	suite.Check(t, partition.Close())
	return taken
}

func values(messages []*sarama.ConsumerMessage) (values []string) {
	for _, message := range messages {
		values = append(values, string(message.Value))
	}
	return values
}
