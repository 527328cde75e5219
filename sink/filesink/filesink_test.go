package filesink_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = sinktest.Check

const staging = "_cairn/staged/"

// output is a file sink's store, as a test's target.
type output struct {
	*faultstore.Store
	t      *testing.T
	config filesink.Config
	// streams has how the names of each lineage's files begin, oldest first.
	streams []string
}

func newOutput(t *testing.T, inner storage.Storage) *output {
	store := faultstore.New(inner)
	return &output{Store: store, t: t, config: filesink.Config{Storage: store, Suffix: ".csv", Policy: sinktest.Quiet}}
}

func (o *output) NewWriter(store *cairn.Store) (sinktest.Writer, error) {
	w, err := filesink.NewWriter(store, o.config)
	return sinktest.Writer{Answer: w.Answer, Write: func(row string) error {
		_, err := fmt.Fprintln(w, row)
		return err
	}}, err
}

func (o *output) NewCommitter(store *cairn.Store, ask sink.AskFunc) (*sink.Committer, error) {
	o.streams = append(o.streams, "part-"+string(store.Info().Lineage))
	return filesink.NewCommitter(store, o.config, ask)
}

func (o *output) names(prefix string) (names []string) {
	entries, err := o.Storage.List(context.Background(), prefix)
	must(o.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func (o *output) read(name string) string {
	reader, err := o.Storage.Read(context.Background(), name, 0, storage.ToEnd)
	must(o.t, err)
	defer reader.Close()
	content, err := io.ReadAll(reader)
	must(o.t, err)
	return string(content)
}

func (o *output) Commits() (commits [][]string) {
	names := slices.DeleteFunc(o.names(""), func(name string) bool { return !strings.HasSuffix(name, ".csv") })
	age := func(name string) int {
		return slices.IndexFunc(o.streams, func(stream string) bool { return strings.HasPrefix(name, stream) })
	}
	slices.SortStableFunc(names, func(a, b string) int { return age(a) - age(b) })
	var last []string
	for _, name := range names {
		if instant := strings.Split(name, "-")[:5]; !slices.Equal(instant, last) {
			commits, last = append(commits, nil), instant
		}
		commits[len(commits)-1] = append(commits[len(commits)-1], strings.Fields(o.read(name))...)
	}
	return commits
}

func (o *output) LoseReply() {
	var lost atomic.Bool
	o.t.Cleanup(func() {
		if !lost.Load() {
			o.t.Error("no reply was lost")
		}
	})
	o.SetHook(func(_ context.Context, call faultstore.Call) error {
		if err := call.Do(); err != nil || !call.Is(faultstore.Create, "part-") || lost.Swap(true) {
			return err
		}
		return faultstore.ErrInjected
	})
}

func (o *output) expectNoLeftovers() {
	o.t.Helper()
	if left := o.names(staging); len(left) > 0 {
		o.t.Errorf("left over: %q", left)
	}
}

// attach opens a standalone store with the sink. The store is never nil.
func (o *output) attach(options cairn.Options) (*cairn.Store, *filesink.Sink, error) {
	store, err := cairn.Open(o.t.Context(), options)
	must(o.t, err)
	o.t.Cleanup(func() { must(o.t, store.Close()) })
	files, err := filesink.Attach(o.t.Context(), store, o.config)
	return store, files, err
}

func TestScenarios(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Target {
		out := newOutput(t, storage.NewMemory())
		t.Cleanup(out.expectNoLeftovers)
		return out
	})
}

func TestEachRowIsCommittedOnceAndInOrder(t *testing.T) {
	sinktest.Random(t, 12, func(t *testing.T, weather *sinktest.Weather) sinktest.Target {
		out := newOutput(t, storage.NewMemory())
		out.config.Keep = 2
		out.SetHook(func(ctx context.Context, call faultstore.Call) error { return weather.Call(ctx, call.Do) })
		return out
	})
}

// A killed process makes no further call, so failing all calls from one on leaves what a kill would.
func TestAKillAtAnyCallShowsOnlyCheckpointedRowsOnce(t *testing.T) {
	for survive, killed := int64(0), true; killed; survive++ {
		synctest.Test(t, func(t *testing.T) {
			out, options := newOutput(t, storage.NewMemory()), sinktest.Options()
			out.config.Keep, out.config.Policy.GiveUpAfter = 1, time.Millisecond
			var calls atomic.Int64
			out.SetHook(func(_ context.Context, call faultstore.Call) error {
				if calls.Inc() > survive {
					return faultstore.ErrInjected
				}
				return call.Do()
			})
			store, files, err := out.attach(options)
			var checkpointed []string
			for _, row := range []string{"a", "b", "c"} {
				if err != nil {
					break
				}
				fmt.Fprintln(files, row)
				var pending *cairn.Pending
				if pending, err = store.Checkpoint(t.Context()); err == nil {
					if _, err = pending.Wait(t.Context()); err == nil {
						checkpointed = append(checkpointed, row)
						err = files.Drain(t.Context(), pending)
					}
				}
			}
			must(t, store.Close())
			killed = calls.Load() > survive
			sinktest.Expect(t, out, checkpointed[:min(len(checkpointed), len(out.Commits()))]...)

			out.SetHook(nil)
			_, _, err = out.attach(options)
			must(t, err)
			sinktest.Expect(t, out, checkpointed...)
			out.expectNoLeftovers()
		})
	}
}

func TestWritersWaitForTheCommitterAndNeverUseTheRolledBackInstant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newOutput(t, storage.NewMemory())
		job := sinktest.Start(t, sinktest.Options(), out, 2)
		job.Commit()
		job.Write(0, "dead")
		job.Trigger().Reach(0)
		synctest.Wait()
		dead := out.names(staging)

		slow := make(chan struct{})
		out.SetHook(func(_ context.Context, call faultstore.Call) error {
			if strings.HasSuffix(call.Name, ".owner") {
				<-slow
			}
			return call.Do()
		})
		job = job.Restart(2)
		job.Write(0, "live")
		cut := job.Trigger().Reach() // it has the dead checkpoint's ID
		time.Sleep(time.Minute)
		waiting := out.names(staging)
		close(slow)
		if len(dead) != 1 || !slices.Equal(waiting, dead) {
			t.Fatalf("staged %q before the crash, and %q before the takeover", dead, waiting)
		}
		must(t, job.Committer.Drain(t.Context(), cut.Pending))
		sinktest.Expect(t, out, "live")
		out.expectNoLeftovers()
	})
}

func TestAFailedUploadIsFinishedByTheNextCheckpoint(t *testing.T) {
	out := newOutput(t, storage.NewMemory())
	job := sinktest.Start(t, sinktest.Options(), out, 1)
	out.Fail(faultstore.Create, staging)
	job.Write(0, "a")
	if _, err := job.Trigger().Reach().Wait(t.Context()); !errors.Is(err, faultstore.ErrInjected) {
		t.Fatal(err)
	}
	out.SetHook(nil)
	job.Commit()
	sinktest.Expect(t, out, "a")
}

func TestPendingOutputOfAnOldSavepointIsSkippedOrRefused(t *testing.T) {
	trim := func(job *sinktest.Job) {
		for range 2 {
			job.Write(0, "later")
			job.Commit()
		}
	}
	for name, c := range map[string]struct {
		since func(*sinktest.Job, *output) *sinktest.Job
		want  error
	}{
		"committed and trimmed": {func(job *sinktest.Job, _ *output) *sinktest.Job {
			trim(job)
			return job
		}, nil},
		"committed, trimmed and consumed": {func(job *sinktest.Job, out *output) *sinktest.Job {
			trim(job)
			must(t, out.Delete(t.Context(), out.names("part-")...))
			return job
		}, sink.ErrUnknownOutcome},
		"rolled back": {func(job *sinktest.Job, _ *output) *sinktest.Job {
			job = job.Restart(1)
			job.Commit()
			return job
		}, sink.ErrLost},
		"rolled back and trimmed": {func(job *sinktest.Job, _ *output) *sinktest.Job {
			job = job.Restart(1)
			trim(job)
			return job
		}, sink.ErrUnknownOutcome},
		"removed by hand": {func(job *sinktest.Job, out *output) *sinktest.Job {
			must(t, out.Delete(t.Context(), out.names(staging)...))
			return job
		}, sink.ErrLost},
	} {
		t.Run(name, func(t *testing.T) {
			out := newOutput(t, storage.NewMemory())
			out.config.Keep = 1
			job := sinktest.Start(t, sinktest.Options(), out, 1)
			job.Write(0, "pending")
			_, fromSavepoint := job.Save(cairn.SavepointOptions{})
			c.since(job, out).Crash()
			before := out.names("part-")

			job = sinktest.Start(t, fromSavepoint, out, 1)
			if err := job.Committer.Wait(t.Context(), *job.Stores[0].Info().Restored); !errors.Is(err, c.want) {
				t.Fatalf("got %v, want %v", err, c.want)
			}
			out.config.Policy.SkipUnconfirmed = true
			job.Restart(1).Commit()
			if after := out.names("part-"); !slices.Equal(after, before) {
				t.Fatalf("the files were %q, and are %q", before, after)
			}
		})
	}
}

func TestOutputPendingInARetainedCheckpointSurvivesARewindPastIt(t *testing.T) {
	out, options := newOutput(t, storage.NewMemory()), sinktest.Options()
	options.Checkpoints.Retain = 5
	job := sinktest.Start(t, options, out, 1)
	job.Commit()
	job.Hold(0)
	older := job.Checkpoint().ID()
	job.Write(0, "pending")
	newer := job.Checkpoint().ID()
	for _, rewind := range []struct {
		to   cairn.CheckpointID
		want []string
	}{{older, nil}, {newer, []string{"pending"}}} {
		job.Crash()
		options.Start.Checkpoint = &rewind.to
		job = sinktest.Start(t, options, out, 1)
		job.Commit()
		sinktest.Expect(t, out, rewind.want...)
	}
}

func TestItWorksOnS3(t *testing.T) {
	out := newOutput(t, s3test.New(t).Store())
	job := sinktest.Start(t, sinktest.Options(), out, 2)
	job.Write(0, "a")
	job.Write(1, "b")
	job.Checkpoint()
	job.Write(0, "dead")
	job.Save(cairn.SavepointOptions{})
	job.Restart(1).Commit()
	sinktest.Expect(t, out, "a b")
	out.expectNoLeftovers()
}

func TestTidyingPublishesWhatAnotherJobHasCompleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newOutput(t, storage.NewMemory())
		job := sinktest.Start(t, sinktest.Options(), out, 1)
		job.Write(0, "pending")
		_, fromSavepoint := job.Save(cairn.SavepointOptions{})

		out.Fail(faultstore.Create, "part-")
		options := sinktest.Options()
		options.Start = fromSavepoint.Start
		other := sinktest.Start(t, options, out, 1)
		synctest.Wait()
		other.Crash()
		out.SetHook(nil)
		sinktest.Expect(t, out)

		job.Restart(1).Commit()
		sinktest.Expect(t, out, "pending")
	})
}

func TestADamagedStagedFileIsNeverPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newOutput(t, storage.NewMemory())
		job := sinktest.Start(t, sinktest.Options(), out, 1)
		job.Commit()
		release := job.Hold(0)
		job.Write(0, "good")
		cut := job.Checkpoint()
		name := out.names(staging)[0]
		must(t, errors.Join(out.Delete(t.Context(), name), out.Create(t.Context(), name, strings.NewReader("evil\n"), 5)))
		release()
		if damage, ok := errors.AsType[*cairn.DamageError](job.Committer.Drain(t.Context(), cut.Pending)); !ok || damage.Object != name {
			t.Fatalf("got %v", damage)
		}
		sinktest.Expect(t, out)
	})
}

func TestStoresShareADirectory(t *testing.T) {
	dir, spool := t.TempDir(), t.TempDir()
	inner, err := storage.NewDir(dir)
	must(t, err)
	out := newOutput(t, inner)
	out.config.Header, out.config.SpoolDir = "row\n", spool
	first, firstFiles, err := out.attach(sinktest.Options())
	must(t, err)
	fmt.Fprintln(firstFiles, "a")
	saved, err := first.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{})
	must(t, err)
	_, err = saved.Wait(t.Context()) // its file is staged while the second store tidies up
	must(t, err)

	second, secondFiles, err := out.attach(sinktest.Options())
	must(t, err)
	fmt.Fprintln(secondFiles, "b")
	must(t, errors.Join(second.Finish(t.Context()), first.Finish(t.Context())))

	names, err := filepath.Glob(filepath.Join(dir, "*.csv"))
	must(t, err)
	var got []string
	for _, name := range names {
		got = append(got, out.read(filepath.Base(name)))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"row\na\n", "row\nb\n"}) {
		t.Fatalf("got %q", got)
	}
	if left, err := os.ReadDir(spool); err != nil || len(left) > 0 {
		t.Fatal(left, err)
	}
}

func TestAFailedWriteFailsEveryCheckpoint(t *testing.T) {
	out := newOutput(t, storage.NewMemory())
	out.config.SpoolDir = filepath.Join(t.TempDir(), "absent")
	store, files, err := out.attach(sinktest.Options())
	must(t, err)
	_, writeErr := fmt.Fprintln(files, "a")
	must(t, os.Mkdir(out.config.SpoolDir, 0o700))
	if _, err := store.Checkpoint(t.Context()); !errors.Is(writeErr, os.ErrNotExist) || !errors.Is(err, os.ErrNotExist) {
		t.Fatal(writeErr, err)
	}
}

func TestABadSetUpIsRefused(t *testing.T) {
	out := newOutput(t, storage.NewMemory())
	for _, suffix := range []string{"", "csv", ".", ".csv/..", ".c*"} {
		out.config.Suffix = suffix
		if _, _, err := out.attach(sinktest.Options()); err == nil || !strings.Contains(err.Error(), "Suffix") {
			t.Errorf("suffix %q: %v", suffix, err)
		}
	}
	out.config.Suffix = ".csv.gz"
	out.Fail(faultstore.Create, "")
	if _, _, err := out.attach(sinktest.Options()); !errors.Is(err, faultstore.ErrInjected) {
		t.Errorf("an output that takes no writes: %v", err)
	}
}
