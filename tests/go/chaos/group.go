package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member of the group. It commits after each poll.
type member struct {
	name        string
	commitsSent atomic.Int64

	sync.Mutex
	assigned int64 // When it last was.
	at       positions
}

// joinAndLeave is one member after another, so that the group rebalances.
func joinAndLeave(a *actor) {
	for a.rest(2 * time.Second) {
		life, cancel := context.WithTimeout(a.ctx, time.Duration(5+a.random.IntN(25))*time.Second)
		(&member{name: a.name, at: positions{}}).run(&actor{life, a.name, a.random})
		cancel()
	}
}

func (m *member) run(a *actor) {
	client := newClient(m.name,
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(keptTopic),
		// An eager one, so that each generation's assignment is told whole.
		kgo.Balancers(kgo.RangeBalancer()),
		kgo.SessionTimeout(3*time.Second),
		kgo.RebalanceTimeout(3*time.Second),
		kgo.HeartbeatInterval(300*time.Millisecond),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.RetryTimeout(requestTimeout),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(m.onAssigned),
		kgo.OnOffsetsFetched(m.onOffsetsFetched),
		kgo.WithHooks(m),
	)
	defer client.CloseAllowingRebalance()
	for a.rest(200 * time.Millisecond) {
		began, fetches := now(), client.PollFetches(a.ctx)
		// A fault may cost a member its place. It joins again.
		if err := fetches.Err0(); !errors.Is(err, kerr.UnknownMemberID) && !errors.Is(err, kerr.IllegalGeneration) {
			m.Lock()
			m.at.take(m.name, began, fetches)
			m.Unlock()
		}
		m.commit(client)
		client.AllowRebalance()
	}
}

func (m *member) onAssigned(_ context.Context, client *kgo.Client, assigned map[string][]int32) {
	owned := []partition{}
	for _, index := range assigned[keptTopic] {
		owned = append(owned, partition{keptTopic, index})
	}
	id, generation := client.GroupMetadata()
	record(m.name, now(), "assigned", fields{"group": group, "generation": generation, "member": id, "partitions": owned})
	m.Lock()
	defer m.Unlock()
	m.assigned = now()
}

func (m *member) onOffsetsFetched(_ context.Context, client *kgo.Client, reply *kmsg.OffsetFetchResponse) error {
	_, generation := client.GroupMetadata()
	m.Lock()
	defer m.Unlock()
	for _, topic := range reply.Topics {
		for _, answer := range topic.Partitions {
			if answer.ErrorCode == 0 {
				recordCommitted(m.name, m.assigned, answer, &generation)
				m.at[answer.Partition] = max(answer.Offset, 0)
			}
		}
	}
	return nil
}

func recordCommitted(name string, began int64, answer kmsg.OffsetFetchResponseTopicPartition, generation *int32) {
	line := fields{"group": group, "partition": partition{keptTopic, answer.Partition}, "generation": generation}
	if answer.Offset >= 0 {
		line["offset"] = answer.Offset
	}
	record(name, began, "committed", line)
}

func (m *member) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		m.commitsSent.Add(1)
	}
}

func (m *member) commit(client *kgo.Client) {
	offsets, began, sentBefore := client.UncommittedOffsets(), now(), m.commitsSent.Load()
	onDone := func(_ *kgo.Client, request *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, err error) {
		isDone := map[int32]bool{}
		if err == nil {
			for _, topic := range reply.Topics {
				for _, answer := range topic.Partitions {
					isDone[answer.Partition] = answer.ErrorCode == 0
				}
			}
		}
		for index, at := range offsets[keptTopic] {
			note := func(isDone bool) {
				record(m.name, began, "commit", fields{
					"group": group, "partition": partition{keptTopic, index}, "offset": at.Offset,
					"generation": request.Generation, "outcome": outcome(isDone),
				})
			}
			note(isDone[index])
			if isDone[index] {
				progress.noteCommit(began)
				// An earlier try may still be on its way.
				if m.commitsSent.Load() > sentBefore+1 {
					note(false)
				}
			}
		}
	}
	client.CommitOffsetsSync(context.Background(), offsets, onDone)
}
