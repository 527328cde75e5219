package state

import (
	"bytes"
	"math"
	"testing"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func TestAStateWithVerbatimKeysTakesWhatARouterSendsIt(t *testing.T) {
	const groups = 128
	description := catalog.State{Name: "ratios", Kind: catalog.Value, Key: "float64", Values: []string{"bool"}}
	stored, _ := catalog.Encode([]catalog.State{description})
	zero, _ := codec.Float64.Append(nil, 0)
	group := statebackend.KeyGroup(zero, groups)
	store, err := rawstate.New(rawstate.Config{KeyGroups: groups, Groups: ref.Range{Start: group, End: group + 1}, Restored: taskstate.Unkeyed{Catalog: stored}})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	keys, err := declareKeys(rawstate.Embed(store), &description, codec.Float64)
	if err != nil {
		t.Fatal(err)
	}
	if got, _, err := keys.encode(math.Copysign(0, -1)); err != nil || !bytes.Equal(got, zero) {
		t.Errorf("the task that has 0 encodes -0 as %x, %v", got, err)
	}
}
