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
		"clean":          clean,
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":            "\ufeff" + clean,
		"blank rows":     "\n" + header + " \n" + left + ",,,,,,\n" + stayed + "\n",
		"header case":    strings.ToUpper(header) + left + stayed,
		"code case":      strings.NewReplacer("EWR", "ewr", "IAH", "Iah").Replace(clean),
		"spaces":         strings.ReplaceAll(clean, ",", " , "),
		"other zone":     strings.Replace(clean, "10:15:00Z", "05:15:00-05:00", 1),
		"data frame":     strings.NewReplacer("T10", " 10", "Z", "+00:00", "-2", "-2.0").Replace(clean),
		"CR":             strings.ReplaceAll(clean, "\n", "\r"),
		"semicolons":     strings.ReplaceAll(clean, ",", ";"),
		"tabs":           strings.ReplaceAll(clean, ",", "\t"),
		"sep line":       "sep=~\r\n" + strings.ReplaceAll(clean, ",", "~"),
		"title":          "The \"Big Apple; time, delay\n,,\n" + clean,
		"empty column":   strings.ReplaceAll(header, "\n", ",\n") + left + strings.ReplaceAll(stayed, "\n", ",,\n"),
		"tail case":      strings.Replace(clean, "N14228", "n14228\u200b", 1),
		"NA":             strings.ReplaceAll(clean, ",,", ",NA,"),
		"NULL":           strings.ReplaceAll(clean, ",,", ",null,"),
		"decimals":       strings.NewReplacer("-2", "-2.00", "1400", `"1,400"`, "1416", "1.416E+03").Replace(clean),
		"decimal commas": strings.NewReplacer(",", ";", "-2", "−2,00", "1400", "1.400,0", "1416", "1\u00a0416").Replace(clean),
		"short offsets":  strings.NewReplacer("T10:15:00Z", " 10:15:00+00", "10:29:00Z", "15:59:00.000+0530").Replace(clean),
		"named zone":     strings.NewReplacer("T10", " 10", ":00Z", " UTC").Replace(clean),
		"other order":    "distance,delay,dest,origin,tailnum,time\n1400,-2,IAH,EWR,N14228,2013-01-01T10:15:00Z\n1416,,IAH,LGA,,2013-01-01T10:29:00Z",
	} {
		if got, err := readAll(t, "in.csv", content); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"in.csv", "", "no header"},
		{"in.csv", "Flights\n" + strings.Replace(header, "dest", "to", 1) + left, `line 2: no column is named "dest"`},
		{"in.csv", left, `line 1: no column is named "time"`},
		{"in.csv", "delay," + header, `two columns are named "delay"`},
		{"in.csv", header + left + "\n" + strings.Replace(left, "-2", "soon", 1), `line 4, column 6 (delay): "soon"`},
		{"in.csv", header + strings.Replace(left, "1400", "-1", 1), "line 2, column 7 (distance)"},
		{"in.csv", header + strings.Replace(left, "Z", "", 1), `line 2, column 1 (time): "2013-01-01T10:15:00" has no time zone`},
		{"in.csv", header + strings.Replace(left, "2013-01-01T", "01/02/2013 ", 1), "with the year first"},
		{"in.csv", header + strings.Replace(left, "01-01T", "02-30 ", 1), "out of range"},
		{"in.csv", header + strings.Replace(left, "-2", "2.5", 1), `"2.5" is not a whole number`},
		{"in.csv", header + strings.Replace(left, "-2", "1e10", 1), "too large"},
		{"in.csv", header + strings.Replace(left, "EWR", "NA", 1), `(origin): "NA" is not an airport`},
		{"in.csv", strings.NewReplacer(",", ";", "1400", "1.000").Replace(header + left), `"1.000" is ambiguous`},
		{"in.csv", header + strings.Replace(left, "1400", "1,400", 1), "line 2, column 8: the row has 8 cells"},
		{"in.csv", "Title\r" + header + left + strings.Replace(left, "EWR", "K\xf6ln", 1), "line 4 is not UTF-8"},
		{"in.csv", header + `"` + strings.Repeat(left, 30_000), "is a quote left open"},
		{"in.csv", header + left[:30], "line 2, column 4: the row has 3 cells"},
		{"in.csv", "Title\n" + header + `a"b`, "line 3, column 2"},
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
