package workload

import (
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"
)

// nameOf stands for a key of a job.
func nameOf(key string) int64 { return int64(xxh3.HashString(key)) }

// AddProfile adds the entry of a profile.
func (d *Digest) AddProfile(key string, p Profile) {
	d.Add(nameOf(key), 0, nameOf(fmt.Sprint(p)))
}

// AddNumber adds a key that has been seen, with 0, or the last time of a session.
func (d *Digest) AddNumber(key string, n int64) { d.Add(nameOf(key), 0, n) }

// AddEvent adds an event. In a window, place is its index; in a buffer, window is 0 and place its time.
func (d *Digest) AddEvent(key string, window, place int64, event []byte) {
	d.Add(nameOf(key)+window, place, fingerprint(event))
}

// AddDeadline adds a timer of a job.
func (d *Digest) AddDeadline(t Deadline) { d.Add(nameOf(t.Key), t.At, t.Window) }

// jobModel is the JobState that is right by inspection. It never fails.
type jobModel struct {
	profiles map[string]Profile
	numbers  map[int64]int64
	// events holds windows and buffers, under the name of the key plus the window.
	events map[int64][]event
	// queue is in order of time, and still has the timers that are no longer pending.
	queue   []Deadline
	pending map[Deadline]bool
}

type event struct{ place, fingerprint int64 }

func (e event) firstByte() int64 { return int64(int8(e.fingerprint)) }

func newJobModel() jobModel {
	return jobModel{profiles: map[string]Profile{}, numbers: map[int64]int64{}, events: map[int64][]event{}, pending: map[Deadline]bool{}}
}

func (m *jobModel) BeginRecord(int64) {}

func (m *jobModel) Profile(key string) (Profile, bool, error) {
	p, found := m.profiles[key]
	return p, found, nil
}

func (m *jobModel) SetProfile(key string, p Profile) error {
	m.profiles[key] = p
	return nil
}

func (m *jobModel) Seen(key string) (bool, error) {
	_, found, err := m.Last(key)
	return found, err
}

func (m *jobModel) SetSeen(key string) error { return m.SetLast(key, 0) }

func (m *jobModel) Last(key string) (int64, bool, error) {
	at, found := m.numbers[nameOf(key)]
	return at, found, nil
}

func (m *jobModel) SetLast(key string, at int64) error {
	m.numbers[nameOf(key)] = at
	return nil
}

func (m *jobModel) ClearLast(key string) error {
	delete(m.numbers, nameOf(key))
	return nil
}

func (m *jobModel) AppendEvent(key string, window int64, blob []byte) error {
	name := nameOf(key) + window
	m.events[name] = append(m.events[name], event{int64(len(m.events[name])), fingerprint(blob)})
	return nil
}

func (m *jobModel) TakeEvents(key string, window int64) (int64, error) {
	name := nameOf(key) + window
	defer delete(m.events, name)
	return sumOf(m.events[name]), nil
}

func sumOf(events []event) (sum int64) {
	for _, e := range events {
		sum += e.firstByte()
	}
	return sum
}

func (m *jobModel) Buffer(key string, at int64, blob []byte) error {
	name := nameOf(key)
	m.events[name] = append(m.events[name], event{at, fingerprint(blob)})
	return nil
}

func (m *jobModel) Unbuffer(key string, at int64) error {
	name := nameOf(key)
	m.events[name] = slices.DeleteFunc(m.events[name], func(e event) bool { return e.place == at })
	return nil
}

func (m *jobModel) SumBuffer(key string) (int64, error) { return sumOf(m.events[nameOf(key)]), nil }

func (m *jobModel) TakeOldest(key string) (int64, error) {
	name := nameOf(key)
	oldest := m.events[name][0]
	m.events[name] = m.events[name][1:]
	return oldest.firstByte(), nil
}

func (m *jobModel) SetDeadline(t Deadline) error {
	if !m.pending[t] {
		m.pending[t], m.queue = true, append(m.queue, t)
	}
	return nil
}

func (m *jobModel) DeleteDeadline(t Deadline) error {
	delete(m.pending, t)
	return nil
}

func (m *jobModel) FireDeadlines(to int64, fire func(Deadline) error) (err error) {
	for ; err == nil && len(m.queue) > 0 && m.queue[0].At <= to; m.queue = m.queue[1:] {
		if due := m.queue[0]; m.pending[due] {
			delete(m.pending, due)
			err = fire(due)
		}
	}
	return err
}

func (m *jobModel) addTo(d *Digest) {
	for key, p := range m.profiles {
		d.AddProfile(key, p)
	}
	for name, n := range m.numbers {
		d.Add(name, 0, n)
	}
	for name, events := range m.events {
		for _, e := range events {
			d.Add(name, e.place, e.fingerprint)
		}
	}
	for t := range m.pending {
		d.AddDeadline(t)
	}
}
