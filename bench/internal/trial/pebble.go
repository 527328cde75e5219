package trial

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/cairn-state/cairn/bench/internal/workload"
)

// RunPebble measures a workload other than a job on Pebble alone, and checks its final state.
// It pays for no durability: there is no write-ahead log and no checkpoint.
func RunPebble(ctx context.Context, w workload.Workload, settings Settings) (result Result, err error) {
	options := &pebble.Options{
		CacheSize:          Memory, // The memtables are charged to it.
		MemTableSize:       Memory / 4,
		LBaseMaxBytes:      Memory,
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             quietLogger{pebble.DefaultLogger},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // The other levels inherit these.
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.FastestCompression }
	db, err := pebble.Open(settings.Dir, options)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	state := &pebbleState{db: db, shape: w.Shape}
	loop := Loop{Runner: workload.NewRunner(w, state)}
	result = Result{Workload: w.Name, Backend: Pebble}
	if _, err := loop.measure(ctx, settings, &result); err != nil {
		return result, err
	}
	return result, workload.Check(w, loop.Progress, state)
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

// pebbleState is a workload.State. A value or a blob is stored under its key, and
// the rest under a pair: (key, serial) in lists, (key, field) in maps, (time, key) in timers.
type pebbleState struct {
	db    *pebble.DB
	shape workload.Shape
	// appended numbers the elements of all lists.
	appended int64
	// unfired is the time below which there are only tombstones.
	unfired int64

	key, lower, upper [16]byte
	value             [8]byte
}

func encode(buffer []byte, numbers ...int64) []byte {
	buffer = buffer[:0]
	for _, n := range numbers {
		buffer = binary.BigEndian.AppendUint64(buffer, uint64(n))
	}
	return buffer
}

func decode(data []byte) int64 { return int64(binary.BigEndian.Uint64(data)) }

// Get returns the first eight bytes of a value or a blob.
func (s *pebbleState) Get(key int64) (int64, error) {
	value, closer, err := s.db.Get(encode(s.key[:], key))
	if err != nil {
		return 0, err
	}
	defer closer.Close()
	return decode(value), nil
}

func (s *pebbleState) FirstByte(key int64) (byte, error) {
	head, err := s.Get(key)
	return byte(head >> 56), err
}

func (s *pebbleState) Put(key, value int64) error { return s.PutBlob(key, encode(s.value[:], value)) }

func (s *pebbleState) PutBlob(key int64, blob []byte) error {
	return s.db.Set(encode(s.key[:], key), blob, pebble.NoSync)
}

func (s *pebbleState) Prefetch([]int64) error { return errors.ErrUnsupported }

func (s *pebbleState) Append(key, element int64) error {
	s.appended++
	return s.PutField(key, s.appended, element)
}

func (s *pebbleState) PutField(key, field, value int64) error {
	return s.db.Set(encode(s.key[:], key, field), encode(s.value[:], value), pebble.NoSync)
}

func (s *pebbleState) SumFields(key int64) (sum int64, err error) {
	err = s.scan(key, key+1, func(pair, value []byte) error {
		sum += decode(pair[8:]) + decode(value)
		return nil
	})
	return sum, err
}

func (s *pebbleState) SetTimer(key, at int64) error {
	return s.db.Set(encode(s.key[:], at, key), nil, pebble.NoSync)
}

func (s *pebbleState) FireTimers(to int64) (sum int64, err error) {
	if to < s.unfired {
		return 0, nil
	}
	err = s.scan(s.unfired, to+1, func(pair, _ []byte) error {
		sum += decode(pair[8:])
		return s.db.Delete(pair, pebble.NoSync)
	})
	s.unfired = to + 1
	return sum, err
}

// scan visits the entries whose first number is in [from, to).
func (s *pebbleState) scan(from, to int64, visit func(key, value []byte) error) error {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: encode(s.lower[:], from), UpperBound: encode(s.upper[:], to)})
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		err = visit(it.Key(), it.Value())
	}
	return errors.Join(err, it.Close())
}

func (s *pebbleState) Digest() (d workload.Digest, err error) {
	var list, index int64
	err = s.scan(0, 1<<62, func(key, value []byte) error {
		switch first := decode(key); s.shape {
		case workload.Values:
			d.Add(first, 0, decode(value))
		case workload.Blobs:
			d.AddBlob(first, value)
		case workload.Lists:
			if first != list {
				list, index = first, 0
			}
			d.Add(first, index, decode(value))
			index++
		case workload.Maps:
			d.Add(first, decode(key[8:]), decode(value))
		default:
			d.Add(decode(key[8:]), first, 0)
		}
		return nil
	})
	return d, err
}
