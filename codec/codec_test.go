package codec_test

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"math"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/codec"
)

func encode[T any](t rapid.TB, c codec.Codec[T], value T) []byte {
	t.Helper()
	const before = "before"
	data, err := c.Append([]byte(before), value)
	if err != nil || !bytes.HasPrefix(data, []byte(before)) {
		t.Fatalf("%s: Append(%v) = %x, %v", c.Name(), value, data, err)
	}
	return data[len(before):]
}

func checkOrdered[T any](t *testing.T, c codec.Codec[T], values *rapid.Generator[T], compare func(a, b T) int) {
	t.Run(c.Name(), rapid.MakeCheck(func(t *rapid.T) {
		if !codec.PreservesOrder(c) {
			t.Fatal("it does not say that it preserves order")
		}
		a, b := values.Draw(t, "a"), values.Draw(t, "b")
		data := encode(t, c, a)
		if got, want := bytes.Compare(data, encode(t, c, b)), compare(a, b); got != want {
			t.Fatalf("the bytes compare as %d, the values as %d", got, want)
		}
		back, err := c.Decode(data)
		clear(data)
		if err != nil || compare(a, back) != 0 {
			t.Fatalf("decoded as %v, %v", back, err)
		}
	}))
}

func compareFloats[F float32 | float64](a, b F) int {
	sign := func(f F) float64 { return math.Copysign(1, float64(f)) }
	return cmp.Or(cmp.Compare(a, b), cmp.Compare(sign(a), sign(b)))
}

func checkPairs[A, B cmp.Ordered](t *testing.T, ca codec.Codec[A], as *rapid.Generator[A], cb codec.Codec[B], bs *rapid.Generator[B]) {
	pairs := rapid.Custom(func(t *rapid.T) codec.Pair[A, B] {
		return codec.Pair[A, B]{First: as.Draw(t, "first"), Second: bs.Draw(t, "second")}
	})
	checkOrdered(t, codec.PairOf(ca, cb), pairs, func(a, b codec.Pair[A, B]) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Second, b.Second))
	})
}

func TestBuiltInCodecsRoundTripInOrder(t *testing.T) {
	// Few letters, so that strings are often prefixes of one another.
	raw := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0, 0, 9, 0xFF}), 0, 20)
	texts := rapid.Map(raw, func(b []byte) string { return string(b) })
	times := rapid.Custom(func(t *rapid.T) time.Time {
		return time.Unix(rapid.Int64Range(-1<<40, 1<<40).Draw(t, "s"), rapid.Int64Range(0, 999_999_999).Draw(t, "ns"))
	})
	checkOrdered(t, codec.Int, rapid.Int(), cmp.Compare)
	checkOrdered(t, codec.Int8, rapid.Int8(), cmp.Compare)
	checkOrdered(t, codec.Int16, rapid.Int16(), cmp.Compare)
	checkOrdered(t, codec.Int32, rapid.Int32(), cmp.Compare)
	checkOrdered(t, codec.Int64, rapid.Int64(), cmp.Compare)
	checkOrdered(t, codec.Uint, rapid.Uint(), cmp.Compare)
	checkOrdered(t, codec.Uint8, rapid.Uint8(), cmp.Compare)
	checkOrdered(t, codec.Uint16, rapid.Uint16(), cmp.Compare)
	checkOrdered(t, codec.Uint32, rapid.Uint32(), cmp.Compare)
	checkOrdered(t, codec.Uint64, rapid.Uint64(), cmp.Compare)
	checkOrdered(t, codec.Float32, rapid.Float32(), compareFloats)
	checkOrdered(t, codec.Float64, rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.Inf(-1), math.Copysign(0, -1), 0, math.Inf(1)})), compareFloats)
	checkOrdered(t, codec.Bool, rapid.Bool(), func(a, b bool) int { return strings.Compare(strconv.FormatBool(a), strconv.FormatBool(b)) })
	checkOrdered(t, codec.String, texts, strings.Compare)
	checkOrdered(t, codec.Bytes, raw, bytes.Compare)
	checkOrdered(t, codec.Time, times, time.Time.Compare)
	checkPairs(t, codec.String, texts, codec.String, texts)
	checkPairs(t, codec.Int8, rapid.Int8Range(-1, 1), codec.Int64, rapid.Int64())
}

func checkBytes[T any](t *testing.T, c codec.Codec[T], name string, value T, want string) {
	t.Helper()
	data := encode(t, c, value)
	if got := hex.EncodeToString(data); c.Name() != name || got != want {
		t.Errorf("%q encodes %v as %s; want %q and %s", c.Name(), value, got, name, want)
	}
	if back, err := c.Decode(data); err != nil || !reflect.DeepEqual(back, value) {
		t.Errorf("%s decodes %s as %v, %v", name, want, back, err)
	}
}

func TestNamesAndBytesNeverChange(t *testing.T) {
	checkBytes(t, codec.Bool, "bool", true, "01")
	checkBytes(t, codec.Int8, "int8", -1, "7f")
	checkBytes(t, codec.Int16, "int16", 1, "8001")
	checkBytes(t, codec.Int32, "int32", -2, "7ffffffe")
	checkBytes(t, codec.Int64, "int64", 258, "8000000000000102")
	checkBytes(t, codec.Int, "int64", 258, "8000000000000102")
	checkBytes(t, codec.Uint16, "uint16", 258, "0102")
	checkBytes(t, codec.Uint, "uint64", 258, "0000000000000102")
	checkBytes(t, codec.Float32, "float32", -1, "407fffff")
	checkBytes(t, codec.Float64, "float64", 1, "bff0000000000000")
	checkBytes(t, codec.String, "string", "a\xff", "61ff")
	checkBytes(t, codec.Bytes, "bytes", []byte{0}, "00")
	checkBytes(t, codec.Time, "time", time.Unix(1, 2).UTC(), "800000000000000100000002")
	checkBytes(t, codec.Time, "time", time.Time{}, "7ffffff1886e090000000000")
	checkBytes(t, codec.PairOf(codec.Int8, codec.String), "pair(int8,string)", codec.Pair[int8, string]{First: 1, Second: "a"}, "8161")
	checkBytes(t, codec.PairOf(codec.String, codec.Bool), "pair(string,bool)", codec.Pair[string, bool]{First: "abcdefghi"},
		"616263646566676809"+"690000000000000001"+"00")
	checkBytes(t, codec.JSON[[]int](), "json", []int{1}, "5b315d")
	checkBytes(t, codec.Binary[netip.Addr]("address"), "binary(address)", netip.MustParseAddr("127.0.0.1"), "7f000001")
}

func TestFloatsKeepEveryBitOfANaN(t *testing.T) {
	const bits = 0xFFF8_0000_0000_0123
	back, err := codec.Float64.Decode(encode(t, codec.Float64, math.Float64frombits(bits)))
	if err != nil || math.Float64bits(back) != bits {
		t.Errorf("got %x, %v", math.Float64bits(back), err)
	}
}

func TestOrderIsNotClaimedWhereItIsLost(t *testing.T) {
	if json := codec.JSON[int](); codec.PreservesOrder(json) || codec.PreservesOrder(codec.PairOf(codec.Int, json)) {
		t.Error("JSON does not preserve order")
	}
}

func TestUpgradeReadsEveryVersion(t *testing.T) {
	errNegative := errors.New("negative")
	second := codec.Upgrade(codec.Int8, codec.Uint64, func(n int8) (uint64, error) {
		if n < 0 {
			return 0, errNegative
		}
		return uint64(n), nil
	})
	third := codec.Upgrade(second, codec.String, func(n uint64) (string, error) { return strconv.FormatUint(n, 10), nil }).(interface {
		codec.Codec[string]
		Versions() []string
		DecodeVersion(version int, data []byte) (string, error)
	})
	if got := strings.Join(third.Versions(), " "); got != "int8 uint64 string" {
		t.Errorf("the versions are %s", got)
	}
	for version, data := range [][]byte{encode(t, codec.Int8, 7), encode(t, second, 7), encode[string](t, third, "7")} {
		if got, err := third.DecodeVersion(version, data); got != "7" || err != nil {
			t.Errorf("version %d gives %q, %v", version, got, err)
		}
	}
	if _, err := third.DecodeVersion(0, encode(t, codec.Int8, -1)); !errors.Is(err, errNegative) {
		t.Errorf("a failed migration gives %v", err)
	}
	if _, err := third.DecodeVersion(3, nil); err == nil {
		t.Error("an unknown version was read")
	}
}

// checkCanonical fails if c accepts bytes that it would not write.
func checkCanonical[T any](t *testing.T, c codec.Codec[T], data []byte) {
	if value, err := c.Decode(data); err == nil && !bytes.Equal(encode(t, c, value), data) {
		t.Errorf("%s accepts %x, but writes %x", c.Name(), data, encode(t, c, value))
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"", "\x02", "12345678", "12345678\xff\xff\xff\xff", "abcdefgh\x09i\x00\x00\x00\x00\x00\x00\x00\x01rest", "abcdefgh\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkCanonical(t, codec.Bool, data)
		checkCanonical(t, codec.Int16, data)
		checkCanonical(t, codec.Int, data)
		checkCanonical(t, codec.Float64, data)
		checkCanonical(t, codec.Time, data)
		checkCanonical(t, codec.PairOf(codec.Int32, codec.Bytes), data)
		checkCanonical(t, codec.PairOf(codec.PairOf(codec.String, codec.Bool), codec.String), data)
		checkCanonical(t, codec.PairOf(codec.String, codec.String), data)
	})
}
