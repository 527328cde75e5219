package priority

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestYieldSleepsOnlyUntilUrgentWorkHasStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(when string, want time.Duration) {
			start := time.Now()
			if Yield(); time.Since(start) != want {
				t.Errorf("%s, Yield slept for %v; want %v", when, time.Since(start), want)
			}
		}
		check("at first", 0)
		work := Urgent(func() { check("during the work", 0) })
		check("before the work", standAside)
		work()
		check("afterwards", 0)
	})
}
