package offline

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// ReaderOptions says what to read. The zero value reads all of a savepoint, or of the latest checkpoint.
type ReaderOptions struct {
	// Checkpoint chooses a retained checkpoint.
	Checkpoint *ref.CheckpointID
	// Operators names the operators to copy. The default is all of them.
	Operators []string

	// WorkDir is where the copy is kept. The default is "cairn" under [os.UserCacheDir].
	WorkDir string
	// Memory is the bytes for caches and unwritten changes. The default is 128 MiB.
	Memory int64
	// Clock gives processing time, for TTL. The default is [time.Now].
	Clock func() time.Time
}

// Info describes what a [Reader] has read.
type Info struct {
	ID ref.CheckpointID
	// Time is when the cut was triggered.
	Time      time.Time
	KeyGroups int
	// Operators are those that were copied. That of a standalone store is "main".
	Operators []string
}

// Reader is a private copy of one checkpoint or savepoint.
type Reader struct {
	copy  *workcopy.Copy
	clock func() time.Time
}

// OpenReader copies a savepoint, or a checkpoint of a job's location, to the
// local disk. Once it has returned, the reader no longer needs source.
//
// If a running job drops the checkpoint during the copy, the error wraps
// cairn.ErrExpired; but when none was chosen, it first moves on to the newer one,
// several times. A missing or altered object that is still retained gives a *cairn.DamageError.
func OpenReader(ctx context.Context, source storage.Storage, options ReaderOptions) (*Reader, error) {
	selection := workcopy.Selection{Checkpoint: options.Checkpoint, Operators: options.Operators}
	loaded, _, err := workcopy.Load(ctx, source, selection, workcopy.Scratch{WorkDir: options.WorkDir, Memory: options.Memory})
	if err != nil {
		return nil, err
	}
	return &Reader{copy: loaded, clock: options.Clock}, nil
}

// Info says which checkpoint this is.
func (r *Reader) Info() Info {
	return Info{ID: r.copy.ID, Time: r.copy.Time, KeyGroups: r.copy.KeyGroups(), Operators: r.copy.Names()}
}

// Operator returns the handle on which to declare an operator's states, with the
// kinds and codecs that the job gave them. To list timers, advance them.
//
// A split or union list has the elements of all tasks, so read the cells of several
// tasks as a split list. A broadcast map is the first task's. Each key keeps its watermark.
func (r *Reader) Operator(ctx context.Context, name string) (state.Handle, error) {
	operator := r.copy.Operator(name)
	if operator == nil {
		return nil, workcopy.NoOperator(name, r.copy.Names())
	}
	return handleOf(ctx, operator, r.clock)
}

// Save writes the copy, with whatever has been changed in it, as a canonical
// savepoint at an empty destination. It has only the operators that were copied.
// A list of operator state that has changed is dealt out to the tasks anew; all
// else stays with its task. It fails as [Writer.Save] does.
func (r *Reader) Save(ctx context.Context, destination storage.Storage) error {
	_, err := r.copy.Save(ctx, destination)
	return err
}

// Close removes the copy. Calling it again does nothing.
func (r *Reader) Close() error { return r.copy.Close() }

func handleOf(ctx context.Context, operator *workcopy.Operator, clock func() time.Time) (state.Handle, error) {
	s, err := operator.Typed(ctx, clock)
	if err != nil {
		return nil, err
	}
	return rawstate.Embed(s), nil
}
