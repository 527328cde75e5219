package jsonl

import (
	"encoding/json"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// throughATool sorts members, rounds numbers to a float64 and writes other escapes, as jq -S does.
func throughATool(exported string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for line := range strings.Lines(exported) {
		var parsed any
		specimen.Do(json.Unmarshal([]byte(line), &parsed), encoder.Encode(parsed))
	}
	return out.String()
}

func run(t *testing.T, location, savepoint storage.Storage, use func(*cairn.Store)) {
	options := cairn.Options{Storage: location, Delegate: memory.New()}
	options.Start.Savepoint = savepoint
	store := must(cairn.Open(t.Context(), options))
	use(store)
	must(must(store.Checkpoint(t.Context())).Wait(t.Context()))
	specimen.Do(store.Close())
}

type trip struct {
	To, From string
	ID       int64
	Ratio    float64
	Day      time.Time
	Wei      *big.Int
}

func TestAnExportSurvivesOtherTools(t *testing.T) {
	wei, _ := new(big.Int).SetString("123456789012345678901234567890", 10)
	small := trip{To: "<é>", From: "😀", ID: 1<<53 + 1, Ratio: 1e-7, Day: time.Unix(1, 0).UTC()}
	large := trip{ID: math.MinInt64, Ratio: 7, Wei: wei}
	location := storage.NewMemory()
	run(t, location, nil, func(store *cairn.Store) {
		for _, c := range []codec.Codec[trip]{codec.Struct[trip](), codec.JSON[trip]()} {
			m := must(state.NewMap(store, c.Name(), state.Namespaced(c, codec.PairOf(codec.Int, c)), c, c))
			key := state.In(small, codec.Pair[int, trip]{Second: large})
			specimen.Do(m.Put(key, large, small), m.Put(key, small, large))
		}
	})
	exported := export(t, location)
	const shown = `"key":{"To":"\u003cé\u003e","From":"😀","ID":"9007199254740993","Ratio":1e-7,"Day":"1970-01-01T00:00:01Z","Wei":null},"namespace":[`
	if strings.Count(exported, shown) != 4 || strings.Contains(exported, "_base64") {
		t.Errorf("the export is\n%s", exported)
	}
	imported := must(importFrom(t, strings.NewReader(throughATool(exported)), 0))
	if again := export(t, imported); again != exported {
		t.Errorf("the export was\n%s\nand is now\n%s", exported, again)
	}
	run(t, storage.NewMemory(), imported, func(store *cairn.Store) {
		for _, c := range []codec.Codec[trip]{codec.Struct[trip](), codec.JSON[trip]()} {
			m := must(state.NewMap(store, c.Name(), state.Namespaced(c, codec.PairOf(codec.Int, c)), c, c))
			if got, _, err := m.Get(state.In(small, codec.Pair[int, trip]{Second: large}), large); got != small || err != nil {
				t.Errorf("%s gives %+v, %v", c.Name(), got, err)
			}
		}
	})
}

func TestJSONWithoutAShapeSurvivesOtherToolsAndEdits(t *testing.T) {
	_, rest, _ := strings.Cut(export(t, must(importFrom(t, strings.NewReader(`{"type":"cairn-export","version":1}
{"type":"state","state":"old","kind":"value","key_codec":"json","value_codec":"json"}
{"state":"old","key":{"To":"a","From":"b"},"value":{"N":9007199254740993,"Count":1}}
{"type":"end"}`), 0))), "\n")
	passed := throughATool(header + rest)
	if got := normalized(t, passed); got != rest || !strings.Contains(rest, `"verbatim_keys":true`) {
		t.Errorf("the export was\n%s\nand is now\n%s", rest, got)
	}
	edited := normalized(t, strings.NewReplacer(`"Count":1`, `"Count":2.0`, `"From":"b"`, `"From":"c"`).Replace(passed))
	for _, want := range []string{`"key":{"To":"a","From":"c"}`, `"value":{"N":9007199254740993,"Count":2}`} {
		if !strings.Contains(edited, want) {
			t.Errorf("%s is not in\n%s", want, edited)
		}
	}
}

func TestValuesOfAnEarlierShapeAreShownWithWhatTheyHave(t *testing.T) {
	type before struct {
		Gone bool
		N    int16
	}
	type after struct {
		N     *float64
		Added string
	}
	location := storage.NewMemory()
	run(t, location, nil, func(store *cairn.Store) {
		specimen.Do(must(state.NewCell(store, "cell", codec.Struct[before]())).Set(before{true, 7}))
	})
	run(t, location, nil, func(store *cairn.Store) { must(state.NewCell(store, "cell", codec.Struct[after]())) })
	exported := export(t, location)
	if !strings.Contains(exported, `"value":{"N":7,"Gone":true}`) || export(t, must(importFrom(t, strings.NewReader(exported), 0))) != exported {
		t.Errorf("the export is\n%s", exported)
	}
}
