package lsm

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/cairn-state/cairn/ref"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestACollectionFollowsEachHugeValueUnlessTheHeapIsCostlyToScan(t *testing.T) {
	const size, count = 16 << 20, 2
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	collections := func(pointers []*byte) uint32 {
		s := openLarge(t)
		changes := dt.Puts(ref.Range{End: count}, 0, 1, size, 0)
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		s.Write(changes...)
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(pointers)
		return after.NumGC - before.NumGC
	}
	if got := collections(nil); got != count {
		t.Errorf("%d huge values were followed by %d collections", count, got)
	}
	if got := collections(make([]*byte, size)); got != 0 {
		t.Errorf("a heap full of pointers was collected %d times", got)
	}
}
