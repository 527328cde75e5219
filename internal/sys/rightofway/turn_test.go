package rightofway

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"
)

func TestATurnGivesWayAfterEachStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Way
		turn, start := w.NewTurn(), time.Now()
		turn.Did(0)
		w.Claim()
		if turn.Did(stepSize - 1); time.Since(start) != 0 {
			t.Errorf("it waited %v within a step", time.Since(start))
		}
		if turn.Did(1); time.Since(start) != longestHold {
			t.Errorf("it waited %v after a step", time.Since(start))
		}
	})
}

func TestATurnYieldsItsCoreWithoutAClaim(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var w Way
	var ran atomic.Bool
	go ran.Store(true)
	// Now and then the scheduler hands the core straight back.
	for range 5 {
		w.NewTurn().Did(stepSize)
	}
	if !ran.Load() {
		t.Error("a goroutine that was ready did not run")
	}
}
