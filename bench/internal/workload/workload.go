// Package workload defines the benchmark's workloads once, for any backend, and
// checks a backend's state against them. It mirrors Peer.java and Jobs.java
// operation for operation: change both sides or neither.
package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// OpsPerTick is the number of operations between two chances to cut.
	OpsPerTick = 100
	// BlobSize is the size of a value in the large workloads.
	BlobSize = 96
	// Fields is the number of entries in each map.
	Fields = 10
)

// Shape is the kind of state that a workload uses.
type Shape int

// The shapes.
const (
	Values Shape = iota
	Blobs
	Lists
	Maps
	Timers
	// Jobs have string keys, and state that is created and deleted.
	Jobs
)

// Workload is a set of keys, and an operation to repeat on them.
type Workload struct {
	Name  string
	Shape Shape
	Keys  int64
	// Span is the number of records in a job's window, gap or retention.
	Span int64
	// ReadOnly says that nothing is written after the load.
	ReadOnly bool
	// Prefetch announces the keys of each tick before it.
	Prefetch bool

	skewed  bool
	operate func(r *Runner, key, random int64) error
	job     job
	load    int64
}

// Load returns the steps before the first operation: one for each key, or the
// records that bring a job to a steady state.
func (w *Workload) Load() int64 { return cmp.Or(w.load, w.Keys) }

// The workloads that other benchmarks build on.
var (
	Count         = Workload{Name: "count", Shape: Values, Keys: 500_000, operate: (*Runner).increment}
	PendingTimers = Workload{Name: "timers", Shape: Timers, Keys: 500_000, operate: (*Runner).setTimer}
	LargeUniform  = Workload{Name: "large-uniform", Shape: Blobs, Keys: 10_000_000, operate: (*Runner).replaceBlob}
)

// PrefetchSuffix ends the name of the variant of a workload that prefetches.
const PrefetchSuffix = "-prefetch"

// All returns the workloads on integer keys, and then the jobs.
func All() []Workload {
	prefetched := LargeUniform
	prefetched.Name += PrefetchSuffix
	prefetched.Prefetch = true
	return append([]Workload{
		Count,
		{Name: "value-get", Shape: Values, Keys: 500_000, ReadOnly: true, operate: (*Runner).get},
		{Name: "value-put", Shape: Values, Keys: 500_000, operate: (*Runner).put},
		{Name: "list-append", Shape: Lists, Keys: 500_000, operate: (*Runner).appendElement},
		{Name: "map-put", Shape: Maps, Keys: 50_000, operate: (*Runner).putField},
		{Name: "map-scan", Shape: Maps, Keys: 50_000, ReadOnly: true, operate: (*Runner).scanFields},
		PendingTimers,
		{Name: "large-skewed", Shape: Blobs, Keys: 10_000_000, skewed: true, operate: (*Runner).replaceBlob},
		LargeUniform,
		prefetched,
	}, jobs()...)
}

// Names returns the names of All.
func Names() (names []string) {
	for _, w := range All() {
		names = append(names, w.Name)
	}
	return names
}

// Find returns the workload of that name.
func Find(name string) (Workload, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return Workload{}, fmt.Errorf("unknown workload %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return All()[i], nil
}

// WithKeys returns the workload over another number of keys, each with as much state as before.
func (w Workload) WithKeys(keys int64) Workload {
	w.Keys, w.Span, w.load = keys, max(1, w.Span*keys/w.Keys), w.load*keys/w.Keys
	return w
}

// State is what a backend offers. A workload calls only the methods of its
// shape. It reads no key that it has not loaded, so an absent one is an error.
// To run the jobs, it must be a JobState too.
type State interface {
	Get(key int64) (int64, error)
	Put(key, value int64) error

	// FirstByte reads the whole blob.
	FirstByte(key int64) (byte, error)
	// PutBlob does not keep blob.
	PutBlob(key int64, blob []byte) error
	Prefetch(keys []int64) error

	Append(key, element int64) error

	PutField(key, field, value int64) error
	// SumFields adds up all the fields of a map, and their values.
	SumFields(key int64) (int64, error)

	SetTimer(key, at int64) error
	// FireTimers removes the timers up to and including a time, and adds up their keys.
	FireTimers(to int64) (int64, error)

	// Digest reads all of the state, which is of no further use.
	Digest() (Digest, error)
}
