package sarama

import (
	"errors"
	"testing"

	"github.com/IBM/sarama"

	"millrace/tests/internal/suite"
)

func TestKeysHeadersNullsAndTimestampsComeBack(t *testing.T) {
	createTopic(t, "fields", 1, nil)
	header := sarama.RecordHeader{Key: []byte("name"), Value: []byte("1")}
	send(t, newConfig(), []*sarama.ProducerMessage{
		{Topic: "fields", Key: sarama.StringEncoder("key"), Timestamp: suite.TimeOf(2)},
		{Topic: "fields", Value: sarama.StringEncoder("value"), Timestamp: suite.TimeOf(1),
			Headers: []sarama.RecordHeader{header}},
	})

	received := read(t, newConfig(), "fields", 2)
	suite.Equal(t, [][]byte{received[0].Key, received[0].Value}, [][]byte{[]byte("key"), nil})
	suite.Equal(t, [][]byte{received[1].Key, received[1].Value}, [][]byte{nil, []byte("value")})
	suite.Equal(t, received[0].Timestamp.UnixMilli(), suite.TimeOf(2).UnixMilli())
	suite.Equal(t, received[1].Timestamp.UnixMilli(), suite.TimeOf(1).UnixMilli())
	suite.Equal(t, received[1].Headers, []*sarama.RecordHeader{&header})
}

func TestCompressedRecordsComeBackAndAreFoundByTime(t *testing.T) {
	for _, codec := range []sarama.CompressionCodec{
		sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD,
	} {
		t.Run(codec.String(), func(t *testing.T) {
			topic, config := "codec-"+codec.String(), newConfig()
			config.Producer.Compression = codec
			createTopic(t, topic, 1, nil)
			send(t, config, messages(topic, suite.Numbered(0, 200)))
			suite.Equal(t, values(read(t, config, topic, 200)), suite.Numbered(0, 200))

			offset, err := newClient(t, config).GetOffset(topic, 0, suite.TimeOf(7).UnixMilli()-5)
			suite.Check(t, err)
			suite.Equal(t, offset, 7)
		})
	}
}

func TestAnIdempotentProducersBatchesKeepTheirOrder(t *testing.T) {
	createTopic(t, "idempotent", 1, nil)
	config := newConfig()
	config.Producer.Idempotent = true
	config.Producer.Flush.MaxMessages = 5
	config.Net.MaxOpenRequests = 1
	send(t, config, messages("idempotent", suite.Numbered(0, 500)))
	suite.Equal(t, values(read(t, config, "idempotent", 500)), suite.Numbered(0, 500))
}

func TestOlderProtocolVersionsProduceAndConsumeInAGroup(t *testing.T) {
	for _, version := range []sarama.KafkaVersion{sarama.V2_1_0_0, sarama.V2_4_0_0, sarama.V3_0_0_0} {
		t.Run(version.String(), func(t *testing.T) {
			topic, config := "version-"+version.String(), newConfig()
			config.Version = version
			createTopic(t, topic, 1, nil)
			send(t, config, messages(topic, suite.Numbered(0, 10)))
			suite.Equal(t, values(take(t, join(t, topic, config).messages, 10)), suite.Numbered(0, 10))
		})
	}
}

func TestATopicIsCreatedGrownDescribedAndDeleted(t *testing.T) {
	admin, limit := newAdmin(t), "5000"
	createTopic(t, "admin", 2, map[string]*string{"max.message.bytes": &limit})
	err := admin.CreateTopic("admin", &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false)
	suite.Equal(t, errors.Is(err, sarama.ErrTopicAlreadyExists), true)

	suite.Check(t, admin.CreatePartitions("admin", 3, nil, false))
	untilPartitionCount(t, "admin", 3)

	topics, err := admin.ListTopics()
	suite.Check(t, err)
	suite.Equal(t, topics["admin"].ConfigEntries["max.message.bytes"], &limit)

	suite.Check(t, admin.DeleteTopic("admin"))
	untilPartitionCount(t, "admin", 0)
}
