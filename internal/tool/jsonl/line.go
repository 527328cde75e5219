// Package jsonl writes the state of a job as JSON Lines, and reads it back without loss.
// docs/cli.md describes the lines.
package jsonl

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/tool/builtin"
)

const (
	formatVersion = 1

	// MaxLineSize limits a line. It has room for the largest value in base64.
	MaxLineSize = 128 << 20
	// maxShownSize is the longest JSON form of a value that an export uses.
	maxShownSize = 96 << 20
)

// The types of line. An entry has none.
const (
	headerType   = "cairn-export"
	operatorType = "operator"
	taskType     = "task"
	stateType    = "state"
	endType      = "end"
)

type headerLine struct {
	Type      string    `json:"type"`
	Version   int       `json:"version"`
	KeyGroups int       `json:"key_groups"`
	ID        integer   `json:"checkpoint,omitzero"`
	Lineage   string    `json:"lineage,omitempty"`
	Time      time.Time `json:"time,omitzero"`
	Unaligned bool      `json:"unaligned,omitempty"`
}

type operatorLine struct {
	Type        string `json:"type"`
	Operator    name   `json:"operator"`
	Parallelism int    `json:"parallelism"`
}

type stateLine struct {
	Type           string `json:"type"`
	Operator       name   `json:"operator"`
	State          name   `json:"state"`
	Kind           string `json:"kind"`
	KeyCodec       name   `json:"key_codec,omitempty"`
	NamespaceCodec name   `json:"namespace_codec,omitempty"`
	MapKeyCodec    name   `json:"map_key_codec,omitempty"`
	ValueCodec     name   `json:"value_codec,omitempty"`
	// OlderValueCodecs are the versions before ValueCodec, oldest first.
	OlderValueCodecs []name `json:"older_value_codecs,omitempty"`

	TTLMillis        integer  `json:"ttl_millis,omitzero"`
	TTLClock         clock    `json:"ttl_clock,omitzero"`
	TTLRefreshOnRead bool     `json:"ttl_refresh_on_read,omitempty"`
	TTLSince         *integer `json:"ttl_since,omitempty"`
	TTLRevision      uint64   `json:"ttl_revision,omitempty"`
}

type endLine struct {
	Type string `json:"type"`
}

// entryLine is only for reading; an export writes entries by hand, for speed.
type entryLine struct {
	Operator name `json:"operator"`
	State    name `json:"state"`
	Task     *int `json:"task"`

	Key             json.RawMessage `json:"key"`
	KeyBase64       json.RawMessage `json:"key_base64"`
	Namespace       json.RawMessage `json:"namespace"`
	NamespaceBase64 json.RawMessage `json:"namespace_base64"`
	MapKey          json.RawMessage `json:"map_key"`
	MapKeyBase64    json.RawMessage `json:"map_key_base64"`
	Value           json.RawMessage `json:"value"`
	ValueBase64     json.RawMessage `json:"value_base64"`

	At         *integer `json:"at"`
	Version    *int     `json:"version"`
	Stamp      *integer `json:"stamp"`
	StampClock clock    `json:"stamp_clock"`
}

// integer is quoted if it is so large that some JSON readers would round it.
type integer int64

func (n integer) MarshalJSON() ([]byte, error) { return builtin.AppendInt(nil, int64(n)), nil }

func (n *integer) UnmarshalJSON(text []byte) error {
	parsed, err := builtin.ParseInt(text, 64)
	*n = integer(parsed)
	return err
}

// name is a string, or {"base64":"..."} if it is not UTF-8.
type name string

var stringCodec = builtin.Lookup("string")

func (n name) MarshalJSON() ([]byte, error) {
	if text, ok := stringCodec.AppendJSON(nil, []byte(n)); ok {
		return text, nil
	}
	return append(builtin.AppendBase64([]byte(`{"base64":`), []byte(n)), '}'), nil
}

func (n *name) UnmarshalJSON(text []byte) error {
	parsed, err := stringCodec.Parse(nil, text)
	var raw struct{ Base64 []byte }
	if err != nil && json.Unmarshal(text, &raw) == nil && raw.Base64 != nil {
		parsed, err = raw.Base64, nil
	}
	if err == nil && len(parsed) == 0 {
		err = errors.New("a name is empty")
	}
	*n = name(parsed)
	return err
}

type clock layout.Clock

func (c clock) MarshalText() ([]byte, error) {
	if layout.Clock(c) == layout.EventTime {
		return []byte("event"), nil
	}
	return []byte("processing"), nil
}

func (c *clock) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "processing":
		*c = clock(layout.ProcessingTime)
	case "event":
		*c = clock(layout.EventTime)
	default:
		return fmt.Errorf(`a clock is "processing" or "event", not %.40q`, text)
	}
	return nil
}

// part is the codec of a key, a namespace, a map key or one version of the values.
type part struct {
	// field is its name in a line. codec is empty if the state has no such part.
	field, codec string
	// builtin is nil for a codec of the user's.
	builtin *builtin.Codec
}

// codecs has all the parts of a state.
type codecs struct {
	key, namespace, mapKey part
	values                 []part
}

func codecsOf(state *catalog.State) *codecs {
	partOf := func(field, codec string) part { return part{field, codec, builtin.Lookup(codec)} }
	c := &codecs{key: partOf("key", state.Key), namespace: partOf("namespace", state.Namespace), mapKey: partOf("map_key", state.MapKey)}
	for _, codec := range state.Values {
		c.values = append(c.values, partOf("value", codec))
	}
	return c
}
