package flinkimport

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T { return specimen.Must(value, err) }

func openFixture(t *testing.T, name string, uids ...string) *flink.Savepoint {
	return must(flink.Open(t.Context(), must(storage.NewDir(filepath.Join("..", "flink", "testdata", name, "savepoint"))), flink.Options{UIDs: uids}))
}

func importAndSave(t *testing.T, from *flink.Savepoint, options Options) storage.Storage {
	options.Scratch = workcopy.Scratch{WorkDir: t.TempDir()}
	result, saved := must(Import(t.Context(), from, options)), storage.NewMemory()
	must(result.Copy.Save(t.Context(), saved))
	specimen.Do(result.Copy.Close())
	return saved
}

// typed is a value of expected.jsonl, which the Flink job itself wrote.
type typed struct {
	String *string
	Long   int64 `json:",string"`
	Int    int32
	Double string
	Tuple  []typed
	Window struct {
		Start, End int64 `json:",string"`
	}
	POJO struct{ Fields map[string]typed }
}

type expected struct {
	UID, State            string
	Subtask, Index        int
	Key, Namespace, Value typed
	MapKey                typed `json:"map_key"`
	Stamp                 int64 `json:"ttl_timestamp,string"`
}

// expectations returns the lines of a fixture by OPERATOR/STATE, each list in order.
func expectations(name string) map[string][]expected {
	file := must(os.Open(filepath.Join("..", "flink", "testdata", name, "expected.jsonl.gz")))
	defer file.Close()
	all := map[string][]expected{}
	for lines := json.NewDecoder(must(gzip.NewReader(file))); lines.More(); {
		var line expected
		specimen.Do(lines.Decode(&line))
		all[line.UID+"/"+line.State] = append(all[line.UID+"/"+line.State], line)
	}
	return all
}

// migrated is one imported operator, open with five tasks.
type migrated struct {
	t *testing.T
	*specimen.Job
	lines map[string][]expected
	uid   string
}

// each calls check for every expected line of a state, with the task that Cairn routes its key to.
func each[K any](m migrated, name string, keys codec.Codec[K], keyOf func(typed) K, check func(task state.Handle, key K, line expected) (got, want any)) {
	m.t.Helper()
	router := must(state.NewRouter(keys, m.Tasks[0].Info().KeyGroups, len(m.Tasks)))
	lines := m.lines[m.uid+"/"+name]
	if len(lines) == 0 {
		m.t.Errorf("the fixture has no lines for %s", name)
	}
	for _, line := range lines {
		key := keyOf(line.Key)
		if got, want := check(m.Tasks[must(router.Task(key))], key, line); got != want {
			m.t.Errorf("%s of key %v is %.100v, not %.100v", name, key, got, want)
		}
	}
}

func text(v typed) string { return *v.String }

func found[T any](value T, found bool, err error) T {
	if specimen.Do(err); !found {
		panic("the entry is missing")
	}
	return value
}

// fireAll checks that exactly the expected timers fire, each task's in order.
func fireAll[K any](m migrated, name string, declare func(state.Handle, string, codec.Codec[K]) (*state.Timers[K], error), keys codec.Codec[K], keyOf func(expected) K) {
	m.t.Helper()
	var got, want []string
	for _, line := range m.lines[m.uid+"/"+name] {
		want = append(want, fmt.Sprint(keyOf(line), " at ", line.Value.Long))
	}
	for _, task := range m.Tasks {
		last := int64(math.MinInt64)
		specimen.Do(must(declare(task, name, keys)).Advance(math.MaxInt64, func(key K, at int64) error {
			if at < last {
				return fmt.Errorf("%d fires after %d", at, last)
			}
			got, last = append(got, fmt.Sprint(key, " at ", at)), at
			return nil
		}))
	}
	if slices.Sort(got); len(want) == 0 || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		m.t.Errorf("%s fired %q, not %q", name, got, want)
	}
}

func TestAnImportOpensAtAnotherParallelismWithTypedStates(t *testing.T) {
	for _, name := range []string{"v2.2-rocksdb-p3-snappy-files", "v1.20-hashmap-p3-snappy-mixed"} {
		saved := importAndSave(t, openFixture(t, name, "string-keys", "window-list", "operator-state"), Options{})
		for uid, check := range map[string]func(migrated){"string-keys": checkKeyed, "window-list": checkWindows, "operator-state": checkOperatorState} {
			t.Run(name+" "+uid, func(t *testing.T) {
				options := cairn.Options{Start: cairn.Start{Savepoint: saved}, Clock: func() time.Time { return time.UnixMilli(ttlNow) }}
				if strings.HasPrefix(name, "v1") {
					options.Delegate = memory.New()
				}
				check(migrated{t: t, Job: specimen.Open(t, options, uid, 5), lines: expectations(name), uid: uid})
			})
		}
	}
}

// ttlNow is after all of the fixtures' stamps.
const ttlNow = 1_701_000_000_000

func checkKeyed(m migrated) {
	each(m, "long-value", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		return found(must(state.NewValue(task, "long-value", codec.String, codec.Int64)).Get(key)), line.Value.Long
	})
	each(m, "string-value", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		return found(must(state.NewValue(task, "string-value", codec.String, codec.String)).Get(key)), text(line.Value)
	})
	each(m, "string-list", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		return must(must(state.NewList(task, "string-list", codec.String, codec.String)).Get(key))[line.Index], text(line.Value)
	})
	each(m, "long-map", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		value := found(must(state.NewMap(task, "long-map", codec.String, codec.Int64, codec.Float64)).Get(key, line.MapKey.Long))
		return math.Float64bits(value), must(strconv.ParseUint(line.Value.Double, 16, 64))
	})
	each(m, "string-map", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		value := found(must(state.NewMap(task, "string-map", codec.String, codec.String, codec.JSON[*string]())).Get(key, text(line.MapKey)))
		return string(must(json.Marshal(value))), string(must(json.Marshal(line.Value.String)))
	})
	each(m, "sum", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		sum := must(state.NewReducing(task, "sum", codec.String, codec.Int64, func(a, b int64) int64 { return a + b }))
		specimen.Do(sum.Add(key, 1))
		return found(sum.Get(key)), line.Value.Long + 1
	})
	each(m, "mean", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		type total = codec.Pair[int64, int64]
		mean := must(state.NewAggregating(task, "mean", codec.String, codec.PairOf(codec.Int64, codec.Int64), state.Aggregator[int64, total, total]{
			Add: func(t total, _ int64) total { return t }, Result: func(t total) total { return t },
		}))
		return found(mean.Get(key)), total{First: line.Value.Tuple[0].Long, Second: line.Value.Tuple[1].Long}
	})
	each(m, "pojo-value", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		type account struct{ ID int64 }
		return found(must(state.NewValue(task, "pojo-value", codec.String, codec.JSON[account]())).Get(key)).ID, line.Value.POJO.Fields["id"].Long
	})
	oldest := slices.MinFunc(m.lines[m.uid+"/ttl-value"], func(a, b expected) int { return cmp.Compare(a.Stamp, b.Stamp) }).Stamp
	outcomes, ttl := map[bool]bool{}, state.TTL{After: time.Duration(ttlNow-oldest) * time.Millisecond}
	each(m, "ttl-value", codec.String, text, func(task state.Handle, key string, line expected) (any, any) {
		_, live, err := must(state.NewValue(task, "ttl-value", codec.String, codec.Int64, ttl)).Get(key)
		outcomes[must(live, err)] = true
		return live, line.Stamp > oldest
	})
	if len(outcomes) != 2 {
		m.t.Error("the TTL should expire some entries, and not all")
	}
	keyOf := func(line expected) string { return text(line.Key) }
	fireAll(m, "_timer_state/event_user-timers", state.NewEventTimers, codec.String, keyOf)
	fireAll(m, "_timer_state/processing_user-timers", state.NewProcessingTimers, codec.String, keyOf)
}

func checkWindows(m migrated) {
	windowed := state.Namespaced(codec.Int64, codec.PairOf(codec.Int64, codec.Int64))
	keyOf := func(line expected) state.Scoped[int64, codec.Pair[int64, int64]] {
		return state.In(line.Key.Long, codec.Pair[int64, int64]{First: line.Namespace.Window.Start, Second: line.Namespace.Window.End})
	}
	each(m, "window-contents", codec.Int64, func(v typed) int64 { return v.Long }, func(task state.Handle, _ int64, line expected) (any, any) {
		return must(must(state.NewList(task, "window-contents", windowed, codec.Int64)).Get(keyOf(line)))[line.Index], line.Value.Long
	})
	fireAll(m, "_timer_state/event_window-timers", state.NewEventTimers, windowed, keyOf)
}

func checkOperatorState(m migrated) {
	var got, want []string
	for _, line := range m.lines["operator-state/buffer"] {
		want = append(want, text(line.Value))
	}
	for _, task := range m.Tasks {
		got = append(got, must(must(state.NewSplitList(task, "buffer", codec.String)).Get())...)
		union := must(must(state.NewUnionList(task, "offsets", codec.PairOf(codec.Int32, codec.Int64))).Get())
		for _, line := range m.lines["operator-state/offsets"] {
			if !slices.Contains(union, codec.Pair[int32, int64]{First: line.Value.Tuple[0].Int, Second: line.Value.Tuple[1].Long}) || len(union) != len(m.lines["operator-state/offsets"]) {
				m.t.Errorf("the union is %v", union)
			}
		}
		rules := must(state.NewBroadcastMap(task, "rules", codec.String, codec.Int64))
		for _, line := range m.lines["operator-state/rules"] {
			if rule := found(rules.Get(text(line.MapKey))); rule != line.Value.Long {
				m.t.Errorf("rule %q is %d", text(line.MapKey), rule)
			}
		}
	}
	if slices.Sort(got); len(want) == 0 || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		m.t.Errorf("the split list is %.20q, not %.20q", got, want)
	}
}

func TestRawStateHasFlinksBytes(t *testing.T) {
	from := openFixture(t, "v2.2-kryo")
	job := specimen.Open(t, cairn.Options{Start: cairn.Start{Savepoint: importAndSave(t, from, Options{Raw: []string{"kryo-value"}})}}, "small", 1)
	raw, compared := must(state.NewValue(job.Tasks[0], "kryo-value", codec.String, codec.Bytes)), 0
	for entry, err := range from.Operators[0].Entries(t.Context(), flink.Scan{Want: func(s *flink.State) bool { return s.Opaque != nil }}) {
		if got := found(raw.Get(must(entry, err).Key.Text())); len(got) == 0 || !slices.Equal(got, entry.Value.Bytes) {
			t.Errorf("got %x, not %x", got, entry.Value.Bytes)
		}
		compared++
	}
	if compared == 0 {
		t.Error("the fixture has no Kryo values")
	}
}

// No fixture has these, so the test adds them to the description of one.
func TestWhatCannotBeReadStopsTheImportUnlessSkipped(t *testing.T) {
	from := openFixture(t, "v2.2-kryo")
	from.MasterStates, from.Operators[0].RawKeyedBytes, from.Operators[1].Err = 1, 10, os.ErrInvalid
	from.Operators[1].States = nil
	options := Options{Skip: []string{"kryo-value"}, Scratch: workcopy.Scratch{WorkDir: t.TempDir()}}
	if _, err := Import(t.Context(), from, options); err == nil || !strings.Contains(err.Error(), "--skip-streams") || !strings.Contains(err.Error(), `--skip-operator "source"`) {
		t.Errorf("got %v", err)
	}
	options.SkipStreams, options.SkipOperators = true, []string{"source"}
	result := must(Import(t.Context(), from, options))
	defer result.Copy.Close()
	if len(result.Warnings) != 4 {
		t.Errorf("four things are left out, but the warnings are %q", result.Warnings)
	}
}

func TestStatesThatShareANameAreKeptApart(t *testing.T) {
	from := openFixture(t, "v2.2-hashmap-p1-inline")
	for _, o := range from.Operators {
		for _, s := range o.States {
			if s.Name == "rules" {
				s.Name = "buffer"
			}
		}
	}
	job := specimen.Open(t, cairn.Options{Start: cairn.Start{Savepoint: importAndSave(t, from, Options{})}}, "operator-state", 1)
	if got := fmt.Sprint(state.Describe(job.Tasks[0])[:2]); got != "[{buffer-broadcast-map broadcast-map false} {buffer-split-list split-list false}]" {
		t.Errorf("got %s", got)
	}
}
