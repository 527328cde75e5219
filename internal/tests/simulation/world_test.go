package simulation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
)

const (
	requestTimeout = 15 * time.Second
	cutTimeout     = 25 * time.Second
)

// settings is what a seed fixes for the whole of its run.
type settings struct {
	options   cairn.Options
	resources cairn.ResourceOptions
	ballast   int
	// sinkOperator writes a line for each record to a file sink, unless it is empty.
	sinkOperator  string
	timelineKeeps int
	// failoverRate is each region's chance at each tick of the storm, in thousandths.
	failoverRate int
}

func randomSettings(r *run, d *dice) settings {
	failureLimit := pick(d, 3, 1000, 1000, 1000)
	s := settings{
		options: cairn.Options{
			Delegate: memory.New(), KeyGroups: pick(d, 4, 7, 16), StorageTimeout: requestTimeout, WriteTimeout: cutTimeout,
			Checkpoints: cairn.CheckpointPolicy{
				Every: 12 * time.Second, MaxInFlight: pick(d, 1, 3), Timeout: cutTimeout, Retain: 1 + d.below(3), FailureLimit: failureLimit,
			},
			Materialize: cairn.MaterializePolicy{
				Every: pick(d, 5*time.Second, 30*time.Second, 90*time.Second), LogBytes: pick[int64](d, 0, 2<<10),
				Timeout: cutTimeout, FailureLimit: failureLimit,
			},
		},
		resources:    cairn.ResourceOptions{Memory: pick[int64](d, 64<<10, 1<<20), Uploads: pick(d, 2, 16, 16)},
		sinkOperator: pick(d, "", applyOperator, copyOperator), timelineKeeps: pick(d, 1, 4), failoverRate: pick(d, 3, 20),
	}
	if d.percent(10) {
		s.ballast = 17 << 10
	}
	if r.seed%16 == 0 {
		s.options.Delegate, s.options.WorkDir = lsm.New(), r.workDir
	}
	return s
}

// world is one seed's job, and everything that happens to it.
type world struct {
	*history
	settings

	// These belong to the test's goroutine.
	director  *dice
	site      *site
	processes []*process

	weather atomic.Pointer[weather]
	// stormy lets processes fail over and take savepoints at random. Once steady is set, they may not need to restart.
	stormy, steady atomic.Bool
	// lull keeps the sources from reading.
	lull atomic.Bool
	// complete is set when all input is in a checkpoint, and all output committed.
	complete     atomic.Bool
	newestJob    atomic.Pointer[cairn.Job]
	destinations atomic.Int64
	syncing      atomic.Int64
	// handedOver has the savepoints whose manifest may exist, and finishers the attempts that have finished.
	handedOver, finishers sync.Map
	// decisions has a decision for each instant of the sink that has an outcome.
	decisions sync.Map
	// background counts the processes, and the calls and messages that are late.
	background sync.WaitGroup
}

func newWorld(r *run) *world {
	d := newDice(r.seed, 0)
	in := newInput(r.seed, keyedPartitions+len(copiedPartitionList), pick(d, 3, 12), pick(d, 0, 0, 400))
	for partition := 1; partition < len(in.partitions); partition++ {
		if d.percent(30) {
			in.read(partition, d.below(60))
			in.end(partition)
		}
	}
	w := &world{history: newHistory(r, in), settings: randomSettings(r, d), director: d, site: newSite(d.percent(25))}
	w.weather.Store(&weather{})
	w.note("job on "+w.options.Delegate.Format(), w.sinkOperator)
	return w
}

// launch starts a process, perhaps at another parallelism than the last.
func (w *world) launch() {
	var standBy time.Duration
	if w.director.percent(30) {
		standBy = w.director.upTo(longestStandby)
	}
	w.launchAfter(standBy)
}

// launchAfter has the process follow the job for some time first, unless that is 0.
func (w *world) launchAfter(standBy time.Duration) {
	number := uint64(len(w.processes) + 1)
	p := &process{
		world: w, name: fmt.Sprint("process ", number), asked: w.wanted(), standBy: standBy, tasks: map[cairn.TaskID]*task{},
		dice: newDice(w.seed, 2*number), faults: newDice(w.seed, 2*number+1),
		parallelism: map[string]int{readOperator: 1 + w.director.below(2), applyOperator: 1 + w.director.below(4), copyOperator: 1 + w.director.below(2)},
	}
	w.countAsker(p.asked, +1)
	if number > 1 {
		before := w.processes[number-2].parallelism
		if w.director.percent(40) {
			p.parallelism = maps.Clone(before)
		}
		if change := p.parallelism[applyOperator] - before[applyOperator]; change != 0 {
			w.note(map[bool]string{true: "scale out", false: "scale in"}[change > 0])
		}
	}
	p.access = &access{site: w.site, onCall: p.storageCall, midListing: p.midListing, onDisk: p.diskCall}
	p.ctx, p.cancel = context.WithCancel(w.t.Context())
	w.processes = append(w.processes, p)
	w.log(p.name, "starts with", p.parallelism)
	w.background.Go(p.main)
}

func (w *world) alive() []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return p.dead.Load() || p.ended.Load() })
}

func (w *world) killAll() {
	for _, p := range w.processes {
		p.kill()
	}
}

// pass lets time go by, and restarts the job whenever it is down.
func (w *world) pass(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end) && !w.t.Failed(); {
		if len(w.alive()) == 0 {
			w.launch()
		}
		time.Sleep(min(time.Until(end), 3*tick))
	}
}

// storm is a few minutes in which everything goes wrong.
func (w *world) storm() {
	w.stormy.Store(true)
	for range 14 {
		w.pass(w.director.upTo(25 * time.Second))
		if w.director.percent(50) {
			w.weather.Store(randomWeather(w.director))
			w.log("weather", *w.weather.Load())
		}
		switch roll := w.director.below(100); {
		case roll < 8:
			w.note("crash")
			w.killAll()
		case roll < 16:
			w.note("second owner")
			w.launch()
		case roll < 22:
			w.rewind(w.director)
			w.launch()
		case roll < 34 && w.site.disk != nil:
			w.cutPower()
		case roll >= 78 && roll < 85:
			w.note("two promotions at once")
			standBy := w.director.upTo(longestStandby)
			w.launchAfter(standBy)
			w.launchAfter(standBy)
		case roll >= 68 && roll < 78:
			w.log("a lull begins or ends")
			w.lull.Toggle()
		case roll >= 85:
			must(w.t, w.site.verify(stateLocation, false))
		}
	}
	w.stormy.Store(false)
	w.lull.Store(false)
	w.weather.Store(&weather{})
	w.log("the storm is over")
}

func (w *world) cutPower() {
	for wait := 0; wait < 100 && w.syncing.Load() == 0; wait++ {
		time.Sleep(usualLatency / 2)
	}
	if w.note("power loss"); w.syncing.Load() > 0 {
		w.note("power loss during a sync")
	}
	w.killAll()
	w.site = w.site.afterPowerLoss(w.seed, pick(w.director, 0, 50))
}

func (w *world) finalPlaces() places {
	at := places{}
	for partition := range w.input.partitions {
		records, _ := w.input.length(partition)
		at[partition] = place{offset: records}
	}
	return at
}
