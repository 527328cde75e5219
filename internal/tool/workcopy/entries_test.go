package workcopy

import (
	"testing"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

var kinds = []catalog.Kind{catalog.Value, catalog.List, catalog.Map, catalog.EventTimers, catalog.SplitList, catalog.BroadcastMap}

// FuzzEntry gives a state of each kind any stored bytes. An export relies on what is accepted.
func FuzzEntry(f *testing.F) {
	row := statebackend.AppendKey(nil, 0, 0, []byte("key"), []byte("window"))[bytekey.HeaderSize:]
	value := append(layout.AppendHeader(nil, layout.Header{Version: 1, Clock: layout.EventTime, Timestamp: 5}), "value"...)
	f.Add(row, value)
	f.Add(row, layout.AppendHeader(nil, layout.Header{Version: 2}))
	f.Add(layout.AppendMapKey(row[:len(row):len(row)], []byte("more than one piece")), layout.AppendBroadcast(nil, []byte("rule"), value))
	f.Add(layout.AppendTimer(nil, -5, []byte("key"), nil), []byte{})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		for _, kind := range kinds {
			e := Entry{State: &catalog.State{Name: "s", Kind: kind, Values: []string{"old", "new"}}}
			var ok bool
			if id, keyed := e.State.ID(); keyed {
				ok = e.parseKeyed(append(statebackend.AppendHeader(nil, 0, id), key...), value)
			} else {
				ok = e.parseElement(value)
			}
			if ok && int(e.Header.Version) >= len(e.State.Values) {
				t.Errorf("a %s has version %d, for which there is no codec", kind, e.Header.Version)
			}
			if ok && len(e.Key)+len(e.Namespace)+len(e.MapKey)+len(e.Value) > len(key)+len(value) {
				t.Errorf("the parts of a %s are larger than what is stored", kind)
			}
		}
	})
}
