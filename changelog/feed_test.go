package changelog_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
)

func TestFeedingTheDelegateGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var way *rightofway.Way
		f := setup{adjust: func(c *changelog.Config) { way = rightofway.Of(c.Budget) }}.open(t)
		for n := range 10_000 {
			f.put(keyOf(values, n), "v")
		}
		const held = 10 * time.Millisecond
		start := time.Now()
		time.AfterFunc(held, way.Claim())
		if f.base(); time.Since(start) < held {
			t.Errorf("the delegate was fed within %v of a claim for %v", time.Since(start), held)
		}
	})
}
