package delegatetest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// AllGroups is the range that the helpers here spread keys over.
var AllGroups = ref.Range{End: 16}

// Key returns the nth key of a group. Keys sort by group, and then by n.
func Key(group, n int) []byte {
	return statebackend.AppendKey(nil, group, 1, binary.BigEndian.AppendUint32(nil, uint32(n)), nil)
}

// SpanOf returns the span of all keys in some groups.
func SpanOf(groups ref.Range) statebackend.Span {
	return statebackend.Span{Lower: statebackend.AppendHeader(nil, groups.Start, 0), Upper: statebackend.AppendHeader(nil, groups.End, 0)}
}

// Puts returns the keys from first up to end of each group, with values that
// do not compress and that depend on the seed.
func Puts(groups ref.Range, first, end, valueSize int, seed byte) []statebackend.Change {
	random := rand.NewChaCha8([32]byte{seed})
	var changes []statebackend.Change
	for group := groups.Start; group < groups.End; group++ {
		for n := first; n < end; n++ {
			value := make([]byte, valueSize)
			_, _ = random.Read(value)
			changes = append(changes, statebackend.Change{Key: Key(group, n), Value: value})
		}
	}
	return changes
}

// Deletes returns deletes of the keys from first up to end of each group.
func Deletes(groups ref.Range, first, end int) []statebackend.Change {
	changes := Puts(groups, first, end, 0, 0)
	for i := range changes {
		changes[i].Delete = true
	}
	return changes
}

// Batch lends each change from buffers that it then overwrites, as the contract allows.
func Batch(changes ...statebackend.Change) statebackend.Batch {
	batch := statebackend.Batch{Changes: func(yield func(statebackend.Change) bool) {
		var lent statebackend.Change
		for _, change := range changes {
			lent = statebackend.Change{Key: append(lent.Key[:0], change.Key...), Value: append(lent.Value[:0], change.Value...), Delete: change.Delete}
			if !yield(lent) {
				return
			}
			clear(lent.Key)
			clear(lent.Value)
		}
	}}
	for _, change := range changes {
		batch.Bytes += len(change.Key) + len(change.Value)
	}
	return batch
}

// Model is what a delegate should hold.
type Model map[string][]byte

// Apply applies changes to the model.
func (m Model) Apply(changes []statebackend.Change) {
	for _, change := range changes {
		if change.Delete {
			delete(m, string(change.Key))
		} else {
			m[string(change.Key)] = change.Value
		}
	}
}

// Within returns a copy of the part of the model that lies in span.
func (m Model) Within(span statebackend.Span) Model {
	part := maps.Clone(m)
	maps.DeleteFunc(part, func(key string, _ []byte) bool { return key < string(span.Lower) || key >= string(span.Upper) })
	return part
}

// CheckScan fails the test unless scan visits exactly the model, in order.
func (m Model) CheckScan(tb testing.TB, reverse bool, scan func(statebackend.Visitor) error) {
	tb.Helper()
	want := slices.Sorted(maps.Keys(m))
	if reverse {
		slices.Reverse(want)
	}
	err := scan(func(key, value []byte) bool {
		if len(want) == 0 || want[0] != string(key) || !bytes.Equal(value, m[want[0]]) {
			tb.Errorf("visited %.40x = %.20x; expected next: %.40x", key, value, want[:min(1, len(want))])
			return false
		}
		want = want[1:]
		return true
	})
	if err != nil || len(want) > 0 || tb.Failed() {
		tb.Fatalf("the scan ended with error %v and %d of %d keys unvisited", err, len(want), len(m))
	}
}

// Store is a delegate under test, with a reader and a model. Its methods fail the test on any error.
type Store struct {
	statebackend.Delegate
	Config statebackend.Config
	Reader statebackend.Reader
	Model  Model
	tb     testing.TB
}

// Open opens a delegate until the test ends. The zero config is AllGroups in a
// new directory. The model starts empty, even if there are bases.
func Open(tb testing.TB, provider statebackend.Provider, config statebackend.Config) *Store {
	tb.Helper()
	if config.Dir == "" {
		config.Dir = tb.TempDir()
	}
	if config.Groups == (ref.Range{}) {
		config.Groups = AllGroups
	}
	delegate, err := provider.Open(tb.Context(), config)
	if err != nil {
		tb.Fatalf("Open: %v", err)
	}
	s := &Store{Delegate: delegate, Config: config, Reader: delegate.NewReader(), Model: Model{}, tb: tb}
	tb.Cleanup(func() {
		if err := errors.Join(s.Reader.Close(), s.Close()); err != nil {
			tb.Errorf("Close: %v", err)
		}
	})
	return s
}

// Write applies changes to the delegate and the model.
func (s *Store) Write(changes ...statebackend.Change) {
	s.tb.Helper()
	if err := s.Apply(Batch(changes...)); err != nil {
		s.tb.Fatalf("Apply: %v", err)
	}
	s.Model.Apply(changes)
}

// Capture takes a snapshot, which is closed when the test ends if not before.
func (s *Store) Capture() statebackend.Snapshot {
	s.tb.Helper()
	snapshot, err := s.Snapshot()
	if err != nil {
		s.tb.Fatalf("Snapshot: %v", err)
	}
	s.tb.Cleanup(func() { _ = snapshot.Close() })
	return snapshot
}

// Base returns the present state as a base to be restored for groups.
func (s *Store) Base(groups ref.Range) statebackend.BaseSource {
	s.tb.Helper()
	snapshot := s.Capture()
	defer snapshot.Close()
	return Source(s.tb, snapshot, groups)
}

// CheckGet compares one key with the model.
func (s *Store) CheckGet(key []byte) {
	s.tb.Helper()
	want, present := s.Model[string(key)]
	if got, found, err := s.Reader.Get(key); err != nil || found != present || !bytes.Equal(got, want) {
		s.tb.Fatalf("Get(%.40x) = %.20x, %t, %v; want %.20x, %t", key, got, found, err, want, present)
	}
}

// CheckSpan compares a scan with the model.
func (s *Store) CheckSpan(span statebackend.Span) {
	s.tb.Helper()
	s.Model.Within(span).CheckScan(s.tb, span.Reverse, func(visit statebackend.Visitor) error { return s.Reader.Scan(span, visit) })
}

// Check compares everything with the model, also outside the delegate's own groups.
func (s *Store) Check() {
	s.tb.Helper()
	s.CheckSpan(SpanOf(ref.Range{End: statebackend.MaxKeyGroups}))
	for key := range s.Model {
		s.CheckGet([]byte(key))
	}
}
