package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/ref"
)

// Test for these with [errors.Is]. A target returns the first two, wrapped or not,
// and the committer does not try again after either.
var (
	// ErrLost means that pending output was rolled back, or that its files are gone.
	ErrLost = errors.New("the pending output has been rolled back or removed")
	// ErrUnknownOutcome means that the target cannot tell whether it has a commit.
	ErrUnknownOutcome = errors.New("the target cannot tell whether it has this output")
	// ErrNoCommitter means that a writer has waited in vain for any request of a committer.
	ErrNoCommitter = errors.New("no committer has asked this writer for its output: use Attach, or call NewCommitter on one task and carry its requests to every writer")
	// ErrUnaligned refuses a sink with Config.Ordered in a job with unaligned checkpoints.
	ErrUnaligned = errors.New("a sink that needs its results in order cannot run with unaligned checkpoints")
)

// Instant names the output of all of a sink's writers between two cuts. It is
// known before that output is written, and becomes one commit or none.
type Instant struct {
	// Stream stands for the job's lineage, the writers' operator and the sink's name,
	// so it changes when the job starts from a savepoint. It has letters, digits and '-' only.
	Stream string
	Epoch  ref.Epoch
	// Number is the first checkpoint that can include the output. It rises with each commit of a stream.
	Number cairn.CheckpointID
}

// Compare orders the instants of one stream, by epoch and then by number.
func (i Instant) Compare(other Instant) int {
	return cmp.Or(cmp.Compare(i.Epoch, other.Epoch), cmp.Compare(i.Number, other.Number))
}

// String returns a form that suits a file's name, and sorts as Compare does.
func (i Instant) String() string { return fmt.Sprintf("%s-%010d-%010d", i.Stream, i.Epoch, i.Number) }

// Identity says which commit a target is given.
//
// A stream's commits are made in order, so a target that cannot keep every ID may keep only
// the latest instant of each stream. If it does not find an ID, it compares with that instant:
//
//   - If there is none, or it is earlier, commit. An inherited commit keeps its ID apart
//     from the stream's latest; any other becomes the latest.
//   - Otherwise return ErrUnknownOutcome for an inherited commit, and nil for any other.
type Identity struct {
	// ID is the same whenever this output is committed again, and differs for any other.
	// It has letters, digits and '-' only, and at most 128 of them.
	ID      string
	Instant Instant
	// Inherited marks output that was pending in the savepoint or older checkpoint
	// that the job started from. Its stream may have gone on without it, so a later
	// commit in that stream does not prove that the target has this one.
	Inherited bool
	// Owner is the committer's epoch. Unless the commit is inherited, a target may
	// answer cairn.ErrFenced if it has been opened for the stream with a higher one.
	Owner ref.Epoch
}

// Commit is the output of one instant. It has at least one result, and each
// writer's results are in the order in which they were added.
type Commit[R any] struct {
	Identity
	Results []R
}

// Config describes a sink whose results are of type R. Give the same one to its
// writers and its committer. Name and Codec are required, and for a committer Commit.
//
// A committer calls Open, Commit and Tidy one at a time, on a goroutine of its
// own. Each must return when its context ends, and is tried again if it fails,
// except that Open and Commit end the committer with cairn.ErrFenced, cairn.ErrNewerFormat
// or [errors.ErrUnsupported].
type Config[R any] struct {
	// Name tells the sinks of one operator apart. It finds the pending output at a restore, so it must not change.
	Name  string
	Codec codec.Codec[R]

	// Commit makes the results visible, unless the target has commit.ID already.
	// The check, the change and the record of the ID must be one atomic step, since
	// a former owner may be making the same call.
	Commit func(ctx context.Context, commit Commit[R]) error
	// Open is called before a committer's first commit, with its stream and epoch.
	// A target can use it to fence former owners.
	Open func(ctx context.Context, own Instant) error
	// Tidy is called after each round of commits, and after a drain. Whatever was written under an
	// instant of the stream that is before horizon, and is not committed, is left
	// over from a dead attempt. Its failure shows in Health, and holds no commit up.
	Tidy func(ctx context.Context, horizon Instant) error

	// Flush runs on a writer's goroutine just before each cut, and may add the last
	// results of the instant. The checkpoint then waits, in the background, for a
	// wait function that it returns. If either fails, the results stay pending: the
	// next wait must finish the work of every one before it.
	Flush func(writer *Writer[R]) (wait func(context.Context) error, err error)
	// Ordered declares that the order of results matters, as it does if they carry deletes.
	Ordered bool

	Policy Policy
}

// Policy says how a committer deals with failure. The zero value gives the defaults.
type Policy struct {
	// Timeout limits one call of the target or of a writer. The default is 5 minutes.
	Timeout time.Duration
	// GiveUpAfter is how long calls may keep failing before the committer does. The default is 10 minutes.
	GiveUpAfter time.Duration
	// SkipUnconfirmed drops restored output for which the target answers ErrLost or
	// ErrUnknownOutcome, with a warning. By default the committer fails.
	SkipUnconfirmed bool
	// Logger hears of failures. The default is [slog.Default].
	Logger *slog.Logger
}

func (p Policy) withDefaults() Policy {
	p.Timeout = cmp.Or(p.Timeout, 5*time.Minute)
	p.GiveUpAfter = cmp.Or(p.GiveUpAfter, 10*time.Minute)
	p.Logger = cmp.Or(p.Logger, slog.Default())
	return p
}

func (c Config[R]) validate(store *cairn.Store, commits bool) error {
	switch {
	case store == nil || c.Name == "" || c.Codec == nil:
		return errors.New("a sink needs a store, a Name and a Codec")
	case commits && c.Commit == nil:
		return errors.New("a committer needs a Commit function")
	case c.Policy.Timeout < 0 || c.Policy.GiveUpAfter < 0:
		return errors.New("a time in the policy is negative")
	case c.Ordered && store.Info().Unaligned:
		return ErrUnaligned
	}
	return store.Err()
}

// named puts the sink's name before err, which may be nil.
func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sink %q: %w", name, err)
}
