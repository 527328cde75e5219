package workload

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"
)

// SeenFor is the TTL of dedupe. No run is long enough for it to pass.
const SeenFor = time.Hour

// queueLength is the number of entries in each map of queue.
const queueLength = 1000

// Profile is the value of the workload of that name.
type Profile struct {
	Name, Country, LastPage string
	Visits, LastSeen        int64
	Spent                   float64
}

// Deadline is a timer of a job.
type Deadline struct {
	Key        string
	Window, At int64
}

// JobState is what a backend offers the job workloads. It keeps no event that it is given.
// An event that is read counts as its first byte.
type JobState interface {
	// BeginRecord gives the time of the record that the next calls are for.
	BeginRecord(at int64)

	Profile(key string) (profile Profile, found bool, err error)
	SetProfile(key string, profile Profile) error

	Seen(key string) (bool, error)
	SetSeen(key string) error

	AppendEvent(key string, window int64, event []byte) error
	// TakeEvents adds up the events of a window, and clears it.
	TakeEvents(key string, window int64) (int64, error)

	Last(key string) (at int64, found bool, err error)
	SetLast(key string, at int64) error
	ClearLast(key string) error

	// Buffer adds an event to the map of key. The times rise.
	Buffer(key string, at int64, event []byte) error
	Unbuffer(key string, at int64) error
	SumBuffer(key string) (int64, error)
	// TakeOldest removes and returns the first event of a map.
	TakeOldest(key string) (int64, error)

	// SetDeadline is given no time below that of the call before.
	SetDeadline(Deadline) error
	DeleteDeadline(Deadline) error
	// FireDeadlines removes and fires the timers up to and including a time.
	FireDeadlines(to int64, fire func(Deadline) error) error
}

// job is what a workload of the shape Jobs does with each record, and with each timer.
type job struct {
	record func(r *Runner, random int64) error
	fire   func(r *Runner, due Deadline) error
}

// LargeSuffix ends the name of the variant of a job that has ten times the keys.
const LargeSuffix = "-x10"

func jobs() []Workload {
	dedupe := Workload{Name: "dedupe", Keys: 1_000_000, load: 1_000_000, job: job{record: (*Runner).dedupe}}
	window := Workload{Name: "window", Keys: 50_000, Span: 500_000, load: 1_000_000, job: job{(*Runner).fillWindow, (*Runner).closeWindow}}
	join := Workload{Name: "join", Keys: 50_000, Span: 500_000, load: 500_000, job: job{(*Runner).join, (*Runner).trimJoin}}
	all := []Workload{
		{Name: "profile", Keys: 1_000_000, load: 1_000_000, job: job{record: (*Runner).visit}},
		dedupe,
		window,
		{Name: "sessions", Keys: 50_000, Span: 200_000, load: 1_000_000, job: job{(*Runner).extendSession, (*Runner).endSession}},
		join,
		{Name: "queue", Keys: 100_000, load: 100_000, job: job{record: (*Runner).queue}},
	}
	dedupe.load *= 10 // its keys are the latest records' IDs
	for _, w := range []Workload{dedupe, window, join} {
		w.Name, w.Keys = w.Name+LargeSuffix, 10*w.Keys
		all = append(all, w)
	}
	for i := range all {
		all[i].Shape = Jobs
	}
	return all
}

// tickJob takes OpsPerTick records, whose times are their numbers, and then moves the watermark.
func (r *Runner) tickJob() error {
	job := &r.workload.job
	for range OpsPerTick {
		r.jobs.BeginRecord(r.Steps)
		if err := job.record(r, int64(r.random.next()>>1)); err != nil {
			return err
		}
		r.Steps++
	}
	if job.fire == nil {
		return nil
	}
	fired := 0
	return r.jobs.FireDeadlines(r.Steps-1, func(due Deadline) error {
		if fired++; fired%OpsPerTick == 0 {
			r.lap()
		}
		return job.fire(r, due)
	})
}

// jobKey returns 32 hex digits that depend only on id.
func jobKey(id int64) string {
	var raw [16]byte
	var digits [32]byte
	high := mix(uint64(id) + 1)
	binary.BigEndian.PutUint64(raw[:], high)
	binary.BigEndian.PutUint64(raw[8:], mix(high))
	hex.Encode(digits[:], raw[:])
	return string(digits[:])
}

func (r *Runner) visit(random int64) error {
	id := r.Steps
	if keys := r.workload.Keys; id >= keys {
		id = int64(math.Pow(float64(keys), float64(random>>10)*0x1p-53))
	}
	key := jobKey(id)
	p, found, err := r.jobs.Profile(key)
	if err != nil {
		return err
	}
	if !found {
		p = Profile{Name: "customer number " + strconv.FormatInt(r.Steps, 10), Country: "NL"}
	}
	p.Visits++
	p.LastSeen = r.Steps
	p.Spent += float64(random%10_000) / 100
	p.LastPage = string(strconv.AppendInt(append(r.blob[:0], "/catalogue/item/"...), random%100_000, 10))
	return r.jobs.SetProfile(key, p)
}

func (r *Runner) dedupe(random int64) error {
	id := r.Steps
	if random%10 == 0 {
		id = max(0, id-random>>8%r.workload.Keys)
	}
	key := jobKey(id)
	if seen, err := r.jobs.Seen(key); seen || err != nil {
		return r.read(1, err)
	}
	return r.jobs.SetSeen(key)
}

func (r *Runner) fillWindow(random int64) error {
	key, span := jobKey(random%r.workload.Keys), r.workload.Span
	end := r.Steps - r.Steps%span + span - 1
	if err := r.jobs.AppendEvent(key, end, r.randomBlob()); err != nil {
		return err
	}
	return r.jobs.SetDeadline(Deadline{Key: key, Window: end, At: end})
}

func (r *Runner) closeWindow(due Deadline) error {
	return r.read(r.jobs.TakeEvents(due.Key, due.Window))
}

func (r *Runner) extendSession(random int64) error {
	key, gap := jobKey(r.Steps/10+random%r.workload.Keys), r.workload.Span
	before, found, err := r.jobs.Last(key)
	if found {
		r.ReadSum += before
		err = r.jobs.DeleteDeadline(Deadline{Key: key, At: before + gap})
	}
	if err == nil {
		err = r.jobs.SetLast(key, r.Steps)
	}
	if err != nil {
		return err
	}
	return r.jobs.SetDeadline(Deadline{Key: key, At: r.Steps + gap})
}

func (r *Runner) endSession(due Deadline) error { return r.jobs.ClearLast(due.Key) }

func (r *Runner) join(random int64) error {
	key := jobKey(random % r.workload.Keys)
	err := r.read(r.jobs.SumBuffer(key))
	if err == nil {
		err = r.jobs.Buffer(key, r.Steps, r.randomBlob())
	}
	if err != nil {
		return err
	}
	return r.jobs.SetDeadline(Deadline{Key: key, At: r.Steps + r.workload.Span})
}

func (r *Runner) trimJoin(due Deadline) error {
	return r.jobs.Unbuffer(due.Key, due.At-r.workload.Span)
}

func (r *Runner) queue(int64) error {
	key := jobKey(r.Steps % max(1, r.workload.Keys/queueLength))
	if err := r.jobs.Buffer(key, r.Steps, r.randomBlob()); err != nil || r.Steps < r.workload.Keys {
		return err
	}
	return r.read(r.jobs.TakeOldest(key))
}
