package catalog

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func value(name string, codecs ...string) State {
	return State{Name: name, Kind: Value, Key: "string", Values: codecs}
}

func encode(t interface{ Fatal(...any) }, states ...State) []byte {
	encoded, err := Encode(states)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestMergeKeepsEveryStateInItsNewestForm(t *testing.T) {
	carried, early, late := value("b", "int64"), value("b", "int64", "json"), value("b", "int64", "json")
	carried.TTL = TTL{Millis: 9000, Clock: layout.EventTime}
	early.TTL, early.Revision, early.Since = TTL{Millis: 5, Clock: layout.ProcessingTime}, 1, new(int64(10))
	late.TTL, late.Revision, late.Since = early.TTL, 1, new(int64(12))
	tasks := [][]byte{nil, encode(t, carried, value("a", "bool")), encode(t, early), encode(t, late, value("c", "bool")), {}}
	want := encode(t, value("a", "bool"), late, value("c", "bool"))
	rapid.Check(t, func(t *rapid.T) {
		if got, err := Merge(rapid.Permutation(tasks).Draw(t, "tasks")); err != nil || !bytes.Equal(got, want) {
			states, _ := Decode(got)
			t.Fatalf("got %+v, %v", states, err)
		}
	})
	if got, err := Merge([][]byte{nil, {}}); len(got) != 0 || err != nil {
		t.Errorf("empty catalogues merge to %x, %v", got, err)
	}
}

func TestMergingEqualCataloguesDecodesNone(t *testing.T) {
	tasks := make([][]byte, 1000)
	for i := range tasks {
		tasks[i] = encode(t, value("a", "bool"))
	}
	if allocations := testing.AllocsPerRun(10, func() { _, _ = Merge(tasks) }); allocations > 1 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestMergeRefusesTasksThatDisagree(t *testing.T) {
	list := value("a", "bool")
	list.Kind = List
	first, second := collidingNames()
	for _, states := range [][2]State{
		{value("a", "bool"), list},
		{value("a", "bool"), value("a", "int64", "bool")},
		{value(first, "bool"), value(second, "bool")},
	} {
		_, err := Merge([][]byte{encode(t, states[0]), encode(t, states[1])})
		if !errors.Is(err, ref.ErrIncompatible) || !strings.Contains(err.Error(), strconv.Quote(states[1].Name)) {
			t.Errorf("%+v: got %v", states, err)
		}
	}
}

func collidingNames() (first, second string) {
	seen := map[statebackend.StateID]string{}
	for i := 0; ; i++ {
		name := "s" + strconv.Itoa(i)
		id := statebackend.StateIDOf(name, statebackend.Point)
		if other, ok := seen[id]; ok {
			return other, name
		}
		seen[id] = name
	}
}

func FuzzDecode(f *testing.F) {
	shaped := value("s", "struct")
	shaped.Types = Types{Values: []string{"struct:Node{Name string; Next *#1; -Size int32}"}, Revision: 1, CanonicalKeys: true}
	seed := encode(f, value("a", "bool"), State{Name: "t", Kind: EventTimers, Key: "int64"}, shaped)
	f.Add(wiretest.Unsealed(seed))
	f.Fuzz(func(t *testing.T, unsealed []byte) {
		data := wiretest.Seal(unsealed)
		states, err := Decode(data)
		if err != nil || len(states) == 0 {
			return
		}
		_, _ = Merge([][]byte{seed, data}) // it must not panic
		if again, err := Decode(encode(t, states...)); err != nil || !bytes.Equal(encode(t, again...), encode(t, states...)) {
			t.Errorf("%+v comes back as %+v, %v", states, again, err)
		}
	})
}

func TestMergeRemembersTheFieldsOfEveryTask(t *testing.T) {
	shaped := func(revision uint64, shape string) []byte {
		s := value("a", "struct")
		s.Types.Revision = revision
		s.Types.SetValue(0, shape)
		return encode(t, s)
	}
	tasks := [][]byte{shaped(0, ""), shaped(1, "struct{A int8; B bool}"), shaped(2, "struct{A int64; -B bool}"), shaped(2, "struct{A int16; C time; -B bool}")}
	rapid.Check(t, func(t *rapid.T) {
		merged, err := Merge(rapid.Permutation(tasks).Draw(t, "tasks"))
		if !bytes.Equal(merged, shaped(2, "struct{A int64; -B bool; -C time}")) {
			states, _ := Decode(merged)
			t.Fatalf("got %+v, %v", states, err)
		}
	})
	if _, err := Merge([][]byte{tasks[1], shaped(1, "struct{A string}")}); !errors.Is(err, ref.ErrIncompatible) {
		t.Errorf("tasks with two types for one field give %v", err)
	}
}
