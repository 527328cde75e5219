package sink_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/sink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ledger is a target in memory that remembers every commit.
type ledger struct {
	// weather is nil if calls do not fail at random.
	weather *sinktest.Weather

	mu        sync.Mutex
	commits   []sink.Commit[string]
	loseReply bool
}

func (l *ledger) config() sink.Config[string] {
	config := sink.Config[string]{Name: "ledger", Codec: codec.String, Commit: l.commit, Policy: sinktest.Quiet}
	if l.weather != nil {
		config.Commit = func(ctx context.Context, commit sink.Commit[string]) error {
			return l.weather.Call(ctx, func() error { return l.commit(ctx, commit) })
		}
	}
	return config
}

func (l *ledger) commit(_ context.Context, commit sink.Commit[string]) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A known ID with other results is appended too, so that the tests see it.
	if !slices.ContainsFunc(l.commits, func(c sink.Commit[string]) bool { return c.ID == commit.ID && slices.Equal(c.Results, commit.Results) }) {
		l.commits = append(l.commits, commit)
	}
	if l.loseReply {
		l.loseReply = false
		return faultstore.ErrInjected
	}
	return nil
}

func (l *ledger) NewWriter(store *cairn.Store) (sinktest.Writer, error) {
	w, err := sink.NewWriter(store, l.config())
	return sinktest.Writer{Write: w.Add, Answer: w.Answer}, err
}

func (l *ledger) NewCommitter(store *cairn.Store, ask sink.AskFunc) (*sink.Committer, error) {
	return sink.NewCommitter(store, l.config(), ask)
}

func (l *ledger) Commits() (rows [][]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, commit := range l.commits {
		rows = append(rows, commit.Results)
	}
	return rows
}

func (l *ledger) LoseReply() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loseReply = true
}

func TestScenarios(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Target {
		l := &ledger{}
		t.Cleanup(func() {
			if l.loseReply {
				t.Error("no reply was lost")
			}
		})
		return l
	})
}

func TestEachResultIsCommittedOnceAndInOrder(t *testing.T) {
	sinktest.Random(t, 40, func(_ *testing.T, weather *sinktest.Weather) sinktest.Target { return &ledger{weather: weather} })
}
