// Package rawstate is all the state of one task, as bytes: its catalogue, tables
// with their TTL, timer queues and operator state. Package state adds types to it.
//
// One goroutine, the owner, calls everything but [Store.Stats] and [Store.Broken].
package rawstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/sys/guard"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Config is what a Store is built on.
type Config struct {
	Keyed     statebackend.Keyed
	KeyGroups int
	// Groups is the key groups that the task owns.
	Groups ref.Range
	// Now is processing time; nil means time.Now. Only the owner calls it.
	Now      func() time.Time
	Restored taskstate.Unkeyed
	// Wake tells the owner's loop that a sweep or a processing-time timer is due.
	// It must not block, and any goroutine may call it. It may be nil.
	Wake func()
	// ReadOnly, if not nil, is the error of every write. Such a store changes nothing in
	// Keyed. It hides what has expired under the stored TTL, whichever is declared.
	ReadOnly error
}

// Stats counts a store's work since it was made.
type Stats struct {
	// Expired is the number of entries removed because their TTL had passed.
	Expired     uint64
	TimersFired uint64
	// Late is the number of records that were refused as late.
	Late uint64
}

// Store is the state of one task.
type Store struct {
	keyed     statebackend.Keyed
	keyGroups int
	groups    ref.Range
	now       func() time.Time
	wake      func()

	// err, once set, is the result of every call.
	err    error
	states map[string]*entry
	// encoded is the catalogue; nil if it is empty or has changed.
	encoded []byte

	sequence uint64
	// cohorts divide the task's key groups, in order, and lowest is the least of their watermarks.
	cohorts []liveCohort
	lowest  mark
	// recordTime is the event time of the record or timer in hand, or noTime.
	recordTime  int64
	eventQueues []*Queue
	firing      firing

	// writes counts the changes of keyed state that the user has asked for, and otherChanges the others.
	writes, otherChanges uint64
	sweeper              sweeper
	// operatorBytes is the size of all operator state but that of sinks, which is in output.
	operatorBytes int
	// spare holds closed scanners, for their buffers.
	spare []*Scanner

	expired, fired, late atomic.Uint64
	broken               atomic.Error
	output               Output

	readOnly bool
	guard    guard.Guard
	frozen   atomic.Pointer[error]
}

// New returns the store of a task, holding what config.Restored describes.
func New(config Config) (*Store, error) {
	s := &Store{
		keyed: config.Keyed, keyGroups: config.KeyGroups, groups: config.Groups,
		now: config.Now, wake: config.Wake,
		states: map[string]*entry{}, sequence: config.Restored.Sequence, recordTime: noTime,
	}
	if s.now == nil {
		s.now = time.Now
	}
	if s.wake == nil {
		s.wake = func() {}
	}
	if s.readOnly = config.ReadOnly != nil; s.readOnly {
		s.Freeze(config.ReadOnly)
	}
	states, err := catalog.Decode(config.Restored.Catalog)
	if err != nil {
		return nil, err
	}
	for _, state := range states {
		s.states[state.Name] = &entry{State: state, store: s}
	}
	for _, list := range config.Restored.Lists {
		e := s.states[list.Name]
		if e == nil {
			return nil, fmt.Errorf("operator state %q is missing from the catalogue of states", list.Name)
		}
		if mode, _ := e.Kind.Mode(); mode != list.Mode {
			return nil, fmt.Errorf("operator state %q is not stored as the %s that the catalogue calls it", list.Name, e.Kind)
		}
		e.restored = list.Elements
		e.count(sizeOf(list.Elements))
	}
	if err := s.restoreCohorts(config.Restored); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Snapshot returns all that a cut must capture besides keyed state. The result
// never changes. It may first take one small step of the sweep.
func (s *Store) Snapshot() (taskstate.Unkeyed, error) {
	if s.err != nil {
		return taskstate.Unkeyed{}, s.err
	}
	if q := s.firing.callback; q != nil {
		return taskstate.Unkeyed{}, fmt.Errorf("a cut inside a callback of the timers %q would lose the timer that is firing", q.Name)
	}
	s.keepTarget()
	if err := s.sweepAtCut(); err != nil {
		return taskstate.Unkeyed{}, err
	}
	if s.encoded == nil {
		var err error
		if s.encoded, err = catalog.Encode(s.descriptions()); err != nil {
			return taskstate.Unkeyed{}, err
		}
	}
	unkeyed := taskstate.Unkeyed{Catalog: s.encoded, Sequence: s.sequence}
	s.saveCohorts(&unkeyed)
	for _, e := range s.states {
		if mode, ok := e.Kind.Mode(); ok {
			unkeyed.Lists = append(unkeyed.Lists, taskstate.List{Name: e.Name, Mode: mode, Elements: e.elements(), Inherited: e.inherited()})
		}
	}
	slices.SortFunc(unkeyed.Lists, func(a, b taskstate.List) int { return cmp.Compare(a.Name, b.Name) })
	return unkeyed, nil
}

// Stats may be called from any goroutine.
func (s *Store) Stats() Stats {
	return Stats{Expired: s.expired.Load(), TimersFired: s.fired.Load(), Late: s.late.Load()}
}

// CountLate counts a record that came too late for its window.
func (s *Store) CountLate() { s.late.Inc() }

// Broken returns the fault that broke the store, or nil. Any goroutine may call it.
func (s *Store) Broken() error { return s.broken.Load() }

func (s *Store) fail(cause error) {
	s.err = fmt.Errorf("%w: %w", statebackend.ErrBroken, cause)
	s.broken.Store(s.err)
}

// Close stops the wake timers. Every later call gives statebackend.ErrClosed.
func (s *Store) Close() {
	s.err = statebackend.ErrClosed
	s.sweeper.alarm.stop()
	for _, e := range s.states {
		if e.queue != nil {
			e.queue.alarm.stop()
		}
	}
}

// Together runs a change of several keys. If it stops half way, by an error or
// a panic, the store is broken, so that no checkpoint captures the half.
func (s *Store) Together(change func() error) error {
	before, err := s.writes, errPanicked
	defer func() {
		if err != nil && s.writes != before && s.err == nil {
			s.fail(fmt.Errorf("a change of several keys stopped half way: %w", err))
		}
	}()
	err = change()
	return err
}

var (
	errPanicked = errors.New("it panicked")
	// ErrMalformed reports stored bytes that do not follow package layout.
	ErrMalformed = errors.New("a stored entry is malformed")
)

// groupOf checks an encoded key and namespace, and returns the key's group.
func (s *Store) groupOf(key, namespace []byte) (int, error) {
	if len(key) > statebackend.MaxUserKeySize || len(namespace) > statebackend.MaxUserKeySize {
		return 0, cmp.Or(CheckKey("key", key), CheckKey("namespace", namespace))
	}
	group := statebackend.KeyGroup(key, s.keyGroups)
	if !s.groups.Contains(group) {
		return 0, fmt.Errorf("%w: it is in group %d, and this task owns %v", statebackend.ErrWrongTask, group, s.groups)
	}
	return group, nil
}

// CheckKey refuses an encoded key, namespace or map key that is past the limit.
func CheckKey(what string, encoded []byte) error {
	if len(encoded) > statebackend.MaxUserKeySize {
		return TooLarge(what, len(encoded), statebackend.MaxUserKeySize)
	}
	return nil
}

// TooLarge returns the error for something of the given size that is past its limit.
func TooLarge(what string, size, limit int) error {
	return fmt.Errorf("the %s is %w: %d bytes, over the limit of %d", what, statebackend.ErrTooLarge, size, limit)
}

// maxKept is the largest buffer that is worth keeping for the next call.
const maxKept = 1 << 20

// Reuse empties a buffer for another use, unless one large value has bloated it.
func Reuse(buffer []byte) []byte {
	if cap(buffer) > maxKept {
		return nil
	}
	return buffer[:0]
}
