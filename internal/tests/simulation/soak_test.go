package simulation

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/storage"
)

var soakFor = flag.Duration("soak", 0, "run TestResourcesLevelOff for this long; 20m is the standard")

const (
	soakTick      = 100 * time.Millisecond
	soakSavepoint = 3 * time.Second
	// soakGrowth is how much a gauge may rise from the second quarter of the run to the last.
	soakGrowth = 0.10
)

// gauge is one resource, sampled throughout the run.
type gauge struct {
	name string
	// noise is the rise that is tolerated whatever the level.
	noise   int64
	read    func() (int64, error)
	samples []int64
}

// quarter returns the median of a quarter of the samples, counting from 0.
func (g *gauge) quarter(i int) int64 {
	sorted := slices.Sorted(slices.Values(g.samples[i*len(g.samples)/4 : (i+1)*len(g.samples)/4]))
	return sorted[len(sorted)/2]
}

// levelsOff leaves the first quarter for warming up.
func (g *gauge) levelsOff() bool {
	return g.quarter(3)-g.quarter(1) <= max(g.noise, int64(soakGrowth*float64(g.quarter(1))))
}

func TestGaugeTellsGrowthFromNoise(t *testing.T) {
	for name, test := range map[string]struct {
		at    func(i int64) int64
		level bool
	}{
		"saw-tooth":    {func(i int64) int64 { return 1000 + i%10*100 }, true},
		"warming up":   {func(i int64) int64 { return min(i, 100) * 10 }, true},
		"slow leak":    {func(i int64) int64 { return 1000 + i + i%10*10 }, false},
		"a late stall": {func(i int64) int64 { return 1000 + max(0, i-300)*10 }, false},
	} {
		var g gauge
		for i := range int64(400) {
			g.samples = append(g.samples, test.at(i))
		}
		if g.levelsOff() != test.level {
			t.Errorf("%s: levels off is %t", name, !test.level)
		}
	}
}

func soakGauges(workDir, location string) []*gauge {
	return []*gauge{
		{name: "resident bytes", read: residentBytes},
		{name: "live heap bytes", noise: 512 << 10, read: func() (int64, error) {
			sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			metrics.Read(sample)
			return int64(sample[0].Value.Uint64()), nil
		}},
		{name: "goroutines", noise: 3, read: func() (int64, error) { return int64(runtime.NumGoroutine()), nil }},
		{name: "open files", noise: 3, read: func() (int64, error) {
			open, err := os.ReadDir("/proc/self/fd")
			return int64(len(open)), err
		}},
		{name: "local disk bytes", read: func() (int64, error) { return treeBytes(workDir) }},
		{name: "stored bytes", read: func() (int64, error) { return treeBytes(location) }},
	}
}

func residentBytes() (int64, error) {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return 0, err
	}
	var size, resident int64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	return resident * int64(os.Getpagesize()), err
}

// treeBytes counts a file once, however many links it has, and passes over what is deleted meanwhile.
func treeBytes(root string) (total int64, err error) {
	var seen []fs.FileInfo
	err = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			seen, total = append(seen, info), total+info.Size()
		}
		return err
	})
	return total, err
}

func TestResourcesLevelOff(t *testing.T) {
	switch {
	case *soakFor == 0:
		t.Skip("it takes long; ask for it with -soak 20m")
	case runtime.GOOS != "linux" || *soakFor < 10*time.Second:
		t.Fatal("the soak needs Linux's /proc, and 10 seconds at the very least")
	}
	disk := t.TempDir()
	options := cairn.Options{
		Location: t.TempDir(), WorkDir: filepath.Join(disk, "owner"),
		Resources:   cairn.NewResources(cairn.ResourceOptions{Memory: 16 << 20}),
		Checkpoints: cairn.CheckpointPolicy{Every: time.Second, Retain: 2},
		Materialize: cairn.MaterializePolicy{Every: 10 * time.Second},
	}
	store, gauges := openSoakStore(t, options), soakGauges(disk, options.Location)
	following := options
	following.WorkDir = filepath.Join(disk, "follower")
	follower, err := cairn.Follow(t.Context(), following)
	must(t, err)
	defer follower.Close()

	savepointDir := filepath.Join(t.TempDir(), "savepoint")
	var savepoint *cairn.Pending
	work, save, sample := time.Tick(soakTick), time.Tick(soakSavepoint), time.Tick(min(*soakFor/100, 700*time.Millisecond))
	for end, saved := time.Now().Add(*soakFor), 0; time.Now().Before(end); {
		select {
		case <-work:
			store.churn(t)
		case <-store.Due():
			_, err := store.RunDue()
			must(t, err)
		case <-save:
			if savepoint != nil {
				_, err := savepoint.Wait(t.Context())
				must(t, errors.Join(err, os.RemoveAll(savepointDir)))
			}
			destination, err := storage.NewDir(savepointDir)
			must(t, err)
			saved++
			savepoint, err = store.Savepoint(t.Context(), destination, cairn.SavepointOptions{Canonical: saved%10 == 0})
			must(t, err)
		case <-sample:
			must(t, errors.Join(store.Health(), checkNewest(follower)))
			for _, g := range gauges {
				value, err := g.read()
				must(t, err)
				g.samples = append(g.samples, value)
			}
		}
	}
	_, err = savepoint.Wait(t.Context())
	must(t, errors.Join(err, follower.CatchUp(t.Context()), follower.Health(), follower.Close(), store.Finish(t.Context())))
	stats, records := store.Stats(), store.check(t)
	must(t, store.Close())

	t.Logf("%d records, %d checkpoints, %d savepoints, %d materializations", records,
		stats.Checkpoints.Completed, stats.Checkpoints.Savepoints, stats.Materializer.Materializations)
	t.Logf("%-18s %s", "", "the median of each quarter of the run, and the peak")
	for _, g := range gauges {
		t.Logf("%-18s %11d %11d %11d %11d %11d", g.name, g.quarter(0), g.quarter(1), g.quarter(2), g.quarter(3), slices.Max(g.samples))
		if !g.levelsOff() {
			t.Errorf("%s: still growing", g.name)
		}
	}

	location, err := storage.NewDir(options.Location)
	must(t, err)
	report, err := verify.Check(t.Context(), location, verify.Options{Idle: true})
	must(t, errors.Join(err, report.Err()))
	store = openSoakStore(t, options)
	if restored := store.check(t); restored != records {
		t.Fatalf("restored %d of %d records", restored, records)
	}
	must(t, store.visits.finish(records))
}
