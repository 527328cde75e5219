package workload

import (
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"
)

// ErrWrongState is wrapped by the error for a backend that has lost or altered something.
var ErrWrongState = errors.New("the state does not match the operations done")

// Digest sums up a state, in whatever order its entries are added.
type Digest struct {
	Entries int64
	Sum     uint64
}

// Add adds one entry. place is a list's index, a map's field or a timer's time, and otherwise 0.
func (d *Digest) Add(key, place, value int64) {
	d.Entries++
	d.Sum += mix(mix(mix(uint64(key)+gamma)+uint64(place)) + uint64(value))
}

// AddBlob adds the entry of a blob.
func (d *Digest) AddBlob(key int64, blob []byte) { d.Add(key, 0, fingerprint(blob)) }

// fingerprint stands for a blob. Its lowest byte is the blob's first.
func fingerprint(blob []byte) int64 {
	if len(blob) == 0 {
		return 0
	}
	return int64(xxh3.Hash(blob)<<8 | uint64(blob[0]))
}

// Check repeats the steps done on a model in plain memory, and compares what was
// read on the way and all that state now holds. It needs nothing but done from
// the run, so it costs the run neither time nor memory.
func Check(w Workload, done Progress, state State) error {
	model := newModel(w)
	replay := NewRunner(w, model)
	for replay.Steps < done.Steps {
		if err := replay.Tick(); err != nil {
			return err
		}
	}
	if replay.Progress != done {
		return fmt.Errorf("%w: %s has read %+v, and should have read %+v", ErrWrongState, w.Name, done, replay.Progress)
	}
	want, _ := model.Digest()
	got, err := state.Digest()
	if err == nil && got != want {
		err = fmt.Errorf("%w: %s holds %+v, and should hold %+v", ErrWrongState, w.Name, got, want)
	}
	return err
}

// model is the State that is right by inspection. It never fails.
type model struct {
	jobModel
	// slots holds the values, the blobs' fingerprints or the maps' fields, width for each key.
	slots []int64
	width int64
	// Lists only grow, so their elements go straight into a digest.
	lengths  []int64
	elements Digest
	// timers is in order of time, as they are set.
	timers []timer
}

type timer struct{ key, at int64 }

func newModel(w Workload) *model {
	switch w.Shape {
	case Jobs:
		return &model{jobModel: newJobModel()}
	case Lists:
		return &model{lengths: make([]int64, w.Keys)}
	case Timers:
		return &model{}
	case Maps:
		return &model{slots: make([]int64, w.Keys*Fields), width: Fields}
	default:
		return &model{slots: make([]int64, w.Keys), width: 1}
	}
}

func (m *model) Get(key int64) (int64, error)         { return m.slots[key], nil }
func (m *model) Put(key, value int64) error           { return m.PutField(key, 0, value) }
func (m *model) FirstByte(key int64) (byte, error)    { return byte(m.slots[key]), nil }
func (m *model) PutBlob(key int64, blob []byte) error { return m.Put(key, fingerprint(blob)) }
func (m *model) Prefetch([]int64) error               { return nil }

func (m *model) Append(key, element int64) error {
	m.elements.Add(key, m.lengths[key], element)
	m.lengths[key]++
	return nil
}

func (m *model) PutField(key, field, value int64) error {
	m.slots[key*m.width+field] = value
	return nil
}

func (m *model) SumFields(key int64) (sum int64, _ error) {
	for field := range m.width {
		sum += field + m.slots[key*m.width+field]
	}
	return sum, nil
}

func (m *model) SetTimer(key, at int64) error {
	m.timers = append(m.timers, timer{key, at})
	return nil
}

func (m *model) FireTimers(to int64) (sum int64, _ error) {
	for ; len(m.timers) > 0 && m.timers[0].at <= to; m.timers = m.timers[1:] {
		sum += m.timers[0].key
	}
	return sum, nil
}

func (m *model) Digest() (Digest, error) {
	digest := m.elements
	m.addTo(&digest)
	for i, value := range m.slots {
		digest.Add(int64(i)/m.width, int64(i)%m.width, value)
	}
	for _, t := range m.timers {
		digest.Add(t.key, t.at, 0)
	}
	return digest, nil
}
