//go:build !race

package coordinator

// This is an exhaustive search of the protocol. It runs the real coordinator,
// registry, ledger, sink writer and committer, and the real commitHead, takeOver, tidy and
// Plan. Storage, the network, a task's log and the sink's target are models.
// It runs on one goroutine, so it is left out under the race detector, which would only slow it.
//
//	search_test.go           the bounds
//	search_promises_test.go  what must hold
//	search_moves_test.go     what can happen next
//	search_world_test.go     a job; the other files have its storage, tasks and sink

import (
	"cmp"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/explore"
	"github.com/cairn-state/cairn/internal/twophase"
)

var large = flag.Bool("large", false, "search the larger bounds, which takes over a minute")

// bound is one corner of the protocol, small enough to search completely.
type bound struct {
	name          string
	tasks, retain int
	// output adds a sink, and noNotices loses every notice.
	output, noNotices bool
	allowed           []allowance
	// delayed are the routine actions that may wait for any length of time, and so
	// happen in every order. The others happen as soon as they can.
	delayed []action
}

// allowance lets any of its actions happen, so many times in all.
type allowance struct {
	times   uint8
	actions []action
}

// upTo allows the actions a number of times in the usual search, and another in the large one.
func upTo(usual, larger uint8, actions ...action) allowance {
	if *large {
		return allowance{larger, actions}
	}
	return allowance{usual, actions}
}

func (b bound) allows(a action) bool {
	return slices.ContainsFunc(b.allowed, func(allowed allowance) bool { return slices.Contains(allowed.actions, a) })
}

// bounds divides the search, since one bound with everything in it is too large. What varies in each:
//
//	guard                      savepoints, materializations and their failures
//	messages, two_tasks        lost and repeated messages, expiry, failover, finished tasks
//	deletes, shelf             retention, sweeps and shelved manifests
//	commits, takeovers         storage calls that fail, lose their reply or land late; crashes and second owners
//	listings, freed_names      listings that miss the newest heads or all, beside a second owner; late creates and deletes
//	output, together, endings  a sink, with commits in doubt, takeovers and stops
//	idle, folds, purges        cuts that find nothing changed; segments released between cuts; purges
//	any_order                  one cut and one fault, with every step in every order
func bounds() []bound {
	return []bound{{
		name: "guard", tasks: 1,
		allowed: []allowance{upTo(2, 3, takeCheckpoint), upTo(1, 2, takeSavepoint, takeStop), upTo(2, 2, materialize),
			upTo(1, 1, failBase, failCopy, failManifest, cancelCut)},
		delayed: []action{storeBase, storeCopy, deliverNotice},
	}, {
		name: "messages", tasks: 1,
		allowed: []allowance{upTo(2, 3, takeCheckpoint), upTo(1, 1, materialize), upTo(1, 1, loseMessage, repeatMessage, expireCut, failSegment)},
		delayed: []action{deliverTrigger, deliverNotice, deliverReport, storeSegment},
	}, {
		name: "deletes", tasks: 1, retain: 2, noNotices: true,
		allowed: []allowance{upTo(3, 3, takeCheckpoint), upTo(1, 2, materialize), upTo(1, 1, sweep), upTo(1, 1, failSegment, failOver)},
		delayed: []action{storeSegment, deleteGarbage},
	}, {
		name: "commits", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(2, 3, takeCheckpoint), upTo(1, 1, materialize), upTo(2, 2, createFaults...), upTo(1, 1, failOver)},
		delayed: []action{callStore, landHead},
	}, {
		name: "takeovers", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(2, 3, takeCheckpoint), upTo(1, 1, openRival, crash), upTo(1, 1, delayCreate)},
		delayed: []action{callStore, landHead, deleteGarbage},
	}, {
		name: "listings", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(3, 4, takeCheckpoint), upTo(1, 1, openRival), upTo(1, 2, listFaults...)},
		delayed: []action{callStore},
	}, {
		name: "freed_names", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(3, 4, takeCheckpoint), upTo(1, 1, openRival), upTo(1, 1, delayCreate, delayDelete, listOldHeads)},
		delayed: []action{tidyUp, landHead},
	}, {
		name: "shelf", tasks: 1, retain: 2, noNotices: true,
		allowed: []allowance{upTo(3, 3, takeCheckpoint), upTo(1, 1, openRival, crash), upTo(1, 2, loseCreated, delayCreate), upTo(1, 1, sweep)},
		delayed: []action{landHead},
	}, {
		name: "two_tasks", tasks: 2, noNotices: true,
		allowed: []allowance{upTo(2, 2, takeCheckpoint, takeSavepoint), upTo(1, 1, materialize), upTo(1, 2, failOver, finishTask, expireCut)},
		delayed: []action{deliverReport},
	}, {
		name: "output", tasks: 2, output: true,
		allowed: []allowance{upTo(2, 2, takeCheckpoint), upTo(1, 2, failOver, crash, loseCommitted, delayOutput, repeatMessage)},
		delayed: []action{deliverRequest, deliverReply, commitOutput, landOutput},
	}, {
		name: "together", tasks: 2, output: true,
		allowed: []allowance{upTo(2, 2, takeCheckpoint, takeSavepoint), upTo(1, 1, materialize), upTo(1, 2, failOver, openRival, delayCreate, delayOutput)},
		delayed: []action{storeBase, landHead, commitOutput, landOutput},
	}, {
		name: "endings", tasks: 2, output: true,
		allowed: []allowance{upTo(2, 3, takeCheckpoint, takeSavepoint, takeStop), upTo(1, 2, finishTask), upTo(1, 1, failOver, crash, failManifest)},
		delayed: []action{storeManifest, commitOutput},
	}, {
		name: "idle", tasks: 1, output: true,
		allowed: []allowance{upTo(2, 2, takeCheckpoint), upTo(2, 3, takePeriodic), upTo(1, 1, materialize, failOver, crash, openRival, delayCreate)},
		delayed: []action{deliverReport, landHead, commitOutput},
	}, {
		name: "folds", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(2, 2, takeCheckpoint), upTo(1, 2, sealSegment), upTo(1, 2, foldLog), upTo(1, 1, materialize), upTo(1, 1, loseMessage, repeatMessage, delayCreate, finishTask)},
		delayed: []action{deliverReport},
	}, {
		name: "purges", tasks: 1, noNotices: true,
		allowed: []allowance{upTo(2, 3, takeCheckpoint), upTo(2, 3, materialize, purgeTask), upTo(1, 1, loseMessage, repeatMessage, delayCreate, finishTask)},
		delayed: []action{deliverReport, storeBase},
	}, {
		name: "any_order", tasks: 1, output: true,
		allowed: []allowance{upTo(1, 1, takeCheckpoint, takeSavepoint, takeStop), upTo(1, 1, materialize), upTo(1, 1, faults...)},
		delayed: routine,
	}}
}

// search is what all the states of one bound share.
type search struct {
	*testing.T
	bound  bound
	config Config

	tokens  []string
	records map[call]*record
	pieces  map[[16]byte]twophase.Held
	begun   map[string]*paused
	runs    int

	taken      map[action]bool
	recoveries int
	// trace is not nil while a failure is played again.
	trace []string
}

func (s *search) must(err error) {
	if err != nil {
		s.Helper()
		s.Fatal(err)
	}
}

// start returns a job that has opened an empty location and is at rest.
func (s *search) start() *world {
	w := &world{search: s, bucket: explore.NewPart(&bucket{}), target: explore.NewPart(&target{})}
	w.open()
	w.drain(deliverNotice)
	s.must(w.violation)
	w.seal()
	return w
}

func (s *search) explain(trace []move) string {
	w := s.start()
	s.trace = []string{}
	for _, m := range trace {
		w, _ = w.next(m)
	}
	if w.violation == nil {
		s.trace = append(s.trace, "-- from here on nothing fails, but no notice arrives --")
		_ = w.checkLiveness()
	}
	return strings.Join(s.trace, "\n")
}

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	for _, b := range bounds() {
		t.Run(b.name, func(t *testing.T) {
			s := &search{
				T: t, bound: b,
				config: Config{
					Operators: []checkpoint.Operator{{Name: "op", Parallelism: b.tasks, Source: true}}, KeyGroups: maxTasks,
					Policy: withDefaults(checkpoint.Policy{Every: 1000 * time.Hour, Retain: cmp.Or(b.retain, 1), FailureLimit: 2}), Logger: slog.New(slog.DiscardHandler),
				},
				records: map[call]*record{}, pieces: map[[16]byte]twophase.Held{}, begun: map[string]*paused{}, taken: map[action]bool{},
			}
			result := explore.Search(explore.Model[*world, move]{
				Start: s.start(), Moves: (*world).moves, Apply: (*world).next,
				Fingerprint: func(w *world) explore.Sum { return explore.Fingerprint(values, w) },
				Benign:      move.benign, AtRest: (*world).checkLiveness,
			})
			if result.Err != nil {
				t.Fatalf("%v\nA shortest way there:\n%s", result.Err, s.explain(result.Trace))
			}
			t.Logf("%d states, %d moves, %d recoveries", result.States, result.Moves, s.recoveries)
			expected := append([]action{tidyUp}, b.delayed...)
			for _, allowed := range b.allowed {
				expected = append(expected, allowed.actions...)
			}
			if b.allows(takePeriodic) {
				expected = append(expected, spareCommit)
			}
			if missed := slices.DeleteFunc(expected, func(a action) bool { return s.taken[a] }); len(missed) > 0 || s.recoveries == 0 {
				t.Errorf("liveness was checked %d times, and these never happened: %q", s.recoveries, missed)
			}
		})
	}
}
