package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A group reads the kept topic.
type group struct {
	name     string
	protocol string
}

// The protocols, as the history names them.
const (
	classic     = "classic"
	incremental = "incremental" // KIP-848.
	mixed       = "mixed"       // Each member draws one, so the group migrates both ways.
)

var (
	plainGroups  = []group{{"classic", classic}, {"incremental", incremental}, {"mixed", mixed}}
	transformers = group{"transformers", mixed}
	allGroups    = append([]group{transformers}, plainGroups...)
)

// A member of a group. Unless it is a transformer, it commits after each poll.
type member struct {
	name        string
	group       group
	commitsSent atomic.Int64

	sync.Mutex
	assigned int64 // When it last was.
	at       positions
}

// joinAndLeave is one member after another, so that the group rebalances.
func joinAndLeave(a *actor, g group) {
	for a.rest(2 * time.Second) {
		life, cancel := context.WithTimeout(a.ctx, time.Duration(5+a.random.IntN(25))*time.Second)
		(&member{name: a.name, group: g, at: positions{}}).run(&actor{life, a.name, a.random})
		cancel()
	}
}

func (m *member) options(a *actor) []kgo.Opt {
	options := []kgo.Opt{
		kgo.ConsumerGroup(m.group.name),
		kgo.ConsumeTopics(keptTopic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(3 * time.Second),
		kgo.RebalanceTimeout(3 * time.Second),
		kgo.HeartbeatInterval(300 * time.Millisecond),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.RetryTimeout(requestTimeout),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(m.onAssigned),
		kgo.OnOffsetsFetched(m.onOffsetsFetched),
	}
	if m.group.protocol == classic || (m.group.protocol == mixed && a.random.IntN(2) == 0) {
		// An eager one, so that each generation's assignment is told whole.
		return append(options, kgo.Balancers(kgo.RangeBalancer()))
	}
	// They stand for the broker's range and uniform assignors.
	balancers := []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.StickyBalancer()}
	return append(options, kgo.ServerSideBalancer(), kgo.Balancers(balancers[a.random.IntN(2)]))
}

// A fault may cost a member its place, and a migration its JoinGroup. It joins again.
func isOutOfGroup(err error) bool {
	return isAnyOf(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress,
		kerr.FencedMemberEpoch, kerr.StaleMemberEpoch, kerr.GroupIDNotFound)
}

func (m *member) run(a *actor) {
	client := newClient(m.name, append(m.options(a), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(m))...)
	defer client.CloseAllowingRebalance()
	for a.rest(200 * time.Millisecond) {
		began, fetches := now(), client.PollFetches(a.ctx)
		if !isOutOfGroup(fetches.Err0()) {
			m.Lock()
			m.at.take(m.name, kgo.ReadCommitted(), began, fetches)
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
	record(m.name, now(), "assigned", fields{
		"group": m.group.name, "generation": generation, "member": id, "partitions": owned,
		"protocol": m.group.protocol,
	})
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
				recordCommitted(m.name, m.group, m.assigned, answer, &generation)
				m.at[answer.Partition] = max(answer.Offset, 0)
			}
		}
	}
	return nil
}

func recordCommitted(name string, g group, began int64, answer kmsg.OffsetFetchResponseTopicPartition, generation *int32) {
	line := fields{
		"group": g.name, "partition": partition{keptTopic, answer.Partition},
		"generation": generation, "transaction": transactionOf(answer.Metadata),
	}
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
					"group": m.group.name, "partition": partition{keptTopic, index}, "offset": at.Offset,
					"generation": request.Generation, "outcome": outcome(isDone),
				})
			}
			note(isDone[index])
			if isDone[index] {
				progress.noteCommit(m.group, began)
				// An earlier try may still be on its way.
				if m.commitsSent.Load() > sentBefore+1 {
					note(false)
				}
			}
		}
	}
	client.CommitOffsetsSync(context.Background(), offsets, onDone)
}
