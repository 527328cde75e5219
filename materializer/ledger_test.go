package materializer_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// script plays a task around a ledger. Its lines are:
//
//	materialize           a run falls due
//	uploaded N, failed N  the upload of base N ends
//	cut C                 checkpoint C is cut, on the latest uploaded base
//	completed C           a notice or a trigger says that C has completed
//	savepoint, retire N   a savepoint begins; savepoint N ends, in any way
//	restore N             the task restarts, and its first ID is N
//	ledger                print the ledger
//
// Each line takes a minute.
type script struct {
	ledger *materializer.Ledger
	base   *ref.MaterializationID
	now    time.Time
}

func TestLedgerScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{ledger: materializer.NewLedger(0)}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			for line := range strings.Lines(d.Input) {
				out.WriteString(s.play(t, strings.TrimSpace(line)))
			}
			return out.String()
		})
	})
}

func (s *script) play(t *testing.T, line string) (out string) {
	var verb string
	var n uint64
	_, _ = fmt.Sscan(line, &verb, &n) // the number is optional
	id, checkpoint := ref.MaterializationID(n), ref.CheckpointID(n)
	s.now = s.now.Add(time.Minute)
	before, wasRunning := s.ledger.Running()
	switch verb {
	case "materialize":
		if !s.ledger.Request(s.now) {
			out = "skipped\n"
		}
	case "uploaded":
		s.ledger.Adopt(id)
		s.base = &id
	case "failed":
		s.ledger.Fail(id, s.now)
	case "cut":
		if s.base != nil {
			s.ledger.Cut(checkpoint, *s.base)
		}
	case "completed":
		s.ledger.Completed(checkpoint, s.now)
	case "savepoint":
		out = fmt.Sprintf("savepoint took %d\n", s.ledger.BeginSavepoint(s.now))
	case "retire":
		s.ledger.Retire(id, s.now)
	case "restore":
		s.ledger, s.base = materializer.NewLedger(id), nil
	case "ledger":
		out = s.describe()
	default:
		t.Fatalf("unknown line %q", line)
	}
	if after, running := s.ledger.Running(); running && (!wasRunning || after != before) {
		out += fmt.Sprintf("%s: started %d\n", line, after)
	}
	return out
}

func (s *script) describe() string {
	open := "none"
	for i, entry := range s.ledger.Open() {
		if i == 0 {
			open = ""
		} else {
			open += "; "
		}
		open += fmt.Sprintf("%d is %s since %s", entry.ID, entry.Phase, entry.Since.Format("15:04"))
	}
	if since, owed := s.ledger.Owed(); owed {
		open += ", a run is owed since " + since.Format("15:04")
	}
	tally := s.ledger.Tally()
	return fmt.Sprintf("open: %s (%d confirmed, %d failed, %d retired)\n", open, tally.Confirmed, tally.Failed, tally.Retired)
}
