package specimen

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// The uneven job has what the first release could not store. It ran with four tasks,
// each at a watermark of its own, and then with two, after its value had changed shape.

// UnevenOperator is that job's one operator.
const UnevenOperator = "uneven"

const (
	stations    = 24
	firstTasks  = 4
	unevenDelay = 20 * time.Minute
)

type station struct {
	Name   string
	Height float64
	Opened time.Time
	line   *int16
}

func stationOf(i int) station {
	s := station{Name: fmt.Sprint(keys[i%len(keys)], "\x01", i), Height: float64(i) - 2.5, Opened: time.Unix(int64(-i), 7).UTC()}
	if i%2 == 1 {
		s.line = new(int16(-100 * i))
	}
	return s
}

// reading has a field for each marker of the struct encoding.
type reading struct {
	Count   int64
	Largest uint64
	Dry     bool
	Rain    float32
	Wind    []float64
	At      time.Time
	Notes   map[string][]byte
	Sensor  netip.Addr
	Before  *reading
	Added   [2]bool
}

// firstReading is reading as it was: one field has gone since, one is wider, and others are new.
type firstReading struct {
	Count   int16
	Comment string
}

func readingOf(i int) reading {
	if i%3 == 0 { // only the first run writes it
		return reading{Count: int64(-i)}
	}
	return reading{
		Count: math.MinInt64 + int64(i), Largest: math.MaxUint64, Dry: true, Rain: 0.1, Wind: []float64{math.Inf(-1), 2},
		At: secondRun.UTC(), Notes: map[string][]byte{"": {0, 1}, "b": {0xFF}}, Sensor: netip.MustParseAddr("2001:db8::1"),
		Before: &reading{Count: 224}, Added: [2]bool{false, true},
	}
}

type unevenStates struct {
	recent *state.Value[station, int64]
	alarms *state.Timers[station]
	shards *state.OperatorList[string]
	stage  *state.BroadcastMap[bool, string]
}

func declareUneven(task state.Handle) unevenStates {
	return unevenStates{
		recent: Must(state.NewValue(task, "recent", codec.Struct[station](), codec.Int64, state.TTL{After: time.Hour, EventTime: true})),
		alarms: Must(state.NewEventTimers(task, "alarms", codec.Struct[station]())),
		shards: Must(state.NewUnionList(task, "shards", codec.String)),
		stage:  Must(state.NewBroadcastMap(task, "stage", codec.Bool, codec.String)),
	}
}

func readings[V any](task state.Handle) (*state.Value[station, V], error) {
	return state.NewValue(task, "readings", codec.Struct[station](), codec.Struct[V]())
}

func ownerOf(i, parallelism int) int {
	return Must(Must(state.NewRouter(codec.Struct[station](), KeyGroups, parallelism)).Task(stationOf(i)))
}

// watermarkOf is that of a task of the first run. Only the last one's passes the TTL of what was written at firstRun.
func watermarkOf(task int) int64 { return firstRun.Add(time.Duration(task) * unevenDelay).UnixMilli() }

// WriteUneven runs the uneven job at an empty location, and returns it still open.
// It retains two checkpoints, whose stages are "shelved" and "latest".
func WriteUneven(t testing.TB, location storage.Storage) *Job {
	options := cairn.Options{Storage: location, KeyGroups: KeyGroups}
	options.Checkpoints.Retain = 2
	first := Open(t, options, UnevenOperator, firstTasks)
	for index, task := range first.Tasks {
		s, values := declareUneven(task), Must(readings[firstReading](task))
		state.SetRecordTime(task, firstRun.UnixMilli())
		for i := range stations {
			if key := stationOf(i); ownerOf(i, firstTasks) == index {
				Do(values.Set(key, firstReading{int16(-i), "gone"}), s.recent.Set(key, int64(i)), s.alarms.Set(key, ReadTime.UnixMilli()+int64(i)))
			}
		}
		Do(s.alarms.Advance(watermarkOf(index), func(station, int64) error { return errors.New("an alarm is early") }))
		Do(s.shards.Set([]string{fmt.Sprint("shard ", index)}))
	}
	first.Checkpoint()
	first.Close()

	second := Open(t, options, UnevenOperator, 2)
	var states []unevenStates
	for index, task := range second.Tasks {
		states = append(states, declareUneven(task))
		values := Must(readings[reading](task))
		for i := range stations {
			if i%3 != 0 && ownerOf(i, 2) == index {
				Do(values.Set(stationOf(i), readingOf(i)))
			}
		}
	}
	Do(states[1].shards.Append("shard 4"))
	for _, stage := range []string{"shelved", "latest"} {
		Do(states[0].stage.Put(true, stage), states[1].stage.Put(true, stage))
		second.Checkpoint()
	}
	return second
}

// CheckUneven opens the uneven job, and compares its state with what it had at a stage. It fires the timers.
func CheckUneven(t testing.TB, options cairn.Options, parallelism int, stage string) {
	t.Helper()
	j := Open(t, options, UnevenOperator, parallelism)
	defer j.Close()
	for index, task := range j.Tasks {
		// Only the stored shape can tell that this name had another type.
		if _, err := readings[struct{ Comment int64 }](task); !errors.Is(err, state.ErrIncompatible) {
			t.Errorf("a type that would misread the values gives %v", err)
		}
		s, values := declareUneven(task), Must(readings[reading](task))
		if got, _, err := s.stage.Get(true); got != stage {
			t.Errorf("the stage is %q, not %q: %v", got, stage, err)
		}
		if got := fmt.Sprint(slices.Sorted(slices.Values(Must(s.shards.Get())))); got != "[shard 0 shard 1 shard 2 shard 3 shard 4]" {
			t.Errorf("the union list is %s", got)
		}
		var alarms, fired []station
		for i := range stations {
			key, former := stationOf(i), ownerOf(i, firstTasks)
			if ownerOf(i, parallelism) != index {
				continue
			}
			if got, _, err := values.Get(key); !reflect.DeepEqual(got, readingOf(i)) {
				t.Errorf("station %d has %+v, not %+v: %v", i, got, readingOf(i), err)
			}
			if got, _, err := s.alarms.Watermark(key); got != watermarkOf(former) {
				t.Errorf("station %d is at %d, not %d: %v", i, got, watermarkOf(former), err)
			}
			if _, alive, err := s.recent.Get(key); alive != (former < firstTasks-1) || err != nil {
				t.Errorf("station %d, of the former task %d, is alive: %t, %v", i, former, alive, err)
			}
			alarms = append(alarms, key)
		}
		Do(s.alarms.Advance(state.EndOfInput, func(key station, _ int64) error {
			fired = append(fired, key)
			return nil
		}))
		if !reflect.DeepEqual(fired, alarms) {
			t.Errorf("the alarms were %v, not %v", fired, alarms)
		}
	}
}
