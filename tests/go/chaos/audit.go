package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const auditor = "audit"

// All that one replica gives to read_committed.
type replicaLog struct {
	start, stable, end int64
	records            []storedRecord
}

// audit reads all of every replica, and the groups' offsets.
func audit() {
	client := newRawClient(auditor)
	defer client.Close()
	until("every ISR is full", func() bool { return isAllInSync(client) })
	for _, p := range allPartitions() {
		auditPartition(client, p)
	}
	for _, g := range allGroups {
		until("the offsets of "+g.name+" are read", func() bool { return auditGroup(client, g) })
	}
}

func auditPartition(client *kgo.Client, p partition) {
	// After this, replicas whose ends still differ or are not stable are left for the checker to report.
	patience := time.Now().Add(*bound / 3)
	until(fmt.Sprint("every replica of ", p, " is read"), func() bool {
		began := now()
		logs := readReplicas(client, p)
		differs := func(other replicaLog) bool {
			return other.start != logs[0].start || other.end != logs[0].end || other.stable != other.end
		}
		if logs == nil || (slices.ContainsFunc(logs, differs) && time.Now().Before(patience)) {
			return false
		}
		for i, each := range logs {
			record(auditor, began, "final", fields{
				"partition": p, "node": i + 1,
				"log_start": each.start, "last_stable": each.stable, "high_watermark": each.end,
				"records": each.records,
			})
		}
		return true
	})
}

// readReplicas gives each node's log, or nil.
func readReplicas(client *kgo.Client, p partition) (logs []replicaLog) {
	to, ok := routesFrom(client, 1)[p]
	if !ok {
		return nil
	}
	start, ok := listOffset(auditor, client, p, to, logStart, true)
	for node := int32(1); ok && node <= nodeCount(); node++ {
		var read replicaLog
		read, ok = readReplica(client, p, node, start)
		logs = append(logs, read)
	}
	if !ok {
		return nil
	}
	return logs
}

func readReplica(client *kgo.Client, p partition, node int32, from int64) (replicaLog, bool) {
	read := replicaLog{records: []storedRecord{}}
	for {
		fetched, next := fetchFrom(client, p, node, from)
		if !succeeded(fmt.Sprint("Fetch of ", p, " from ", from, " on node ", node), fetched.Err) {
			return read, false
		}
		read.start, read.stable, read.end = fetched.LogStartOffset, fetched.LastStableOffset, fetched.HighWatermark
		read.records = append(read.records, parse(fetched.Records)...)
		if next == from || next >= read.stable {
			return read, next >= read.stable
		}
		from = next
	}
}

// fetchFrom names the node's own rack, for which it serves a fetch even as a follower. It also
// gives the next offset to ask for.
func fetchFrom(client *kgo.Client, p partition, node int32, from int64) (kgo.FetchPartition, int64) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.Index, from, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Rack, request.MinBytes, request.MaxWaitMillis = rack(node), 1, 1000
	request.IsolationLevel = readCommitted
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	reply, err := request.RequestWith(context.Background(), client.Broker(int(node)))
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil {
		return kgo.FetchPartition{Err: err}, from
	}
	options := kgo.ProcessFetchPartitionOpts{Topic: p.Topic, Partition: p.Index, Offset: from, IsolationLevel: kgo.ReadCommitted()}
	return kgo.ProcessFetchPartition(options, &reply.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
}

func auditGroup(client *kgo.Client, g group) bool {
	asked := kmsg.OffsetFetchRequestTopic{Topic: keptTopic}
	for _, p := range partitionsOf(keptTopic) {
		asked.Partitions = append(asked.Partitions, p.Index)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics, request.RequireStable = g.name, []kmsg.OffsetFetchRequestTopic{asked}, true
	began := now()
	reply, err := request.RequestWith(context.Background(), client)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if !succeeded("OffsetFetch", err) {
		return false
	}
	for _, answer := range reply.Topics[0].Partitions {
		if !succeeded("OffsetFetch", kerr.ErrorForCode(answer.ErrorCode)) {
			return false
		}
		recordCommitted(auditor, g, began, answer, nil)
	}
	return true
}
