package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

const groupPartitions = 3

// long spans several of the buffers that an export passes through.
var long = strings.Repeat("x", 600<<10)

func openPartition(t *testing.T, options cairn.Options) (*cairn.Store, *state.Value[string, string]) {
	options.WorkDir = t.TempDir()
	store := must(cairn.Open(t.Context(), options))
	return store, must(state.NewValue(store, "names", codec.String, codec.String))
}

// newGroup returns a location like a Kafka runner's, in which all partitions have the same key.
func newGroup(t *testing.T) string {
	path := newPath(t)
	must(partitioned.Claim(t.Context(), dir(path), groupPartitions))
	for number := range int32(groupPartitions) {
		store, names := openPartition(t, cairn.Options{Storage: must(partitioned.Part(dir(path), number))})
		specimen.Do(names.Set("own", fmt.Sprint("p", number)), names.Set("long", long), store.Finish(t.Context()), store.Close())
	}
	return path
}

func wantGroupSavepoint(t *testing.T, path string) {
	t.Helper()
	run(t, exitOK, "verify", path)
	for number := range int32(groupPartitions) {
		start := cairn.Start{Savepoint: must(partitioned.Part(dir(path), number))}
		store, names := openPartition(t, cairn.Options{Storage: storage.NewMemory(), Start: start})
		own, _, ownErr := names.Get("own")
		got, _, err := names.Get("long")
		if specimen.Do(ownErr, err, store.Close()); own != fmt.Sprint("p", number) || got != long {
			t.Errorf("partition %d has %q, and a long value of %d bytes", number, own, len(got))
		}
	}
}

func TestEveryCommandCoversAllPartitionsOfAGroup(t *testing.T) {
	group := newGroup(t)
	for _, command := range []string{"list", "inspect", "verify"} {
		wantText(t, run(t, exitOK, command, group).stdout, "partition-0:", "partition-2:")
		if got := runJSON[groupReport[map[string]any]](t, exitOK, command, group); len(got.Partitions) != groupPartitions || len(got.Partitions[2].Report) == 0 {
			t.Errorf("%s gives %+v", command, got)
		}
	}
	for _, flags := range [][]string{nil, {"--canonical"}} {
		saved := newPath(t)
		run(t, exitOK, append([]string{"savepoint", group, saved}, flags...)...)
		specimen.Do(os.Remove(filepath.Join(saved, "partitions"))) // as in the first release
		wantGroupSavepoint(t, saved)
	}

	exported, imported := run(t, exitOK, "export", group).stdout, newPath(t)
	wantText(t, exported, `{"partition":1,"operator":"main","state":"names","key":"own","value":"p1"}`)
	run(t, exitOK, "import", file(t, exported), imported)
	wantGroupSavepoint(t, imported)

	wantText(t, run(t, exitFailure, "inspect", group, "--checkpoint", "1").stderr, "one partition")
	if _, err := offline.OpenReader(t.Context(), dir(group), offline.ReaderOptions{}); errors.Is(err, cairn.ErrNoState) || !strings.Contains(fmt.Sprint(err), "partition-0") {
		t.Errorf("OpenReader = %v", err)
	}
}

func TestGroupThatIsNotWholeIsNeitherPassedNorSaved(t *testing.T) {
	group := newGroup(t)
	exported := run(t, exitOK, "export", group).stdout
	second, third := strings.Index(exported, `{"partition":1`), strings.Index(exported, `{"partition":2`)
	for cause, input := range map[string]string{
		"partition-2: line 1: the input has no line": exported[:third],
		"one after another":                          exported[:second] + exported[third:],
	} {
		imported := newPath(t)
		wantText(t, run(t, exitFailure, "import", file(t, input), imported).stderr, cause)
		if left := contents(t, imported); len(left) > 0 {
			t.Errorf("a failed import left %d objects", len(left))
		}
	}

	for name := range contents(t, filepath.Join(group, "partition-0")) {
		if strings.HasPrefix(name, "data/") {
			specimen.Do(os.Remove(filepath.Join(group, "partition-0", name)))
		}
	}
	wantText(t, run(t, exitDamage, "verify", group).stdout, "damaged", "partition-2:")

	group, saved := newGroup(t), newPath(t)
	specimen.Do(os.RemoveAll(filepath.Join(group, "partition-2")))
	if got := run(t, exitFailure, "list", group); !strings.Contains(got.stdout, "partition-1:") || !strings.Contains(got.stderr, "partition-2") {
		t.Errorf("list gives %+v", got)
	}
	run(t, exitFailure, "savepoint", group, saved)
	if left := contents(t, saved); len(left) > 0 {
		t.Errorf("a failed savepoint left %d objects", len(left))
	}
}
