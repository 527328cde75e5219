package state

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/layout"
)

func TestLargeValuesShareABufferUntilTheCollectorTakesIt(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	values := valueCodec[[]byte]{current: codec.Bytes}
	large := [][]byte{bytes.Repeat([]byte{1}, 2<<20), bytes.Repeat([]byte{2}, 2<<20)}
	if all, err := values.encodeAll(layout.Header{}, large); err != nil || !bytes.HasSuffix(all[0], large[0]) || !bytes.HasSuffix(all[1], large[1]) {
		t.Fatalf("one value overwrote the other, or: %v", err)
	}
	if allocations := testing.AllocsPerRun(3, func() { _, _ = values.encode(layout.Header{}, &large[0]) }); allocations > 0 {
		t.Errorf("each large value takes %v allocations", allocations)
	}
	if runtime.GC(); values.large.Value() != nil || values.buffer != nil {
		t.Error("the buffer outlived a collection")
	}
}
