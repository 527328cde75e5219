package state_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

var (
	asText   = codec.Upgrade(codec.Int64, codec.String, func(n int64) (string, error) { return strconv.FormatInt(n, 10), nil })
	asFields = codec.Upgrade(asText, codec.JSON[[]string](), func(s string) ([]string, error) { return strings.Fields(s), nil })
)

func TestAnIncompatibleDeclarationIsRefusedByName(t *testing.T) {
	r := newRig(t)
	ok(t, errors.Join(r.values().Set("key", 1), r.maps().Put("key", 1, 1), r.eventTimers().Set("key", 1)))
	for range 2 {
		for words, err := range map[string]error{
			`"values" kind "list" "value"`:   errorOf(state.NewList(r.Store, "values", codec.String, codec.Int64)),
			`"values" kind "split-list"`:     errorOf(state.NewCell(r.Store, "values", codec.Int64)),
			`"values" key "int64" "string"`:  errorOf(state.NewValue(r.Store, "values", codec.Int64, codec.Int64)),
			`"values" namespace "bool"`:      errorOf(state.NewValue(r.Store, "values", state.Namespaced(codec.String, codec.Bool), codec.Int64)),
			`"values" "int32" Upgrade`:       errorOf(state.NewValue(r.Store, "values", codec.String, codec.Int32)),
			`"maps" map "string" "int64"`:    errorOf(state.NewMap(r.Store, "maps", codec.String, codec.String, codec.Int64)),
			`"timers" "processing-timers"`:   errorOf(state.NewProcessingTimers(r.Store, "timers", codec.String)),
			`"timers" "pair(string,string)"`: errorOf(state.NewEventTimers(r.Store, "timers", codec.PairOf(codec.String, codec.String))),
		} {
			fails(t, err, state.ErrIncompatible, strings.Fields(words)...)
		}
		r.restart()
	}
	equal(t, got(r.values().Get("key")), present[int64](1))
	fails(t, errorOf(state.NewValue(r.Store, "values", codec.String, codec.Int64, hour)), state.ErrIncompatible, "already declared")
}

func TestNamesWithOneIDAreRefused(t *testing.T) {
	r := newRig(t)
	must(state.NewValue(r.Store, "s31253", codec.String, codec.Int64))
	r.restart()
	fails(t, errorOf(state.NewValue(r.Store, "s48138", codec.String, codec.Int64)), state.ErrIncompatible, "s31253", "s48138", "rename")
	r.checkpoint()
}

func TestADeclarationThatMakesNoSenseIsRefused(t *testing.T) {
	r := newRig(t)
	windows := state.Namespaced(codec.String, codec.Int64)
	for word, err := range map[string]error{
		"no store":    errorOf(state.NewValue(nil, "a", codec.String, codec.Int64)),
		"name must":   errorOf(state.NewValue(r.Store, "", codec.String, codec.Int64)),
		"1024":        errorOf(state.NewValue(r.Store, strings.Repeat("a", 1025), codec.String, codec.Int64)),
		"codec is":    errorOf(state.NewValue[string, int](r.Store, "a", codec.String, nil)),
		"is nil":      errorOf(state.NewEventTimers(r.Store, "a", state.Namespaced[string, int](codec.String, nil))),
		"function":    errorOf(state.NewReducing(r.Store, "a", codec.String, codec.Int64, nil)),
		"millisecond": errorOf(state.NewValue(r.Store, "a", codec.String, codec.Int64, state.TTL{After: time.Microsecond})),
		"TTL":         errorOf(state.NewValue(r.Store, "a", codec.String, codec.Int64, state.TTL{})),
		"60ns":        errorOf(state.NewValue(r.Store, "a", codec.String, codec.Int64, state.TTL{After: 60})),
		"than one":    errorOf(state.NewValue(r.Store, "a", codec.String, codec.Int64, hour, hour)),
		"was given":   errorOf(state.NewValue((*cairn.Store)(nil), "a", codec.String, codec.Int64)),
		"a nil codec": errorOf(state.NewCell(r.Store, "a", codec.PairOf[int, string](nil, codec.String))),
		"or function": errorOf(state.NewCell(r.Store, "a", codec.New[int]("mine", nil, nil))),
		"made from":   errorOf(state.NewCell(r.Store, "a", codec.Upgrade(codec.Int, codec.String, nil))),
		"versioned":   errorOf(state.NewValue(r.Store, "a", asText, codec.Int64)),
		"two":         errorOf(state.NewValue(r.Store, "a", state.Namespaced(windows, codec.Int64), codec.Int64)),
	} {
		fails(t, err, nil, word)
	}
	equal(t, state.Describe(r.Store), nil)
}

func TestValuesOfEveryVersionMigrate(t *testing.T) {
	r := newRig(t)
	ok(t, must(state.NewList(r.Store, "list", codec.String, codec.Int64, hour)).Append("key", 1))
	ok(t, must(state.NewCell(r.Store, "cell", codec.Int64)).Set(1))
	ok(t, must(state.NewBroadcastMap(r.Store, "rules", codec.String, codec.Int64)).Put("key", 1))
	r.restart()

	// A refresh must not pass an old value off as a new one.
	texts := must(state.NewList(r.Store, "list", codec.String, asText, state.TTL{After: time.Hour, RefreshOnRead: true}))
	r.wait(time.Minute)
	equal(t, must(texts.Get("key")), []string{"1"})
	ok(t, texts.Append("key", "2 3"))
	r.restart()

	fails(t, errorOf(state.NewList(r.Store, "list", codec.String, codec.Int64)), state.ErrIncompatible, `"list"`)
	fields := must(state.NewList(r.Store, "list", codec.String, asFields))
	ok(t, fields.Append("key", []string{"4"}))
	equal(t, must(fields.Get("key")), [][]string{{"1"}, {"2", "3"}, {"4"}})
	equal(t, got(must(state.NewCell(r.Store, "cell", asFields)).Get()), present([]string{"1"}))
	equal(t, got(must(state.NewBroadcastMap(r.Store, "rules", codec.String, asText)).Get("key")), present("1"))
}

func TestAFailedMigrationIsAnErrorAndKeepsTheValue(t *testing.T) {
	r := newRig(t)
	ok(t, r.values().Set("key", 1))
	r.restart()
	errMigrate := errors.New("cannot migrate")
	failing := codec.Upgrade(codec.Int64, codec.String, func(int64) (string, error) { return "", errMigrate })
	values := must(state.NewValue(r.Store, "values", codec.String, failing))
	_, _, err := values.Get("key")
	fails(t, err, errMigrate, `"values"`)
	fails(t, lastError(values.All()), errMigrate)
	r.restart()
	equal(t, got(must(state.NewValue(r.Store, "values", codec.String, asText)).Get("key")), present("1"))
}

func TestUndeclaredStateStaysUntilItIsDropped(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		union := func() *state.OperatorList[int] { return must(state.NewUnionList(r.Store, "union", codec.Int)) }
		fill(t, r.maps(), "key", 0, 3000)
		ok(t, errors.Join(r.values().Set("key", 1), union().Append(1, 2), r.eventTimers().Set("key", 1)))
		restart()
		restart()
		values, timers := r.values(), r.eventTimers()
		equal(t, state.Describe(r.Store), []state.Info{
			{Name: "maps", Kind: "map"},
			{Name: "timers", Kind: "event-timers", Declared: true},
			{Name: "union", Kind: "union-list"},
			{Name: "values", Kind: "value", Declared: true},
		})
		equal(t, must(union().Get()), []int{1, 2})

		for _, name := range []string{"maps", "timers", "union", "never existed"} {
			ok(t, state.Drop(r.Store, name))
		}
		fails(t, timers.Set("key", 2), nil, `"timers"`, "dropped")
		equal(t, got(values.Get("key")), present[int64](1))
		restart()
		equal(t, state.Describe(r.Store), []state.Info{{Name: "values", Kind: "value"}})
		// A list of that name has the ID that the map had.
		equal(t, all(must(state.NewList(r.Store, "maps", codec.String, codec.Bool)).Keys()), nil)
		equal(t, must(union().Get()), nil)
	})
}

func TestACellWithSeveralValuesGivesAdvice(t *testing.T) {
	r := newRig(t)
	offsets := func() *state.OperatorList[int] { return must(state.NewSplitList(r.Store, "offset", codec.Int)) }
	ok(t, offsets().Append(3, 4))
	r.restart()
	fails(t, errorOf(state.NewCell(r.Store, "offset", codec.Int)), state.ErrIncompatible, `"offset"`, "NewSplitList")
	ok(t, offsets().Set([]int{4}))
	equal(t, got(must(state.NewCell(r.Store, "offset", codec.Int)).Get()), present(4))
}
