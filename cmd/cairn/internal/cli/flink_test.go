package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"go/parser"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/internal/testkit/specimen"
)

func fixture(name string) string { return filepath.Join("..", "flink", "testdata", name, "savepoint") }

func uidFlags(name string) (flags []string) {
	var settings struct {
		IDs map[string]string `json:"operator_ids"`
	}
	specimen.Do(json.Unmarshal(must(os.ReadFile(filepath.Join(fixture(name), "..", "fixture.json"))), &settings))
	for uid := range settings.IDs {
		flags = append(flags, "--uid", uid)
	}
	return flags
}

// sortedLines evens out the order of lines and members, and the escapes.
func sortedLines(data []byte) (lines []string) {
	for line := range bytes.Lines(data) {
		var object map[string]any
		specimen.Do(json.Unmarshal(line, &object))
		lines = append(lines, string(must(json.Marshal(object))))
	}
	return slices.Sorted(slices.Values(lines))
}

func TestEveryCanonicalFixtureDumpsAndImports(t *testing.T) {
	for name, flags := range map[string][]string{
		"v1.20-hashmap-p3-snappy-mixed": nil, "v1.20-rocksdb-p1-files": nil, "v2.2-hashmap-p1-inline": nil, "v2.2-rocksdb-p3-snappy-files": nil,
		"v2.2-extra-types": {"--raw", "custom-value", "--raw", "more-types/pojo-subclass"}, "v2.2-kryo": {"--raw", "kryo-value"},
	} {
		t.Run(name, func(t *testing.T) {
			compressed := must(os.ReadFile(filepath.Join(fixture(name), "..", "expected.jsonl.gz")))
			want := sortedLines(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(compressed))))))
			dumped := run(t, exitOK, slices.Concat([]string{"flink", "dump", fixture(name)}, uidFlags(name))...)
			if !slices.Equal(sortedLines([]byte(dumped.stdout)), want) || dumped.stderr != "" {
				t.Errorf("the dump differs from what the job wrote; its messages are %q", dumped.stderr)
			}

			saved := newPath(t)
			for _, d := range runJSON[written](t, exitOK, slices.Concat([]string{"flink", "import", fixture(name), saved}, uidFlags(name), flags)...).Declarations {
				if _, err := parser.ParseExpr(d.Go); err != nil {
					t.Errorf("%s: %v", d.Go, err)
				}
			}
			var entries int64
			for _, o := range runJSON[checkpointFacts](t, exitOK, "inspect", saved).Operators {
				for _, s := range o.States {
					entries += s.Entries
				}
			}
			if entries != int64(len(want)) {
				t.Errorf("imported %d entries of %d", entries, len(want))
			}
		})
	}
}

func TestFlinkStateIsNeverLostSilently(t *testing.T) {
	const kryo, old = "v2.2-kryo", "v1.20-rocksdb-p1-files"
	for _, c := range []struct {
		fixture string
		flags   []string
		status  int
		says    []string
	}{
		{kryo, nil, exitFailure, []string{`"small/kryo-value" was written by Kryo`, "--skip", "--raw"}},
		{"v2.2-extra-types", nil, exitFailure, []string{"custom-value\" was written by a custom", "pojo-subclass\" holds a POJO subclass"}},
		{"v2.2-native-rocksdb", nil, exitFailure, []string{"flink savepoint --type canonical"}},
		{kryo, []string{"--skip", "kyro-value"}, exitFailure, []string{`--skip "kyro-value" names no state`}},
		{kryo, []string{"--skip", "kryo-value"}, exitOK, []string{`"small/kryo-value" is skipped`, "coordinator state"}},
		{kryo, []string{"--skip-operator", "small", "--skip-operator", "source"}, exitFailure, []string{"no state to import"}},
		{old, nil, exitOK, []string{"has no uid in the savepoint", "their codec is json and not string"}},
		{old, []string{"--uid", "long-kyes"}, exitFailure, []string{`--uid "long-kyes" names no operator`}},
		{old, []string{"--uid", "long-keys", "--drop-nulls"}, exitOK, []string{`"long-keys/string-map": 5 entries with a null value are dropped`}},
		{"v2.2-rocksdb-p3-snappy-files", []string{"--max-value-size", "2KiB"}, exitFailure, []string{"--max-value-size raises it"}},
	} {
		saved := newPath(t)
		wantText(t, run(t, c.status, append([]string{"flink", "import", fixture(c.fixture), saved}, c.flags...)...).stderr, c.says...)
		if c.status != exitOK && len(contents(t, saved)) > 0 {
			t.Errorf("%s %q failed, but wrote something", c.fixture, c.flags)
		}
	}
	dumped := run(t, exitOK, "flink", "dump", filepath.Join(fixture(old), "_metadata"), "--uid", "long-kyes")
	if wantText(t, dumped.stderr, "names no operator", "has no uid"); strings.Contains(dumped.stdout, "warning") {
		t.Error("a warning is among the lines")
	}
}
