package statebackend

import (
	"context"
	"io"
	"iter"
	"log/slog"

	"github.com/cairn-state/cairn/ref"
)

// Provider opens delegates of one kind.
type Provider interface {
	// Format names the layout of this kind's snapshots.
	Format() string
	// UsesDisk reports whether Open needs Config.Dir.
	UsesDisk() bool
	// Open returns a delegate that holds exactly the given bases.
	Open(ctx context.Context, config Config) (Delegate, error)
}

// Config says what a delegate is to hold, and where.
type Config struct {
	// Dir is an empty directory for the delegate alone. The caller removes it after Close.
	Dir string
	// Groups is the range of key groups that the delegate owns.
	Groups ref.Range
	// Bases have disjoint ranges within Groups. The immutable files of the first
	// keep their names in later snapshots, so that they need no second upload.
	Bases []BaseSource
	// Budget bounds memory. The delegate may use Budget.Delegates with its peers.
	Budget *Budget
	Logger *slog.Logger
}

// BaseSource is a base to restore. Whatever it holds outside Groups is ignored.
type BaseSource struct {
	Groups ref.Range
	Files  []ref.File
	Fetch  Fetcher
}

// Fetcher brings the files of a base, checked against their checksums.
// Any goroutine may call it.
type Fetcher interface {
	// Open streams a file. Damage is an error from Read, in place of io.EOF at the latest.
	Open(ctx context.Context, file ref.File) (io.ReadCloser, error)
	// Place puts a file at a new local path. An immutable one may be a hard link.
	Place(ctx context.Context, file ref.File, path string) error
}

// Delegate is the ordered store under a changelog. It is not durable by itself.
// One goroutine calls Apply, Snapshot and View, while others read.
type Delegate interface {
	// NewReader returns a reader for one goroutine at a time. Close it before the delegate.
	NewReader() Reader
	// Apply makes the changes visible. Readers may see a part of them before it returns.
	Apply(batch Batch) error
	// Snapshot captures exactly what has been applied, quickly: slow work is left to
	// the snapshot's own methods. Close it before the delegate.
	Snapshot() (Snapshot, error)
	// View holds what has been applied for readers, at next to no cost.
	View() (View, error)
	// Tidy makes the next snapshot smaller, where that is worth the work. The goroutine that
	// calls Apply calls it. If ctx ends it returns that error soon, and nothing is harmed.
	Tidy(ctx context.Context) error
	// Purge is like Tidy, but leaves no trace of a deleted key or a former value
	// in the delegate's files or in later snapshots, whatever that costs.
	Purge(ctx context.Context) error
	// Stats may be called from any goroutine.
	Stats() DelegateStats
	Close() error
}

// Batch is a run of changes in ascending key order, one per key.
type Batch struct {
	// Changes can be ranged over once. Each change is lent until the next.
	Changes iter.Seq[Change]
	// Bytes estimates the size of all keys and values.
	Bytes int
	// Restoring says that a restore is waiting, so background work should be put off if it can.
	Restoring bool
}

// Change is a put or a delete of a whole key.
type Change struct {
	Key, Value []byte
	Delete     bool
}

// Reader reads a delegate. Each call sees every Apply that returned before it.
type Reader interface {
	// Get returns the value of key, lent until the next call on this reader.
	Get(key []byte) (value []byte, found bool, err error)
	// Scan visits the keys in span. Both bounds are required.
	Scan(span Span, visit Visitor) error
	Close() error
}

// View is a delegate as it was at one time. Any goroutine may call it. It may
// outlive the delegate, and its readers then give ErrClosed.
type View interface {
	// NewReader returns a reader that no later Apply affects. Close it before the view.
	NewReader() Reader
	Close() error
}

// Snapshot is an unchanging copy of a delegate. It may pass between goroutines.
type Snapshot interface {
	// Files lists the snapshot as files, having checked that they are sound.
	// They stay readable until Close.
	Files(ctx context.Context) ([]SnapshotFile, error)
	// Scan visits every key in order.
	Scan(ctx context.Context, visit Visitor) error
	Close() error
}

// SnapshotFile is one file of a snapshot.
type SnapshotFile struct {
	// Name has no directory.
	Name string
	Size int64
	// Groups covers every key group that the file matters to.
	Groups ref.Range
	// Immutable promises that, for the life of the delegate, this name means these bytes.
	Immutable bool
	// Path is where the file is on the local disk; empty if it is not there.
	Path string
	// Open may be called from any goroutine.
	Open func() (FileReader, error)
}

// FileReader reads a snapshot's file. A read that races with Close fails cleanly.
type FileReader interface {
	io.ReaderAt
	io.Closer
}

// DelegateStats is a delegate's size and work so far.
type DelegateStats struct {
	DiskBytes int64
	// TidyBytes estimates the size of a snapshot's immutable files after Tidy. It is nil if that is not known.
	TidyBytes *int64
	// ScanSteps counts the entries that scans have stepped over, tombstones included.
	ScanSteps uint64
}
