package checkpoint

import "fmt"

// Reason classifies a failed checkpoint. Messages carry the numbers, so new reasons go last.
type Reason uint8

const (
	// TaskFailed means that a task could not take its cut, as after an I/O error. It counts.
	TaskFailed Reason = iota
	// UploadFailed means that a task could not store its share. It counts.
	UploadFailed
	// Declined means that the engine refused the cut. It counts.
	Declined
	// TimedOut means that the timeout passed. It counts.
	TimedOut
	// CommitFailed means that the head record could not be written. It counts.
	CommitFailed
	// Subsumed means that a later checkpoint completed first.
	Subsumed
	// Shutdown means that the job was closed, or had failed.
	Shutdown
	// Failover means that a region was restarted.
	Failover
	// NotRunning means that some task had not been started.
	NotRunning
	// TaskClosing means that a task closed before it acknowledged.
	TaskClosing
	// SavepointFailed means that a savepoint failed. The cause has the details.
	SavepointFailed
	// UnionStateFinished means that some, but not all, tasks of an operator with union state had finished.
	UnionStateFinished
	// Canceled means that the caller withdrew the request.
	Canceled

	reasonCount
)

// reasons decides, in the order above, whether each reason counts towards Policy.FailureLimit.
var reasons = [...]struct {
	name    string
	counted bool
}{
	{"task_failed", true},
	{"upload_failed", true},
	{"declined", true},
	{"timed_out", true},
	{"commit_failed", true},
	{"subsumed", false},
	{"shutdown", false},
	{"failover", false},
	{"not_running", false},
	{"task_closing", false},
	{"savepoint_failed", false},
	{"union_state_finished", false},
	{"canceled", false},
}

// This does not compile if a reason has no row.
var _ [reasonCount]struct{} = [len(reasons)]struct{}{}

// Reasons returns every reason that this release knows.
func Reasons() []Reason {
	all := make([]Reason, reasonCount)
	for i := range all {
		all[i] = Reason(i)
	}
	return all
}

// Counted reports whether a failure for this reason counts towards
// Policy.FailureLimit. One that this release does not know does.
func (r Reason) Counted() bool { return r >= reasonCount || reasons[r].counted }

// String returns a short name that suits a metric's label.
func (r Reason) String() string {
	if r >= reasonCount {
		return fmt.Sprintf("reason_%d", uint8(r))
	}
	return reasons[r].name
}
