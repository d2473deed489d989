// The suite for segmentio/kafka-go. It has two protocol stacks: Client and Writer negotiate
// versions, while Conn, Reader and ConsumerGroup speak a few old ones.
package kafkago

import (
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"millrace/tests/internal/suite"
)

var (
	brokers = []string{suite.Address}
	// Metadata comes from the transport's cache, so that is kept fresh.
	client = &kafka.Client{
		Addr:      kafka.TCP(suite.Address),
		Timeout:   suite.Patience,
		Transport: &kafka.Transport{MetadataTTL: 50 * time.Millisecond},
	}
)

func untilPartitionCount(t *testing.T, topic string, count int) {
	t.Helper()
	suite.Until(t, "metadata shows the change", func() bool {
		metadata, err := client.Metadata(t.Context(), &kafka.MetadataRequest{Topics: []string{topic}})
		suite.Check(t, err)
		return len(metadata.Topics[0].Partitions) == count
	})
}

func tryToCreate(t *testing.T, topic string, partitions int, settings ...kafka.ConfigEntry) error {
	t.Helper()
	created, err := client.CreateTopics(t.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{
		{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1, ConfigEntries: settings},
	}})
	suite.Check(t, err)
	return created.Errors[topic]
}

func createTopic(t *testing.T, topic string, partitions int, settings ...kafka.ConfigEntry) {
	t.Helper()
	suite.Check(t, tryToCreate(t, topic, partitions, settings...))
	untilPartitionCount(t, topic, partitions)
}

func newWriter(topic string) *kafka.Writer {
	return &kafka.Writer{
		Addr: client.Addr, Transport: client.Transport, Topic: topic,
		RequiredAcks: kafka.RequireAll, BatchTimeout: 10 * time.Millisecond,
	}
}

func send(t *testing.T, writer *kafka.Writer, messages []kafka.Message) {
	t.Helper()
	suite.Check(t, writer.WriteMessages(suite.Context(t), messages...))
	suite.Check(t, writer.Close())
}

func timed(values []string) (messages []kafka.Message) {
	for i, value := range values {
		messages = append(messages, kafka.Message{Value: []byte(value), Time: suite.TimeOf(i)})
	}
	return messages
}

// newReader reads partition 0, or in a group whatever it is given.
func newReader(t *testing.T, topic, group string) *kafka.Reader {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: brokers, Topic: topic, GroupID: group,
		MaxWait: 500 * time.Millisecond, JoinGroupBackoff: 250 * time.Millisecond,
	})
	t.Cleanup(func() { suite.Check(t, reader.Close()) })
	return reader
}

func take(t *testing.T, reader *kafka.Reader, count int) (taken []kafka.Message) {
	t.Helper()
	for ctx := suite.Context(t); len(taken) < count; {
		message, err := reader.FetchMessage(ctx)
		suite.Check(t, err)
		taken = append(taken, message)
	}
	return taken
}

func read(t *testing.T, topic string, count int) []kafka.Message {
	t.Helper()
	return take(t, newReader(t, topic, ""), count)
}

func values(messages []kafka.Message) (values []string) {
	for _, message := range messages {
		values = append(values, string(message.Value))
	}
	return values
}
