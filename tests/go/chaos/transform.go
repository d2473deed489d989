package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	transactionTimeout = 5 * time.Second
	// An offset's metadata is this, and the number of the transaction that committed it.
	transactionLabel = "transaction "
)

// A transformer is one life of a transactional id. Each of its transactions reads from the kept
// topic, writes one output for each input, writes to the other topics too, and commits its offsets.
type transformer struct {
	member
	id      string
	session *kgo.GroupTransactSession
	// The protocol of KIP-890, in which each transaction has its own epoch.
	hasEpochs bool
	// Under the old protocol, a request that got no reply may yet count in a later transaction,
	// unless the producer takes a new epoch.
	isSpent atomic.Bool
}

// transform is one transformer after another, each of which draws its protocols.
func transform(a *actor) {
	var zombies sync.WaitGroup
	defer zombies.Wait()
	for life := 0; a.rest(200 * time.Millisecond); life++ {
		t := newTransformer(a, fmt.Sprint(a.name, "-", life))
		if zombie := t.run(a); zombie != nil {
			zombies.Go(func() { zombie(); t.session.Close() })
		} else {
			t.session.Close()
		}
	}
}

func newTransformer(a *actor, name string) *transformer {
	t := &transformer{id: a.name, hasEpochs: a.random.IntN(2) == 0}
	t.name, t.group, t.at = name, transformers, positions{}
	options := append(t.options(a),
		kgo.TransactionalID(t.id),
		kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(requestTimeout),
		kgo.WithHooks(t),
	)
	if !t.hasEpochs {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		options = append(options, kgo.MaxVersions(versions))
	}
	session, err := kgo.NewGroupTransactSession(clientOptions(name, options...)...)
	check(err)
	t.session = session
	return t
}

func (t *transformer) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch kmsg.Key(key) {
	case kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn:
		if e2e.Err() != nil && !t.hasEpochs {
			t.isSpent.Store(true)
		}
	}
}

// run may give the rest of its last transaction, to do after a successor has begun.
func (t *transformer) run(a *actor) (zombie func()) {
	began := now()
	if _, _, err := t.session.Client().ProducerID(a.ctx); !survived(t.name+" starts", err) {
		return nil
	}
	record(t.name, began, "initialized", fields{"transactional_id": t.id})
	for !t.isSpent.Load() && a.rest(200*time.Millisecond) {
		inputs := t.session.PollRecords(a.ctx, 300)
		inputs.EachError(func(_ string, _ int32, err error) { survived(t.name+" polls", err) })
		if inputs.NumRecords() == 0 {
			continue
		}
		if !survived(t.name+" begins", t.session.Begin()) {
			return nil
		}
		number := lastValue.Add(1)
		isWritten := t.writeAll(a, number, inputs.Records())
		switch mishap := a.random.IntN(100); {
		case mishap < 2:
			pause := time.Duration(a.random.Int64N(int64(2 * time.Second)))
			return func() { time.Sleep(pause); t.end(number, isWritten) }
		case mishap < 3:
			// Its successor may come too late to forestall the timeout.
			t.recordEnd(number, now(), "failed")
			a.rest(2 * transactionTimeout)
			return nil
		case !t.end(number, isWritten && mishap >= 15) || !isWritten:
			return nil
		}
	}
	return nil
}

// writeAll says whether every write was acknowledged.
func (t *transformer) writeAll(a *actor, number uint64, inputs []*kgo.Record) bool {
	var pending sync.WaitGroup
	var hasFailed atomic.Bool
	write := func(p partition, line fields) {
		value, began := lastValue.Add(1), now()
		pending.Add(1)
		t.session.Produce(context.Background(), newRecord(p, value), func(r *kgo.Record, err error) {
			defer pending.Done()
			isDone := survived(fmt.Sprint(t.name, " writes to ", p), err)
			line["partition"], line["values"], line["idempotent"] = p, []uint64{value}, true
			line["transaction"], line["outcome"] = number, outcome(isDone)
			if isDone {
				line["offset"] = r.Offset
			} else {
				hasFailed.Store(true)
			}
			record(t.name, began, "write", line)
			if isDone && p.Topic == outputTopic {
				progress.noteWrite(p, began, r.Offset)
			}
		})
	}
	for _, input := range inputs {
		source := fields{"partition": partition{input.Topic, input.Partition}, "offset": input.Offset}
		write(a.anyPartition(outputTopic), fields{"sources": []fields{source}})
	}
	write(a.anyPartition(keptTopic), fields{})
	write(a.anyPartition(trimmedTopic), fields{})
	pending.Wait()
	return !hasFailed.Load()
}

// end says whether the transformer can go on.
func (t *transformer) end(number uint64, commits bool) bool {
	var staged *kmsg.TxnOffsetCommitRequest
	label := func(request *kmsg.TxnOffsetCommitRequest) error {
		staged = request
		for _, topic := range request.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = new(fmt.Sprint(transactionLabel, number))
			}
		}
		return nil
	}
	began, ctx := now(), kgo.PreTxnCommitFnContext(context.Background(), label)
	isCommitted, err := t.session.End(ctx, kgo.TransactionEndTry(commits))
	if staged != nil {
		t.recordStaged(number, began, staged, isCommitted)
	}
	if commits {
		t.recordEnd(number, began, outcome(isCommitted))
	} else {
		t.recordEnd(number, began, "failed")
	}
	return survived(t.name+" ends a transaction", err)
}

func (t *transformer) recordStaged(number uint64, began int64, staged *kmsg.TxnOffsetCommitRequest, isDone bool) {
	for _, topic := range staged.Topics {
		for _, each := range topic.Partitions {
			record(t.name, began, "commit", fields{
				"group": t.group.name, "partition": partition{topic.Topic, each.Partition}, "offset": each.Offset,
				"generation": staged.Generation, "outcome": outcome(isDone), "transaction": number,
			})
			if isDone {
				progress.noteCommit(t.group, began)
			}
		}
	}
}

func (t *transformer) recordEnd(number uint64, began int64, outcome string) {
	log.Printf("%s ends transaction %d: %s", t.name, number, outcome)
	record(t.name, began, "transaction", fields{"number": number, "transactional_id": t.id, "outcome": outcome})
}

// transactionOf gives the number in an offset's metadata, or nil.
func transactionOf(metadata *string) *uint64 {
	if metadata == nil {
		return nil
	}
	digits, isLabelled := strings.CutPrefix(*metadata, transactionLabel)
	if !isLabelled {
		return nil
	}
	number, err := strconv.ParseUint(digits, 10, 64)
	check(err)
	return &number
}

// survived is `succeeded` for a producer that may have been fenced, or have lost its place in its group.
func survived(what string, err error) bool {
	if isFenced(err) || isOutOfGroup(err) {
		log.Printf("%s: %v", what, err)
		return false
	}
	return succeeded(what, err)
}

func isFenced(err error) bool {
	return isAnyOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable)
}
