package kafkago

import (
	"errors"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"millrace/tests/internal/suite"
)

func dial(t *testing.T, topic string) *kafka.Conn {
	t.Helper()
	conn, err := kafka.DialLeader(suite.Context(t), "tcp", suite.Address, topic, 0)
	suite.Check(t, err)
	suite.Check(t, conn.SetDeadline(time.Now().Add(suite.Patience)))
	t.Cleanup(func() { suite.Check(t, conn.Close()) })
	return conn
}

func TestKeysHeadersNullsAndTimestampsComeBack(t *testing.T) {
	createTopic(t, "fields", 1)
	headers := []kafka.Header{{Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")}}
	sent := []kafka.Message{
		{Key: []byte("no value"), Time: suite.TimeOf(2)},
		{Value: []byte("no key"), Time: suite.TimeOf(1), Headers: headers},
	}
	send(t, newWriter("fields"), sent)
	for i, message := range read(t, "fields", len(sent)) {
		suite.Equal(t, [][]byte{message.Key, message.Value}, [][]byte{sent[i].Key, sent[i].Value})
		suite.Equal(t, message.Headers, sent[i].Headers)
		suite.Equal(t, message.Time.UnixMilli(), sent[i].Time.UnixMilli())
	}
}

func TestCompressedRecordsComeBackAndAreFoundByTime(t *testing.T) {
	for _, codec := range []kafka.Compression{kafka.Gzip, kafka.Snappy, kafka.Lz4, kafka.Zstd} {
		t.Run(codec.String(), func(t *testing.T) {
			topic := "codec-" + codec.String()
			createTopic(t, topic, 1)
			writer := newWriter(topic)
			writer.Compression = codec
			send(t, writer, timed(suite.Numbered(0, 200)))
			suite.Equal(t, values(read(t, topic, 200)), suite.Numbered(0, 200))

			// That is in the middle of a batch.
			reader := newReader(t, topic, "")
			suite.Check(t, reader.SetOffsetAt(suite.Context(t), suite.TimeOf(7).Add(-5*time.Millisecond)))
			suite.Equal(t, values(take(t, reader, 1)), suite.Numbered(7, 8))
		})
	}
}

func TestBatchesKeepTheirOrderAtEachLevelOfAcks(t *testing.T) {
	for _, acks := range []kafka.RequiredAcks{kafka.RequireNone, kafka.RequireOne, kafka.RequireAll} {
		t.Run(acks.String(), func(t *testing.T) {
			topic := "acks-" + acks.String()
			createTopic(t, topic, 1)
			// Without a reply, a write that comes before the leader would be lost.
			suite.Until(t, "the partition is led", func() bool {
				_, err := dial(t, topic).ReadLastOffset()
				return err == nil
			})
			// One connection, as nothing else orders writes that get no reply.
			writer := newWriter(topic)
			writer.RequiredAcks, writer.BatchSize, writer.Transport = acks, 5, &kafka.Transport{}
			send(t, writer, timed(suite.Numbered(0, 200)))
			suite.Equal(t, values(read(t, topic, 200)), suite.Numbered(0, 200))
		})
	}
}

func TestAPlainConnectionWritesSeeksAndReads(t *testing.T) {
	createTopic(t, "conn", 1)
	send(t, newWriter("conn"), timed(suite.Numbered(0, 5)))
	conn := dial(t, "conn")
	_, err := conn.WriteMessages(timed(suite.Numbered(5, 10))...)
	suite.Check(t, err)
	_, err = conn.WriteCompressedMessages(kafka.Snappy.Codec(), timed(suite.Numbered(10, 15))...)
	suite.Check(t, err)

	first, last, err := conn.ReadOffsets()
	suite.Check(t, err)
	suite.Equal(t, []int64{first, last}, []int64{0, 15})
	for _, offset := range []int{7, 12} {
		_, err = conn.Seek(int64(offset), kafka.SeekAbsolute)
		suite.Check(t, err)
		message, err := conn.ReadMessage(1 << 20)
		suite.Check(t, err)
		suite.Equal(t, values([]kafka.Message{message}), suite.Numbered(offset, offset+1))
	}
}

func TestATopicIsCreatedGrownDescribedAndDeleted(t *testing.T) {
	createTopic(t, "admin", 2, kafka.ConfigEntry{ConfigName: "max.message.bytes", ConfigValue: "5000"})
	suite.Equal(t, errors.Is(tryToCreate(t, "admin", 1), kafka.TopicAlreadyExists), true)

	grown, err := client.CreatePartitions(t.Context(), &kafka.CreatePartitionsRequest{
		Topics: []kafka.TopicPartitionsConfig{{Name: "admin", Count: 3}},
	})
	suite.Check(t, err)
	suite.Check(t, grown.Errors["admin"])
	untilPartitionCount(t, "admin", 3)

	described, err := client.DescribeConfigs(t.Context(), &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: "admin", ConfigNames: []string{"max.message.bytes"},
		}},
	})
	suite.Check(t, err)
	suite.Equal(t, described.Resources[0].ConfigEntries[0].ConfigValue, "5000")

	deleted, err := client.DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{"admin"}})
	suite.Check(t, err)
	suite.Check(t, deleted.Errors["admin"])
	untilPartitionCount(t, "admin", 0)
}
