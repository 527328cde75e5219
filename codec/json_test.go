package codec_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/shape"
)

func jsonRefusal[T any](value T) string { return refusal(codec.JSON[T](), value) }

// sketch marshals its count, and not its scratch space.
type sketch struct {
	Label   string
	count   byte
	scratch []int
}

func (s *sketch) MarshalBinary() ([]byte, error) { return []byte{s.count}, nil }

func (s *sketch) UnmarshalBinary(data []byte) error {
	s.count = data[0]
	return nil
}

func TestAWriteIsRefusedIfItWouldLoseSomething(t *testing.T) {
	type hidden struct{ count int }
	type chain struct{ Next *chain }
	var long *chain
	for range 10_001 {
		long = &chain{long}
	}
	for want, got := range map[string]string{
		"hidden has no exported":    jsonRefusal(&hidden{}),
		`"In.count": int(1)`:        jsonRefusal(struct{ In hidden }{hidden{1}}),
		"int64(7) would be read":    jsonRefusal([]any{int64(7)}),
		`"\xff" would be read`:      jsonRefusal(struct{ S string }{"\xff"}),
		"would not be found again":  jsonRefusal(map[string]bool{"\xff": true}),
		"cannot read what it wrote": jsonRefusal(map[string]big.Int{"a": *big.NewInt(7)}),
		`"Note"`:                    jsonRefusal(stamped{Note: "lost"}),
		`"count"`:                   jsonRefusal(sketch{count: 1}),
		"max depth":                 jsonRefusal(long),
		`"C": JSON has no form`:     jsonRefusal(struct{ C chan int }{}),
		`"Label": "a"`:              refusal(codec.Binary[sketch]("sketch"), sketch{Label: "a"}),
		`"Note": "b"`:               refusal(codec.Binary[stamped]("stamped"), stamped{Note: "b"}),
		`"S.Label"`:                 structRefusal(struct{ S sketch }{sketch{Label: "a"}}),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %.300q, want %q in it", got, want)
		}
	}
}

func TestAWriteThatLosesNothingIsAccepted(t *testing.T) {
	type shown struct{ Count int }
	type guarded struct {
		mu    *sync.Mutex
		Cache []int `json:"-"`
		Tags  []int `json:",omitempty"`
	}
	for i, got := range []string{
		jsonRefusal(struct{}{}), jsonRefusal(struct{ shown }{shown{1}}), jsonRefusal(time.Now()), jsonRefusal(netip.IPv6Loopback()),
		jsonRefusal(guarded{mu: nil, Cache: []int{1}, Tags: []int{}}), jsonRefusal(map[string]any{"a": []any{1.5, "b", nil}}),
		jsonRefusal(big.NewInt(7)), jsonRefusal(json.RawMessage(`{ "a": "<" }`)), jsonRefusal(`\ufffd`), jsonRefusal(map[time.Time]int{time.Now(): 1}),
		refusal(codec.Binary[sketch]("sketch"), sketch{count: 1, scratch: []int{1}}), structRefusal(big.NewFloat(0.1)),
	} {
		if got != "accepted" {
			t.Errorf("value %d: %s", i, got)
		}
	}
}

func TestTheShapeOfJSONFollowsItsRules(t *testing.T) {
	type first struct{ Both, Shadowed, Tagged bool }
	type second struct {
		Both  bool
		Other string `json:"Tagged"`
	}
	type outer struct {
		first
		*second
		Shadowed int32
		ID       int64           `json:"id,string"`
		Skipped  bool            `json:"-"`
		Parts    map[int8]*outer `json:"parts,omitempty"`
		Blob     []byte
	}
	const want = "object:outer{Tagged string; Shadowed int32; id text:int64; parts? map[int8]*#1; Blob bytes}"
	if got, err := shape.Of(codec.JSON[outer]()); err != nil || got.String() != want {
		t.Errorf("got %s, %v", got, err)
	}
}
