package jsonl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/tool/builtin"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/statebackend"
)

func operatorName(given name) string { return cmp.Or(string(given), workcopy.StandaloneOperator) }

func (im *importer) addOperator(line *operatorLine) error {
	if err := im.start(0); err != nil {
		return err
	}
	if im.copy.Operator(operatorName(line.Operator)) != nil {
		return fmt.Errorf("operator %q may have one such line, before all its others", operatorName(line.Operator))
	}
	o, err := im.copy.Add(operatorName(line.Operator), int(line.Parallelism))
	if err == nil && line.TaskLines > 0 {
		im.counts = append(im.counts, func() error { return checkTaskLines(o, int(line.TaskLines)) })
	}
	return err
}

// operator adds one of a single task, if the name is new.
func (im *importer) operator(given name) (*workcopy.Operator, error) {
	if err := im.start(0); err != nil {
		return nil, err
	}
	if o := im.copy.Operator(operatorName(given)); o != nil {
		return o, nil
	}
	return im.copy.Add(operatorName(given), 1)
}

func (im *importer) declare(ctx context.Context, line *stateLine) error {
	state := catalog.State{
		Name: string(line.State), Kind: catalog.Kind(strings.ToLower(line.Kind)),
		Key: string(line.KeyCodec), Namespace: string(line.NamespaceCodec), MapKey: string(line.MapKeyCodec),
		TTL:   catalog.TTL{Millis: int64(line.TTLMillis), Clock: layout.Clock(line.TTLClock), RefreshOnRead: line.TTLRefreshOnRead},
		Since: (*int64)(line.TTLSince), Revision: uint64(line.TTLRevision),
		Types: catalog.Types{
			Key: line.KeyShape, Namespace: line.NamespaceShape, MapKey: line.MapKeyShape,
			CanonicalKeys: !line.VerbatimKeys && (im.header == nil || im.header.Version > 1),
		},
	}
	if state.TTL.Millis != 0 {
		state.TTL.Clock = cmp.Or(state.TTL.Clock, layout.ProcessingTime)
	}
	for version, older := range line.OlderValueShapes {
		state.Types.SetValue(version, older)
	}
	state.Types.SetValue(len(line.OlderValueCodecs), line.ValueShape)
	for _, older := range line.OlderValueCodecs {
		state.Values = append(state.Values, string(older))
	}
	if line.ValueCodec != "" {
		state.Values = append(state.Values, string(line.ValueCodec))
	}
	if err := checkFields(state.Kind, line); err != nil {
		return fmt.Errorf("state %q: %w", state.Name, err)
	}
	o, err := im.operator(line.Operator)
	if err != nil {
		return err
	}
	declared, err := o.Declare(ctx, state)
	if err != nil {
		return err
	}
	im.codecs[declared] = codecsOf(declared)
	if line.Entries != nil {
		im.counts = append(im.counts, func() error { return checkEntries(o, declared, int(*line.Entries)) })
	}
	return nil
}

// checkFields refuses a description that no declaration in Go could match.
func checkFields(kind catalog.Kind, line *stateLine) error {
	shape, keyed := kind.Shape()
	if _, unkeyed := kind.Mode(); !keyed && !unkeyed {
		return fmt.Errorf("the kind %.40q is none of value, list, map, reducing, aggregating, "+
			"event-timers, processing-timers, split-list (also for a cell), union-list and broadcast-map", line.Kind)
	}
	timers, maps := shape == statebackend.Queue, kind == catalog.Map || kind == catalog.BroadcastMap
	for _, field := range []struct {
		name                   string
		given, allowed, needed bool
	}{
		{"key_codec", line.KeyCodec != "", keyed, keyed},
		{"namespace_codec", line.NamespaceCodec != "", keyed, false},
		{"map_key_codec", line.MapKeyCodec != "", maps, maps},
		{"value_codec", line.ValueCodec != "", !timers, !timers},
		{"older_value_codecs", len(line.OlderValueCodecs) > 0, !timers, false},
		{"key_shape", line.KeyShape != "", keyed, false},
		{"namespace_shape", line.NamespaceShape != "", line.NamespaceCodec != "", false},
		{"map_key_shape", line.MapKeyShape != "", maps, false},
		{"ttl_millis", line.TTLMillis != 0, keyed && !timers, false},
	} {
		if field.given && !field.allowed {
			return fmt.Errorf("the kind %s has no %q", kind, field.name)
		} else if field.needed && !field.given {
			return fmt.Errorf("the kind %s needs a %q", kind, field.name)
		}
	}
	return nil
}

func (im *importer) insert(line *entryLine) error {
	if line.State == "" {
		return errors.New(`an entry needs a "state"`)
	}
	var o *workcopy.Operator
	if im.copy != nil {
		o = im.copy.Operator(operatorName(line.Operator))
	}
	if o == nil || o.State(string(line.State)) == nil {
		return fmt.Errorf(`operator %q has no state %q: a line of type "state" must declare it first`, operatorName(line.Operator), line.State)
	}
	e := &im.entry
	*e = workcopy.Entry{State: o.State(string(line.State)), Key: e.Key[:0], Namespace: e.Namespace[:0], MapKey: e.MapKey[:0], Value: rawstate.Reuse(e.Value)}
	if err := im.codecs[e.State].parse(line, e); err != nil {
		return fmt.Errorf("state %q: %w", e.State.Name, err)
	}
	switch _, keyed := e.State.Kind.Shape(); {
	case line.Task != nil && keyed:
		return fmt.Errorf(`state %q is keyed, so its key decides its "task"`, e.State.Name)
	case line.Task != nil:
		e.Task = int(*line.Task)
	case e.State.Kind == catalog.BroadcastMap:
		for ; e.Task < len(o.Tasks)-1; e.Task++ {
			if err := o.Insert(e); err != nil {
				return err
			}
		}
	}
	return o.Insert(e)
}

func (c *codecs) parse(line *entryLine, e *workcopy.Entry) error {
	value, timer := part{field: "value"}, len(c.values) == 0
	switch {
	case timer && line.At == nil:
		return errors.New(`a timer needs an "at"`)
	case timer && (line.Version != nil || line.Stamp != nil):
		return errors.New(`a timer has no "version" or "stamp"`)
	case line.Stamp == nil && line.StampClock != 0:
		return errors.New(`a "stamp_clock" needs a "stamp"`)
	case timer:
		e.At = int64(*line.At)
	case line.At != nil:
		return errors.New(`only a timer has an "at"`)
	default:
		version := *cmp.Or(line.Version, new(integer(len(c.values)-1)))
		if version < 0 || version >= integer(len(c.values)) {
			return fmt.Errorf("there is no version %d: its value codecs have versions 0 to %d", version, len(c.values)-1)
		}
		value, e.Header.Version = c.values[version], uint8(version)
	}
	if line.Stamp != nil {
		e.Header.Clock, e.Header.Timestamp = cmp.Or(layout.Clock(line.StampClock), layout.ProcessingTime), int64(*line.Stamp)
	}
	return cmp.Or(
		c.key.parse(&e.Key, line.Key, line.KeyBase64, line.KeyStored),
		c.namespace.parse(&e.Namespace, line.Namespace, line.NamespaceBase64, line.NamespaceStored),
		c.mapKey.parse(&e.MapKey, line.MapKey, line.MapKeyBase64, line.MapKeyStored),
		value.parse(&e.Value, line.Value, line.ValueBase64, line.ValueStored),
	)
}

// parse appends the part to dst, from whichever of its fields the line has.
func (p *part) parse(dst *[]byte, shown, raw, stored []byte) (err error) {
	switch {
	case p.codec == "" && (shown != nil || raw != nil):
		return fmt.Errorf("it was declared without a %s_codec, so its entries have no %q", p.field, p.field)
	case p.codec == "":
		return nil
	case shown == nil && raw == nil:
		return fmt.Errorf("the entry lacks its %q", p.field)
	case shown != nil && raw != nil:
		return fmt.Errorf(`give only one of %q and "%s_base64"`, p.field, p.field)
	case raw != nil:
		*dst, err = builtin.ParseBase64(*dst, raw)
	case p.builtin == nil:
		return fmt.Errorf(`the codec %q is not built in (the names of those are in lower case), so give the bytes as "%s_base64"`, p.codec, p.field)
	case stored != nil:
		if stored, err = builtin.ParseBase64(nil, stored); err == nil {
			*dst, err = p.builtin.ParseEdited(*dst, shown, stored)
		}
	default:
		*dst, err = p.builtin.Parse(*dst, shown)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.field, err)
	}
	return nil
}
