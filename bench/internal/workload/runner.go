package workload

import (
	"encoding/binary"
	"math"
	"time"
)

// Progress is how far a runner has come.
type Progress struct {
	// Steps counts the keys loaded and the operations since.
	Steps int64
	// ReadSum adds up everything that the operations have read.
	ReadSum int64
}

// Runner applies a workload to a state. It allocates nothing itself but the strings of a job.
type Runner struct {
	Progress
	// LongestLap is the most time that OpsPerTick operations or timers in a row have taken.
	// No single write has waited longer.
	LongestLap time.Duration

	lapStart time.Time
	workload Workload
	state    State
	jobs     JobState
	random   splitMix
	blob     [BlobSize]byte
	ahead    [OpsPerTick]int64
}

// NewRunner returns a runner at the start of the load.
func NewRunner(w Workload, state State) *Runner {
	jobs, _ := state.(JobState)
	return &Runner{workload: w, state: state, jobs: jobs}
}

func (r *Runner) lap() {
	now := time.Now()
	r.LongestLap, r.lapStart = max(r.LongestLap, now.Sub(r.lapStart)), now
}

// Loaded reports whether the load is over.
func (r *Runner) Loaded() bool { return r.Steps >= r.workload.Load() }

// Tick takes OpsPerTick steps: first those of the load, and from then on operations.
func (r *Runner) Tick() error {
	r.lapStart = time.Now()
	defer r.lap()
	w := &r.workload
	if w.Shape == Jobs {
		return r.tickJob()
	}
	if w.Prefetch && r.Loaded() {
		if err := r.state.Prefetch(r.keysAhead()); err != nil {
			return err
		}
	}
	for range OpsPerTick {
		var err error
		if r.Steps >= w.Keys {
			random := r.random.next()
			err = w.operate(r, w.key(random), int64(random))
		} else {
			err = r.load(r.Steps)
		}
		if err != nil {
			return err
		}
		r.Steps++
	}
	if w.Shape == Timers {
		return r.read(r.state.FireTimers(r.Steps - w.Keys))
	}
	return nil
}

func (w *Workload) key(random uint64) int64 {
	if w.skewed {
		// A log-uniform rank, scattered so that hot keys are not neighbours.
		rank := int64(math.Pow(float64(w.Keys), float64(random>>11)*0x1p-53))
		return rank * 2654435761 % w.Keys
	}
	return int64(random>>1) % w.Keys
}

// keysAhead returns the keys of the next tick of replaceBlob.
func (r *Runner) keysAhead() []int64 {
	random := r.random
	for i := range r.ahead {
		r.ahead[i] = r.workload.key(random.next())
		random.skip(BlobSize / 8)
	}
	return r.ahead[:]
}

func (r *Runner) load(key int64) error {
	switch r.workload.Shape {
	case Blobs:
		return r.state.PutBlob(key, r.randomBlob())
	case Maps:
		for field := range int64(Fields) {
			if err := r.state.PutField(key, field, int64(r.random.next())); err != nil {
				return err
			}
		}
		return nil
	case Lists:
		return r.state.Append(key, int64(r.random.next()))
	case Timers:
		return r.state.SetTimer(key, r.Steps)
	default:
		return r.state.Put(key, 0)
	}
}

func (r *Runner) increment(key, _ int64) error {
	n, err := r.state.Get(key)
	if err != nil {
		return err
	}
	return r.state.Put(key, n+1)
}

func (r *Runner) get(key, _ int64) error { return r.read(r.state.Get(key)) }

func (r *Runner) put(key, random int64) error { return r.state.Put(key, random) }

func (r *Runner) appendElement(key, random int64) error { return r.state.Append(key, random) }

func (r *Runner) putField(key, random int64) error {
	return r.state.PutField(key, int64(r.random.next()>>1)%Fields, random)
}

func (r *Runner) scanFields(key, _ int64) error { return r.read(r.state.SumFields(key)) }

func (r *Runner) setTimer(key, _ int64) error { return r.state.SetTimer(key, r.Steps) }

func (r *Runner) replaceBlob(key, _ int64) error {
	first, err := r.state.FirstByte(key)
	if err != nil {
		return err
	}
	r.ReadSum += int64(int8(first))
	return r.state.PutBlob(key, r.randomBlob())
}

func (r *Runner) read(value int64, err error) error {
	r.ReadSum += value
	return err
}

func (r *Runner) randomBlob() []byte {
	for i := 0; i < BlobSize; i += 8 {
		binary.BigEndian.PutUint64(r.blob[i:], r.random.next())
	}
	return r.blob[:]
}

// splitMix is the SplitMix64 generator. Its zero value has seed 0.
type splitMix uint64

const gamma = 0x9E3779B97F4A7C15

func (s *splitMix) next() uint64 {
	s.skip(1)
	return mix(uint64(*s))
}

func (s *splitMix) skip(numbers uint64) { *s += splitMix(numbers * gamma) }

func mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
	z = (z ^ z>>27) * 0x94D049BB133111EB
	return z ^ z>>31
}
