package flink

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var canonicalFixtures = []string{
	"v1.20-hashmap-p3-snappy-mixed", "v1.20-rocksdb-p1-files", "v2.2-extra-types",
	"v2.2-hashmap-p1-inline", "v2.2-kryo", "v2.2-rocksdb-p3-snappy-files",
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// files is a savepoint's content, by name.
type files map[string][]byte

func fixtureFiles(name string) files {
	dir, all := filepath.Join("testdata", name, "savepoint"), files{}
	for _, file := range must(os.ReadDir(dir)) {
		all[file.Name()] = must(os.ReadFile(filepath.Join(dir, file.Name())))
	}
	return all
}

func (f files) store(t testing.TB) storage.Storage {
	store := storage.NewMemory()
	for name, data := range f {
		if err := store.Create(t.Context(), name, bytes.NewReader(data), int64(len(data))); err != nil {
			t.Fatal(err)
		}
	}
	return store
}

func (f files) open(t testing.TB, uids ...string) *Savepoint {
	t.Helper()
	s, err := Open(t.Context(), f.store(t), Options{UIDs: uids})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// sortedLines normalizes JSON Lines: the order of lines and members, and escapes.
func sortedLines(data []byte) (lines []string) {
	for line := range bytes.Lines(data) {
		var object map[string]any
		must(0, json.Unmarshal(line, &object))
		lines = append(lines, string(must(json.Marshal(object))))
	}
	slices.Sort(lines)
	return lines
}

func TestDumpMatchesWhatTheJobWrote(t *testing.T) {
	for _, name := range canonicalFixtures {
		t.Run(name, func(t *testing.T) {
			var fixture struct {
				Parallelism int               `json:"parallelism"`
				Max         int               `json:"max_parallelism"`
				IDs         map[string]string `json:"operator_ids"`
			}
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join("testdata", name, "fixture.json"))), &fixture))
			var uids []string
			if strings.HasPrefix(name, "v1.") {
				uids = slices.Collect(maps.Keys(fixture.IDs))
			}
			s := fixtureFiles(name).open(t, uids...)
			if len(s.Unnamed())+len(s.UnmatchedUIDs) > 0 {
				t.Errorf("unnamed %v, unmatched %v", s.Unnamed(), s.UnmatchedUIDs)
			}
			var size int64
			for _, o := range s.Operators {
				size += o.Bytes
				if o.UID != "" && o.ID.String() != fixture.IDs[o.UID] {
					t.Errorf("%s has ID %s", o.UID, o.ID)
				}
				if (o.CoordinatorBytes > 0) != (o.UID == "source") || o.RawKeyedBytes+o.RawOperatorBytes != 0 {
					t.Errorf("unexpected coordinator or raw state: %+v", o)
				}
				for _, state := range o.States {
					if state.Mixed || state.Kind.IsKeyed() && (o.Parallelism != fixture.Parallelism || o.MaxParallelism != fixture.Max) {
						t.Errorf("state %+v of %+v", state, o)
					}
				}
			}

			var out bytes.Buffer
			if err := s.Dump(t.Context(), &out, func(n int64) { size -= n }); err != nil || size != 0 {
				t.Fatalf("error %v, with %d bytes of progress missing", err, size)
			}
			zipped := must(os.ReadFile(filepath.Join("testdata", name, "expected.jsonl.gz")))
			got, want := sortedLines(out.Bytes()), sortedLines(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(zipped))))))
			if len(got) != len(want) {
				t.Errorf("%d lines, want %d", len(got), len(want))
			}
			for i := range min(len(got), len(want)) {
				if got[i] != want[i] {
					t.Fatalf("got  %.600s\nwant %.600s", got[i], want[i])
				}
			}
		})
	}
}
