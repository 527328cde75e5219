package window_test

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

// The sizes of the window and join workloads of package bench: a record's time is its number.
const (
	benchKeys = 50_000
	benchSpan = 500_000
)

type benchJob struct {
	add     func(key string, at int64, event []byte) error
	advance func(int64) error
}

// warm brings a job with a checkpoint each second to a steady state, and returns what gives it a record.
func warm(b *testing.B, keyCount int, warmUp, millisPerRecord int64, declare func(*cairn.Store) benchJob) func() {
	store := open(b, cairn.Options{
		Location: b.TempDir(), WorkDir: b.TempDir(), Checkpoints: cairn.CheckpointPolicy{Every: time.Second},
		Resources: cairn.NewResources(cairn.ResourceOptions{}),
	})
	job, random := declare(store), rand.New(rand.NewPCG(1, 2))
	fill := func(data []byte) []byte {
		for i := 0; i < len(data); i += 8 {
			binary.LittleEndian.PutUint64(data[i:], random.Uint64())
		}
		return data
	}
	keys, event := make([]string, keyCount), make([]byte, 96)
	for i := range keys {
		keys[i] = hex.EncodeToString(fill(make([]byte, 16)))
	}
	var number int64
	record := func() {
		check(job.add(keys[random.IntN(keyCount)], number*millisPerRecord, fill(event)))
		if number++; number%100 != 0 {
			return
		}
		check(job.advance(number*millisPerRecord - 1))
		select {
		case <-store.Due():
			must(store.RunDue())
		default:
		}
	}
	for number < warmUp {
		record()
	}
	return record
}

// race times two jobs in turns, so that a host whose speed drifts treats both alike.
func race(b *testing.B, peer, subject func()) {
	var took [2]time.Duration
	for b.Loop() {
		for i, record := range []func(){peer, subject} {
			start := time.Now()
			for range benchSpan {
				record()
			}
			took[i] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*benchSpan)/took[0].Seconds(), "peer-records/s")
	b.ReportMetric(float64(b.N*benchSpan)/took[1].Seconds(), "records/s")
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "ratio")
}

func BenchmarkTumbling(b *testing.B) {
	byHand := warm(b, benchKeys, 2*benchSpan, 1, func(store *cairn.Store) benchJob {
		windows := state.Namespaced(codec.String, codec.Int64)
		events, ends := must(state.NewList(store, "events", windows, codec.Bytes)), must(state.NewEventTimers(store, "ends", windows))
		add := func(key string, at int64, event []byte) error {
			w := state.In(key, at-at%benchSpan+benchSpan-1)
			check(events.Append(w, event))
			return ends.Set(w, w.Namespace)
		}
		fire := func(w state.Scoped[string, int64], _ int64) error {
			for _, err := range events.All(w) {
				check(err)
			}
			return events.Clear(w)
		}
		return benchJob{add, func(to int64) error { return ends.Advance(to, fire) }}
	})
	race(b, byHand, warm(b, benchKeys, 2*benchSpan, 1, func(store *cairn.Store) benchJob {
		w := must(window.Collect(store, "events", codec.String, window.Tumbling(millis(benchSpan)), codec.Bytes, ignore, ignore))
		return benchJob{w.Add, w.Advance}
	}))
}

// In both, a record is stored, read by ten others, and removed by a timer. The peer has the states of the join workload.
func BenchmarkIntervalJoin(b *testing.B) {
	byHand := warm(b, benchKeys, 2*benchSpan, 1, func(store *cairn.Store) benchJob {
		events := must(state.NewMap(store, "events", codec.String, codec.Int64, codec.Bytes))
		ends := must(state.NewEventTimers(store, "ends", state.Namespaced(codec.String, codec.Int64)))
		add := func(key string, at int64, event []byte) error {
			for _, err := range events.All(key) {
				check(err)
			}
			check(events.Put(key, at, event))
			return ends.Set(state.In(key, int64(0)), at+benchSpan)
		}
		fire := func(end state.Scoped[string, int64], at int64) error { return events.Delete(end.Key, at-benchSpan) }
		return benchJob{add, func(to int64) error { return ends.Advance(to, fire) }}
	})
	// Half the keys, each with two sides, make as many rows of the same length.
	race(b, byHand, warm(b, benchKeys/2, 2*benchSpan, 1, func(store *cairn.Store) benchJob {
		events := window.Side[string, []byte]{Records: codec.Bytes, Late: ignore[window.Late[string, []byte]]}
		j := must(window.NewIntervalJoin(store, "events", codec.String, window.Between(-millis(benchSpan), millis(benchSpan)), events, events, ignore))
		return benchJob{func(key string, at int64, event []byte) error {
			if at%2 == 0 {
				return j.AddLeft(key, at, event)
			}
			return j.AddRight(key, at, event)
		}, j.Advance}
	}))
}

// Each of 200 keys has 30 records a minute, and over a day has passed before the timing starts. Eighteen turns cover another.
func BenchmarkDayLongSum(b *testing.B) {
	job := func(shape window.Shape) func() {
		return warm(b, 200, 9_000_000, 10, func(store *cairn.Store) benchJob {
			w := must(window.Reduce(store, "sums", codec.String, shape, codec.Int, sum, ignore, ignore))
			return benchJob{func(key string, at int64, event []byte) error { return w.Add(key, at, int(event[0])) }, w.Advance}
		})
	}
	race(b, job(window.Tumbling(24*time.Hour)), job(window.Sliding(24*time.Hour, time.Minute)))
}
