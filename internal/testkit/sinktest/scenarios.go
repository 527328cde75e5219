package sinktest

import (
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
)

// Expect checks a target's commits, each given as its sorted rows with spaces between.
func Expect(t testing.TB, target Target, want ...string) {
	t.Helper()
	var got []string
	for _, rows := range target.Commits() {
		got = append(got, strings.Join(slices.Sorted(slices.Values(rows)), " "))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the commits are %q, want %q", got, want)
	}
}

// Run runs every scenario, each on a new target and a job of two writers.
func Run(t *testing.T, newTarget func(*testing.T) Target) {
	for _, scenario := range []struct {
		name string
		run  func(*testing.T, *Job, Target)
	}{
		{"LateResultsOfAnAbortedCheckpointReplaceNothing", lateResultsOfAnAbortedCheckpoint},
		{"LateResultsOfAnOvertakenCheckpointReplaceNothing", lateResultsOfAnOvertakenCheckpoint},
		{"AResultAfterTheSnapshotSurvivesACrashBeforeItsCommit", resultAfterTheSnapshot},
		{"AResultThatNeverReachedTheCommitterSurvivesACrash", resultThatNeverArrived},
		{"AnAbortedCheckpointKeepsACommitOfItsOwn", abortedCheckpointKeepsItsCommit},
		{"OutputAfterARewindIsNewAndPendingOutputIsNot", rewind},
		{"PendingOutputOfASavepointIsCommittedByTheJobThatStartsFromIt", inheritedOutput},
		{"FinalBatchesAreCommittedOnceAcrossCrashes", finalBatches},
		{"PendingOutputIsCommittedAtAnotherParallelism", rescale},
		{"ACommitWhoseReplyIsLostIsMadeOnce", lostReply},
		{"ALostNoticeOnlyDelaysTheCommit", lostNotice},
		{"NothingIsEmittedAgainAfterAStop", stop},
		{"OutputOfAFailedOverWriterIsDropped", writerFailover},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			target := newTarget(t)
			job := Start(t, Options(), target, 2)
			job.Commit() // so that no scenario races with the committer's start
			scenario.run(t, job, target)
		})
	}
}

func lateResultsOfAnAbortedCheckpoint(t *testing.T, job *Job, target Target) {
	job.Write(0, "r1")
	first := job.Trigger().Reach(0)
	job.Write(1, "r2")
	first.Cancel()
	first.Reach(1)
	job.Write(0, "r3")
	job.Commit()
	Expect(t, target, "r1 r2", "r3")
}

func lateResultsOfAnOvertakenCheckpoint(t *testing.T, job *Job, target Target) {
	release := job.Hold(1)
	job.Write(0, "r1")
	first := job.Trigger().Reach(0)
	job.Write(1, "r2")
	job.Write(0, "r3")
	second := job.Trigger().Reach().Complete()
	first.Reach(1)
	Expect(t, target)
	release()
	Check(t, job.Committer.Drain(t.Context(), second.Pending))
	Expect(t, target, "r1 r2", "r3")
}

func resultAfterTheSnapshot(t *testing.T, job *Job, target Target) {
	job.Write(0, "r1")
	cut := job.Trigger().Reach()
	job.Write(0, "r2")
	Check(t, job.Committer.Drain(t.Context(), cut.Pending))
	job.Hold(0)
	job.Checkpoint()
	Expect(t, target, "r1")
	job.Restart(2).Commit()
	Expect(t, target, "r1", "r2")
}

func resultThatNeverArrived(t *testing.T, job *Job, target Target) {
	job.Hold(1)
	job.Write(0, "r1")
	cut := job.Trigger().Reach(0)
	job.Write(1, "r2")
	cut.Reach(1).Complete()
	job.Write(1, "uncheckpointed")
	job.Restart(2).Commit()
	Expect(t, target, "r1 r2")
}

func abortedCheckpointKeepsItsCommit(t *testing.T, job *Job, target Target) {
	job.Write(0, "k=1")
	job.Abort()
	job.Write(0, "k=2")
	job.Commit()
	Expect(t, target, "k=1", "k=2")
}

func rewind(t *testing.T, job *Job, target Target) {
	job.Write(0, "pending")
	_, fromSavepoint := job.Save(cairn.SavepointOptions{})
	Expect(t, target)
	for _, row := range []string{"a", "b", "c"} {
		job.Write(1, row)
		job.Commit()
	}
	job.Crash()

	// At a new location the epochs and checkpoint IDs repeat those of the first job.
	elsewhere := Options()
	elsewhere.Start = fromSavepoint.Start
	want := []string{"pending", "a", "b", "c"}
	for _, options := range []cairn.Options{elsewhere, fromSavepoint} {
		job = Start(t, options, target, 2)
		job.Write(1, "new")
		job.Commit()
		job.Crash()
		want = append(want, "new")
		Expect(t, target, want...)
	}
}

func inheritedOutput(t *testing.T, job *Job, target Target) {
	job.Write(0, "pending")
	_, fromSavepoint := job.Save(cairn.SavepointOptions{})
	for range 2 {
		options := Options()
		options.Start = fromSavepoint.Start
		Start(t, options, target, 1).Commit()
		Expect(t, target, "pending")
	}
	job.Commit()
	Expect(t, target, "pending")
}

func finalBatches(t *testing.T, job *Job, target Target) {
	job.Write(0, "early")
	Check(t, job.Stores[0].Finish(t.Context()))
	job.Commit()
	job.Commit() // the finished task's state, with its batch, is in this one too
	job.Write(1, "lost")
	Check(t, job.Stores[1].Finish(t.Context()))

	job = job.Restart(2)
	job.Write(1, "late")
	for _, store := range job.Stores {
		Check(t, store.Finish(t.Context()))
	}
	job.Commit()
	Expect(t, target, "early", "late")
	job.Restart(2).Commit()
	Expect(t, target, "early", "late")
}

func rescale(t *testing.T, job *Job, target Target) {
	pendAndRestart := func(writers int, rows ...string) {
		job.Hold(0)
		for i, row := range rows {
			job.Write(i, row)
		}
		job.Checkpoint()
		job = job.Restart(writers)
		job.Commit()
	}
	pendAndRestart(4, "a", "b")
	pendAndRestart(1, "c", "d", "e", "f")
	Expect(t, target, "a b", "c d e f")
}

func lostReply(t *testing.T, job *Job, target Target) {
	target.LoseReply()
	job.Write(0, "once")
	job.Commit()
	Expect(t, target, "once")
	job.Restart(2).Commit()
	Expect(t, target, "once")
}

func lostNotice(t *testing.T, job *Job, target Target) {
	job.LoseNotices.Store(true)
	job.Write(0, "first")
	first := job.Checkpoint()
	Expect(t, target)
	job.Write(0, "last")
	last := job.Checkpoint() // its trigger says that the first has completed
	Check(t, job.Committer.Wait(t.Context(), first.ID()))
	Expect(t, target, "first")
	Check(t, job.Committer.Drain(t.Context(), last.Pending))
	Expect(t, target, "first", "last")
}

func stop(t *testing.T, job *Job, target Target) {
	job.Write(0, "a")
	job.Commit()
	job.Write(1, "b")
	last, fromSavepoint := job.Save(cairn.SavepointOptions{Stop: true})
	Check(t, job.Committer.Drain(t.Context(), last.Pending))
	Expect(t, target, "a", "b")
	job = job.Restart(2)
	job.Commit()
	job.Crash()
	Start(t, fromSavepoint, target, 2).Commit()
	Expect(t, target, "a", "b")
}

func writerFailover(t *testing.T, job *Job, target Target) {
	job.Write(0, "dead")
	job.Write(1, "survivor")
	job.Abort()
	Check(t, job.Stores[0].Finish(t.Context()))
	job.FailOver(0)
	job.FailOverCommitter()
	job.Write(0, "again")
	job.Commit()
	Expect(t, target, "survivor", "again")
}
