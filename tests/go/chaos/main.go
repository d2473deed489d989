// The clients of `cargo xtask chaos`. They work until their standard input ends, which says that
// the faults are over. Then they finish, and read everything back.
//
// What they saw goes to a history, for tools/sim/history to judge. What a history cannot hold,
// such as an error that Kafka would not give, is fatal here.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	keptTopic    = "kept"    // Consumers follow it.
	trimmedTopic = "trimmed" // It loses its start to DeleteRecords.
	outputTopic  = "outputs" // Only transactions write to it.

	// Short, so that a client moves on while a fault lasts.
	requestTimeout = 2 * time.Second
)

var (
	brokers = flag.String("brokers", "", "each node's HOST:PORT in the order of their ids, from 1")
	output  = flag.String("history", "", "the file to write")
	seed    = flag.Uint64("seed", 0, "decides what is sent, and when")
	zero    = flag.Int64("zero", 0, "the history's time 0, in Unix microseconds")
	bound   = flag.Duration("bound", 30*time.Second, "the most that a step may take without faults")

	partitionCounts = map[string]int32{keptTopic: 4, trimmedTopic: 2, outputTopic: 2}
)

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	openHistory(*output, time.UnixMicro(*zero))
	createTopics()

	random := rand.New(rand.NewPCG(*seed, 0))
	start := func(ctx context.Context, all *sync.WaitGroup, name string, work func(*actor)) {
		a := &actor{ctx, name, rand.New(rand.NewPCG(random.Uint64(), 0))}
		all.Go(func() { work(a) })
	}
	var writers, readers sync.WaitGroup
	writing, stopWriting := context.WithCancel(context.Background())
	reading, stopReading := context.WithCancel(context.Background())
	for i := range 3 {
		start(writing, &writers, fmt.Sprint("producer-", i), produce)
	}
	for i := range 2 {
		for _, g := range plainGroups {
			start(writing, &writers, fmt.Sprint(g.name, "-", i), func(a *actor) { joinAndLeave(a, g) })
		}
		start(writing, &writers, fmt.Sprint("transformer-", i), transform)
	}
	start(writing, &writers, "lookups", lookUpOffsets)
	start(writing, &writers, "trimmer", trim)
	start(writing, &writers, "rereader", reread)
	followers := []string{"consumer", "rack-consumer"}
	start(reading, &readers, followers[0], func(a *actor) { follow(a, "", kgo.ReadUncommitted()) })
	start(reading, &readers, followers[1], func(a *actor) { follow(a, rack(a.anyNode()), kgo.ReadCommitted()) })

	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
	progress.heal()
	until("every partition takes a write", progress.isEachWritten)
	until("every group takes a commit", progress.isEachCommitted)
	stopWriting()
	await("every write has its answer", &writers)
	for _, name := range followers {
		until(name+" catches up", func() bool { return progress.hasReadAll(name) })
	}
	stopReading()
	await("the consumers close", &readers)
	audit()
}

func createTopics() {
	client := newClient("admin")
	defer client.Close()
	// The least that Kafka allows, so that segments roll.
	settings := map[string]*string{"segment.bytes": new("1048576")}
	for topic, count := range partitionCounts {
		_, err := kadm.NewClient(client).CreateTopic(context.Background(), count, int16(nodeCount()), settings, topic)
		if !errors.Is(err, kerr.TopicAlreadyExists) {
			check(err)
		}
	}
	until("the new partitions are in sync", func() bool { return isAllInSync(client) })
	for topic, count := range partitionCounts {
		record("admin", now(), "created", fields{"topic": topic, "partitions": count})
	}
}

// An actor is one thread of work. It finishes when its context ends.
type actor struct {
	ctx    context.Context
	name   string
	random *rand.Rand
}

// rest sleeps for up to `longest`, and says whether to go on.
func (a *actor) rest(longest time.Duration) bool {
	select {
	case <-a.ctx.Done():
		return false
	case <-time.After(time.Duration(a.random.Int64N(int64(longest)))):
		return true
	}
}

func (a *actor) anyNode() int32 {
	return 1 + a.random.Int32N(nodeCount())
}

func (a *actor) anyPartition(topic string) partition {
	return partition{topic, a.random.Int32N(partitionCounts[topic])}
}

func (a *actor) anyIsolation() kgo.IsolationLevel {
	return []kgo.IsolationLevel{kgo.ReadUncommitted(), kgo.ReadCommitted()}[a.random.IntN(2)]
}

func nodeCount() int32 {
	return int32(strings.Count(*brokers, ",") + 1)
}

func rack(node int32) string {
	return fmt.Sprint("rack-", node)
}

func partitionsOf(topics ...string) (all []partition) {
	for _, topic := range topics {
		for index := range partitionCounts[topic] {
			all = append(all, partition{topic, index})
		}
	}
	return all
}

func allPartitions() []partition {
	return partitionsOf(keptTopic, trimmedTopic, outputTopic)
}

func newClient(name string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(clientOptions(name, options...)...)
	check(err)
	return client
}

func clientOptions(name string, options ...kgo.Opt) []kgo.Opt {
	prefix := func() string { return time.Now().UTC().Format("15:04:05.000000 ") + name + " " }
	return append(options,
		kgo.SeedBrokers(strings.Split(*brokers, ",")...),
		kgo.ClientID(name),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, prefix)),
		kgo.DialTimeout(requestTimeout),
		kgo.RequestTimeoutOverhead(requestTimeout),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	)
}

// newRawClient is for requests that are built here, which name topics as Kafka 3.0 does.
func newRawClient(name string) *kgo.Client {
	return newClient(name, kgo.MaxVersions(kversion.V3_0_0()), kgo.RetryTimeout(requestTimeout))
}

func until(what string, holds func() bool) {
	for deadline := time.Now().Add(*bound); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			fatalf("waited %v in vain until %s", *bound, what)
		}
	}
}

func await(what string, all *sync.WaitGroup) {
	timer := time.AfterFunc(*bound, func() { fatalf("waited %v in vain until %s", *bound, what) })
	all.Wait()
	timer.Stop()
}

func check(err error) {
	if err != nil {
		fatalf("%v", err)
	}
}

// xtask finds the line by its mark.
func fatalf(format string, arguments ...any) {
	history.Lock()
	log.Fatalf("FATAL: "+format, arguments...)
}

func isAnyOf(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// succeeded says whether `err` is nil. An error that no fault excuses is fatal.
func succeeded(what string, err error) bool {
	refusal, isRefusal := errors.AsType[*kerr.Error](err)
	_, isLoss := errors.AsType[*kgo.ErrDataLoss](err)
	// A newer epoch is a reason to look at the metadata again.
	if isLoss || (isRefusal && !refusal.Retriable && refusal != kerr.FencedLeaderEpoch) {
		fatalf("%s: %v", what, err)
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Printf("%s: %v", what, err)
	}
	return err == nil
}
