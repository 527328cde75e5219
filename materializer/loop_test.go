package materializer

import (
	"math"
	"testing"
)

func TestWritesSlowOnlyForALogThatIsLongByThePolicyAndBesideTheBase(t *testing.T) {
	for _, c := range []struct{ logBytes, baseBytes, want int64 }{
		{100, 0, 150},
		{100, 300, 150},
		{100, 1000, 500},
		{math.MaxInt64, 1000, math.MaxInt64 / 2},
	} {
		m := &Materializer{config: Config{Policy: Policy{LogBytes: c.logBytes}}, stats: Stats{BaseBytes: c.baseBytes}}
		if got := m.maxLog(); got != c.want {
			t.Errorf("with LogBytes %d and a base of %d: got %d, want %d", c.logBytes, c.baseBytes, got, c.want)
		}
	}
}
