package flightdata

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	header = "time,carrier,tailnum,origin,dest,delay,distance\n"
	left   = "2013-01-01T10:15:00Z,UA,N14228,EWR,IAH,-2,1400\n"
	stayed = "2013-01-01T10:29:00Z,UA,,LGA,IAH,,1416\n"
)

func readAll(t *testing.T, name, content string) (flights []Flight, err error) {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	for flight, err := range Read(path) {
		if err != nil {
			return flights, err
		}
		flight.Line = 0
		flights = append(flights, flight)
	}
	return flights, nil
}

func TestBundledMonthIsWholeAndInTimeOrder(t *testing.T) {
	var rows int
	var last time.Time
	for flight, err := range Read("") {
		if err != nil || flight.Time.Before(last) {
			t.Fatalf("after %v: %+v, %v", last, flight, err)
		}
		rows, last = rows+1, flight.Time
	}
	if rows != BundledRows {
		t.Errorf("%d rows, want %d", rows, BundledRows)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []Flight{
		{Time: time.Date(2013, 1, 1, 10, 15, 0, 0, time.UTC), Tail: "N14228", Origin: "EWR", Dest: "IAH", Delay: -2, Miles: 1400},
		{Time: time.Date(2013, 1, 1, 10, 29, 0, 0, time.UTC), Origin: "LGA", Dest: "IAH", Cancelled: true, Miles: 1416},
	}
	clean := header + left + stayed
	for name, content := range map[string]string{
		"clean":       clean,
		"CRLF":        strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":         "\ufeff" + clean,
		"blank rows":  "\n" + header + " \n" + left + ",,,,,,\n" + stayed + "\n",
		"header case": strings.ToUpper(header) + left + stayed,
		"code case":   strings.NewReplacer("EWR", "ewr", "IAH", "Iah").Replace(clean),
		"spaces":      strings.ReplaceAll(clean, ",", " , "),
		"other zone":  strings.Replace(clean, "10:15:00Z", "05:15:00-05:00", 1),
		"data frame":  strings.NewReplacer("T10", " 10", "Z", "+00:00", "-2", "-2.0").Replace(clean),
		"other order": "distance,delay,dest,origin,tailnum,time\n1400,-2,IAH,EWR,N14228,2013-01-01T10:15:00Z\n1416,,IAH,LGA,,2013-01-01T10:29:00Z",
	} {
		if got, err := readAll(t, "in.csv", content); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"in.csv", "", "no header"},
		{"in.csv", strings.ReplaceAll(header, ",", ";"), `line 1: no column is named "time"`},
		{"in.csv", "delay," + header, `two columns are named "delay"`},
		{"in.csv", header + left + "\n" + strings.Replace(left, "-2", "soon", 1), `line 4, column 6 (delay): "soon"`},
		{"in.csv", header + strings.Replace(left, "1400", "-1", 1), "line 2, column 7 (distance)"},
		{"in.csv", header + strings.Replace(left, "Z", "", 1), "line 2, column 1 (time)"},
		{"in.csv", header + left[:30], "line 2, column 4: the row has 3 cells"},
		{"in.csv", header + `a"b`, "line 2, column 2"},
		{"in.csv", strings.ReplaceAll(header+left, "\n", "\r"), "CR alone"},
		{"in.csv", string(bundled), `must end in ".gz"`},
		{"in.csv.gz", header, "not a gzip file"},
		{"in.csv.gz", string(bundled[:len(bundled)/2]), "unexpected EOF"},
	} {
		if _, err := readAll(t, c.name, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(header + left + stayed)
	f.Fuzz(func(t *testing.T, content string) {
		_ = parse(strings.NewReader(content), func(flight Flight) bool {
			if flight.Line < 2 || flight.Origin == "" || flight.Miles < 0 || flight.Cancelled && flight.Delay != 0 {
				t.Errorf("accepted %+v", flight)
			}
			return true
		})
	})
}
