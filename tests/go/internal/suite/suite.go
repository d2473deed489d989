// Package suite holds what the Go suites share. $BROKERS names a new, empty broker.
package suite

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait.
const Patience = time.Minute

var (
	// Address is where the broker listens.
	Address = os.Getenv("BROKERS")
	// HourAgo is a time that a record's timestamp holds exactly.
	HourAgo = time.UnixMilli(time.Now().Add(-time.Hour).UnixMilli())
)

// Context ends with the test, or when patience runs out.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Numbered gives distinct values that every codec shrinks.
func Numbered(from, to int) (values []string) {
	for n := from; n < to; n++ {
		values = append(values, fmt.Sprint(n, strings.Repeat(" millrace", 50)))
	}
	return values
}

// TimeOf is the timestamp of a topic's record: they are 10 ms apart.
func TimeOf(index int) time.Time {
	return HourAgo.Add(time.Duration(index) * 10 * time.Millisecond)
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal tells nil from empty, as Kafka does.
func Equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %.300s\nwant %.300s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

// Until waits for a condition.
func Until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}
