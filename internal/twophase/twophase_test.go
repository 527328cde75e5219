package twophase

import (
	"fmt"
	"testing"

	"github.com/cairn-state/cairn/ref"
)

func writerWith(index int, results ...string) *Writer {
	w := NewWriter(index, 2, uint64(index+1), Instant{Stream: "s", Epoch: 1, Number: 1})
	for i, result := range results {
		w.Add([]byte(result))
		w.Cut(ref.CheckpointID(i + 2))
	}
	return &w
}

func answer(t *testing.T, w *Writer, request Request) Report {
	t.Helper()
	report, ok := w.Answer(request)
	if !ok {
		t.Fatal("no answer")
	}
	return report
}

func expectCommits(t *testing.T, c *Committer, want string, reports ...Report) {
	t.Helper()
	for _, report := range reports {
		if err := c.Receive(report); err != nil {
			t.Fatal(err)
		}
	}
	var got string
	for commit, due := c.Next(); due; commit, due = c.Next() {
		got += fmt.Sprintf("%s", commit.Results)
		c.Done(commit.Instant)
	}
	if got != want {
		t.Fatalf("committed %q, want %q", got, want)
	}
}

func TestRepeatedAndStaleReportsChangeNothing(t *testing.T) {
	a, b := writerWith(0, "a1", "a2", "a3"), writerWith(1, "b1", "b2")
	c := NewCommitter(1, new(ref.CheckpointID(1)))
	fromA, fromB := answer(t, a, c.Request()), answer(t, b, c.Request())
	expectCommits(t, &c, "", fromB, fromB)
	expectCommits(t, &c, "[a1 b1]", fromA, fromB)

	c.Completed(2)
	c.Completed(1)
	c.Begin()
	expectCommits(t, &c, "", fromA, fromB, answer(t, a, c.Request()))
	otherEpoch := answer(t, b, c.Request())
	otherEpoch.Epoch++
	expectCommits(t, &c, "", otherEpoch)
	expectCommits(t, &c, "[a2 b2]", answer(t, b, c.Request()))
}

func TestWhatOneWriterKnowsToBeCommittedIsDroppedForAll(t *testing.T) {
	a, b := writerWith(0, "a1", "a2"), writerWith(1, "b1", "b2")
	answer(t, a, Request{Epoch: 1, Covered: 2, Committed: 2})
	c := NewCommitter(1, new(ref.CheckpointID(2)))
	expectCommits(t, &c, "[a2 b2]", answer(t, b, c.Request()), answer(t, a, c.Request()))
}

func TestAnImpossibleReportIsRefused(t *testing.T) {
	c := NewCommitter(1, nil)
	expectCommits(t, &c, "", answer(t, writerWith(0), c.Request()))
	for _, report := range []Report{
		{Stream: "s", Writer: 2, Writers: 2}, {Stream: "s", Writer: -1, Writers: 2}, {Stream: "s", Writers: 1 << 30},
		{Stream: "s", Writer: 2, Writers: 3}, {Stream: "other", Writer: 1, Writers: 2},
	} {
		report.Epoch, report.Covered = 1, 1
		if c.Receive(report) == nil {
			t.Errorf("%+v was taken", report)
		}
	}
}

func TestClonesAreIndependent(t *testing.T) {
	w := writerWith(0, "first")
	for _, result := range []string{"a", "b", "c"} { // leaves spare capacity
		w.Add([]byte(result))
	}
	clone := w.Clone()
	clone.Add([]byte("clone"))
	w.Add([]byte("original"))
	if got := fmt.Sprintf("%s", clone.Cut(3).Batches[1].Results); got != "[a b c clone]" {
		t.Fatal(got)
	}

	c := NewCommitter(1, new(ref.CheckpointID(1)))
	expectCommits(t, &c, "", answer(t, w, c.Request()))
	other, last := c.Clone(), answer(t, writerWith(1), c.Request())
	expectCommits(t, &other, "[first]", last)
	expectCommits(t, &c, "")
}
