package builtin

import (
	"fmt"
	"strings"
	"time"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// JSONTypes gives the Go type of each part of a state whose codec is json. An unknown one is shown as T.
type JSONTypes struct{ Key, Namespace, MapKey, Value string }

// constructors has the function of package state for each kind, and the argument that it adds.
var constructors = map[catalog.Kind]struct{ function, extra string }{
	catalog.Value:            {"NewValue", ""},
	catalog.List:             {"NewList", ""},
	catalog.Map:              {"NewMap", ""},
	catalog.Reducing:         {"NewReducing", "reduce"},
	catalog.Aggregating:      {"NewAggregating", "aggregator"},
	catalog.EventTimers:      {"NewEventTimers", ""},
	catalog.ProcessingTimers: {"NewProcessingTimers", ""},
	catalog.SplitList:        {"NewSplitList", ""},
	catalog.UnionList:        {"NewUnionList", ""},
	catalog.BroadcastMap:     {"NewBroadcastMap", ""},
}

// Declaration returns the Go call that opens a state, with any further arguments at its end.
func Declaration(s *catalog.State, types JSONTypes, further ...string) string {
	arguments := []string{"store", fmt.Sprintf("%q", s.Name)}
	if s.Namespace != "" {
		arguments = append(arguments, fmt.Sprintf("state.Namespaced(%s, %s)", goCode(s.Key, s.Types.Key, types.Key), goCode(s.Namespace, s.Types.Namespace, types.Namespace)))
	} else if s.Key != "" {
		arguments = append(arguments, goCode(s.Key, s.Types.Key, types.Key))
	}
	if s.MapKey != "" {
		arguments = append(arguments, goCode(s.MapKey, s.Types.MapKey, types.MapKey))
	}
	if len(s.Values) > 0 {
		values := goCode(s.Values[0], s.Types.Value(0), types.Value)
		for i, next := range s.Values[1:] {
			values = fmt.Sprintf("codec.Upgrade(%s, %s, migrate)", values, goCode(next, s.Types.Value(i+1), types.Value))
		}
		arguments = append(arguments, values)
	}
	constructor := constructors[s.Kind]
	if constructor.extra != "" {
		arguments = append(arguments, constructor.extra)
	}
	if s.TTL != (catalog.TTL{}) {
		arguments = append(arguments, ttlCode(s.TTL))
	}
	return fmt.Sprintf("state.%s(%s)", constructor.function, strings.Join(append(arguments, further...), ", "))
}

func goCode(name, shape, jsonType string) string {
	switch c := Lookup(name, shape, Value); {
	case c == nil:
		return fmt.Sprintf("yourCodec(%q)", name)
	case name == "json" && jsonType != "":
		return "codec.JSON[" + jsonType + "]()"
	default:
		return c.goCode
	}
}

func ttlCode(ttl catalog.TTL) string {
	count, unit := ttl.Millis, "Millisecond"
	for _, larger := range []struct {
		name string
		span time.Duration
	}{{"Second", time.Second}, {"Minute", time.Minute}, {"Hour", time.Hour}} {
		if ttl.Millis%larger.span.Milliseconds() == 0 {
			count, unit = ttl.Millis/larger.span.Milliseconds(), larger.name
		}
	}
	code := fmt.Sprintf("state.TTL{After: %d * time.%s", count, unit)
	if ttl.RefreshOnRead {
		code += ", RefreshOnRead: true"
	}
	if ttl.Clock == layout.EventTime {
		code += ", EventTime: true"
	}
	return code + "}"
}
