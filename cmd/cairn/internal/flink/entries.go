package flink

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/klauspost/compress/s2"
)

const (
	snappyBlockSize = 64 << 10
	// snappyMaxRatio bounds expansion: at best, three bytes stand for 64.
	snappyMaxRatio = 22
)

// errStopped unwinds a scan whose consumer has had enough.
var errStopped = errors.New("stopped")

// Entry is one value, list element, map entry or timer.
type Entry struct {
	State   *State
	Subtask int
	// KeyGroup is Flink's key group, for keyed state.
	KeyGroup int
	// Index is the position in a list; for operator state, in the subtask's list.
	Index int

	// Fields that the state does not have are null. If an opaque Key or
	// Namespace hides where the parts after it begin, its bytes include theirs,
	// and they are opaque and empty. Entries thus stay distinct.
	Key, Namespace, MapKey Value
	// Value is a timer's timestamp in milliseconds, or an aggregate's accumulator.
	Value Value
	// RawValue is Value as Flink stored it, without any TTL timestamp. It is nil
	// for a timer, and for a null that a map state marked with a flag.
	RawValue []byte
	// Unsplit is set on the last entry of a list or broadcast state if an opaque
	// part hides where it ends. Its bytes then run on through any further
	// elements or pairs, with Flink's separators and timestamps.
	Unsplit bool

	// HasTTL says whether TTLTimestamp is set: the last write, in Unix milliseconds.
	HasTTL       bool
	TTLTimestamp int64
}

// Scan adjusts [Operator.Entries]. The zero value reads everything.
type Scan struct {
	// Want chooses the states to decode; nil means all.
	Want func(*State) bool
	// DiscardOpaque drops the bytes of opaque values, which may then be of any size.
	DiscardOpaque bool
	// Progress is told of stored bytes as they are passed. In a complete scan
	// they add up to [Operator.Bytes].
	Progress func(bytes int64)
}

// Entries streams the operator's entries, subtask by subtask, and stops after
// the first error. A list's elements are consecutive and in order; a map's
// entries and the keys of a group have no order. Every subtask has a full copy
// of a broadcast state.
//
// The Entry and its RawValue are valid until the next step. Its Values belong
// to the caller.
func (o *Operator) Entries(ctx context.Context, scan Scan) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		if o.Err != nil {
			yield(nil, o.Err)
			return
		}
		s := &scanner{Scan: scan, owner: o, yield: yield, decoder: decoder{limit: o.valueLimit}}
		for _, subtask := range o.subtasks {
			s.subtask = subtask.index
			err := s.stream(ctx, subtask.keyed, s.keyedStream)
			if err == nil {
				err = s.stream(ctx, subtask.operator, s.operatorStream)
			}
			if err != nil {
				if !s.stopped {
					yield(nil, fmt.Errorf("operator %q, subtask %d: %w", o.Label(), subtask.index, err))
				}
				return
			}
		}
	}
}

// scanner is one pass over an operator. Its decoder is on the current section:
// a key group, or an element of operator state.
type scanner struct {
	Scan
	decoder
	owner   *Operator
	yield   func(*Entry, error) bool
	stopped bool

	subtask  int
	handle   *handle
	wanted   []bool // by position in the header
	cursor   *cursor
	reported int64 // how much of the stream Progress has been told of
	snappy   *s2.Reader

	key   []byte
	entry Entry
}

func (s *scanner) stream(ctx context.Context, h *handle, read func() error) error {
	if h == nil {
		return nil
	}
	s.handle, s.reported, s.wanted = h, 0, s.wanted[:0]
	for _, state := range h.header.states {
		s.wanted = append(s.wanted, s.Want == nil || s.Want(state.shared))
	}
	if slices.Contains(s.wanted, true) {
		s.cursor = &cursor{ctx: ctx, store: s.owner.store, stream: h.stream, stop: h.stream.size}
		defer s.cursor.close()
		if err := read(); err != nil {
			return s.cursor.explain(err)
		}
	}
	s.report(h.stream.size)
	return nil
}

func (s *scanner) report(pos int64) {
	if s.Progress != nil && pos > s.reported {
		s.Progress(pos - s.reported)
		s.reported = pos
	}
}

// open points the decoder at the section that begins at start.
func (s *scanner) open(start int64) {
	end := s.handle.end(start)
	s.cursor.seek(start, end)
	if !s.handle.header.compressed {
		s.reset(s.cursor, end-start, false)
		return
	}
	if s.snappy == nil {
		// Elements of operator state share one identifier, which precedes them all.
		s.snappy = s2.NewReader(nil, s2.ReaderMaxBlockSize(snappyBlockSize), s2.ReaderIgnoreStreamIdentifier())
	}
	s.snappy.Reset(s.cursor)
	s.reset(s.snappy, (end-start)*snappyMaxRatio, true)
}

// emit hands over the entry, unless reading it failed.
func (s *scanner) emit() {
	if s.err != nil {
		return
	}
	s.report(s.cursor.pos)
	if entry := s.entry; !s.yield(&s.entry, nil) {
		s.stopped = true
		s.fail(errStopped)
	} else {
		s.entry = entry // A list's next element needs the key again.
	}
}

// readValue reads the entry's value, after its timestamp if it has one.
func (s *scanner) readValue(state *layout) {
	if s.entry.HasTTL = state.TTL; state.TTL {
		s.entry.TTLTimestamp = s.i64()
	}
	s.entry.Value, s.entry.RawValue = s.wholeValue(state.Value, !s.DiscardOpaque)
}

// emitLast emits an entry that must have used up the bytes at hand.
func (s *scanner) emitLast() {
	// Looking for the end of compressed data may refill the buffer, so the value is pinned.
	size := len(s.entry.RawValue)
	s.mark = s.pos - size
	if s.expectEnd(); size > 0 {
		s.entry.RawValue = s.buf[s.mark:s.pos:s.pos]
	}
	s.mark = unmarked
	s.emit()
}

func (s *scanner) operatorStream() error {
	for id, state := range s.handle.header.states {
		if !s.wanted[id] {
			continue
		}
		for index, offset := range s.handle.elements[state.Name] {
			s.open(offset)
			s.entry = Entry{State: state.shared, Subtask: s.subtask, Index: index}
			if state.Kind == BroadcastState {
				s.broadcast(state)
			} else {
				s.readValue(state)
				s.emitLast()
			}
			if s.err != nil {
				return fmt.Errorf("state %q: %w", state.Name, s.err)
			}
		}
	}
	return nil
}

func (s *scanner) broadcast(state *layout) {
	e := &s.entry
	for n := s.count(2); n > 0 && s.err == nil && !e.Unsplit; n-- {
		if e.MapKey, _ = s.wholeValue(state.MapKey, !s.DiscardOpaque); e.MapKey.IsOpaque() {
			e.Value, e.RawValue = Value{Type: e.MapKey.Type}, nil
		} else {
			s.readValue(state)
		}
		e.Unsplit = e.MapKey.IsOpaque() || e.Value.IsOpaque() && n > 1
		s.emit()
	}
	s.expectEnd()
}
