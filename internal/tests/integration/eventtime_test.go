package integration

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/tool/jsonl"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

const (
	timedKeys = 60
	lifetime  = 100
	// never is the model's time for what has none yet.
	never = math.MinInt64
)

// timedKey is all that one key should see of time. It knows nothing of tasks.
type timedKey struct {
	watermark, closed int64
	// stamp is the time that the key's entry lives from, and timer that of its one timer.
	stored       bool
	stamp, timer int64
}

func (k *timedKey) raise(to int64) {
	if k.watermark == never && k.stamp == never {
		k.stamp = to
	}
	k.watermark = max(k.watermark, to)
}

func (k *timedKey) liveAt(now int64) bool {
	return k.stored && (k.stamp == never || max(now, k.watermark) < k.stamp+lifetime)
}

type timedTask struct {
	*kv
	seen   *state.Value[string, bool]
	timers *state.Timers[string]
	// now is the time of the task's input, which after a rescale is that of its slowest key.
	now int64
}

// timedJob runs random steps on tasks whose event times drift apart, and on a model of each key.
type timedJob struct {
	*cluster
	random      *rand.Rand
	timed       []*timedTask
	keys, saved map[string]timedKey
}

func TestEachKeyKeepsItsOwnTimeThroughRescales(t *testing.T) {
	for seed := range uint64(6) {
		s := newSite(t)
		s.options.KeyGroups = 16
		j := &timedJob{random: rand.New(rand.NewPCG(seed, 0)), keys: map[string]timedKey{}}
		for i := range timedKeys {
			j.keys[fmt.Sprint("k", i)] = timedKey{watermark: never, closed: never, timer: never}
		}
		j.saved = maps.Clone(j.keys)
		for range 12 {
			j.open(s)
			j.compare()
			for range 150 {
				j.step()
			}
			j.compare()
			s = j.end()
		}
	}
}

func (j *timedJob) open(s *site) {
	j.cluster, j.timed, j.keys = s.openCluster(1+j.random.IntN(5)), nil, maps.Clone(j.saved)
	for _, task := range j.tasks {
		seen, err := state.NewValue(task, "seen", codec.String, codec.Bool, state.TTL{After: lifetime * time.Millisecond, EventTime: true})
		ok(j.t, err)
		timed := &timedTask{kv: task, seen: seen, timers: timersOf(task)}
		timed.now, _ = state.ResumeTime(task)
		j.timed = append(j.timed, timed)
	}
}

// end returns where the next run starts: at the last checkpoint, a new one, or an imported export.
func (j *timedJob) end() *site {
	way := j.random.IntN(4)
	if way > 0 {
		j.commit()
		j.saved = maps.Clone(j.keys)
	}
	j.close()
	if way < 3 {
		return j.site
	}
	return j.startingFrom(exportOf(j.site), 0)
}

func exportOf(s *site) string {
	loaded, _, err := workcopy.Load(s.t.Context(), s.Storage, workcopy.Selection{}, workcopy.Scratch{WorkDir: s.t.TempDir()})
	ok(s.t, err)
	var text bytes.Buffer
	ok(s.t, jsonl.Export(s.t.Context(), &text, loaded, nil))
	ok(s.t, loaded.Close())
	return text.String()
}

// startingFrom returns a new location, whose job starts from an import.
func (s *site) startingFrom(export string, keyGroups int) *site {
	options := jsonl.Options{KeyGroups: keyGroups, Scratch: workcopy.Scratch{WorkDir: s.t.TempDir()}}
	imported, err := jsonl.Import(s.t.Context(), strings.NewReader(export), options)
	ok(s.t, err)
	next := s.at(storage.NewMemory())
	next.options.KeyGroups, next.options.Start = 0, cairn.Start{Savepoint: storage.NewMemory()}
	_, err = imported.Save(s.t.Context(), next.options.Start.Savepoint)
	ok(s.t, err)
	ok(s.t, imported.Close())
	return next
}

func (j *timedJob) taskOf(key string) *timedTask { return j.timed[j.owner(key).Info().Task.Index] }

func (j *timedJob) step() {
	key := fmt.Sprint("k", j.random.IntN(timedKeys))
	task, k := j.taskOf(key), j.keys[key]
	at := task.now + j.random.Int64N(60) - 10
	switch n := j.random.IntN(100); {
	case n < 45:
		if n < 5 {
			at = never
		}
		state.SetRecordTime(task, at)
		ok(j.t, task.seen.Set(key, true))
		k.stored, k.stamp = true, max(at, k.watermark)
		j.keys[key] = k
	case n < 70:
		ok(j.t, task.timers.Delete(key, k.timer))
		ok(j.t, task.timers.Set(key, at+40))
		k.timer = at + 40
		j.keys[key] = k
	case n < 90:
		task.now += j.random.Int64N(int64(5 + 20*task.Info().Task.Index))
		j.advance(task, task.now)
	case n < 91:
		j.advance(task, state.EndOfInput)
	default:
		_, err := task.RunDue()
		ok(j.t, err)
	}
}

func (j *timedJob) advance(task *timedTask, to int64) {
	reach := func(at int64) {
		for key, k := range j.keys {
			if j.taskOf(key) != task {
				continue
			}
			if k.closed = max(k.closed, at); to != state.EndOfInput {
				k.raise(at)
			}
			j.keys[key] = k
		}
	}
	ok(j.t, task.timers.Advance(to, func(key string, at int64) error {
		reach(at)
		k := j.keys[key]
		_, found, err := task.seen.Get(key)
		equal(j.t, "the timer of "+key, at, k.timer)
		equal(j.t, "its callback finds "+key, found, k.liveAt(at))
		k.timer = never
		j.keys[key] = k
		return err
	}))
	if to != state.EndOfInput {
		reach(to)
	}
}

func (j *timedJob) compare() {
	for key, k := range j.keys {
		task := j.taskOf(key)
		at, known, err := task.timers.Watermark(key)
		if ok(j.t, err); !known {
			at = never
		}
		equal(j.t, "the watermark of "+key, at, k.closed)
		_, found, err := task.seen.Get(key)
		ok(j.t, err)
		equal(j.t, "finds "+key, found, k.liveAt(never))
	}
}

func seenOf(task *kv, after time.Duration) *state.Value[string, bool] {
	seen, err := state.NewValue(task, "seen", codec.String, codec.Bool, state.TTL{After: after, EventTime: true})
	ok(task.t, err)
	return seen
}

func liveKeys(t *testing.T, seen *state.Value[string, bool]) (count int) {
	for _, err := range seen.Keys() {
		ok(t, err)
		count++
	}
	return count
}

// uneven leaves a checkpoint of two tasks, at 0 and 5,000, with entries that live for a second.
func uneven(s *site, keys int) (perTask [2]int) {
	c := s.openCluster(2)
	for i, task := range c.tasks {
		ok(s.t, timersOf(task).Advance(int64(5000*i), func(string, int64) error { return nil }))
	}
	for key := range parsePairs(numbered(keys, "")) {
		ok(s.t, seenOf(c.owner(key), time.Second).Set(key, true))
		perTask[c.owner(key).Info().Task.Index]++
	}
	c.commit()
	c.close()
	return perTask
}

func TestTasksThatWereNotLevelAreSweptApartAndJoinOnceTheyAre(t *testing.T) {
	s := newSite(t)
	perTask := uneven(s, timedKeys)
	c := s.openCluster(1)
	task := c.tasks[0]
	for i, to := range []int64{1000, 6000} {
		ok(t, timersOf(task).Advance(to, func(string, int64) error { return nil }))
		for range 2 {
			_, err := task.RunDue()
			ok(t, err)
		}
		equal(t, "swept", int(task.Stats().Expired), perTask[0]+i*perTask[1])
		c.commit()
		equal(t, "cohorts", strings.Count(exportOf(s), `"type":"task"`), 2-i)
	}
}

func TestAChangeOfKeyGroupsExpiresNothingAndReopensNothing(t *testing.T) {
	s := newSite(t)
	uneven(s, timedKeys)
	task := s.startingFrom(exportOf(s), 7).openCluster(1).tasks[0]
	equal(t, "live", liveKeys(t, seenOf(task, time.Second)), timedKeys)
	closed, _, err := timersOf(task).Watermark("k0")
	ok(t, err)
	equal(t, "closed through", closed, 5000)
}

func TestATaskThatMissedALongerTTLGetsNothingBack(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		perTask := uneven(s, 4000)
		c := s.openCluster(2)
		ok(t, state.AdvanceWatermark(c.tasks[0], 1000))
		seenOf(c.tasks[1], time.Hour)
		pending := c.trigger()
		synctest.Wait()
		completed(t, c.cutAt(pending, c.tasks...))
		if swept := int(c.tasks[0].Stats().Expired); swept == perTask[0] {
			t.Fatal("the sweep has left nothing to bring back")
		}
		c.close()
		equal(t, "live", liveKeys(t, seenOf(s.openCluster(1).tasks[0], time.Hour)), perTask[1])
	})
}

// Format version 1 kept the end of the input as the watermark, and stamped later writes with it.
func TestAWatermarkStoredAtTheMaximumStartsAgain(t *testing.T) {
	s := newSite(t).startingFrom(`
		{"type":"task","task":0,"watermark":"9223372036854775807"}
		{"type":"state","state":"seen","kind":"value","key_codec":"string","value_codec":"bool","ttl_millis":1000,"ttl_clock":"event","ttl_since":5}
		{"state":"seen","key":"unstamped","value":true}
		{"state":"seen","key":"before the end","value":true,"stamp":9000,"stamp_clock":"event"}
		{"state":"seen","key":"after the end","value":true,"stamp":"9223372036854775807","stamp_clock":"event"}`, 0)
	store := s.open()
	_, known := state.Watermark(store)
	equal(t, "has a watermark", known, false)
	equal(t, "live", liveKeys(t, seenOf(store, time.Second)), 1)
	ok(t, state.AdvanceWatermark(store, 9000))
	store.commit()
	ok(t, store.Close())

	store = s.open()
	for _, to := range []int64{9999, 10_000} {
		ok(t, state.AdvanceWatermark(store, to))
		equal(t, "live", liveKeys(t, seenOf(store, time.Second)), int(10_000-to))
	}
}
