package e2e

import (
	"compress/gzip"
	"embed"
	"io"
	"testing"
)

//go:embed testdata/*.gz
var expected embed.FS

// Aircraft returns the file that examples/flights must write for the bundled month.
func Aircraft(t testing.TB) string { return unzip(t, "testdata/aircraft.csv.gz") }

// Routes returns the lines, sorted, that examples/pipeline must write for the bundled month.
func Routes(t testing.TB) string { return unzip(t, "testdata/routes.csv.gz") }

// Windows returns the lines, sorted, that examples/delays must write to "windows" for the bundled month.
func Windows(t testing.TB) string { return unzip(t, "testdata/windows.csv.gz") }

// Alternatives returns those that it must write to "alternatives".
func Alternatives(t testing.TB) string { return unzip(t, "testdata/alternatives.csv.gz") }

func unzip(t testing.TB, name string) string {
	file, err := expected.Open(name)
	Check(t, err)
	defer file.Close()
	reader, err := gzip.NewReader(file)
	Check(t, err)
	content, err := io.ReadAll(reader)
	Check(t, err)
	return string(content)
}
