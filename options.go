package cairn

import (
	"context"
	"log/slog"
	"time"

	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Options configures a store or a job. Set Location or Storage; the rest have good defaults.
type Options struct {
	// Location is the directory that checkpoints go to. It is created if need be.
	Location string
	// Storage is any other place for them, such as S3, in place of Location.
	Storage storage.Storage
	// Start begins from a savepoint or an older checkpoint. By default the latest checkpoint is restored.
	Start Start
	// KeyGroups is the unit of rescaling, and so the largest parallelism. It cannot
	// change once state is stored. The default is that of the stored state, or else 128.
	KeyGroups int

	// Checkpoints by default are taken only on request, and one is retained.
	Checkpoints CheckpointPolicy
	// Materialize by default uploads a base every 3 minutes, or after 256 MiB of log.
	Materialize MaterializePolicy

	// Delegate holds the state that is not cached. The default is lsm.New(), on
	// disk; memory.New() suits small state and tests.
	Delegate statebackend.Provider
	// WorkDir is where each task gets a locked directory for its local files, which
	// no checkpoint depends on. The default is "cairn" under [os.UserCacheDir], or if that
	// is not writable, "cairn-UID" under $TMPDIR, /var/tmp or /tmp; it is tidied by itself.
	// Tables are kept there to speed up the next restore, unless both WorkDir is
	// the default and the checkpoints are in a directory or in memory.
	WorkDir string
	// Resources is the memory and the uploads that the store shares with others.
	// By default all stores of a process share 256 MiB and 16 uploads.
	Resources *Resources

	// StorageTimeout limits one request to storage, such as the upload of one table. The default is 5 minutes.
	StorageTimeout time.Duration
	// WriteTimeout limits how long a write waits for background work that has
	// fallen behind. Past it the store is broken. The default is 6 minutes.
	WriteTimeout time.Duration
	// OpenLocation opens a savepoint that is known only by its location, as it is
	// to a task in another process. The default opens directories; s3.OpenLocation opens S3 URLs too.
	OpenLocation func(ctx context.Context, location string) (storage.Storage, error)

	// Clock gives processing time, for timers and TTL. The default is [time.Now].
	Clock func() time.Time
	// Logger hears of every failure. The default is [slog.Default].
	Logger   *slog.Logger
	Listener Listener
}

// JobOptions describes the shape of a job.
type JobOptions struct {
	// Operators needs at least one source. The parallelism may differ from that of the stored state.
	Operators []Operator
	// Unaligned declares that the engine lets barriers overtake records, which it then keeps as operator state.
	Unaligned bool
	// DropOperators names stored operators that the job no longer has. Without it, their state stops the job from opening.
	DropOperators []string
}

// Listener hears what happens in the background. Any function may be nil. They
// run one at a time, in order, on a goroutine of their own. They may call Close.
// Close waits two seconds for those that are due; any others run after it.
type Listener struct {
	// CheckpointEnded is called for each checkpoint and savepoint; err is nil or a *Failure.
	CheckpointEnded func(result Result, err error)
	// MaterializationEnded is called when a base has been uploaded, or has failed to be.
	MaterializationEnded func(task TaskID, result materializer.Result)
	// MaterializationOverdue is called, now and then, while a run is held back.
	MaterializationOverdue func(task TaskID, overdue *OverdueError)
	// JobFailed is called once, if the job is fenced or has had too many failures.
	JobFailed func(err error)
}
