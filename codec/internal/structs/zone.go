package structs

import (
	"strings"
	"sync"
	"time"

	"github.com/cairn-state/cairn/internal/format/tagged"
)

// instantOf keeps the zone, except in a key.
func instantOf(t time.Time, key bool) tagged.Instant {
	instant := tagged.Instant{UTC: t}
	if location := t.Location(); !key && location != time.UTC {
		instant.Zoned = true
		if _, instant.Offset = t.Zone(); location != time.Local {
			instant.Zone = location.String()
		}
	}
	return instant
}

// timeOf gives the stored offset even where this machine has other rules for the zone, or none.
func timeOf(instant tagged.Instant) time.Time {
	if !instant.Zoned {
		return instant.UTC
	}
	if location := locationOf(instant.Zone); location != nil {
		t := instant.UTC.In(location)
		if _, offset := t.Zone(); offset == instant.Offset {
			return t
		}
	}
	return instant.UTC.In(time.FixedZone(instant.Zone, instant.Offset))
}

// locations saves reading the zone database for each value. It has nil for a name that is not there.
var locations = struct {
	sync.RWMutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{}}

// The zone database is well within these.
const maxLocations, maxLocationName = 2048, 64

func locationOf(name string) *time.Location {
	if name == "" {
		return time.Local
	}
	// A name in capitals, such as CET, is how a fixed zone is usually called.
	if len(name) > maxLocationName || !strings.ContainsAny(name, "/abcdefghijklmnopqrstuvwxyz") {
		return nil
	}
	locations.RLock()
	location, known := locations.byName[name]
	locations.RUnlock()
	if known {
		return location
	}
	location, _ = time.LoadLocation(name)
	locations.Lock()
	defer locations.Unlock()
	if len(locations.byName) == maxLocations {
		clear(locations.byName)
	}
	locations.byName[strings.Clone(name)] = location
	return location
}
