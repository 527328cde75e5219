package filesink_test

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/storage"
)

var add = flag.String("add", "", "write a crashed job of this release to a new directory of that `name` under testdata")

// jobIn returns the options and the output of a job whose files are in dir.
func jobIn(t *testing.T, dir string) (cairn.Options, *output) {
	state, err := storage.NewDir(filepath.Join(dir, "state"))
	must(t, err)
	files, err := storage.NewDir(filepath.Join(dir, "out"))
	must(t, err)
	options, out := sinktest.Options(), newOutput(t, files)
	options.Storage, out.config.Keep = state, 1
	return options, out
}

// writeCrashedJob leaves a trimmed timeline, a checkpoint that holds an instant that is completed
// but not yet visible and one that is not completed, and a later instant in flight.
func writeCrashedJob(t *testing.T, dir string) {
	must(t, os.Mkdir(dir, 0o755))
	options, out := jobIn(t, dir)
	job := sinktest.Start(t, options, out, 2)
	for _, row := range []string{"a", "b"} {
		job.Write(0, row)
		job.Commit()
	}
	out.Fail(faultstore.Create, "part-")
	job.Write(0, "c")
	job.Write(1, "d")
	job.Checkpoint()
	synctest.Wait()
	job.Write(1, "e")
	job.Checkpoint()
	job.Write(0, "dead")
	job.Save(cairn.SavepointOptions{})
	job.Crash()
	sinktest.Expect(t, out, "a", "b")
}

func TestAJobThatAnyReleaseLeftIsFinishedOnce(t *testing.T) {
	if *add != "" {
		synctest.Test(t, func(t *testing.T) { writeCrashedJob(t, filepath.Join("testdata", *add)) })
	}
	releases, err := filepath.Glob("testdata/v*")
	if must(t, err); len(releases) == 0 {
		t.Fatal("there is no release under testdata")
	}
	for _, release := range releases {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(release)))
		options, out := jobIn(t, dir)
		job := sinktest.Start(t, options, out, 3)
		job.Write(2, "new")
		job.Commit()
		sinktest.Expect(t, out, "a", "b", "c d", "e", "new")
		out.expectNoLeftovers()
	}
}
