package integration

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/sink"
)

const outage = 5 * time.Minute

// refuseFor fails every request for a time, and counts them.
func (s *site) refuseFor(length time.Duration) *atomic.Int64 {
	var refused atomic.Int64
	end := time.Now().Add(length)
	s.SetHook(func(_ context.Context, call faultstore.Call) error {
		if time.Now().Before(end) {
			refused.Inc()
			return faultstore.ErrInjected
		}
		return call.Do()
	})
	return &refused
}

// hang leaves every request unanswered until it is released, or if it is polite, until its context ends.
func (s *site) hang(polite bool) (release func()) {
	released := make(chan struct{})
	s.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if !polite {
			ctx = context.WithoutCancel(ctx)
		}
		select {
		case <-released:
			return call.Do()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func() { close(released) }
}

// warnings counts the records of a log.
type warnings struct{ atomic.Int64 }

func (w *warnings) Write(p []byte) (int, error) {
	w.Inc()
	return len(p), nil
}

func (s *site) countWarnings() *warnings {
	w := &warnings{}
	s.options.Logger = slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return w
}

// work writes and serves the store twice a second, for a time or until the first error.
func (s *kv) work(length time.Duration, also func() error) error {
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(time.Second / 2) {
		s.set("a=" + time.Now().String())
		if err := also(); err != nil {
			return err
		}
		if _, err := s.RunDue(); err != nil {
			return err
		}
	}
	return nil
}

func nothing() error { return nil }

func TestFiveMinutesWithoutStorageAreRiddenOutLoudly(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every, s.options.Materialize.Every = time.Second, time.Second
		warned := s.countWarnings()
		store := s.open()
		var added, committed atomic.Int64
		config := sink.Config[int]{Name: "out", Codec: codec.Int, Policy: sink.Policy{Logger: s.options.Logger},
			Commit: func(ctx context.Context, commit sink.Commit[int]) error {
				_, err := s.List(ctx, "none")
				if err == nil {
					committed.Add(int64(len(commit.Results)))
				}
				return err
			}}
		writer, err := sink.NewWriter(store.Store, config)
		ok(t, err)
		_, err = sink.NewCommitter(store.Store, config, func(_ context.Context, _ int, request sink.Request) (sink.Report, error) {
			return writer.Answer(request)
		})
		ok(t, err)
		add := func() error { return writer.Add(int(added.Inc())) }

		// The second outage shows that the first is forgotten.
		for range 2 {
			refused := s.refuseFor(outage)
			ok(t, store.work(outage, func() error {
				_ = store.Materialize(t.Context()) // far more than 20 failures
				return add()
			}))
			is(t, store.Health(), faultstore.ErrInjected)
			if warned.Load() < 300 || refused.Load() > 10*300 {
				t.Fatalf("300 checkpoints made %d warnings and %d requests", warned.Load(), refused.Load())
			}
			ok(t, store.work(2*time.Minute, add))
			ok(t, store.Health())
		}
		store.set("a=last")
		ok(t, store.Finish(t.Context()))
		equal(t, "committed results", committed.Load(), added.Load())
		ok(t, store.Close())
		s.wantRestored("a=last")
	})
}

func TestALongerOutageEndsTheJob(t *testing.T) {
	for limit, want := range map[int]time.Duration{0: outage, 3: 2 * time.Second, 400: 399 * time.Second} {
		inBubble(t, func(t *testing.T, s *site) {
			s.options.Checkpoints = cairn.CheckpointPolicy{Every: time.Second, FailureLimit: limit}
			store, started := s.open(), time.Now()
			s.refuseFor(time.Hour)
			is(t, store.work(time.Hour, nothing), cairn.ErrTooManyFailures)
			if took := time.Since(started); took < want || took > want+5*time.Second {
				t.Errorf("with the limit %d the job ended after %s, want %s", limit, took, want)
			}
		})
	}
}

func TestAWriterThatFillsItsMemoryWaitsOutAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 1 << 20})
		store, started := s.open(), time.Now()
		s.refuseFor(outage)
		store.commit(incompressible(4000)...)
		if took := time.Since(started); took < outage {
			t.Errorf("the writes took %s, so they never waited", took)
		}
	})
}

// incompressible returns pairs of about a kilobyte.
func incompressible(count int) []string {
	pairs, x := make([]string, count), uint64(1)
	for i := range pairs {
		var value strings.Builder
		for range 64 {
			x = x*6364136223846793005 + 1442695040888963407
			fmt.Fprintf(&value, "%016x", x)
		}
		pairs[i] = fmt.Sprintf("k%d=%s", i, &value)
	}
	return pairs
}

func TestStorageThatHangsShowsLongBeforeItTimesOut(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		warned := s.countWarnings()
		store := s.open()
		synctest.Wait()
		release := s.hang(true)
		pending := store.begin("a=1")
		time.Sleep(time.Minute + time.Second)
		says(t, store.Health(), "no answer")
		equal(t, "warnings", warned.Load(), 1)
		release()
		completed(t, pending)
		ok(t, store.Health())
	})
}

func TestAMaterializationThatIsStoppedIsNoFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var heard atomic.Int64
		s.options.Materialize.FailureLimit = 1
		s.options.Listener.MaterializationEnded = func(cairn.TaskID, materializer.Result) { heard.Inc() }
		store := s.open()
		store.commit("a=1")
		gate := s.Hold(faultstore.Create, "data/")
		defer gate.Open()
		ended := make(chan error)
		go func() { ended <- store.Materialize(t.Context()) }()
		<-gate.Reached
		ok(t, store.Finish(t.Context()))
		is(t, <-ended, cairn.ErrClosed)
		synctest.Wait()
		ok(t, store.Health())
		stats := store.Stats().Materializer
		equal(t, "runs", stats.Tally, materializer.Tally{Cancelled: 1})
		equal(t, "results heard", heard.Load(), 0)
	})
}
