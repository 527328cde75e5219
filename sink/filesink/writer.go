package filesink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// Writer collects one task's output. The store's owner uses it; any goroutine may call Answer.
type Writer struct {
	store   *cairn.Store
	target  *target
	results *sink.Writer[file]
	attempt uint64
	// current is nil until something is written after a cut.
	current *spool
	files   int
	// broken is the first failed write, which may have left half a record.
	broken error

	// uploading is held by the one cut that is uploading.
	uploading *semaphore.Weighted
	// mu also keeps Write apart from close, since any goroutine may close the store.
	mu sync.Mutex
	// waiting has the files that have been cut but not yet stored, oldest first.
	waiting []*upload
}

type upload struct {
	instant sink.Instant
	file    file
	spool   *spool
}

func attachWriter(store *cairn.Store, config Config, attach func(sink.Config[file]) (*sink.Writer[file], error)) (*Writer, error) {
	t, err := newTarget(config)
	if err != nil {
		return nil, err
	}
	w := &Writer{store: store, target: t, uploading: semaphore.NewWeighted(1)}
	withFlush := t.sinkConfig()
	withFlush.Flush = w.flush
	if w.results, err = attach(withFlush); err != nil {
		return nil, err
	}
	w.attempt = store.Info().Attempt.Number
	store.AddHooks(cairn.Hooks{Close: w.close})
	return w, nil
}

// Write adds to the task's current file, which ends at the next cut. It is
// buffered; a further buffer in front of it must be flushed before each cut.
// After a failed write, every checkpoint fails until the store is opened again.
func (w *Writer) Write(p []byte) (n int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := errors.Join(w.broken, w.results.Refusal()); err != nil || len(p) == 0 {
		return 0, err
	}
	rawstate.Of(w.store).NoteChange()
	if w.current == nil {
		if w.current, w.broken = newSpool(w.target.SpoolDir); w.broken == nil {
			_, w.broken = io.WriteString(w.current, w.target.Header)
		}
	}
	if w.broken == nil {
		n, w.broken = w.current.Write(p)
	}
	return n, w.broken
}

// Answer returns the report for a committer's request. It does not block.
func (w *Writer) Answer(request sink.Request) (sink.Report, error) { return w.results.Answer(request) }

func (w *Writer) flush(results *sink.Writer[file]) (func(context.Context) error, error) {
	if w.broken == nil && w.current != nil {
		w.broken = w.endFile(results)
	}
	if w.broken != nil {
		return nil, w.broken
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	needed := slices.Clone(w.waiting)
	return func(ctx context.Context) error { return w.upload(ctx, needed) }, nil
}

func (w *Writer) endFile(results *sink.Writer[file]) error {
	f := file{Name: fmt.Sprintf("%d-%d", w.attempt, w.files), Size: w.current.size, Checksum: w.current.hash.Sum64()}
	if err := errors.Join(w.current.flush(), results.Add(f)); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = append(w.waiting, &upload{instant: results.Instant(), file: f, spool: w.current})
	w.current, w.files = nil, w.files+1
	return nil
}

// upload stores those of the needed files that are still waiting, which are the first in line.
func (w *Writer) upload(ctx context.Context, needed []*upload) error {
	if len(needed) == 0 {
		return nil
	}
	if err := w.uploading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.uploading.Release(1)
	for _, u := range needed {
		if u.spool == nil {
			continue
		}
		if err := w.stage(ctx, u); err != nil {
			return fmt.Errorf("store an output file in %s: %w", w.target.Storage.Location(), err)
		}
		u.spool.discard()
		u.spool = nil
		w.mu.Lock()
		w.waiting = w.waiting[1:]
		w.mu.Unlock()
	}
	return nil
}

func (w *Writer) stage(ctx context.Context, u *upload) error {
	t := w.target
	if err := t.timeline.Begin(ctx, u.instant); err != nil {
		return err
	}
	// The name is ours alone, so it is taken only if an earlier try got through.
	err := t.Storage.Create(ctx, u.file.staged(u.instant).Name, u.spool.temp, u.file.Size)
	if err == nil || errors.Is(err, storage.ErrExists) {
		return nil
	}
	_ = t.timeline.Abort(ctx, u.instant) // only a note; the next cut tries again either way
	return err
}

func (w *Writer) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil {
		w.current.discard()
	}
	for _, u := range w.waiting {
		u.spool.discard()
	}
}
