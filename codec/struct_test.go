package codec_test

import (
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/cairn-state/cairn/codec"
)

type profile struct {
	Name, Country, LastPage string
	Visits, LastSeen        int64
	Spent                   float64
}

var ana = profile{"user-1234567", "PT", "/products/4711", 42, 1_700_000_000_000, 1234.5}

type tree struct {
	Label    string
	Children []*tree
	ByName   map[string]tree
}

// stamped gets MarshalBinary from its time, which would store nothing else.
type stamped struct {
	time.Time
	Note string
}

type everything struct {
	profile
	small   int8
	Big     uint64
	Wave    complex128
	Blob    []byte
	Empty   []int
	ID      [4]byte
	Grid    [2][2]float32
	Twice   **int
	Times   []time.Time
	Stamped stamped
	Address netip.Addr
	Link    *url.URL
	Amounts map[string]big.Int
	Tree    tree
}

func sample() everything {
	paris, _ := time.LoadLocation("Europe/Paris")
	at := time.Unix(1_700_000_000, 5)
	return everything{
		profile: ana, small: -128, Big: math.MaxUint64, Wave: 1 - 2i, Blob: []byte{0, 1, 2, 255}, Empty: []int{},
		ID: [4]byte{1, 0, 0, 9}, Grid: [2][2]float32{{1, -2}, {0.1, 4}}, Twice: new(*int),
		Times:   []time.Time{{}, at, at.UTC(), at.In(paris), at.In(time.FixedZone("CET", 3600))},
		Stamped: stamped{at.UTC(), "kept"}, Address: netip.MustParseAddr("2001:db8::1"),
		Link: &url.URL{Scheme: "https", Host: "example.com"}, Amounts: map[string]big.Int{"eth": *big.NewInt(7), "none": {}},
		Tree: tree{Label: "\xff\x00", Children: []*tree{nil, {Label: "leaf"}}, ByName: map[string]tree{"a": {}, "b": {}}},
	}
}

func TestStructKeepsEverything(t *testing.T) {
	c, want := codec.Struct[everything](), sample()
	data, err := c.Append(nil, want)
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.Decode(data)
	for i := range data {
		if _, err := c.Decode(data[:i]); err == nil {
			t.Errorf("the first %d of %d bytes decode", i, len(data))
		}
	}
	clear(data)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAFlatStructAllocatesOnlyForItsStrings(t *testing.T) {
	c, data := codec.Struct[profile](), make([]byte, 0, 100)
	var got profile
	allocations := testing.AllocsPerRun(10, func() {
		data, _ = c.Append(data[:0], ana)
		got, _ = c.Decode(data)
	})
	for _, bad := range [][]byte{nil, append(data, 0), data[:len(data)-1]} {
		if _, err := c.Decode(bad); err == nil {
			t.Errorf("%x decodes", bad)
		}
	}
	if clear(data); allocations != 1 || got != ana {
		t.Errorf("got %+v with %v allocations", got, allocations)
	}
}

func refusal[T any](c codec.Codec[T], value T) string {
	if _, err := c.Append(nil, value); err != nil {
		return err.Error()
	}
	return "accepted"
}

func structRefusal[T any](value T) string { return refusal(codec.Struct[T](), value) }

func TestStructRefusesWhatItCannotKeep(t *testing.T) {
	ring := &tree{}
	ring.Children = []*tree{ring, ring}
	doubling := &tree{Label: strings.Repeat("x", 1<<16)}
	for range 60 {
		doubling = &tree{Children: []*tree{doubling, doubling}}
	}
	type twins struct {
		A int
		B int `cairn:"A"`
	}
	type mistyped struct {
		A int `cairn:",old"`
	}
	for want, got := range map[string]string{
		`"In.ID": a interface {}`: structRefusal(struct{ In struct{ ID any } }{}),
		`"F": a func()`:           structRefusal(struct{ F func() }{}),
		"sync.Mutex":              structRefusal(struct{ mu *sync.Mutex }{}),
		"hold pointers":           structRefusal(map[[1]*int]bool{}),
		"same ID":                 structRefusal(twins{}),
		`option "old"`:            structRefusal(mistyped{}),
		"levels deep":             structRefusal(ring),
		"takes more than":         structRefusal(doubling),
		"read back as one":        structRefusal(map[float64]int{math.NaN(): 1, math.NaN(): 2}),
	} {
		if !strings.Contains(got, want) || len(got) > 300 {
			t.Errorf("got %.400q, want %q in it", got, want)
		}
	}
}

func FuzzStructDecode(f *testing.F) {
	c, profiles := codec.Struct[everything](), codec.Struct[profile]()
	seed, _ := c.Append(nil, sample())
	f.Add(seed)
	flat, _ := profiles.Append(nil, ana)
	f.Add(flat)
	f.Add([]byte("\x0a\x19abc" + strings.Repeat("\x08", 50_000)))
	f.Add([]byte("\x0a\xfb\x7f\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = profiles.Decode(data) // it must not panic
		value, err := c.Decode(data)
		if err != nil {
			return
		}
		if again, err := c.Append(nil, value); err == nil {
			if _, err := c.Decode(again); err != nil {
				t.Errorf("what was written cannot be read: %v", err)
			}
		}
	})
}

func BenchmarkProfile(b *testing.B) {
	for _, c := range []codec.Codec[profile]{codec.Struct[profile](), codec.JSON[profile]()} {
		b.Run(c.Name(), func(b *testing.B) {
			b.ReportAllocs()
			var data []byte
			for b.Loop() {
				data, _ = c.Append(data[:0], ana)
				if got, err := c.Decode(data); err != nil || got.Visits != ana.Visits {
					b.Fatal(got, err)
				}
			}
			b.ReportMetric(float64(len(data)), "bytes")
		})
	}
}
