package main

import (
	"slices"
	"sync"
)

// How far the clients have come, which decides when they may stop.
var progress = &milestones{
	ends:       map[partition]int64{},
	lastWrite:  map[partition]int64{},
	lastCommit: map[group]int64{},
	positions:  map[reader]int64{},
}

type reader struct {
	name string
	partition
}

type milestones struct {
	sync.Mutex
	ends      map[partition]int64
	positions map[reader]int64
	// When the latest acknowledged ones began.
	lastWrite  map[partition]int64
	lastCommit map[group]int64
	healed     int64
}

func (m *milestones) heal() {
	record("faults", now(), "healed", fields{"bound": bound.Microseconds()})
	m.Lock()
	defer m.Unlock()
	m.healed = now()
}

func (m *milestones) noteWrite(p partition, began, offset int64) {
	m.Lock()
	defer m.Unlock()
	m.ends[p], m.lastWrite[p] = max(m.ends[p], offset+1), max(m.lastWrite[p], began)
}

func (m *milestones) noteCommit(g group, began int64) {
	m.Lock()
	defer m.Unlock()
	m.lastCommit[g] = max(m.lastCommit[g], began)
}

func (m *milestones) notePosition(name string, p partition, position int64) {
	m.Lock()
	defer m.Unlock()
	m.positions[reader{name, p}] = position
}

// end is the offset after the last acknowledged write.
func (m *milestones) end(p partition) int64 {
	m.Lock()
	defer m.Unlock()
	return m.ends[p]
}

func (m *milestones) isEachWritten() bool {
	m.Lock()
	defer m.Unlock()
	isDue := func(p partition) bool { return m.lastWrite[p] < m.healed }
	return !slices.ContainsFunc(allPartitions(), isDue)
}

func (m *milestones) isEachCommitted() bool {
	m.Lock()
	defer m.Unlock()
	return !slices.ContainsFunc(allGroups, func(g group) bool { return m.lastCommit[g] < m.healed })
}

func (m *milestones) hasReadAll(name string) bool {
	m.Lock()
	defer m.Unlock()
	isBehind := func(p partition) bool { return m.positions[reader{name, p}] < m.ends[p] }
	return !slices.ContainsFunc(partitionsOf(keptTopic), isBehind)
}
