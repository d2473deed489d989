package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Over 128 KiB, which the broker writes straight to a segment.
const largeBytes = 150 << 10

var (
	lastValue atomic.Uint64
	noise     = func() []byte {
		noise := make([]byte, 2*largeBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		return noise
	}()
)

// padding follows from the value, so that any reader can check it. It does not compress.
func padding(value uint64) []byte {
	size := value * 7919 % 1000
	if value%499 == 0 {
		size = largeBytes
	}
	return noise[value%largeBytes:][:size]
}

func newRecord(p partition, value uint64) *kgo.Record {
	key := binary.BigEndian.AppendUint64(nil, value)
	return &kgo.Record{Topic: p.Topic, Partition: p.Index, Key: key, Value: padding(value)}
}

func parse(records []*kgo.Record) []storedRecord {
	parsed := []storedRecord{}
	for _, r := range records {
		if len(r.Key) != 8 || !bytes.Equal(r.Value, padding(binary.BigEndian.Uint64(r.Key))) {
			fatalf("offset %d of %s-%d has bytes that nobody wrote", r.Offset, r.Topic, r.Partition)
		}
		parsed = append(parsed, storedRecord{r.Offset, binary.BigEndian.Uint64(r.Key), r.LeaderEpoch})
	}
	return parsed
}

// produce is an idempotent producer that retries for ever, so no write may fail.
func produce(a *actor) {
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression(), kgo.SnappyCompression()}
	client := newClient(a.name,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[a.random.IntN(len(codecs))]),
		kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(requestTimeout),
		kgo.StopProducerOnDataLossDetected(),
	)
	defer client.Close()
	all := partitionsOf(keptTopic, trimmedTopic)
	// A partition that is out of reach holds up only its own writes.
	const mostPending = 200
	pending := make([]atomic.Int32, len(all))
	for a.rest(40 * time.Millisecond) {
		i := a.random.IntN(len(all))
		for range 1 + a.random.IntN(8) {
			if pending[i].Load() < mostPending {
				pending[i].Add(1)
				write(a.name, client, all[i], func() { pending[i].Add(-1) })
			}
		}
	}
	check(client.Flush(context.Background()))
}

func write(name string, client *kgo.Client, p partition, then func()) {
	value, began := lastValue.Add(1), now()
	client.Produce(context.Background(), newRecord(p, value), func(r *kgo.Record, err error) {
		if err != nil {
			fatalf("%s could not write value %d to %v: %v", name, value, p, err)
		}
		record(name, began, "write", fields{
			"partition": p, "values": []uint64{value}, "idempotent": true,
			"outcome": "done", "offset": r.Offset,
		})
		progress.noteWrite(p, began, r.Offset)
		then()
	})
}
