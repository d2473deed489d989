package suite

import (
	"slices"
	"sync"
	"testing"
)

// Holding follows the partitions of one group member, from the client's callbacks.
type Holding struct {
	mutex   sync.Mutex
	held    []int32
	revoked int
}

// Assign records partitions that the member gained.
func (h *Holding) Assign(partitions []int32) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.held = append(h.held, partitions...)
}

// Revoke records partitions that the member gave up.
func (h *Holding) Revoke(partitions []int32) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.revoked += len(partitions)
	h.held = slices.DeleteFunc(h.held, func(p int32) bool { return slices.Contains(partitions, p) })
}

// Held gives the member's partitions, in order.
func (h *Holding) Held() []int32 {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.Sorted(slices.Values(h.held))
}

// Revoked counts the partitions that it has given up so far.
func (h *Holding) Revoked() int {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.revoked
}

// UntilShared waits until the members hold equal shares of four partitions, and none twice.
func UntilShared(t *testing.T, members ...*Holding) {
	t.Helper()
	Until(t, "the members share the topic", func() bool {
		var all []int32
		for _, member := range members {
			held := member.Held()
			if len(held)*len(members) != 4 {
				return false
			}
			all = append(all, held...)
		}
		slices.Sort(all)
		return slices.Equal(all, []int32{0, 1, 2, 3})
	})
}
