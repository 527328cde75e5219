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
	formatVersion = 2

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
	Type      string  `json:"type"`
	Version   integer `json:"version"`
	KeyGroups integer `json:"key_groups"`
	ID        integer `json:"checkpoint,omitzero"`
	Lineage   string  `json:"lineage,omitempty"`
	Time      instant `json:"time,omitzero"`
	Unaligned bool    `json:"unaligned,omitempty"`
}

type operatorLine struct {
	Type        string  `json:"type"`
	Operator    name    `json:"operator"`
	Parallelism integer `json:"parallelism"`
	// TaskLines lets an import notice that one is missing.
	TaskLines integer `json:"task_lines,omitzero"`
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

	KeyShape         string   `json:"key_shape,omitempty"`
	NamespaceShape   string   `json:"namespace_shape,omitempty"`
	MapKeyShape      string   `json:"map_key_shape,omitempty"`
	ValueShape       string   `json:"value_shape,omitempty"`
	OlderValueShapes []string `json:"older_value_shapes,omitempty"`
	VerbatimKeys     bool     `json:"verbatim_keys,omitempty"`
	// Entries is given for Cairn's own operator state, of which none may go missing.
	Entries *integer `json:"entries,omitempty"`

	TTLMillis        integer  `json:"ttl_millis,omitzero"`
	TTLClock         clock    `json:"ttl_clock,omitzero"`
	TTLRefreshOnRead bool     `json:"ttl_refresh_on_read,omitempty"`
	TTLSince         *integer `json:"ttl_since,omitempty"`
	TTLRevision      integer  `json:"ttl_revision,omitzero"`
}

type endLine struct {
	Type string `json:"type"`
	// KeyGroups repeats that of the header, so that an import notices an edit of it.
	KeyGroups integer `json:"key_groups,omitzero"`
}

// entryLine is only for reading; an export writes entries by hand, for speed.
type entryLine struct {
	Operator name     `json:"operator"`
	State    name     `json:"state"`
	Task     *integer `json:"task"`

	Key             json.RawMessage `json:"key"`
	KeyBase64       json.RawMessage `json:"key_base64"`
	KeyStored       json.RawMessage `json:"key_stored"`
	Namespace       json.RawMessage `json:"namespace"`
	NamespaceBase64 json.RawMessage `json:"namespace_base64"`
	NamespaceStored json.RawMessage `json:"namespace_stored"`
	MapKey          json.RawMessage `json:"map_key"`
	MapKeyBase64    json.RawMessage `json:"map_key_base64"`
	MapKeyStored    json.RawMessage `json:"map_key_stored"`
	Value           json.RawMessage `json:"value"`
	ValueBase64     json.RawMessage `json:"value_base64"`
	ValueStored     json.RawMessage `json:"value_stored"`

	At         *integer `json:"at"`
	Version    *integer `json:"version"`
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

// instant is read as the codec time is.
type instant struct{ time.Time }

func (t *instant) UnmarshalJSON(text []byte) error {
	parsed, err := builtin.ParseTime(text)
	t.Time = parsed.UTC()
	return err
}

// name is a string, or {"base64":"..."} if it is not UTF-8.
type name string

func (n name) MarshalJSON() ([]byte, error) { return builtin.AppendText(nil, []byte(n)), nil }

func (n *name) UnmarshalJSON(text []byte) error {
	parsed, err := builtin.ParseText(text)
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
	role := builtin.VerbatimKey
	if state.Types.CanonicalKeys {
		role = builtin.CanonicalKey
	}
	key := func(field, codec, shape string) part { return part{field, codec, builtin.Lookup(codec, shape, role)} }
	c := &codecs{
		key:       key("key", state.Key, state.Types.Key),
		namespace: key("namespace", state.Namespace, state.Types.Namespace),
		mapKey:    key("map_key", state.MapKey, state.Types.MapKey),
	}
	for version, codec := range state.Values {
		c.values = append(c.values, part{"value", codec, builtin.Lookup(codec, state.Types.Value(version), builtin.Value)})
	}
	return c
}
