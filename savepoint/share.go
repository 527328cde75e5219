package savepoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Config says what to copy, and where to.
type Config struct {
	Backend      *changelog.Backend
	Materializer *materializer.Materializer
	// Format is that of the backend's delegate, and Groups the backend's key groups.
	Format string
	Groups ref.Range
	// Canonical writes entries that any delegate can restore, in place of the delegate's own files.
	Canonical bool

	Destination storage.Storage
	// Prefix begins the names of the files. No other task or savepoint may use it.
	Prefix string
}

// Savepoint is one task's share of a savepoint. Any goroutine may call it.
type Savepoint struct {
	cancel context.CancelFunc
	retire func()

	done chan struct{}
	part ref.Part
	err  error
}

// Start captures the backend and returns at once; the copy goes on in the
// background until it is done or ctx ends. The backend's owner calls it right
// after a cut, before any write. It never waits for the guard.
func Start(ctx context.Context, config Config) (*Savepoint, error) {
	if config.Backend == nil || config.Materializer == nil || config.Destination == nil {
		return nil, errors.New("a savepoint needs a Backend, a Materializer and a Destination")
	}
	capture, err := config.Backend.Capture()
	if err != nil {
		return nil, err
	}
	id, retire := config.Materializer.BeginSavepoint()
	ctx, cancel := context.WithCancel(ctx)
	// A store that hangs must not keep the guard closed past the deadline.
	context.AfterFunc(ctx, retire)

	s := &Savepoint{cancel: cancel, retire: retire, done: make(chan struct{})}
	base := ref.Base{ID: id, Format: config.Format, End: capture.End(), Time: time.Now()}
	go func() {
		defer close(s.done)
		defer s.Cancel()
		s.part, s.err = write(ctx, config, capture, base)
	}()
	return s, nil
}

// Wait returns the copy, whose objects are at the destination. The savepoint's
// ID has been retired by then. After an error, files may be left under the prefix.
func (s *Savepoint) Wait() (ref.Part, error) {
	<-s.done
	return s.part, s.err
}

// Cancel stops the copy, and retires the savepoint's ID before it returns.
func (s *Savepoint) Cancel() {
	s.retire()
	s.cancel()
}

func write(ctx context.Context, config Config, capture *changelog.Capture, base ref.Base) (part ref.Part, err error) {
	snapshot, err := capture.Wait(ctx)
	if err != nil {
		return ref.Part{}, err
	}
	defer func() { err = errors.Join(err, snapshot.Close()) }()

	put := objects.Numbered(config.Destination, config.Prefix)
	if config.Canonical {
		log, err := writeEntries(ctx, snapshot, put)
		return ref.Part{Groups: config.Groups, Log: log}, err
	}
	files, err := snapshot.Files(ctx)
	if err != nil {
		return ref.Part{}, err
	}
	base.Files, err = objects.PutFiles(ctx, files, nil, put)
	return ref.Part{Groups: config.Groups, Base: &base}, err
}

// writeEntries stores a snapshot as a log of puts, which needs no base.
func writeEntries(ctx context.Context, snapshot statebackend.Snapshot, put objects.PutFunc) ([]ref.Segment, error) {
	var log []ref.Segment
	var scanErr error
	entries := func(yield func(statebackend.Change) bool) {
		scanErr = snapshot.Scan(ctx, func(key, value []byte) bool {
			return yield(statebackend.Change{Key: key, Value: value})
		})
	}
	err := changelog.WriteSegments(entries, func(segment []byte) error {
		object, err := put(ctx, bytes.NewReader(segment), int64(len(segment)))
		log = append(log, ref.Segment{Position: ref.Position(len(log)), Object: object})
		return err
	})
	if scanErr != nil {
		return nil, fmt.Errorf("read the snapshot: %w", scanErr)
	}
	return log, err
}
