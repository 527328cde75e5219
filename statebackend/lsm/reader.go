package lsm

import (
	"maps"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/internal/delegatecheck"
)

// maxKeptValue limits the buffer that a reader keeps between calls.
const maxKeptValue = 1 << 20

// reader reuses its iterators, since making one costs more than a seek. They
// pin the tables of their time, so whoever changes the tables takes them away.
type reader struct {
	d *delegate
	// source is the database, or a view's snapshot of it.
	source pebble.Reader
	// stale is set when the iterators must go.
	stale atomic.Bool
	// value is a copy, because the iterators may go while it is lent.
	value  []byte
	closed bool

	mu            sync.Mutex
	points, spans *pebble.Iterator // nil until needed
	blocks        *blockCursor     // likewise
	useFilters    bool
	limit         []byte
}

func (d *delegate) NewReader() statebackend.Reader { return d.newReader(d.db) }

func (d *delegate) newReader(source pebble.Reader) *reader {
	r := &reader{d: d, source: source}
	d.readers.add(r)
	return r
}

func (r *reader) Get(key []byte) (value []byte, found bool, err error) {
	err = r.lock()
	defer r.unlock()
	if err != nil || len(key) < bytekey.HeaderSize || isPiece(key) {
		return nil, false, err
	}
	value, result := r.getFromDirectory(key)
	// A stub's pieces must be read as of the same instant, which only Pebble can do.
	if found = result == present; result == undecided || isStub(value) {
		value, found, err = r.getFromPebble(key)
	}
	switch {
	case isStub(value):
		r.value, err = join(r.points, value, r.value)
	case cap(r.value) > maxKeptValue:
		r.value = append([]byte{}, value...)
	default:
		r.value = append(r.value[:0], value...)
	}
	if err := r.d.life.check(err); err != nil || !found {
		return nil, false, err
	}
	return r.value, true, nil
}

func (r *reader) getFromDirectory(key []byte) ([]byte, lookupResult) {
	runs := r.d.directory.current.Load()
	if runs == nil || r.source != r.d.db { // The directory knows only the present.
		return nil, undecided
	}
	if r.blocks == nil {
		r.blocks = newBlockCursor(r.d.options)
	}
	value, result := runs.get(r.blocks, key)
	if r.blocks.oversized {
		r.stale.Store(true)
	}
	return value, result
}

func (r *reader) getFromPebble(key []byte) (value []byte, found bool, err error) {
	if r.points == nil {
		var options pebble.IterOptions
		r.useFilters, options.UseL6Filters = r.d.pool.filtersThatFit()
		if r.points, err = r.source.NewIter(&options); err != nil {
			return nil, false, err
		}
	}
	if r.useFilters {
		found = r.points.SeekPrefixGE(key)
	} else {
		found = r.seekWithoutFilters(key)
	}
	if !found {
		return nil, false, r.points.Error()
	}
	value, err = r.points.ValueAndErr()
	return value, err == nil, err
}

// seekWithoutFilters limits the seek to key, lest it walk the tombstones that follow.
func (r *reader) seekWithoutFilters(key []byte) bool {
	r.limit = append(append(r.limit[:0], key...), 0)
	r.points.SetBounds(key, r.limit)
	return r.points.SeekGE(key)
}

func (r *reader) Scan(span statebackend.Span, visit statebackend.Visitor) error {
	err := r.lock()
	defer r.unlock()
	if err != nil {
		return err
	}
	if span.Lower != nil && len(span.Lower) == 0 {
		span.Lower = []byte{0} // Under the race detector, Pebble panics on an empty key.
	}
	if nonEmpty, err := delegatecheck.Span(span); !nonEmpty {
		return err
	}
	if r.spans == nil {
		if r.spans, err = r.source.NewIter(nil); err != nil {
			return r.d.life.fail(err)
		}
	}
	r.spans.SetBounds(span.Lower, span.Upper)
	r.spans.ResetStats()
	err = visitJoined(r.spans, span.Reverse, visit)
	r.d.scanSteps.Add(r.spans.Stats().InternalStats.PointCount)
	return r.d.life.check(err)
}

func directionOf(reverse bool) (first, next func(*pebble.Iterator) bool) {
	if reverse {
		return (*pebble.Iterator).Last, (*pebble.Iterator).Prev
	}
	return (*pebble.Iterator).First, (*pebble.Iterator).Next
}

// traversal visits what lies within an iterator's bounds.
type traversal func(it *pebble.Iterator, reverse bool, visit statebackend.Visitor) error

// visitStored is the traversal of the entries as Pebble has them.
func visitStored(it *pebble.Iterator, reverse bool, visit statebackend.Visitor) error {
	first, next := directionOf(reverse)
	for ok := first(it); ok; ok = next(it) {
		value, err := it.ValueAndErr()
		if err != nil || !visit(it.Key(), value) {
			return err
		}
	}
	return it.Error()
}

func (r *reader) Close() error {
	r.closed = true
	r.release()
	r.d.readers.remove(r)
	return nil
}

// lock begins a call. The caller owes an unlock even after an error.
func (r *reader) lock() error {
	r.mu.Lock()
	if r.closed {
		return statebackend.ErrClosed
	}
	if r.stale.Load() {
		r.releaseLocked()
	}
	return r.d.life.err()
}

func (r *reader) unlock() {
	r.mu.Unlock()
	if r.stale.Load() { // invalidate found the reader in use.
		r.release()
	}
}

func (r *reader) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releaseLocked()
}

func (r *reader) releaseLocked() {
	r.stale.Store(false)
	for _, it := range []*pebble.Iterator{r.points, r.spans} {
		if it != nil {
			_ = it.Close() // It repeats the error of its last call, which was reported then.
		}
	}
	if r.blocks != nil {
		r.blocks.close()
	}
	r.points, r.spans, r.blocks = nil, nil, nil
}

// readerSet is the open readers of a delegate. Any goroutine may call it.
type readerSet struct {
	mu      sync.Mutex
	readers map[*reader]struct{}
}

func (s *readerSet) add(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readers == nil {
		s.readers = map[*reader]struct{}{}
	}
	s.readers[r] = struct{}{}
}

func (s *readerSet) remove(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.readers, r)
}

func (s *readerSet) list() []*reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.readers))
}

// invalidate makes each reader's next call see the database afresh. It waits for none.
func (s *readerSet) invalidate() {
	for _, r := range s.list() {
		r.stale.Store(true)
		if r.mu.TryLock() {
			r.releaseLocked()
			r.mu.Unlock()
		}
	}
}

// closeAll waits for calls in progress, and leaves no iterator open.
func (s *readerSet) closeAll() {
	for _, r := range s.list() {
		r.release()
	}
}
