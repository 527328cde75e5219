package codec_test

import (
	"fmt"
	"time"

	"github.com/cairn-state/cairn/codec"
)

func ExampleStruct() {
	type Before struct {
		Owner   string
		Balance int32
	}
	type After struct {
		Cents int64 `cairn:"Balance"`
		Owner string
		Tags  []string
	}
	data, _ := codec.Struct[Before]().Append(nil, Before{Owner: "ana", Balance: 500})
	fmt.Println(codec.Struct[After]().Decode(data))
	// Output: {500 ana []} <nil>
}

func ExampleNew() {
	durations := codec.New("duration",
		func(dst []byte, d time.Duration) ([]byte, error) { return append(dst, d.String()...), nil },
		func(data []byte) (time.Duration, error) { return time.ParseDuration(string(data)) })

	data, _ := durations.Append(nil, 90*time.Second)
	fmt.Println(durations.Decode(data))
	// Output: 1m30s <nil>
}

func ExamplePairOf() {
	routes := codec.PairOf(codec.String, codec.Int64)
	fmt.Println(routes.Name(), codec.PreservesOrder(routes))
	// Output: pair(string,int64) true
}

func ExampleUpgrade() {
	type Total struct {
		Cents    int64
		Currency string
	}
	// The state used to be declared with codec.Int64.
	totals := codec.Upgrade(codec.Int64, codec.Struct[Total](), func(cents int64) (Total, error) {
		return Total{Cents: cents, Currency: "USD"}, nil
	})

	// Declare the state with totals from now on. It reads both encodings, and writes the last.
	data, _ := totals.Append(nil, Total{Cents: 250, Currency: "EUR"})
	fmt.Println(totals.Decode(data))
	// Output: {250 EUR} <nil>
}
