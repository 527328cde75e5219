package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/statebackend"
)

var thorough = flag.Bool("thorough", false, "run TestFaultAtEveryCall on Pebble too, and in full under the race detector")

// TestFaultAtEveryCall keeps its checkpoints and savepoints in the directory store.
// A call is one that the store makes to the disk, or the reply to a request made of the store.
func TestFaultAtEveryCall(t *testing.T) {
	for _, delegate := range delegates {
		t.Run(delegate.Format(), func(t *testing.T) {
			if delegate == delegates[0] && !*thorough {
				t.Skip("it takes long; ask for it with -thorough")
			}
			// The run that is crashed sets the order of the calls to fail. If the scheduler led it
			// a way that other runs do not take, all is done again with another.
			for range 5 {
				calls := playScript(t, delegate, noFailure)
				if failEach(t, delegate, calls) {
					t.Logf("the run makes %d calls, and one in %d was tried", len(calls), callStride())
					return
				}
			}
			t.Fatal("no order of the calls could be repeated")
		})
	}
}

// failEach reports whether it could fail each of the calls, in a run that came to it in the same way.
func failEach(t *testing.T, delegate statebackend.Provider, calls []string) bool {
	for failing := 0; failing < len(calls); failing += callStride() {
		if !failLast(t, delegate, calls[:failing+1]) {
			t.Logf("no run came to call %d, %s, in the same way as the first", failing, calls[failing])
			return false
		}
	}
	return true
}

// failLast fails the last of calls. If the scheduler leads a run another way, it takes another run.
func failLast(t *testing.T, delegate statebackend.Provider, calls []string) bool {
	for range 50 {
		if made := playScript(t, delegate, len(calls)-1); len(made) >= len(calls) && slices.Equal(made[:len(calls)], calls) {
			return true
		}
	}
	return false
}

const noFailure = -1

// callStride is a prime, so that a sample does not fall in step with the calls of a request.
func callStride() int {
	if underRace && !*thorough {
		return 23
	}
	return 1
}

// script is one run of the fixed steps. It fails one call, or else crashes a copy of itself at each.
type script struct {
	*history
	site    *site
	options cairn.Options
	store   *standalone
	// destinations counts the savepoints begun.
	destinations int
	failing      int

	// requests lets one request at the disk at a time.
	requests sync.Mutex
	mu       sync.Mutex
	calls    []string
	wrecks   []wreck
}

// wreck is what a crash has left, and what users had been told by then.
type wreck struct {
	when    string
	site    *site
	history *history
}

// playScript returns the calls that were made.
func playScript(t *testing.T, delegate statebackend.Provider, failing int) []string {
	s := &script{site: newSite(true), failing: failing}
	synctest.Test(t, func(t *testing.T) {
		s.history = newHistory(&run{t: t, events: map[string]int{}}, newInput(1, keyedPartitions, 3, 0))
		s.options = cairn.Options{Delegate: delegate, KeyGroups: 4, Resources: cairn.NewResources(cairn.ResourceOptions{Memory: 1 << 20})}
		if delegate == delegates[0] {
			s.options.WorkDir = t.TempDir()
		}
		if err := s.play(); err != nil {
			t.Fatalf("at call %d, %s: %v", len(s.calls)-1, s.calls[len(s.calls)-1], err)
		}
		for _, w := range s.wrecks {
			if err := w.check(s.options); err != nil {
				t.Fatalf("%s: %v", w.when, err)
			}
		}
	})
	return s.calls
}

// play lets only the step that meets the failure fail, and then it must succeed when it is tried again.
func (s *script) play() error {
	defer func() {
		if s.store != nil {
			_ = s.store.Close()
		}
	}()
	for number, step := range []func() error{
		s.open, s.commit, s.materialize, s.commit, s.save, s.commit, s.close,
		s.open, s.commit, s.close,
		s.openSavepoint, s.commit, s.close,
	} {
		before := s.hasFailed()
		err := step()
		if time.Sleep(5 * time.Second); s.hasFailed() && !before {
			// Later checkpoints would hide one that was acknowledged in spite of the failure.
			s.keepWreck(fmt.Sprintf("a power loss after call %d, %s, had failed", s.failing, s.calls[s.failing]), s.site.afterPowerLoss(0, 0))
			if errors.Is(err, faultstore.ErrInjected) {
				err = step()
			}
		}
		if err != nil {
			return fmt.Errorf("step %d, in the run that fails call %d: %w", number, s.failing, err)
		}
	}
	s.keepWreck(fmt.Sprint("a power loss after the run that fails call ", s.failing), s.site.afterPowerLoss(0, 0))
	if s.failing == noFailure {
		return s.site.checkAtRest(s.history) // no later owner has had to clean up
	}
	return nil
}

func (s *script) open() error {
	store, err := openStandalone(s.t.Context(), s.history, &access{site: s.site, onCall: s.request, onDisk: s.diskCall}, s.options, 0)
	if err == nil {
		s.store = store
	}
	return err
}

func (s *script) openSavepoint() error {
	if location := savepointLocation(s.destinations); s.wanted().savepoint != location {
		s.rewindTo(location)
	}
	return s.open()
}

func (s *script) commit() error { return errors.Join(s.store.write(4), s.store.commit(s.t.Context())) }

func (s *script) materialize() error { return s.store.Materialize(s.t.Context()) }

func (s *script) save() error {
	s.destinations++
	return errors.Join(s.store.write(4), s.store.save(s.t.Context(), savepointLocation(s.destinations), cairn.SavepointOptions{}))
}

func (s *script) close() error { return s.store.closeChecked() }

// randomPart matches what differs from run to run in a name.
var randomPart = regexp.MustCompile(`[A-Z2-7]{16,}`)

// request takes a time of its own for each name, so that concurrent requests come in the same order in every run.
func (s *script) request(_ context.Context, location string, call faultstore.Call) error {
	name := fmt.Sprint(call.Op, " ", location, "/", randomPart.ReplaceAllString(call.Name, "*"))
	time.Sleep(time.Duration(1 + crc32.ChecksumIEEE([]byte(name))%1e6))
	s.requests.Lock()
	defer s.requests.Unlock()
	err := call.Do()
	if lost := s.call("the reply to " + name); lost != nil {
		return lost
	}
	return err
}

func (s *script) diskCall(op errorfs.Op) error {
	return s.call(fmt.Sprint("disk operation ", op.Kind, " on ", randomPart.ReplaceAllString(op.Path, "*")))
}

func (s *script) call(name string) error {
	s.mu.Lock()
	number := len(s.calls)
	s.calls = append(s.calls, name)
	s.mu.Unlock()
	switch {
	case s.failing == number:
		return faultstore.ErrInjected
	case s.failing == noFailure && number%callStride() == 0:
		for _, kept := range []int{0, 50, 100} {
			s.keepWreck(fmt.Sprintf("a crash at call %d, %s, that keeps %d%% of what was not synced", number, name, kept), s.site.afterPowerLoss(uint64(number), kept))
		}
	}
	return nil
}

func (s *script) hasFailed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing != noFailure && len(s.calls) > s.failing
}

func (s *script) keepWreck(when string, left *site) {
	w := wreck{when, left, s.fork()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wrecks = append(s.wrecks, w)
}

// check restores, compares with the model, and requires that nothing is missing or left over afterwards.
func (w wreck) check(options cairn.Options) error {
	store, err := openStandalone(w.history.t.Context(), w.history, &access{site: w.site}, options, 0)
	if err != nil {
		return err
	}
	return errors.Join(store.closeChecked(), w.site.checkAtRest(w.history))
}
