package rightofway

import (
	"testing"
	"testing/synctest"
	"time"
)

// waitOf returns how long bulk work is held up now.
func waitOf(w *Way) time.Duration {
	start := time.Now()
	w.Give()
	return time.Since(start)
}

func TestBulkWorkWaitsForTheLastClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Way
		if waited := waitOf(&w); waited != 0 {
			t.Errorf("it waited %v with no claim", waited)
		}
		first, second := w.Claim(), w.Claim()
		first()
		first()
		const held = 10*time.Millisecond + pollEvery/2
		time.AfterFunc(held, second)
		if waited := waitOf(&w); waited < held || waited > held+pollEvery {
			t.Errorf("it waited %v for a claim of %v", waited, held)
		}
	})
}

func TestAClaimRunsOutAndLeavesLaterOnesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Way
		late := w.Claim()
		if waited := waitOf(&w); waited != longestHold {
			t.Errorf("it waited %v", waited)
		}
		time.Sleep(time.Minute)
		w.Claim()
		late()
		if waited := waitOf(&w); waited != longestHold {
			t.Errorf("it waited %v for the second claim", waited)
		}
	})
}

func TestEndlessClaimsLeaveBulkWorkMostOfTheTime(t *testing.T) {
	for _, work := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 400 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			var w Way
			var waited, worked time.Duration
			for ; worked < 10*time.Second; worked += work {
				w.Claim()
				waited += waitOf(&w)
				time.Sleep(work)
			}
			if waited > longestHold+worked/8 {
				t.Errorf("with a claim after every %v it waited %v in %v", work, waited, worked)
			}
		})
	}
}
