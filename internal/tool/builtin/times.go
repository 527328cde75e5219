package builtin

import (
	"strings"
	"time"

	"github.com/cairn-state/cairn/internal/format/tagged"
)

func showTime(dst []byte, t time.Time) []byte {
	return append(t.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
}

const (
	clockLayout = "2006-01-02T15:04:05.999999999"
	// localUTC is the offset of a local time that agrees with UTC, since +00:00 is how many tools write UTC itself.
	localUTC = "-00:00"
)

// ParseTime reads a string in RFC 3339, or with a zone as strftime and databases write it.
func ParseTime(text []byte) (time.Time, error) {
	instant, err := parseInstant(text)
	return instant.UTC.In(time.FixedZone("", instant.Offset)), err
}

// parseInstant also takes the name of a zone, in brackets at the end as RFC 9557 has it.
func parseInstant(text []byte) (tagged.Instant, error) {
	word, _ := parseString(nil, text)
	clock, zone, named := strings.Cut(string(word), "[")
	zone, closed := strings.CutSuffix(zone, "]")
	// Databases and data frames write a space for the T, as RFC 3339 allows.
	clock = strings.ToUpper(strings.Replace(clock, " ", "T", 1))
	for _, layout := range []string{"Z07:00", "Z0700", "Z07", "Z07:00:00", " Z0700", " Z07:00"} {
		if t, err := time.Parse(clockLayout+layout, clock); err == nil && named == closed {
			_, offset := t.Zone()
			return tagged.Instant{UTC: t.UTC(), Zoned: named || offset != 0 || strings.HasSuffix(clock, localUTC), Offset: offset, Zone: zone}, nil
		}
	}
	return tagged.Instant{}, expected(`a time with its zone, such as "2024-05-01T12:00:00Z"`, text)
}

// showInstant reports false for a time that parseInstant would not give back.
func showInstant(dst []byte, instant tagged.Instant) ([]byte, bool) {
	layout := "Z07:00"
	if instant.Offset%60 != 0 {
		layout = "-07:00:00"
	}
	word := instant.UTC.In(time.FixedZone("", instant.Offset)).Format(clockLayout + layout)
	if instant.Zone != "" {
		word += "[" + instant.Zone + "]"
	} else if instant.Zoned && instant.Offset == 0 {
		word = strings.TrimSuffix(word, "Z") + localUTC
	}
	out := AppendString(dst, []byte(word))
	again, err := parseInstant(out[len(dst):])
	return out, err == nil && again == instant
}
