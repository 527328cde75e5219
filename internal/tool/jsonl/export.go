package jsonl

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/tool/builtin"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
)

const bufferSize = 256 << 10

// Export writes the named states of a copy, or all if none is named: first every
// description, then the entries, and last a line that shows that nothing is missing.
func Export(ctx context.Context, w io.Writer, c *workcopy.Copy, states []string) error {
	for _, state := range states {
		if !slices.ContainsFunc(c.Operators(), func(o *workcopy.Operator) bool { return o.State(state) != nil }) {
			return fmt.Errorf("no operator has a state %q", state)
		}
	}
	out := bufio.NewWriterSize(w, bufferSize)
	e := exporter{out: out, encoder: json.NewEncoder(out), wanted: states, states: map[*catalog.State]*exported{}}
	err := e.encoder.Encode(headerLine{
		Type: headerType, Version: formatVersion, KeyGroups: integer(c.KeyGroups()),
		ID: integer(c.ID), Lineage: string(c.Lineage), Time: instant{c.Time.UTC()}, Unaligned: c.Unaligned,
	})
	for _, step := range []func(*workcopy.Operator) error{
		e.describe,
		func(o *workcopy.Operator) error { return o.Scan(ctx, e.entry) },
	} {
		for _, o := range c.Operators() {
			if err == nil {
				err = step(o)
			}
		}
	}
	if err == nil {
		err = e.encoder.Encode(endLine{Type: endType, KeyGroups: integer(c.KeyGroups())})
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

type exporter struct {
	out     *bufio.Writer
	encoder *json.Encoder
	wanted  []string
	states  map[*catalog.State]*exported
	line    []byte
}

// exported is a state whose entries are wanted. Each of their lines begins with start.
type exported struct {
	*codecs
	start []byte
}

func (e *exporter) wants(state string) bool {
	return len(e.wanted) == 0 || slices.Contains(e.wanted, state)
}

func (e *exporter) describe(o *workcopy.Operator) error {
	operator, tasks := name(o.Name()), e.taskLines(o)
	if err := e.encoder.Encode(operatorLine{Type: operatorType, Operator: operator, Parallelism: integer(len(o.Tasks)), TaskLines: integer(len(tasks))}); err != nil {
		return err
	}
	for _, line := range tasks {
		if err := e.encoder.Encode(line); err != nil {
			return err
		}
	}
	for _, state := range o.States() {
		if !e.wants(state.Name) {
			continue
		}
		start, err := json.Marshal(struct {
			Operator name `json:"operator"`
			State    name `json:"state"`
		}{operator, name(state.Name)})
		if err != nil {
			return err
		}
		e.states[state] = &exported{codecs: codecsOf(state), start: start[:len(start)-1]}
		if err := e.encoder.Encode(describeState(o, state)); err != nil {
			return err
		}
	}
	return nil
}

func describeState(o *workcopy.Operator, s *catalog.State) stateLine {
	line := stateLine{
		Type: stateType, Operator: name(o.Name()), State: name(s.Name), Kind: string(s.Kind),
		KeyCodec: name(s.Key), NamespaceCodec: name(s.Namespace), MapKeyCodec: name(s.MapKey),
		KeyShape: s.Types.Key, NamespaceShape: s.Types.Namespace, MapKeyShape: s.Types.MapKey,
		VerbatimKeys: !s.Types.CanonicalKeys && (!oneForm(s.Key) || !oneForm(s.Namespace) || !oneForm(s.MapKey)),
		TTLMillis:    integer(s.TTL.Millis), TTLClock: clock(s.TTL.Clock), TTLRefreshOnRead: s.TTL.RefreshOnRead,
		TTLSince: (*integer)(s.Since), TTLRevision: integer(s.Revision),
	}
	for i, codec := range s.Values {
		if i > 0 {
			line.OlderValueCodecs = append(line.OlderValueCodecs, line.ValueCodec)
			line.OlderValueShapes = append(line.OlderValueShapes, line.ValueShape)
		}
		line.ValueCodec, line.ValueShape = name(codec), s.Types.Value(i)
	}
	if len(s.Types.Values) == 0 {
		line.OlderValueShapes = nil
	}
	if _, unkeyed := s.Kind.Mode(); unkeyed && s.Internal() {
		line.Entries = new(integer(o.Elements(s.Name)))
	}
	return line
}

// oneForm reports whether the keys of a codec are the same, canonical or verbatim.
func oneForm(codec string) bool {
	return codec == "" || builtin.Lookup(codec, "", builtin.VerbatimKey) != nil && !strings.Contains(codec, "float") && !strings.Contains(codec, "json")
}

func (e *exporter) entry(entry *workcopy.Entry) error {
	state := e.states[entry.State]
	if state == nil {
		return nil
	}
	line := append(e.line[:0], state.start...)
	if _, unkeyed := entry.State.Kind.Mode(); unkeyed {
		line = strconv.AppendInt(append(line, `,"task":`...), int64(entry.Task), 10)
	}
	line = state.key.append(line, entry.Key)
	line = state.namespace.append(line, entry.Namespace)
	line = state.mapKey.append(line, entry.MapKey)
	if len(state.values) == 0 {
		line = builtin.AppendInt(append(line, `,"at":`...), entry.At)
	} else {
		line = state.appendValue(line, entry.Header, entry.Value)
	}
	e.line = append(line, "}\n"...)
	_, err := e.out.Write(e.line)
	return err
}

func (c *codecs) appendValue(line []byte, header layout.Header, value []byte) []byte {
	line = c.values[header.Version].append(line, value)
	if int(header.Version) != len(c.values)-1 {
		line = strconv.AppendInt(append(line, `,"version":`...), int64(header.Version), 10)
	}
	if header.Clock != layout.NoClock {
		line = builtin.AppendInt(append(line, `,"stamp":`...), header.Timestamp)
	}
	if header.Clock == layout.EventTime {
		line = append(line, `,"stamp_clock":"event"`...)
	}
	return line
}

// append adds the part to a line: decoded if that loses nothing, and otherwise in base64.
// Where a tool that passes the line along might change its meaning, it has both.
func (p *part) append(line, data []byte) []byte {
	if p.codec == "" {
		return line
	}
	line = append(append(line, `,"`...), p.field...)
	start := len(line) + len(`":`)
	if shown, ok := p.builtin.AppendJSON(append(line, `":`...), data); ok && len(shown)-start <= maxShownSize {
		if p.builtin.Survives(shown[start:], data) {
			return shown
		}
		if len(shown)-start+base64.StdEncoding.EncodedLen(len(data)) <= maxShownSize {
			return builtin.AppendBase64(fmt.Appendf(shown, `,"%s_stored":`, p.field), data)
		}
	}
	return builtin.AppendBase64(append(line, `_base64":`...), data)
}
