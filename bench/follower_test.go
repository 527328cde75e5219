package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/state"
)

var promoteSize = flag.Int64("megabytes", 1000, "size of the state in S3Promote")

// flinkWindowRate is the records a second of window on Flink's changelog backend.
const flinkWindowRate = 116_000

// elsewhere returns the options of another machine: an empty disk, and memory of its own.
func elsewhere(b *testing.B, options cairn.Options) cairn.Options {
	options.WorkDir, options.Resources = b.TempDir(), cairn.NewResources(cairn.ResourceOptions{Memory: trial.Memory})
	return options
}

func follow(b *testing.B, options cairn.Options) *cairn.Follower {
	follower, err := cairn.Follow(b.Context(), elsewhere(b, options))
	must(b, err)
	b.Cleanup(func() { must(b, follower.Close()) })
	return follower
}

// promotions times the first read from a promotion, and from a cold restore of the
// same checkpoint: a base, and the log of updates to one key in a hundred.
type promotions struct {
	megabytes      int64
	options        cairn.Options
	done           workload.Progress
	cold, promoted []time.Duration
}

func (p *promotions) addOne(b *testing.B) {
	w, machine := blobsOf(p.megabytes), elsewhere(b, p.options)
	session, took, err := trial.Restore(b.Context(), w, machine)
	must(b, err)
	p.cold = append(p.cold, took)
	must(b, errors.Join(session.Store.Close(), os.RemoveAll(machine.WorkDir)))

	machine = elsewhere(b, p.options)
	follower, err := cairn.Follow(b.Context(), machine)
	must(b, err)
	session, took, err = trial.Promote(b.Context(), w, follower)
	must(b, err)
	if p.promoted = append(p.promoted, took); len(p.promoted) == 1 {
		must(b, session.Check(p.done))
	}
	must(b, errors.Join(session.Store.Close(), os.RemoveAll(machine.WorkDir)))
}

// BenchmarkPromote takes turns between two sizes, the second ten times the first. With -long it needs 40 GB of disk.
func BenchmarkPromote(b *testing.B) {
	small, large := &promotions{megabytes: sized[int64](100, 1000)}, &promotions{megabytes: sized[int64](1000, 10_000)}
	for _, p := range []*promotions{small, large} {
		p.options = trial.Options(b.TempDir(), 0)
		p.done = writeBaseAndLog(b, blobsOf(p.megabytes), p.options)
		must(b, os.RemoveAll(p.options.WorkDir))
	}
	for b.Loop() {
		small.addOne(b)
		large.addOne(b)
	}
	omitTimePerOp(b)
	for _, p := range []*promotions{small, large} {
		b.ReportMetric(trial.Millis(trial.Median(p.cold)), fmt.Sprintf("cold-%dMB-ms", p.megabytes))
		b.ReportMetric(trial.Millis(trial.Median(p.promoted)), fmt.Sprintf("promote-%dMB-ms", p.megabytes))
		b.ReportMetric(trial.Millis(slices.Max(p.promoted)), fmt.Sprintf("promote-%dMB-max-ms", p.megabytes))
	}
	b.ReportMetric(float64(trial.Median(large.promoted))/float64(trial.Median(small.promoted)), "large/small")
}

// BenchmarkS3Promote is the time from a promotion to the end of its first checkpoint, with
// 20 ms added to each request, and how much of the state that and the next base upload.
func BenchmarkS3Promote(b *testing.B) {
	b.Run(fmt.Sprintf("size=%dMB", *promoteSize), func(b *testing.B) {
		for b.Loop() {
			place := s3test.New(b)
			w, options, proxy := blobsOf(*promoteSize), trial.Options(b.TempDir(), 0), place.Proxy(1)
			options.Location, options.Storage = "", place.Store()
			writeBaseAndLog(b, w, options)
			must(b, os.RemoveAll(options.WorkDir))
			options.Storage = proxy.Store()
			proxy.Set(s3test.Faults{Latency: 20 * time.Millisecond})
			follower := follow(b, options)

			start := time.Now()
			session, took, err := trial.Promote(b.Context(), w, follower)
			must(b, err)
			must(b, session.Step(b.Context()))
			_, err = session.Checkpoint(b.Context())
			must(b, err)
			b.ReportMetric(trial.Millis(took), "promote-ms")
			b.ReportMetric(trial.Millis(time.Since(start)), "first-checkpoint-ms")
			must(b, session.Store.Materialize(b.Context()))
			b.ReportMetric(float64(session.Store.Stats().Storage.BytesWritten)/1e6, "uploaded-with-next-base-MB")
			must(b, session.Store.Close())
		}
		omitTimePerOp(b)
	})
}

// BenchmarkFollowerLag is how many completed checkpoints a follower lacks, looked at each millisecond,
// while an owner in the same process runs window at Flink's rate, or as fast as it can.
func BenchmarkFollowerLag(b *testing.B) {
	w, err := workload.Find("window")
	must(b, err)
	for _, rate := range []float64{flinkWindowRate, 0} {
		b.Run(fmt.Sprint("rate=", rate), func(b *testing.B) {
			for b.Loop() {
				options := trial.Options(b.TempDir(), trial.CheckpointEvery)
				owner := loaded(b, w, options)
				_, err := owner.Checkpoint(b.Context())
				must(b, err)
				follower := follow(b, options)

				ctx, stop := context.WithCancel(b.Context())
				var watching sync.WaitGroup
				behind, longestLag := int64(0), time.Duration(0)
				watching.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
						latest, stats := owner.Store.Job().Stats().Checkpoints.Last.ID, follower.Stats()
						behind, longestLag = max(behind, int64(latest)-int64(*stats.Checkpoint)), max(longestLag, stats.Lag)
					}
				})
				first, start := owner.Steps, time.Now()
				err = owner.Run(b.Context(), timedPart(), rate)
				stop()
				watching.Wait()
				must(b, errors.Join(err, follower.Health()))
				b.ReportMetric(float64(owner.Steps-first)/time.Since(start).Seconds(), "records/s")
				b.ReportMetric(float64(behind), "behind-max")
				b.ReportMetric(trial.Millis(longestLag), "lag-max-ms")
				b.ReportMetric(float64(follower.Stats().Copies), "copies")
			}
			omitTimePerOp(b)
		})
	}
}

// BenchmarkFollowerRead is a whole query: a view, the declaration of one state, and a read of it.
func BenchmarkFollowerRead(b *testing.B) {
	const keys = 100_000
	options := trial.Options(b.TempDir(), 0)
	store, err := cairn.Open(b.Context(), options)
	must(b, err)
	counts, err := state.NewValue(store, "counts", codec.Int, codec.Int)
	must(b, err)
	for key := range keys {
		must(b, counts.Set(key, key))
	}
	must(b, errors.Join(store.Finish(b.Context()), store.Close()))
	follower, key := follow(b, options), 0
	for b.Loop() {
		key = (key + 7919) % keys
		must(b, follower.Read(func(view *cairn.View) error {
			counts, err := state.NewValue(view, "counts", codec.Int, codec.Int)
			if err != nil {
				return err
			}
			if got, _, err := counts.Get(key); err != nil || got != key {
				return errors.Join(err, fmt.Errorf("key %d has %d", key, got))
			}
			return nil
		}))
	}
}
