package main

import (
	"encoding/json"
	"os"
	"sync"
	"time"
)

// The members of a line. tools/sim/history/src/format.rs says what each kind has.
type fields map[string]any

type partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"index"`
}

type storedRecord struct {
	Offset int64  `json:"offset"`
	Value  uint64 `json:"value"`
	Epoch  int32  `json:"epoch"`
}

var history struct {
	sync.Mutex
	lines *json.Encoder
	zero  time.Time
}

func openHistory(path string, zero time.Time) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644)
	check(err)
	history.lines = json.NewEncoder(file)
	// Derived from time.Now, it follows the monotonic clock.
	history.zero = time.Now().Add(time.Until(zero))
}

func now() int64 {
	return time.Since(history.zero).Microseconds()
}

// record writes an operation that ends now.
func record(client string, began int64, op string, line fields) {
	line["client"], line["began"], line["ended"], line["op"] = client, began, now(), op
	history.Lock()
	err := history.lines.Encode(line)
	history.Unlock()
	check(err)
}

// franz-go retries by itself, so its last error does not prove that no try had an effect.
func outcome(isDone bool) string {
	if isDone {
		return "done"
	}
	return "unknown"
}
