// Package timeline records the fate of a sink's instants in an object store, for
// targets whose writers put files under a commit's ID before it is committed.
//
// A writer calls Begin before it writes under an instant. The committer calls
// TakeOver from [sink.Config.Open], and Complete from Commit. From Tidy it calls
// Rollback, then removes the files of instants that Get shows to be cancelled or
// trimmed, and then calls Trim.
//
// Each stream has its own records and its own owner, so jobs can share a timeline.
// Its outcomes rest on conditional creates and reads by name. No listing proves a record absent.
//
// # Stored records
//
// They lie under PREFIX/STREAM/, with the magic CAIRNTML in the frame of docs/formats.md.
// Those of instants have version 1, and the others version 2. Epochs and numbers have at least 10 digits.
//
//   - EPOCH-NUMBER.inflight and .aborted give an instant's state, unless it has an outcome.
//   - EPOCH-NUMBER.outcome says that it completed, with key 1 the commit ID and 2 the metadata.
//     If it is empty, the instant is cancelled.
//   - EPOCH-0000000000.owner lets that epoch's writers begin. A new owner checks its version.
//   - fenced/BLOCK and trimmed/BLOCK say that those epochs are fenced, and those numbers trimmed. The block
//     1a2 is one value in hex, and 1xx is 0x100 to 0x1ff. A block goes once a larger one holds it, unless it begins at 0.
//   - layout says that the stream has blocks. Without it the highest .owner fences, and the
//     highest EPOCH-NUMBER.floor trims what precedes it; a new owner converts both.
package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/internal/contact"
	"github.com/cairn-state/cairn/storage"
)

// State is how far an instant has come.
type State uint8

const (
	// Absent means that no writer has begun the instant.
	Absent State = iota
	// InFlight means that files may have been written under it.
	InFlight
	// Aborted means that a writer's work on it failed. It may be begun again, and completed.
	Aborted
	// Completed means that it is committed. It is final.
	Completed
	// Cancelled means that it is rolled back, so its files may go. It is final.
	Cancelled
	// Trimmed means that it was completed or cancelled too long ago to say which.
	Trimmed
)

var stateNames = [...]string{"absent", "in flight", "aborted", "completed", "cancelled", "trimmed"}

// String returns the state in lower case.
func (s State) String() string {
	if int(s) >= len(stateNames) {
		return fmt.Sprintf("state %d", uint8(s))
	}
	return stateNames[s]
}

// Entry is what a timeline knows of an instant.
type Entry struct {
	State State
	// CommitID and Metadata are what a completed instant was completed with.
	CommitID string
	Metadata []byte
}

// Options configures a timeline. The zero value gives the defaults.
type Options struct {
	// Prefix is the directory of the records in the store. The default is "timeline".
	Prefix string
	// Keep is the number of outcomes per stream that Trim leaves. A savepoint's
	// pending output can be confirmed for that many commits. The default is 100.
	Keep int
	// BeginTimeout limits how long Begin waits for the committer. The default is 10 minutes.
	BeginTimeout time.Duration
}

// Timeline is a handle on the records in a store. Any goroutine may call it. A committer
// should keep one: the first Rollback on a handle lists the stream, and later ones seldom do.
type Timeline struct {
	store        storage.Storage
	prefix       string
	keep         int
	beginTimeout time.Duration

	mu sync.Mutex
	// counted has the streams that are known to have counters, and tenures those that this handle tidies.
	counted map[string]bool
	tenures map[string]*tenure
}

// New returns the timeline in a store. It does no I/O.
func New(store storage.Storage, options Options) (*Timeline, error) {
	prefix := cmp.Or(options.Prefix, "timeline")
	switch {
	case store == nil:
		return nil, errors.New("a timeline needs a store")
	case !fs.ValidPath(prefix) || prefix == ".":
		return nil, fmt.Errorf("the timeline's prefix %q is not a clean relative path", prefix)
	case options.Keep < 0 || options.BeginTimeout < 0:
		return nil, errors.New("a timeline's Keep and BeginTimeout cannot be negative")
	}
	return &Timeline{
		store: store, prefix: prefix + "/", keep: cmp.Or(options.Keep, 100), beginTimeout: cmp.Or(options.BeginTimeout, 10*time.Minute),
		counted: map[string]bool{}, tenures: map[string]*tenure{},
	}, nil
}

// Get returns what is known of an instant. A final state outranks the others, whichever was recorded first.
func (t *Timeline) Get(ctx context.Context, instant sink.Instant) (Entry, error) {
	if err := checkStream(instant.Stream); err != nil {
		return Entry{}, err
	}
	entry, err := t.recorded(ctx, instant)
	if err != nil {
		return Entry{}, err
	}
	// The floor rises before any record goes, so it is read last.
	if trimmed, err := t.isTrimmed(ctx, instant); err != nil {
		return Entry{}, err
	} else if trimmed {
		return Entry{State: Trimmed}, nil
	}
	return entry, nil
}

func (t *Timeline) isTrimmed(ctx context.Context, instant sink.Instant) (bool, error) {
	counted, err := t.hasCounters(ctx, instant.Stream)
	if err == nil && !counted {
		v := newView()
		if err = t.list(ctx, instant.Stream, v); instant.Compare(v.latest(floorKind)) < 0 {
			return true, err
		}
	}
	if err != nil {
		return false, err
	}
	return t.floor(instant.Stream).passed(ctx, uint64(instant.Number))
}

// hasCounters reports false for a stream that only the first release has owned, or nobody.
func (t *Timeline) hasCounters(ctx context.Context, stream string) (bool, error) {
	t.mu.Lock()
	counted := t.counted[stream]
	t.mu.Unlock()
	if counted {
		return true, nil
	}
	_, counted, err := t.read(ctx, t.layoutName(stream))
	if counted && err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.counted[stream] = true
	}
	return counted, err
}

// checkOwner gives cairn.ErrFenced if a later epoch has taken the stream over.
func (t *Timeline) checkOwner(ctx context.Context, stream string, epoch ref.Epoch) error {
	if err := checkStream(stream); err != nil {
		return err
	}
	fenced, err := t.owners(stream).passed(ctx, uint64(epoch))
	if fenced {
		return errFenced(epoch)
	}
	return err
}

func errFenced(epoch ref.Epoch) error {
	return fmt.Errorf("%w: the timeline belongs to a later epoch than %d", cairn.ErrFenced, epoch)
}

// Begin puts an instant in flight, so that a writer may write under it. All of its
// writers call it, from any process. It gives cairn.ErrFenced once a later epoch has
// taken the timeline over, and sink.ErrLost for an instant that has been cancelled.
//
// It waits for the committer of the instant's epoch to call TakeOver. Under the context that
// a sink.Config.Flush's wait function is given, it soon gives sink.ErrNoCommitter if there is none.
func (t *Timeline) Begin(ctx context.Context, instant sink.Instant) error {
	if err := t.awaitOwner(ctx, instant); err != nil {
		return fmt.Errorf("begin instant %s: %w", instant, err)
	}
	entry, err := t.Get(ctx, instant)
	switch {
	case err != nil:
		return err
	case entry.State == Absent || entry.State == InFlight: // only a create proves a record durable
		return t.note(ctx, record{instant, inFlightKind}, body{})
	case entry.State == Aborted:
		if err := t.note(ctx, record{instant, inFlightKind}, body{}); err != nil {
			return err
		}
		return t.store.Delete(ctx, t.name(record{instant, abortedKind}))
	}
	return fmt.Errorf("instant %s is %s, and takes no more files: %w", instant, entry.State, sink.ErrLost)
}

func (t *Timeline) awaitOwner(ctx context.Context, instant sink.Instant) error {
	ctx, cancel := context.WithTimeout(ctx, t.beginTimeout)
	defer cancel()
	pauses := &backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2}
	for started := time.Now(); ; {
		if err := t.checkOwner(ctx, instant.Stream, instant.Epoch); err != nil {
			return err
		}
		if owned, err := objects.Exists(ctx, t.store, t.name(ownerRecord(instant.Stream, instant.Epoch))); owned || err != nil {
			return err
		}
		if time.Since(started) >= contact.Patience && contact.Lacking(ctx) {
			return sink.ErrNoCommitter
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return fmt.Errorf("the committer has not taken the timeline over: %w", ctx.Err())
		}
	}
}

// Abort records that a writer's work on an instant has failed. It changes no final state.
func (t *Timeline) Abort(ctx context.Context, instant sink.Instant) error {
	if err := t.checkOwner(ctx, instant.Stream, instant.Epoch); err != nil {
		return err
	}
	return t.note(ctx, record{instant, abortedKind}, body{})
}
