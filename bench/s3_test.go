package bench

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
)

func optionsOnS3(b *testing.B) cairn.Options {
	defer func() {
		if b.Skipped() { // which go test tells only with -v
			fmt.Fprintln(os.Stderr, "Skipping", b.Name(), "as there is no S3 server: see .ci/seaweedfs.")
		}
	}()
	options := trial.Options(b.TempDir(), 0)
	options.Location, options.Storage = "", s3test.New(b).Store()
	return options
}

// BenchmarkS3Checkpoint is the time from a cut to its commit, after so many operations of count.
func BenchmarkS3Checkpoint(b *testing.B) {
	for _, ops := range []int{100, 100_000} {
		b.Run(fmt.Sprint("ops=", ops), func(b *testing.B) {
			session := loaded(b, workload.Count, optionsOnS3(b))
			_, err := session.Checkpoint(b.Context())
			must(b, err)
			before := session.Store.Stats().Storage
			var durations []time.Duration
			for b.Loop() {
				b.StopTimer()
				for range ops / workload.OpsPerTick {
					must(b, session.Step(b.Context()))
				}
				b.StartTimer()
				result, err := session.Checkpoint(b.Context())
				must(b, err)
				durations = append(durations, result.Duration)
			}
			after := session.Store.Stats().Storage
			b.ReportMetric(trial.Millis(trial.Median(durations)), "checkpoint-p50-ms")
			b.ReportMetric(trial.Millis(trial.Percentile(durations, 100)), "checkpoint-max-ms")
			b.ReportMetric(float64(after.Creates-before.Creates)/float64(b.N), "objects/op")
			b.ReportMetric(float64(after.BytesWritten-before.BytesWritten)/float64(b.N), "uploaded-B/op")
		})
	}
}

// BenchmarkS3Restore restores one checkpoint twice: warm, on the disk of the store
// that wrote it, and cold, on an empty one. The checkpoint is a base, and the
// log of updates to one key in a hundred.
func BenchmarkS3Restore(b *testing.B) {
	megabytes := sized[int64](100, 1000)
	b.Run(fmt.Sprintf("size=%dMB", megabytes), func(b *testing.B) {
		w := blobsOf(megabytes)
		for b.Loop() {
			options := optionsOnS3(b)
			done := writeBaseAndLog(b, w, options)
			restore := func(kind string) (downloaded float64) {
				options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: trial.Memory})
				session, took, err := trial.Restore(b.Context(), w, options)
				must(b, err)
				downloaded = float64(session.Store.Stats().Storage.BytesRead)
				must(b, errors.Join(session.Check(done), session.Store.Close(), os.RemoveAll(options.WorkDir)))
				b.ReportMetric(trial.Millis(took), kind+"-ms")
				b.ReportMetric(downloaded/1e6, kind+"-downloaded-MB")
				return downloaded
			}
			warm := restore("warm")
			b.ReportMetric(100*warm/restore("cold"), "warm/cold-%")
		}
		omitTimePerOp(b)
	})
}

func writeBaseAndLog(b *testing.B, w workload.Workload, options cairn.Options) workload.Progress {
	session := loaded(b, w, options)
	checkpoint := func() {
		_, err := session.Checkpoint(b.Context())
		must(b, err)
	}
	for checkpoint(); session.Store.Stats().Changelog.Unmaterialized; checkpoint() {
		if err := session.Store.Materialize(b.Context()); !errors.Is(err, cairn.ErrMaterializationSkipped) {
			must(b, err)
		}
	}
	for session.Steps < w.Keys+w.Keys/100 {
		must(b, session.Step(b.Context()))
	}
	checkpoint()
	must(b, session.Store.Close())
	return session.Progress
}
