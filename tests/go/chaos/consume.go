package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Where a consumer should be in each partition of the kept topic, whatever franz-go believes.
type positions map[int32]int64

// newConsumer gives a client to which an offset out of range is an error.
func newConsumer(name, rack string, isolation kgo.IsolationLevel, from positions) *kgo.Client {
	offsets := map[int32]kgo.Offset{}
	for index, offset := range from {
		offsets[index] = kgo.NewOffset().At(offset)
	}
	return newClient(name,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{keptTopic: offsets}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.FetchIsolationLevel(isolation),
		kgo.Rack(rack),
	)
}

// take records what a poll gave, and moves past it.
func (at positions) take(name string, isolation kgo.IsolationLevel, began int64, fetches kgo.Fetches) {
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		p := partition{fetched.Topic, fetched.Partition}
		succeeded(fmt.Sprint(name, " reads ", p), fetched.Err)
		if count := len(fetched.Records); count > 0 {
			record(name, began, "read", fields{
				"partition": p, "from": at[p.Index], "records": parse(fetched.Records),
				"committed_only": isolation == kgo.ReadCommitted(),
			})
			at[p.Index] = fetched.Records[count-1].Offset + 1
			progress.notePosition(name, p, at[p.Index])
		}
	})
}

// follow reads all of the kept topic: from the replicas in `rack`, or else from the leaders.
func follow(a *actor, rack string, isolation kgo.IsolationLevel) {
	at := positions{}
	for _, p := range partitionsOf(keptTopic) {
		at[p.Index] = 0
	}
	client := newConsumer(a.name, rack, isolation, at)
	defer client.Close()
	for a.rest(50 * time.Millisecond) {
		at.take(a.name, isolation, now(), client.PollFetches(a.ctx))
	}
}

// reread samples old records on any replica, which is how damage is met.
func reread(a *actor) {
	for a.rest(time.Second) {
		p := a.anyPartition(keptTopic)
		at := positions{p.Index: a.random.Int64N(progress.end(p) + 1)}
		isolation := a.anyIsolation()
		client := newConsumer(a.name, rack(a.anyNode()), isolation, at)
		ctx, cancel := context.WithTimeout(a.ctx, requestTimeout)
		at.take(a.name, isolation, now(), client.PollRecords(ctx, 500))
		cancel()
		client.Close()
	}
}
