package lsm

import (
	"runtime"
	"runtime/metrics"
)

// writerCopies is how often Pebble's table writer copies a value: into a column, a block and a compressed block.
const writerCopies = 3

// collectCopies frees the writer's copies of a huge value. Left to itself, the collector would run while those of
// the next value are live, and then let the heap grow by as much again. A collection costs what there is to scan,
// so a program with more of that than the copies take keeps its own pace.
func collectCopies(valueSize int) {
	scannable := []metrics.Sample{{Name: "/gc/scan/total:bytes"}}
	if metrics.Read(scannable); scannable[0].Value.Uint64() <= writerCopies*uint64(valueSize) {
		runtime.GC()
	}
}
