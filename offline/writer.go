package offline

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// WriterOptions adjusts a [Writer]. The zero value is good.
type WriterOptions struct {
	// KeyGroups is that of the job which will start from the savepoint. The default is 128.
	KeyGroups int

	// WorkDir is where state is kept until Save. The default is "cairn" under [os.UserCacheDir].
	WorkDir string
	// Memory is the bytes for caches and unwritten changes. The default is 128 MiB.
	Memory int64
	// Clock gives processing time, with which a TTL stamps what is written. The default is [time.Now].
	Clock func() time.Time
}

// Writer builds a canonical savepoint, which restores on either delegate at any parallelism.
type Writer struct {
	copy        *workcopy.Copy
	clock       func() time.Time
	destination storage.Storage
}

// NewWriter begins a savepoint. It checks that destination is empty, and writes nothing there before Save.
func NewWriter(ctx context.Context, destination storage.Storage, options WriterOptions) (*Writer, error) {
	if _, err := savepoint.Reserve(ctx, destination); err != nil {
		return nil, err
	}
	empty, err := workcopy.New(options.KeyGroups, workcopy.Scratch{WorkDir: options.WorkDir, Memory: options.Memory})
	if err != nil {
		return nil, err
	}
	return &Writer{copy: empty, clock: options.Clock, destination: destination}, nil
}

// Operator returns the handle on which to declare and fill an operator's states,
// adding the operator if it is new. That of a standalone store is "main".
// The operator is saved as one task, so a job of more tasks deals out its split lists.
func (w *Writer) Operator(ctx context.Context, name string) (state.Handle, error) {
	operator := w.copy.Operator(name)
	if operator == nil {
		var err error
		if operator, err = w.copy.Add(name, 1); err != nil {
			return nil, err
		}
	}
	return handleOf(ctx, operator, w.clock)
}

// Save writes the savepoint, its manifest last, and then closes the writer.
//
// After an error it may be called again: it has deleted the files that it wrote.
// Only if the manifest's own write fails do they stay, since the savepoint may be whole.
func (w *Writer) Save(ctx context.Context) error {
	if _, err := w.copy.Save(ctx, w.destination); err != nil {
		return err
	}
	return w.Close()
}

// Close discards whatever has not been saved. Calling it again does nothing.
func (w *Writer) Close() error { return w.copy.Close() }
