package changelog_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/storage"
)

const (
	benchGroups      = 128
	materializeEvery = 10 // checkpoints
)

// bench runs a workload on bytes, with a checkpoint to a directory every second.
type bench struct {
	*fixture
	random *rand.PCG
	key    []byte
	value  [96]byte
	step   int

	lastCut    time.Time
	background sync.WaitGroup
	pauses     []time.Duration
	mu         sync.Mutex
	uploads    []time.Duration
	storing    sync.Mutex
}

func (w *bench) draw(n int) int { return int(w.random.Uint64() >> 1 % uint64(n)) }

func (w *bench) keyOf(state statebackend.StateID, n int) []byte {
	user := binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n))
	w.key = statebackend.AppendKey(w.key[:0], statebackend.KeyGroup(user, benchGroups), state, user, nil)
	return w.key
}

func (w *bench) memberOf(row, member int) []byte {
	w.key = binary.BigEndian.AppendUint64(w.keyOf(rows, row), uint64(member))
	return w.key
}

func (w *bench) timer(n int) []byte {
	w.key = statebackend.AppendHeader(w.key[:0], int(uint64(n)*0x9E3779B97F4A7C15>>57), queues)
	w.key = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(w.key, uint64(n)), uint64(n))
	return w.key
}

func (w *bench) get(key []byte) []byte {
	_, found, err := w.Get(key)
	if must(w.t, err); !found {
		w.t.Fatalf("key %x is missing", key)
	}
	return key
}

func (w *bench) set(key []byte, size int) {
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(w.value[i:], w.random.Uint64())
	}
	must(w.t, w.Put(key, w.value[:size]))
}

func (w *bench) tick() {
	if w.step++; w.step%256 != 0 || time.Since(w.lastCut) < time.Second {
		return
	}
	start := time.Now()
	cut := w.cut()
	w.lastCut, w.pauses = start, append(w.pauses, time.Since(start))
	w.background.Go(func() {
		if _, err := cut.Wait(w.t.Context()); err != nil {
			w.t.Error(err)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.uploads = append(w.uploads, time.Since(start))
	})
	if len(w.pauses)%materializeEvery == 0 {
		w.background.Go(func() {
			w.storing.Lock()
			defer w.storing.Unlock()
			w.Adopt(w.base())
		})
	}
}

type workload struct {
	name          string
	keys          int
	load, operate func(w *bench, keys int)
}

func loadSmall(w *bench, _ int) { w.set(w.keyOf(values, w.step), 8) }
func loadLarge(w *bench, _ int) { w.set(w.keyOf(values, w.step), 96) }
func loadMaps(w *bench, _ int)  { w.set(w.memberOf(w.step/10, w.step%10), 8) }
func addTimer(w *bench, _ int)  { w.set(w.timer(w.step), 0) }

func appendToList(w *bench, keys int) { w.set(w.memberOf(w.draw(keys), w.step), 8) }

func scanMap(w *bench, keys int) {
	must(w.t, w.ScanRow(w.keyOf(rows, w.draw(keys/10)), statebackend.Span{}, everything))
}

func everything(_, _ []byte) bool { return true }

func fireTimer(w *bench, pending int) {
	addTimer(w, pending)
	oldest := w.timer(w.step - pending)
	if w.step%16 == 0 {
		page := 16
		must(w.t, w.ScanRow(oldest[:bytekey.HeaderSize], statebackend.Span{}, func(_, _ []byte) bool {
			page--
			return page > 0
		}))
	}
	must(w.t, w.Delete(oldest))
}

var workloads = []workload{
	{"count", 500_000, loadSmall, func(w *bench, keys int) { w.set(w.get(w.keyOf(values, w.draw(keys))), 8) }},
	{"value-get", 500_000, loadSmall, func(w *bench, keys int) { w.get(w.keyOf(values, w.draw(keys))) }},
	{"value-put", 500_000, loadSmall, func(w *bench, keys int) { w.set(w.keyOf(values, w.draw(keys)), 8) }},
	{"list-append", 500_000, appendToList, appendToList},
	{"map-put", 500_000, loadMaps, func(w *bench, keys int) { w.set(w.memberOf(w.draw(keys/10), w.draw(10)), 8) }},
	{"map-scan", 500_000, loadMaps, scanMap},
	{"timers", 500_000, addTimer, fireTimer},
	{"many-timers", 20_000_000, addTimer, fireTimer},
	{"large-skewed", 10_000_000, loadLarge, func(w *bench, keys int) {
		rank := int64(math.Pow(float64(keys), float64(w.random.Uint64()>>11)*0x1p-53))
		w.set(w.get(w.keyOf(values, int(rank*2654435761%int64(keys)))), 96)
	}},
	{"large-uniform", 10_000_000, loadLarge, func(w *bench, keys int) { w.set(w.get(w.keyOf(values, w.draw(keys))), 96) }},
}

func BenchmarkWorkloads(b *testing.B) {
	for _, load := range workloads {
		b.Run(load.name, func(b *testing.B) {
			dir, err := storage.NewDir(b.TempDir())
			must(b, err)
			s := setup{bucket: newBucket(), provider: lsm.New(), budget: 256 << 20, groups: ref.Range{End: benchGroups}}
			s.bucket.Storage = dir
			w := &bench{fixture: s.open(b), random: rand.NewPCG(1, 2), lastCut: time.Now()}
			for ; w.step < load.keys; w.tick() {
				load.load(w, load.keys)
			}
			before := w.Stats()
			for b.Loop() {
				load.operate(w, load.keys)
				w.tick()
			}
			w.background.Wait()
			w.report(b, before.StallTime)
		})
	}
}

func (w *bench) report(b *testing.B, earlierStalls time.Duration) {
	parts, stats := w.checkpoint(), w.Stats()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "ops/s")
	b.ReportMetric(100*(stats.StallTime-earlierStalls).Seconds()/b.Elapsed().Seconds(), "%stalled")
	b.ReportMetric(float64(stats.MemoryBytes>>20), "MiB")
	b.ReportMetric(float64(stats.LogBytes>>20), "log-MiB")
	if len(w.uploads) > 0 {
		slices.Sort(w.uploads)
		b.ReportMetric(float64(slices.Max(w.pauses).Microseconds()), "max-pause-us")
		b.ReportMetric(float64(w.uploads[len(w.uploads)/2].Milliseconds()), "p50-stored-ms")
	}
	w.close()
	start := time.Now()
	w.reopen(parts)
	b.ReportMetric(float64(time.Since(start).Milliseconds()), "restore-ms")
}
