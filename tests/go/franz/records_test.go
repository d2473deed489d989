package franz

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/tests/internal/suite"
)

func TestKeysHeadersNullsAndTimestampsComeBack(t *testing.T) {
	createTopic(t, "fields", 1, nil)
	headers := []kgo.RecordHeader{{Key: "twice", Value: []byte("1")}, {Key: "twice"}}
	sent := []*kgo.Record{
		{Key: []byte{0, 255}, Value: []byte("value"), Headers: headers, Timestamp: suite.TimeOf(2)},
		{Value: []byte("no key"), Timestamp: suite.TimeOf(0)},
		{Key: []byte("no value"), Timestamp: suite.TimeOf(1)},
		{Key: []byte{}, Value: []byte{}, Timestamp: suite.TimeOf(3)},
	}
	producer := newClient(t, kgo.DefaultProduceTopic("fields"))
	suite.Check(t, producer.ProduceSync(suite.Context(t), sent...).FirstErr())

	received := read(t, "fields", len(sent))
	for i, record := range received {
		suite.Equal(t, record.Offset, int64(i))
		suite.Equal(t, record.Key, sent[i].Key)
		suite.Equal(t, record.Value, sent[i].Value)
		suite.Equal(t, record.Timestamp.UnixMilli(), sent[i].Timestamp.UnixMilli())
	}
	suite.Equal(t, received[0].Headers, headers)
}

func TestCompressedRecordsComeBackAndAreFoundByTime(t *testing.T) {
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			topic := "codec-" + name
			createTopic(t, topic, 1, nil)
			send(t, newClient(t, kgo.ProducerBatchCompression(codec)), topic, suite.Numbered(0, 200))
			suite.Equal(t, values(read(t, topic, 200)), suite.Numbered(0, 200))

			found, err := admin(t).ListOffsetsAfterMilli(suite.Context(t), suite.TimeOf(7).UnixMilli()-5, topic)
			suite.Check(t, err)
			suite.Equal(t, found[topic][0].Offset, 7)
			suite.Equal(t, found[topic][0].Timestamp, suite.TimeOf(7).UnixMilli())
		})
	}
}

// lossyConn breaks when the reply to every fifth produce request starts to arrive. By then the
// broker has stored the batch, and the client has to send it again.
type lossyConn struct {
	net.Conn
	requests, losses *atomic.Int32
	doomed           atomic.Bool
}

func (c *lossyConn) Write(frame []byte) (int, error) {
	const produceKey = 0
	if binary.BigEndian.Uint16(frame[4:]) == produceKey && c.requests.Add(1)%5 == 0 {
		c.doomed.Store(true)
	}
	return c.Conn.Write(frame)
}

func (c *lossyConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	if err == nil && c.doomed.Load() {
		c.losses.Add(1)
		return 0, io.EOF
	}
	return count, err
}

func TestBatchesSentAgainAfterLostRepliesAreStoredOnce(t *testing.T) {
	createTopic(t, "idempotent", 1, nil)
	var requests, losses atomic.Int32
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &lossyConn{Conn: conn, requests: &requests, losses: &losses}, err
	}
	producer := newClient(t, kgo.Dialer(dial), kgo.MetadataMinAge(10*time.Millisecond))
	for from := 0; from < 200; from += 10 {
		send(t, producer, "idempotent", suite.Numbered(from, from+10))
	}

	suite.Equal(t, losses.Load() >= 4, true)
	suite.Equal(t, values(read(t, "idempotent", 200)), suite.Numbered(0, 200))
	ends, err := admin(t).ListEndOffsets(suite.Context(t), "idempotent")
	suite.Check(t, err)
	suite.Equal(t, ends["idempotent"][0].Offset, 200)
}

func TestTheCurrentLeaderEpochEndsAtTheEndOfTheLog(t *testing.T) {
	createTopic(t, "epochs", 1, nil)
	send(t, newClient(t), "epochs", suite.Numbered(0, 3))
	epoch := read(t, "epochs", 3)[2].LeaderEpoch

	var request kadm.OffsetForLeaderEpochRequest
	request.Add("epochs", 0, epoch)
	ends, err := admin(t).OffsetForLeaderEpoch(suite.Context(t), request)
	suite.Check(t, err)
	suite.Equal(t, ends["epochs"][0].LeaderEpoch, epoch)
	suite.Equal(t, ends["epochs"][0].EndOffset, 3)
}

func TestATopicIsCreatedGrownDescribedAndDeleted(t *testing.T) {
	ctx := suite.Context(t)
	createTopic(t, "admin", 2, map[string]*string{"max.message.bytes": kadm.StringPtr("5000")})
	_, err := admin(t).CreateTopic(ctx, 1, 1, nil, "admin")
	suite.Equal[error](t, err, kerr.TopicAlreadyExists)

	grown, err := admin(t).UpdatePartitions(ctx, 3, "admin")
	suite.Check(t, err)
	suite.Check(t, grown.Error())
	untilPartitionCount(t, "admin", 3)

	described, err := admin(t).DescribeTopicConfigs(ctx, "admin")
	suite.Check(t, err)
	settings := map[string]string{}
	for _, setting := range described[0].Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	suite.Equal(t, settings["max.message.bytes"], "5000")

	_, err = admin(t).DeleteTopic(ctx, "admin")
	suite.Check(t, err)
	untilPartitionCount(t, "admin", 0)
}
