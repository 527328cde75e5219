package materializer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// maxLogSegments makes a run due whatever the policy, since every manifest lists
// every segment and a restore fetches each.
const maxLogSegments = 1000

const usualFailureLimit = 20

var (
	// ErrSkipped is wrapped by the error of a run that was asked for while the guard was closed.
	// The run is owed, and starts by itself.
	ErrSkipped = errors.New("materialization skipped")
	// ErrGaveUp is wrapped, with the last cause, once runs have failed for as long as Policy.FailureLimit allows.
	ErrGaveUp = errors.New("too many materializations in a row have failed")
)

// Policy says when to materialize, and when to worry. The zero value gives the defaults.
type Policy struct {
	// Every is the time from one run to the next, across restarts too. The default is 3 minutes.
	Every time.Duration
	// LogBytes makes a run due early, once the log is this large. It bounds the
	// work of a restore: while a base is prepared, writes slow down once the log
	// is half as large again, and over half of the last base. The default is 256 MiB.
	LogBytes int64
	// Timeout limits one run. The tables that it did upload count towards the
	// next. The default is 30 minutes.
	Timeout time.Duration
	// FailureLimit is the number of failed runs in a row at which the store fails.
	// Runs are retried after 1 second, growing to a minute. By default it fails
	// after 20 in a row that span more than 5 minutes.
	FailureLimit int
	// OverdueAfter is how long a skipped run may wait before that is reported.
	// Set it above the time between checkpoints. The default is 2 minutes.
	OverdueAfter time.Duration
}

// Validate reports a setting that is out of range.
func (p Policy) Validate() error {
	if p.Every < 0 || p.LogBytes < 0 || p.Timeout < 0 || p.FailureLimit < 0 || p.OverdueAfter < 0 {
		return fmt.Errorf("the materialization policy has a negative setting: %+v", p)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	return Policy{
		Every:        cmp.Or(p.Every, 3*time.Minute),
		LogBytes:     cmp.Or(p.LogBytes, 256<<20),
		Timeout:      cmp.Or(p.Timeout, 30*time.Minute),
		FailureLimit: p.FailureLimit,
		OverdueAfter: cmp.Or(p.OverdueAfter, 2*time.Minute),
	}
}

// Config wires a materializer. Backend, Objects and Format are required.
type Config struct {
	Policy  Policy
	Backend *changelog.Backend
	// Objects is the same that the backend uploads through.
	Objects changelog.Objects
	// Format is that of the backend's delegate.
	Format string
	// Next is the first ID to use: above all that the restored checkpoint knows.
	Next ref.MaterializationID
	// Schedule is that of the restored checkpoint. The zero value begins a new one.
	Schedule ref.Schedule
	// Restored is the base whose files the delegate kept, if any. They are not uploaded again.
	Restored *ref.Base

	// Stagger, from 0 up to 1, brings the first run forward by that part of Policy.Every.
	Stagger float64
	// Slots, if not nil, bounds the runs of the materializers that share it.
	Slots *semaphore.Weighted
	// Tables, if not nil, is told which stored files are also on the local disk.
	Tables Tables

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// These, if not nil, run on the materializer's goroutine and must return soon.
	OnResult  func(Result)
	OnOverdue func(*OverdueError)
	// OnFold follows each [changelog.Backend.Fold] that had work, however it ended. No cut may come soon to report what that released.
	OnFold func()
}

// Tables keeps local copies of stored files. Only the materializer's goroutine calls it.
type Tables interface {
	// Add offers a file that has been stored as object.
	Add(file statebackend.SnapshotFile, object ref.Object)
	// KeepOnly says that a restore will need no files but those of base.
	KeepOnly(base ref.Base)
}

// Result is the end of one run's upload.
type Result struct {
	ID ref.MaterializationID
	// Err is nil if the base was stored and adopted.
	Err      error
	Duration time.Duration
	// Bytes is the size of the base, and UploadedBytes the part that was not stored yet.
	Bytes, UploadedBytes int64
}

// OverdueError reports a run that the guard has held back for too long.
type OverdueError struct {
	// Due is when the run was skipped.
	Due time.Time
	// Blocker is the oldest open ID.
	Blocker Entry
}

// Error says which ID blocks, since when and why.
func (e *OverdueError) Error() string {
	return fmt.Sprintf("materialization has been due since %s: ID %d, open since %s, is %s",
		e.Due.Format(time.RFC3339), e.Blocker.ID, e.Blocker.Since.Format(time.RFC3339), e.Blocker.Phase)
}

// Stats is a materializer's state at one moment.
type Stats struct {
	Tally
	// Materializations counts the bases stored and adopted.
	Materializations uint64
	// Folds counts how often the log was shortened while a run was owed.
	Folds         uint64
	UploadedBytes int64
	// BaseTime is when the current base was captured; zero if there is none.
	BaseTime  time.Time
	BaseBytes int64
	// Open is the ledger's open IDs, oldest first.
	Open []Entry
	// Overdue is nil unless a run is overdue.
	Overdue             *OverdueError
	ConsecutiveFailures int
}
