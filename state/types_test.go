package state_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/codec/protocodec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/state"
)

func accounts[V any](r *rig, values codec.Codec[V]) (*state.Value[string, V], error) {
	return state.NewValue(r.Store, "accounts", codec.String, values)
}

func TestAStructValueEvolves(t *testing.T) {
	type first struct {
		Owner   string
		Balance int32
		Address struct{ Zip uint16 }
		Frozen  bool
	}
	type address struct {
		City string
		Zip  int32
	}
	type second struct {
		Address *address
		Cents   int64 `cairn:"Balance"`
		Opened  time.Time
		Owner   string
	}
	type revived struct {
		second
		Frozen string
	}
	r := newRig(t)
	old := first{Owner: "ana", Balance: 500, Frozen: true}
	old.Address.Zip = 1000
	pairs := func() codec.Codec[codec.Pair[int, first]] { return codec.PairOf(codec.Int, codec.Struct[first]()) }
	ok(t, must(accounts(r, codec.Struct[first]())).Set("ana", old))
	ok(t, must(state.NewCell(r.Store, "cell", pairs())).Set(codec.Pair[int, first]{First: 1, Second: old}))
	r.restart()

	want := second{Address: &address{Zip: 1000}, Cents: 500, Owner: "ana"}
	equal(t, got(must(accounts(r, codec.Struct[second]())).Get("ana")), present(want))
	equal(t, got(must(state.NewCell(r.Store, "cell", codec.PairOf(codec.Int, codec.Struct[second]()))).Get()).Value.Second, want)
	r.restart()

	fails(t, errorOf(accounts(r, codec.Struct[first]())), state.ErrIncompatible, `"accounts"`, `"Balance"`, "int32", "Upgrade")
	fails(t, errorOf(state.NewCell(r.Store, "cell", pairs())), state.ErrIncompatible, `"Balance"`)
	fails(t, errorOf(accounts(r, codec.Struct[revived]())), state.ErrIncompatible, `"Frozen"`, "removed")
	equal(t, got(must(accounts(r, codec.Struct[second]())).Get("ana")), present(want))
}

func TestARenameIsRefusedUntilItIsTagged(t *testing.T) {
	type before struct{ ID, Balance int64 }
	type renamed struct{ ID, Cents int64 }
	type tagged struct {
		ID    int64
		Cents int64 `json:"Balance"`
	}
	type replaced struct {
		ID    int64
		Score int64 `cairn:",new"`
	}
	r := newRig(t)
	ok(t, must(accounts(r, codec.JSON[before]())).Set("ana", before{1, 500}))
	r.restart()
	fails(t, errorOf(accounts(r, codec.JSON[renamed]())), state.ErrIncompatible, `"Cents"`, `json:"Balance"`, "Upgrade")
	equal(t, got(must(accounts(r, codec.JSON[replaced]())).Get("ana")), present(replaced{ID: 1}))
	r.restart()
	equal(t, got(must(accounts(r, codec.JSON[tagged]())).Get("ana")), present(tagged{1, 500}))
}

func TestAChainOfUpgradesCannotSlide(t *testing.T) {
	type dollars struct{ Amount int64 }
	type cents struct{ Amount int64 }
	type mills struct{ Amount int64 }
	toCents := codec.Upgrade(codec.Struct[dollars](), codec.Struct[cents](), func(d dollars) (cents, error) { return cents{100 * d.Amount}, nil })
	toMills := func(c cents) (mills, error) { return mills{10 * c.Amount}, nil }
	r := newRig(t)
	ok(t, must(accounts(r, toCents)).Set("ana", cents{5}))
	r.restart()
	fails(t, errorOf(accounts(r, codec.Upgrade(codec.Struct[cents](), codec.Struct[mills](), toMills))), state.ErrIncompatible, "whole chain")
	equal(t, got(must(accounts(r, codec.Upgrade(toCents, codec.Struct[mills](), toMills))).Get("ana")), present(mills{50}))
}

type route struct{ From, To string }

func TestNoPartOfAKeyCanChangeItsShape(t *testing.T) {
	type reordered struct{ To, From string }
	was, is := codec.Struct[route](), codec.Struct[reordered]()
	r := newRig(t)
	must(state.NewValue(r.Store, "key", codec.PairOf(codec.Int, was), codec.Int))
	must(state.NewEventTimers(r.Store, "namespace", state.Namespaced(codec.Int, was)))
	must(state.NewMap(r.Store, "map key", codec.Int, was, codec.Int))
	must(state.NewBroadcastMap(r.Store, "rules", codec.JSON[route](), codec.Int))
	r.restart()
	for part, err := range map[string]error{
		"its key":       errorOf(state.NewValue(r.Store, "key", codec.PairOf(codec.Int, is), codec.Int)),
		"its namespace": errorOf(state.NewEventTimers(r.Store, "namespace", state.Namespaced(codec.Int, is))),
		"its map key":   errorOf(state.NewMap(r.Store, "map key", codec.Int, is, codec.Int)),
		`"rules"`:       errorOf(state.NewBroadcastMap(r.Store, "rules", codec.JSON[reordered](), codec.Int)),
	} {
		fails(t, err, state.ErrIncompatible, part, `"To"`, `"From"`, "another name")
	}
}

var negativeZero = math.Copysign(0, -1)

// oneKey checks that a and b are one key wherever a key can be.
func oneKey[K any](t *testing.T, keys codec.Codec[K], a, b K) {
	t.Helper()
	r := newRig(t)
	scoped := state.Namespaced(codec.PairOf(codec.Int, keys), keys)
	in := func(k K) state.Scoped[codec.Pair[int, K], K] { return state.In(codec.Pair[int, K]{Second: k}, k) }
	plain, nested := must(state.NewValue(r.Store, "plain", keys, codec.Int)), must(state.NewMap(r.Store, "nested", scoped, keys, codec.Int))
	ok(t, errors.Join(plain.Set(a, 1), nested.Put(in(a), a, 2)))
	equal(t, got(plain.Get(b)), present(1))
	equal(t, got(nested.Get(in(b), b)), present(2))
	router := must(state.NewRouter(keys, 32768, 1))
	equal(t, must(router.KeyGroup(a)), must(router.KeyGroup(b)))
}

func TestEqualKeysAreOneKey(t *testing.T) {
	type key struct {
		At    time.Time
		Ratio float32
		Tags  []string
		Owner *string
	}
	now := time.Now()
	oneKey(t, codec.Float64, 0, negativeZero)
	oneKey(t, codec.Float32, float32(math.NaN()), -float32(math.NaN()))
	oneKey(t, codec.Struct[key](), key{now, 0, nil, new("a")}, key{now.In(time.FixedZone("", 3600)), float32(negativeZero), []string{}, new("a")})
}

func setKey[K any](r *rig, name string, keys codec.Codec[K], key K) error {
	v, err := state.NewValue(r.Store, name, keys, codec.Int)
	if err != nil {
		return err
	}
	return v.Set(key, 1)
}

func TestAKeyThatCouldBeConfusedIsRefused(t *testing.T) {
	type hidden struct{ Tenant, user string }
	type skipped struct {
		Tenant string
		User   string `cairn:"-"`
	}
	folded := codec.New("folded", func(dst []byte, s string) ([]byte, error) { return append(dst, strings.ToLower(s)...), nil }, codec.String.Decode)
	r, paris := newRig(t), time.Unix(0, 0).In(time.FixedZone("", 3600))
	for word, err := range map[string]error{
		`"user"`:    setKey(r, "a", codec.JSON[hidden](), hidden{user: "ana"}),
		`"User"`:    setKey(r, "b", codec.Struct[skipped](), skipped{}),
		`"\xff"`:    setKey(r, "c", codec.JSON[string](), "\xff"),
		"UTC":       setKey(r, "d", codec.JSON[[]time.Time](), []time.Time{paris}),
		"-0":        setKey(r, "e", codec.JSON[float64](), negativeZero),
		"zone":      setKey(r, "f", codec.Binary[time.Time]("time"), paris),
		`"Ana"`:     setKey(r, "g", folded, "Ana"),
		"protobuf":  setKey(r, "h", protocodec.Of[wrapperspb.StringValue](), wrapperspb.String("a")),
		"interface": setKey(r, "i", codec.Struct[struct{ ID any }](), struct{ ID any }{}),
	} {
		fails(t, err, nil, word)
	}
	ok(t, setKey(r, "g", folded, "ana"))
}

// storeAsVersion1 stores a key as the first release did: with no shape, and its bytes as they came.
func storeAsVersion1[K any](t *testing.T, r *rig, name string, keys codec.Codec[K], key K) {
	table := must(rawstate.Of(r.Store).Table(catalog.State{Name: name, Kind: catalog.Value, Key: keys.Name(), Values: []string{"json"}}))
	ok(t, table.Put(must(table.AppendKey(nil, must(keys.Append(nil, key)), nil)), []byte("\x00"+`{"From":"a","To":"b"}`)))
}

func TestStateWithoutShapesKeepsItsKeysAndGetsShapes(t *testing.T) {
	type visit struct {
		User string
		Day  time.Time
	}
	type reordered struct {
		Day  time.Time
		User string
	}
	r, key, values := newRig(t), visit{"ana", time.Unix(0, 0).In(time.FixedZone("", 3600))}, codec.JSON[route]()
	storeAsVersion1(t, r, "visits", codec.JSON[visit](), key)
	storeAsVersion1(t, r, "ratios", codec.Float64, negativeZero)
	r.restart()
	fails(t, errorOf(state.NewValue(r.Store, "visits", codec.JSON[reordered](), values)), state.ErrIncompatible, `{\"User\"`, "order")
	for range 2 {
		equal(t, got(must(state.NewValue(r.Store, "visits", codec.JSON[visit](), values)).Get(key)), present(route{"a", "b"}))
		equal(t, got(must(state.NewValue(r.Store, "ratios", codec.Float64, values)).Get(negativeZero)), present(route{"a", "b"}))
		r.restart()
	}
	fails(t, errorOf(state.NewValue(r.Store, "ratios", codec.Float64, codec.JSON[struct{ From int }]())), state.ErrIncompatible, `"From"`)
}
