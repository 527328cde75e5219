// Package metrics shows the figures of stores and jobs to Prometheus.
//
// A [Collector] registers nothing by itself, and keeps no figures: each scrape reads
// Stats and Health. Counters start again when a store is reopened, as they do when a
// process restarts. docs/operations.md lists the metrics, and has alert rules.
package metrics

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cairn-state/cairn"
)

// Collector is a [prometheus.Collector] over stores and jobs that come and go.
// Register one with each registry. The zero value is ready; any goroutine may call it.
//
// Every metric has the label "name", which is that of a job or a standalone store.
// Those of one task also have the label "task". Where two additions would give the
// same labels, as a store and its successor do, the later one is shown.
type Collector struct {
	mu      sync.Mutex
	sources []*source
}

// source adds its metrics to a scrape.
type source func(*scrape)

// AddStore shows a store, and its job if that is in this process, until remove is
// called. Give all the tasks of one job the same name.
func (c *Collector) AddStore(name string, store *cairn.Store) (remove func()) {
	return c.add(func(s *scrape) { s.store(name, store) })
}

// AddJob shows a job until remove is called. It is needed only while none of the job's stores is added.
func (c *Collector) AddJob(name string, job *cairn.Job) (remove func()) {
	return c.add(func(s *scrape) { s.job(name, job) })
}

// AddStores shows, until remove is called, whichever named stores the sequence
// yields at each scrape. The Stores method of a kafka.Runner returns one.
func (c *Collector) AddStores(stores iter.Seq2[string, *cairn.Store]) (remove func()) {
	return c.add(func(s *scrape) {
		if stores == nil {
			return
		}
		for name, store := range stores {
			s.store(name, store)
		}
	})
}

// AddFollower shows a follower until remove is called.
func (c *Collector) AddFollower(name string, follower *cairn.Follower) (remove func()) {
	return c.add(func(s *scrape) { s.follower(name, follower) })
}

// AddFollowers is AddStores for followers, such as the Followers of a kafka.Runner.
func (c *Collector) AddFollowers(followers iter.Seq2[string, *cairn.Follower]) (remove func()) {
	return c.add(func(s *scrape) {
		if followers == nil {
			return
		}
		for name, follower := range followers {
			s.follower(name, follower)
		}
	})
}

func (c *Collector) add(added source) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = append(c.sources, &added)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sources = slices.DeleteFunc(c.sources, func(s *source) bool { return s == &added })
	}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descriptions chan<- *prometheus.Desc) {
	describe(descriptions, jobMetrics)
	describe(descriptions, storageMetrics)
	describe(descriptions, taskMetrics)
	describe(descriptions, followerMetrics)
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	sources := slices.Clone(c.sources)
	c.mu.Unlock()
	s := &scrape{metrics: metrics, owners: claims{}, followers: claims{}}
	for _, collect := range slices.Backward(sources) {
		(*collect)(s)
	}
}

type scrape struct {
	metrics chan<- prometheus.Metric
	// A follower may have the labels of the store that it follows.
	owners, followers claims
}

type claims map[[2]string]bool

// claim returns a name and a task as label values, or false if the scrape has them already.
func (c claims) claim(name, task string) (labels []string, free bool) {
	key := [2]string{strings.ToValidUTF8(name, "\uFFFD"), strings.ToValidUTF8(task, "\uFFFD")}
	free = !c[key]
	c[key] = true
	return key[:], free
}

func (s *scrape) job(name string, job *cairn.Job) {
	if job == nil {
		return
	}
	if labels, free := s.owners.claim(name, ""); free {
		stats := job.Stats()
		collect(s.metrics, jobMetrics, jobView{stats.Checkpoints, job.Health()}, labels[:1])
		collect(s.metrics, storageMetrics, stats.Storage, labels)
	}
}

func (s *scrape) store(name string, store *cairn.Store) {
	if store == nil {
		return
	}
	s.job(name, store.Job())
	if labels, free := s.owners.claim(name, store.Info().Task.String()); free {
		stats := store.Stats()
		collect(s.metrics, taskMetrics, taskView{stats, store.Health()}, labels)
		if store.Job() == nil {
			collect(s.metrics, storageMetrics, stats.Storage, labels)
		}
	}
}

func (s *scrape) follower(name string, follower *cairn.Follower) {
	if follower == nil {
		return
	}
	if labels, free := s.followers.claim(name, follower.Task().String()); free {
		collect(s.metrics, followerMetrics, followerView{follower.Stats(), follower.Health()}, labels)
	}
}
