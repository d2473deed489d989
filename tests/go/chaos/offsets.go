package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What ListOffsets takes in place of a time.
const (
	logStart int64 = -2
	logEnd   int64 = -1
)

// The isolation level, as requests have it.
const readCommitted = 1

type route = kmsg.MetadataResponseTopicPartition

// routesFrom gives the partitions that have a leader, as one node sees them.
func routesFrom(client *kgo.Client, node int32) map[partition]route {
	routes := map[partition]route{}
	reply, err := kmsg.NewPtrMetadataRequest().RequestWith(context.Background(), client.Broker(int(node)))
	if !succeeded(fmt.Sprint("Metadata from node ", node), err) {
		return routes
	}
	for _, topic := range reply.Topics {
		for _, each := range topic.Partitions {
			if each.Leader >= 0 {
				routes[partition{*topic.Topic, each.Partition}] = each
			}
		}
	}
	return routes
}

func isAllInSync(client *kgo.Client) bool {
	for node := range nodeCount() {
		routes := routesFrom(client, node+1)
		for _, p := range allPartitions() {
			if len(routes[p].ISR) < int(nodeCount()) {
				return false
			}
		}
	}
	return true
}

// lookUpOffsets asks any node who leads, and that leader where the log starts or ends.
func lookUpOffsets(a *actor) {
	client := newRawClient(a.name)
	defer client.Close()
	all := allPartitions()
	for a.rest(100 * time.Millisecond) {
		node, p, began := a.anyNode(), all[a.random.IntN(len(all))], now()
		if to, ok := routesFrom(client, node)[p]; ok {
			record(a.name, began, "leader", fields{"partition": p, "leader": to.Leader, "epoch": to.LeaderEpoch, "told_by": node})
			listOffset(a.name, client, p, to, []int64{logStart, logEnd, logEnd}[a.random.IntN(3)], a.random.IntN(2) == 0)
		}
	}
}

func listOffset(name string, client *kgo.Client, p partition, to route, edge int64, committedOnly bool) (int64, bool) {
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.CurrentLeaderEpoch, asked.Timestamp = p.Index, to.LeaderEpoch, edge
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	endMark := "high_watermark"
	if committedOnly {
		request.IsolationLevel, endMark = readCommitted, "last_stable"
	}
	began := now()
	reply, err := request.RequestWith(context.Background(), client.Broker(int(to.Leader)))
	if err == nil {
		err = kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
	}
	if !succeeded(fmt.Sprint("ListOffsets of ", p), err) {
		return 0, false
	}
	offset := reply.Topics[0].Partitions[0].Offset
	mark := map[int64]string{logStart: "log_start", logEnd: endMark}[edge]
	record(name, began, "marks", fields{"partition": p, "epoch": to.LeaderEpoch, mark: offset})
	return offset, true
}

// trim deletes the older half of what was ever written, so that a node that is rebuilt needs a
// snapshot.
func trim(a *actor) {
	client := newRawClient(a.name)
	defer client.Close()
	for a.rest(4 * time.Second) {
		p := a.anyPartition(trimmedTopic)
		before, began := progress.end(p)/2, now()
		offsets := kadm.Offsets{}
		offsets.AddOffset(p.Topic, p.Index, before, -1)
		replies, err := kadm.NewClient(client).DeleteRecords(context.Background(), offsets)
		reply, isAnswered := replies.Lookup(p.Topic, p.Index)
		if err == nil {
			err = reply.Err
		}
		isDone := succeeded(fmt.Sprint("DeleteRecords of ", p), err) && isAnswered
		record(a.name, began, "trim", fields{"partition": p, "before": before, "outcome": outcome(isDone)})
	}
}
