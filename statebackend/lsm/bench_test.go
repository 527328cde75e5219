package lsm

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

var benchKeys = flag.Int("keys", 1_000_000, "number of keys in the benchmarks' state")

const (
	benchGroups    = 128
	benchValueSize = 96
	benchBatchKeys = 200_000
)

func openBench(b *testing.B) *dt.Store {
	return dt.Open(b, provider{}, statebackend.Config{Groups: ref.Range{End: benchGroups}, Budget: statebackend.NewBudget(256 << 20)})
}

// appendBenchKey appends the key of a 16-byte user key. Keys sort by n, and fill the groups evenly.
func appendBenchKey(dst []byte, n, of int) []byte {
	var userKey [16]byte
	binary.BigEndian.PutUint64(userKey[:], uint64(n)*(1<<63/uint64(of)))
	binary.BigEndian.PutUint64(userKey[8:], uint64(n)*0x9e3779b97f4a7c15)
	return statebackend.AppendKey(dst, n*benchGroups/of, 1, userKey[:], nil)
}

// applySpread writes random values under one key from each of count equal stretches of all keys.
func applySpread(s *dt.Store, random *rand.Rand, count, of, valueSize int) error {
	return s.Apply(statebackend.Batch{Changes: func(yield func(statebackend.Change) bool) {
		change := statebackend.Change{Value: make([]byte, valueSize)}
		for i := range count {
			first, end := i*of/count, (i+1)*of/count
			change.Key = appendBenchKey(change.Key[:0], first+random.IntN(end-first), of)
			for at := 0; at < valueSize; at += 8 {
				binary.LittleEndian.PutUint64(change.Value[at:], random.Uint64())
			}
			if !yield(change) {
				return
			}
		}
	}})
}

func reportAmplification(b *testing.B, s *dt.Store, loaded uint64) {
	total := inner(s).db.Metrics().Total()
	b.ReportMetric(1+float64(total.TableBytesCompacted)/float64(max(1, total.TableBytesIngested-loaded)), "write-amp")
}

// BenchmarkUniform reads keys at random from state that is larger than the cache.
func BenchmarkUniform(b *testing.B) {
	s, keys, random := openBench(b), *benchKeys, rand.New(rand.NewPCG(1, 1))
	must(b, applySpread(s, random, keys, keys, benchValueSize))
	loaded := uint64(s.Stats().DiskBytes)
	var key []byte
	get := func(b *testing.B, suffix ...byte) {
		key = append(appendBenchKey(key[:0], random.IntN(keys), keys), suffix...)
		if _, found, err := s.Reader.Get(key); err != nil || found != (len(suffix) == 0) {
			b.Fatalf("Get(%x) = %t, %v", key, found, err)
		}
	}

	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			get(b)
		}
	})
	// For each read one key is rewritten, by another goroutine, as a changelog would.
	b.Run("read-and-rewrite", func(b *testing.B) {
		due := make(chan struct{})
		var writer sync.WaitGroup
		writer.Go(func() {
			random := rand.New(rand.NewPCG(2, 2))
			for range due {
				if err := applySpread(s, random, benchBatchKeys, keys, benchValueSize); err != nil {
					b.Error(err)
				}
			}
		})
		defer writer.Wait()
		defer close(due)
		for i := 1; b.Loop(); i++ {
			if get(b); i%benchBatchKeys == 0 {
				due <- struct{}{}
			}
		}
		reportAmplification(b, s, loaded)
	})
	b.Run("read-absent", func(b *testing.B) {
		for b.Loop() {
			get(b, 1)
		}
	})
	b.Run("scan-10", func(b *testing.B) {
		var span statebackend.Span
		visits := 0
		count := func(_, _ []byte) bool { visits++; return true }
		for b.Loop() {
			n := random.IntN(keys - 10)
			span.Lower, span.Upper = appendBenchKey(span.Lower[:0], n, keys), appendBenchKey(span.Upper[:0], n+10, keys)
			visits = 0
			if err := s.Reader.Scan(span, count); err != nil || visits != 10 {
				b.Fatalf("visited %d keys, error %v", visits, err)
			}
		}
	})
}

// BenchmarkNewKeys absorbs small, ever-new keys all over the key space. An operation is one key.
func BenchmarkNewKeys(b *testing.B) {
	const batchKeys = 1_000_000
	s, random := openBench(b), rand.New(rand.NewPCG(1, 1))
	for left := b.N; left > 0; left -= batchKeys {
		must(b, applySpread(s, random, min(left, batchKeys), 1<<40, 8))
	}
	b.StopTimer()
	reportAmplification(b, s, 0)
}

// BenchmarkIdle opens and closes 128 empty delegates on one budget.
func BenchmarkIdle(b *testing.B) {
	budget := statebackend.NewBudget(256 << 20)
	for b.Loop() {
		var stores []*dt.Store
		for range 128 {
			stores = append(stores, dt.Open(b, provider{}, statebackend.Config{Budget: budget}))
		}
		for _, s := range stores {
			must(b, s.Close())
		}
	}
}
