package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/state"
)

const (
	// maxBatchBytes keeps a batch well below the limit on one element of operator state.
	maxBatchBytes = 32 << 20
	// resultOverhead is the most that a result's length takes in a batch.
	resultOverhead = 5
)

var errFinished = errors.New("the task has finished, so no checkpoint would include the result")

// piece is an element of a writer's state: one batch, or the record of what is committed.
type piece struct {
	Held twophase.Held `cbor:"1,keyasint"`
	// Holder is the attempt that stored it.
	Holder string `cbor:"2,keyasint,omitempty"`
}

var (
	pieceFormat = wire.Format[piece]{Magic: "CAIRNSNK", Version: 1}
	pieceCodec  = codec.New("cairn.sink",
		func(dst []byte, p piece) ([]byte, error) { return pieceFormat.Append(dst, &p) },
		func(record []byte) (p piece, err error) {
			err = pieceFormat.Decode(record, &p)
			return p, err
		})
)

// Writer keeps a task's results in its operator state until they are known to be
// committed. The store's owner uses it; any goroutine may call Answer.
type Writer[R any] struct {
	store    *cairn.Store
	config   Config[R]
	address  address
	holder   string
	presence *presence
	pieces   *state.OperatorList[piece]
	// openBytes is the size of the results since the last cut.
	openBytes int
	finished  bool

	mu      sync.Mutex
	machine twophase.Writer
}

// NewWriter attaches a writer to one task of a job, for the rest of the store's life.
// If no committer asks it for its results, the store's Health soon gives ErrNoCommitter.
func NewWriter[R any](store *cairn.Store, config Config[R]) (*Writer[R], error) {
	w := &Writer[R]{store: store, config: config, presence: newPresence(config.Name)}
	if err := w.restore(); err != nil {
		return nil, named(config.Name, err)
	}
	store.AddHooks(cairn.Hooks{Cut: w.cut, Completed: w.presence.completed, Health: w.presence.health, Drain: w.presence.await})
	return w, nil
}

func (w *Writer[R]) restore() (err error) {
	if err := w.config.validate(w.store, false); err != nil {
		return err
	}
	info, name := w.store.Info(), w.config.Name
	w.address, w.holder = address{Lineage: info.Lineage, Sink: name}, fmt.Sprintf("%s-%s", info.Lineage, info.Attempt)
	if w.pieces, err = state.NewSplitList(w.store, "cairn.sink/"+name, pieceCodec); err != nil {
		return err
	}
	pieces, err := w.pieces.Get()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(pieces, func(p piece) bool { return p.Holder == w.holder }) {
		return errors.New("the store has a sink of this name already")
	}
	restored := make([]twophase.Held, len(pieces))
	for i, p := range pieces {
		restored[i] = p.Held
	}
	stream := fmt.Sprintf("%s-%016x", info.Lineage, xxh3.HashString(fmt.Sprintf("%q%q", info.Task.Operator, name)))
	first := twophase.Instant{Stream: stream, Epoch: info.Attempt.Epoch, Number: w.store.NextCut()}
	w.machine = twophase.NewWriter(info.Task.Index, info.Parallelism, info.Attempt.Number, first, restored...)
	rawstate.Of(w.store).Output().Held.Add(sizeOf(w.machine.Held))
	return w.save(w.machine.Held)
}

// sizeOf counts as Add does.
func sizeOf(held twophase.Held) (size int64) {
	for _, batch := range held.Batches {
		for _, result := range batch.Results {
			size += int64(resultOverhead + len(result))
		}
	}
	return size
}

func (w *Writer[R]) save(held twophase.Held) error {
	pieces := []piece{{Held: twophase.Held{Committed: held.Committed}, Holder: w.holder}}
	for i := range held.Batches {
		pieces = append(pieces, piece{Held: twophase.Held{Batches: held.Batches[i : i+1]}})
	}
	return w.pieces.Set(pieces)
}

// Add hands in a result, which is committed once a checkpoint that includes it has
// completed. Past 32 MiB of results between two cuts it gives cairn.ErrTooLarge:
// write large output elsewhere, and add its name.
func (w *Writer[R]) Add(result R) error {
	if err := w.Refusal(); err != nil {
		return err
	}
	encoded, err := w.config.Codec.Append(nil, result)
	size := w.openBytes + resultOverhead + len(encoded)
	if err == nil && size > maxBatchBytes {
		err = fmt.Errorf("%w: over %d MiB of results since the last checkpoint", cairn.ErrTooLarge, maxBatchBytes>>20)
	}
	if err == nil {
		err = rawstate.Of(w.store).AddOutput(size - w.openBytes)
	}
	if err != nil {
		return named(w.config.Name, err)
	}
	w.openBytes = size
	w.mu.Lock()
	defer w.mu.Unlock()
	w.machine.Add(encoded)
	return nil
}

// Refusal returns why the writer takes no more results, or nil if it does.
func (w *Writer[R]) Refusal() error {
	if err := rawstate.Of(w.store).Frozen(); err != nil {
		return named(w.config.Name, err)
	}
	if w.finished {
		return named(w.config.Name, errFinished)
	}
	return named(w.config.Name, w.store.Err())
}

// Instant returns the instant that a result added now belongs to. It changes at each cut.
func (w *Writer[R]) Instant() Instant {
	w.mu.Lock()
	defer w.mu.Unlock()
	return Instant(w.machine.Open.Instant)
}

func (w *Writer[R]) cut(trigger cairn.Trigger, final bool) (wait func(context.Context) error, err error) {
	w.finished = false // an earlier Finish has failed, or there would be no further cut
	if w.config.Flush != nil {
		if wait, err = w.config.Flush(w); err != nil {
			return nil, named(w.config.Name, err)
		}
	}
	next := trigger.ID
	if !final {
		next++
	}
	output := rawstate.Of(w.store).Output()
	output.Uncut -= w.openBytes
	output.Held.Add(int64(w.openBytes))
	w.mu.Lock()
	held := w.machine.Cut(next)
	w.mu.Unlock()
	w.openBytes, w.finished = 0, final
	return w.presence.inform(wait), named(w.config.Name, w.save(held))
}

// Answer returns the report for a committer's request. It does not block.
func (w *Writer[R]) Answer(request Request) (Report, error) {
	// A halted attempt may hold results that no checkpoint includes.
	if err := w.store.Err(); err != nil {
		return Report{}, named(w.config.Name, err)
	}
	if request.letter.To != w.address {
		return Report{}, named(w.config.Name, errors.New("the request is for another sink or job"))
	}
	w.presence.heard()
	w.mu.Lock()
	defer w.mu.Unlock()
	before := sizeOf(w.machine.Held)
	report, ok := w.machine.Answer(request.letter.Body)
	rawstate.Of(w.store).ReleaseOutput(before - sizeOf(w.machine.Held))
	if !ok {
		return Report{}, named(w.config.Name, fmt.Errorf("the request is of epoch %d: %w", request.letter.Body.Epoch, cairn.ErrStaleAttempt))
	}
	return Report{letter[twophase.Report]{To: w.address, Body: report}}, nil
}
