package materializer_test

import (
	"testing"
	"time"

	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
)

// guard is what both designs are asked to do.
type guard interface {
	// materialize reports whether a run starts. If it does, its upload succeeds.
	materialize() bool
	// checkpoint cuts and completes a checkpoint on the latest base.
	checkpoint()
	// savepoint takes a native savepoint that leaves the job running.
	savepoint()
}

// twoCounters is Flink's rule: skip unless the last ID handed out is the last confirmed or the last failed.
type twoCounters struct {
	issued, base, confirmed, failed int
	// markSavepointFailed is the tempting repair: count a savepoint's ID as failed.
	markSavepointFailed bool
}

func (g *twoCounters) materialize() bool {
	if g.confirmed < g.issued && g.failed < g.issued {
		return false
	}
	g.issued++
	g.base = g.issued
	return true
}

func (g *twoCounters) checkpoint() { g.confirmed = g.base }

func (g *twoCounters) savepoint() {
	if g.issued++; g.markSavepointFailed {
		g.failed = g.issued
	}
}

type ledgerGuard struct {
	*materializer.Ledger
	base ref.MaterializationID
	cuts ref.CheckpointID
}

func (g *ledgerGuard) materialize() bool {
	started := g.Request(time.Time{})
	if started {
		g.base, _ = g.Running()
		g.Adopt(g.base)
	}
	return started
}

func (g *ledgerGuard) checkpoint() {
	g.cuts++
	g.Cut(g.cuts, g.base)
	g.Completed(g.cuts, time.Time{})
}

func (g *ledgerGuard) savepoint() { g.Retire(g.BeginSavepoint(time.Time{}), time.Time{}) }

func TestTwoCountersGoWrongWhereTheLedgerDoesNot(t *testing.T) {
	resumesAfterSavepoint := func(g guard) bool {
		g.materialize()
		g.checkpoint()
		g.savepoint()
		for range 100 {
			g.checkpoint()
		}
		return g.materialize()
	}
	waitsForUnconfirmedBase := func(g guard) bool {
		g.materialize()
		g.savepoint()
		return !g.materialize()
	}
	for _, design := range []struct {
		name           string
		make           func() guard
		resumes, waits bool
	}{
		{"two counters", func() guard { return &twoCounters{} }, false, true},
		{"two counters, savepoint marked failed", func() guard { return &twoCounters{markSavepointFailed: true} }, true, false},
		{"ledger", func() guard { return &ledgerGuard{Ledger: materializer.NewLedger(0)} }, true, true},
	} {
		if got := resumesAfterSavepoint(design.make()); got != design.resumes {
			t.Errorf("%s: resumes after a savepoint = %t, want %t", design.name, got, design.resumes)
		}
		if got := waitsForUnconfirmedBase(design.make()); got != design.waits {
			t.Errorf("%s: waits for an unconfirmed base = %t, want %t", design.name, got, design.waits)
		}
	}
}
