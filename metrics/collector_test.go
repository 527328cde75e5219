package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/metrics"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(location storage.Storage) cairn.Options {
	return cairn.Options{
		Storage: location, Delegate: memory.New(), Resources: cairn.NewResources(cairn.ResourceOptions{}), Logger: slog.New(slog.DiscardHandler),
		Materialize: cairn.MaterializePolicy{Every: time.Minute, OverdueAfter: time.Minute},
	}
}

// watched is a store that a collector shows as "s".
type watched struct {
	*cairn.Store
	t         *testing.T
	location  *faultstore.Store
	values    *state.Value[string, int64]
	collector metrics.Collector
}

func watch(t *testing.T) *watched {
	w := &watched{t: t, location: faultstore.New(storage.NewMemory())}
	var err error
	w.Store, err = cairn.Open(t.Context(), options(w.location))
	check(t, err)
	t.Cleanup(func() { check(t, w.Close()) })
	w.values, err = state.NewValue(w.Store, "values", codec.String, codec.Int64)
	check(t, err)
	w.collector.AddStore("s", w.Store)
	return w
}

func (w *watched) writeAndCheckpoint(key string) error {
	check(w.t, w.values.Set(key, 1))
	pending, err := w.Checkpoint(w.t.Context())
	check(w.t, err)
	_, err = pending.Wait(w.t.Context())
	return err
}

// scrape returns each series as "metric label-values...", after checking the page as Prometheus would.
func scrape(t *testing.T, collector *metrics.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	check(t, registry.Register(collector))
	families, err := registry.Gather()
	check(t, err)
	if problems, err := promlint.NewWithMetricFamilies(families).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name := family.GetName()
			for _, label := range metric.GetLabel() {
				name = strings.TrimSpace(name + " " + label.GetValue())
			}
			series[name] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return series
}

func want(t *testing.T, collector *metrics.Collector, expected map[string]float64) {
	t.Helper()
	got := scrape(t, collector)
	for name, value := range expected {
		if actual, shown := got[name]; !shown || actual != value {
			t.Errorf("%s = %v (shown: %t), want %v", name, actual, shown, value)
		}
	}
}

func slowHeads(delay time.Duration) faultstore.Hook {
	return func(_ context.Context, call faultstore.Call) error {
		if call.Is(faultstore.Create, "heads/") {
			time.Sleep(delay)
		}
		return call.Do()
	}
}

func TestCheckpointsAndTheirFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t)
		time.Sleep(7 * time.Second)
		want(t, &w.collector, map[string]float64{"cairn_last_checkpoint_age_seconds s": 7, "cairn_checkpoint_failures_total s commit_failed": 0})

		w.location.SetHook(slowHeads(2 * time.Second))
		check(t, w.writeAndCheckpoint("a"))
		_, _, err := w.values.Get("a")
		check(t, err)
		w.location.SetHook(slowHeads(3 * time.Second))
		check(t, w.writeAndCheckpoint("b"))
		synctest.Wait()
		stats := w.Stats()
		want(t, &w.collector, map[string]float64{
			"cairn_checkpoints_total s": 2, "cairn_checkpoint_duration_seconds_total s": 5,
			"cairn_last_checkpoint_duration_seconds s": 3, "cairn_last_checkpoint_age_seconds s": 3,
			"cairn_last_checkpoint_bytes s": float64(stats.Checkpoints.Last.Bytes), "cairn_job_healthy s": 1,
			"cairn_log_bytes s main/0": float64(stats.Changelog.LogBytes), "cairn_log_segments s main/0": 2,
			"cairn_cache_hits_total s main/0": 1, "cairn_writes_total s main/0": 2,
			"cairn_storage_requests_total s create": float64(stats.Storage.Creates),
		})

		w.location.Fail(faultstore.Create, "heads/")
		if w.writeAndCheckpoint("c") == nil {
			t.Fatal("the checkpoint did not fail")
		}
		want(t, &w.collector, map[string]float64{
			"cairn_checkpoint_failures_total s commit_failed": 1, "cairn_checkpoint_consecutive_failures s": 1,
			"cairn_checkpoints_total s": 2, "cairn_job_healthy s": 0, "cairn_store_healthy s main/0": 0,
		})
	})
}

func TestALateRecordIsCounted(t *testing.T) {
	w := watch(t)
	sums, err := window.Reduce(w.Store, "sums", codec.String, window.Tumbling(time.Second), codec.Int, func(a, b int) int { return a + b },
		func(window.Result[string, int]) error { return nil }, func(window.Late[string, int]) error { return nil })
	check(t, err)
	check(t, errors.Join(sums.Add("a", 1, 1), sums.Advance(999), sums.Add("a", 2, 1), sums.Add("a", 1000, 1)))
	want(t, &w.collector, map[string]float64{"cairn_late_records_total s main/0": 1})
}

func TestStalledMaterializerShowsUntilACheckpointConfirmsItsBase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t)
		check(t, w.writeAndCheckpoint("a"))
		check(t, w.Materialize(t.Context()))
		w.location.Fail(faultstore.Create, "heads/")
		if w.writeAndCheckpoint("b") == nil {
			t.Fatal("the checkpoint did not fail")
		}
		time.Sleep(10 * time.Minute)
		want(t, &w.collector, map[string]float64{"cairn_base_age_seconds s main/0": 600, "cairn_materializations_total s main/0": 1})
		if got := scrape(t, &w.collector); got["cairn_materialization_overdue_seconds s main/0"] < 480 || got["cairn_materialization_skips_total s main/0"] == 0 {
			t.Errorf("the stall does not show: %v", got)
		}

		w.location.SetHook(nil)
		check(t, w.writeAndCheckpoint("c"))
		synctest.Wait()
		want(t, &w.collector, map[string]float64{"cairn_materialization_overdue_seconds s main/0": 0, "cairn_materializations_total s main/0": 2})
	})
}

func TestBackPressureMissesAndStorageTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		location := faultstore.New(storage.NewMemory())
		small := options(location)
		small.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 4 << 20})
		store, err := cairn.Open(t.Context(), small)
		check(t, err)
		defer store.Close()
		values, err := state.NewValue(store, "values", codec.Int, codec.Bytes)
		check(t, err)
		var collector metrics.Collector
		collector.AddStore("s", store)

		location.SetHook(func(_ context.Context, call faultstore.Call) error {
			time.Sleep(time.Second)
			return call.Do()
		})
		value := make([]byte, 16<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value)
		for key := range 600 {
			check(t, values.Set(key, value))
		}
		for key := range 600 {
			_, _, err = values.Get(key)
			check(t, err)
		}
		_, err = store.Checkpoint(t.Context()) // a cut publishes the counts
		check(t, err)
		time.Sleep(30 * time.Second)

		stats := store.Stats()
		expected := map[string]float64{
			"cairn_write_stalls_total s main/0":        float64(stats.Changelog.Stalls),
			"cairn_write_stall_seconds_total s main/0": stats.Changelog.StallTime.Seconds(),
			"cairn_cache_misses_total s main/0":        float64(stats.Changelog.CacheMisses),
			"cairn_memory_bytes s main/0":              float64(stats.Changelog.MemoryBytes),
			"cairn_storage_written_bytes_total s":      float64(stats.Storage.BytesWritten),
			"cairn_storage_requests_total s list":      float64(stats.Storage.Lists),
		}
		want(t, &collector, expected)
		for name, value := range expected {
			if value == 0 {
				t.Errorf("nothing moved %s", name)
			}
		}
	})
}

func (w *watched) follow() *cairn.Follower {
	follower, err := cairn.Follow(w.t.Context(), options(w.location))
	check(w.t, err)
	w.t.Cleanup(func() { check(w.t, follower.Close()) })
	w.collector.AddFollower("s", follower)
	return follower
}

func TestAFollowersLagShowsBesideItsStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t)
		check(t, w.writeAndCheckpoint("a"))
		follower := w.follow()
		w.collector.AddFollowers(maps.All(map[string]*cairn.Follower{"s": follower, "nil": nil}))
		w.location.Fail(faultstore.Read, "data/")
		check(t, w.writeAndCheckpoint("b"))
		time.Sleep(20 * time.Second)
		want(t, &w.collector, map[string]float64{
			"cairn_store_healthy s main/0": 1, "cairn_follower_healthy s main/0": 0,
			"cairn_follower_checkpoints_behind s main/0": 1, "cairn_follower_lag_seconds s main/0": 20,
		})
		w.location.SetHook(nil)
		check(t, follower.CatchUp(t.Context()))
		want(t, &w.collector, map[string]float64{
			"cairn_follower_healthy s main/0": 1, "cairn_follower_checkpoints_behind s main/0": 0, "cairn_follower_lag_seconds s main/0": 0,
		})
	})
}

func TestStoresComeAndGo(t *testing.T) {
	var collector metrics.Collector
	first, second := watch(t), watch(t)
	check(t, second.writeAndCheckpoint("a"))
	collector.AddStore("nil", nil)
	removeFirst, removeSecond := collector.AddStore("s", first.Store), collector.AddStore("s", second.Store)
	want(t, &collector, map[string]float64{"cairn_checkpoints_total s": 1})
	removeSecond()
	removeSecond()
	want(t, &collector, map[string]float64{"cairn_checkpoints_total s": 0})
	removeFirst()

	owned := map[string]*cairn.Store{"a\"\n\xff": first.Store}
	collector.AddStores(maps.All(owned))
	want(t, &collector, map[string]float64{"cairn_checkpoints_total a\"\n\uFFFD": 0})
	clear(owned)
	if got := scrape(t, &collector); len(got) > 0 {
		t.Errorf("with no store the page has %v", got)
	}
}

func TestScrapeWhileAStoreOnDiskIsWrittenAndClosed(t *testing.T) {
	store, err := cairn.Open(t.Context(), cairn.Options{Location: t.TempDir(), WorkDir: t.TempDir()})
	check(t, err)
	var collector metrics.Collector
	collector.AddStore("s", store)
	var owner sync.WaitGroup
	owner.Go(func() {
		values, err := state.NewValue(store, "values", codec.Int, codec.Int)
		for i := 0; i < 20000 && err == nil; i++ {
			err = values.Set(i, i)
		}
		if err != nil || store.Close() != nil {
			t.Errorf("writing and closing failed: %v", err)
		}
	})
	for scrape(t, &collector)["cairn_job_healthy s"] == 1 && !t.Failed() {
		continue
	}
	owner.Wait()
	want(t, &collector, map[string]float64{"cairn_store_healthy s main/0": 0})
}

func TestJobIsShownOnceAndARemoteTaskHasItsOwnStorageFigures(t *testing.T) {
	shared := options(storage.NewMemory())
	job, err := cairn.OpenJob(t.Context(), shared, cairn.JobOptions{Operators: []cairn.Operator{{Name: "op", Parallelism: 3, Source: true}}})
	check(t, err)
	defer job.Close()
	var here, there metrics.Collector
	here.AddJob("j", job)
	want(t, &here, map[string]float64{"cairn_job_healthy j": 1})
	for i := range 2 {
		store, err := job.OpenTask(t.Context(), cairn.TaskID{Operator: "op", Index: i})
		check(t, err)
		defer store.Close()
		here.AddStore("j", store)
	}
	want(t, &here, map[string]float64{"cairn_job_healthy j": 1, "cairn_store_healthy j op/0": 1, "cairn_store_healthy j op/1": 1})

	assignment, err := job.Assign(t.Context(), cairn.TaskID{Operator: "op", Index: 2})
	check(t, err)
	remote, err := cairn.OpenTask(t.Context(), shared, assignment, func(cairn.Report) {})
	check(t, err)
	defer remote.Close()
	there.AddStore("j", remote)
	want(t, &there, map[string]float64{"cairn_store_healthy j op/2": 1, "cairn_storage_requests_total j create op/2": 0})
	if _, shown := scrape(t, &there)["cairn_checkpoints_total j"]; shown {
		t.Error("a task shows checkpoints that only its job can count")
	}
}

func TestDocsNameExactlyTheMetricsThatExist(t *testing.T) {
	w := watch(t)
	check(t, w.writeAndCheckpoint("a"))
	check(t, w.Materialize(t.Context()))
	w.follow()
	series := scrape(t, &w.collector)
	exists := map[string]bool{}
	for name := range series {
		exists[strings.Fields(name)[0]] = true
	}

	content, err := os.ReadFile("../docs/operations.md")
	check(t, err)
	page, names := string(content), regexp.MustCompile(`\bcairn_[a-z_]+`)
	_, rules, _ := strings.Cut(page, "```yaml")
	rules, _, _ = strings.Cut(rules, "```")
	if !slices.Contains(names.FindAllString(rules, -1), "cairn_materialization_overdue_seconds") {
		t.Error("there is no rule for a stalled materializer")
	}
	for _, name := range names.FindAllString(page, -1) {
		if !exists[name] {
			t.Errorf("the docs name %s, which does not exist", name)
		}
	}
	for name := range exists {
		if !strings.Contains(page, fmt.Sprintf("`%s`", name)) {
			t.Errorf("the docs do not list %s", name)
		}
	}
}
