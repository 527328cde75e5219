package demo

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"go.uber.org/atomic"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

// Progress shows how far a run is on standard output: as a bar on a terminal,
// and otherwise as a line now and then. Any goroutine may call it.
type Progress struct {
	// Rows is the number of rows done, in this run and those before it.
	Rows atomic.Int64

	lines rate.Sometimes
	mu    sync.Mutex
	// bar is nil without a terminal.
	bar *progressbar.ProgressBar
}

// Progress returns the display for a run. Close it before printing anything else.
func (f *Flags) Progress() *Progress {
	p := &Progress{lines: rate.Sometimes{Interval: time.Second}}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		total := -1 // unknown
		if f.Input == "" {
			total = flightdata.BundledRows
		}
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWidth(25), progressbar.OptionShowCount(),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	}
	return p
}

// Printf prints a line about an event, after the number of the row.
func (p *Progress) Printf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	fmt.Printf("row %6d  %s\n", p.Rows.Load(), fmt.Sprintf(format, args...))
	p.draw()
}

// CheckpointEnded is for [cairn.Listener]. It leaves failures to Cairn's logger, and is silent while the job is idle.
func (p *Progress) CheckpointEnded(result cairn.Result, err error) {
	switch {
	case err != nil || result.Savepoint != "" || result.Unchanged:
	case p.bar == nil:
		p.lines.Do(func() { p.Printf("checkpoint %d took %s", result.ID, result.Duration.Round(100*time.Microsecond)) })
	default:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.bar.Describe(fmt.Sprintf("checkpoint %d", result.ID))
		p.draw()
	}
}

// Close removes the bar.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
}

func (p *Progress) draw() {
	if p.bar != nil {
		_ = p.bar.Set64(p.Rows.Load()) // a broken display does not stop the run
	}
}

func (p *Progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// Summary is what a run did.
type Summary struct {
	// ResumedAt is the rows already done at the start, and Rows those done in all.
	ResumedAt int64 `json:"resumed_at"`
	Rows      int64 `json:"rows"`
	// The rest count this run only.
	Checkpoints      uint64 `json:"checkpoints"`
	Materializations uint64 `json:"materializations"`
	// AfterSavepoint is nil if no savepoint was asked for.
	AfterSavepoint *uint64 `json:"materializations_after_savepoint,omitempty"`
}

// Print ends standard output with the summary, as words or as JSON.
func (s Summary) Print(asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(s)
	}
	fmt.Printf("rows: %d (%d in this run), checkpoints: %d, materializations: %d", s.Rows, s.Rows-s.ResumedAt, s.Checkpoints, s.Materializations)
	if s.AfterSavepoint != nil {
		fmt.Printf(" (%d after the savepoint)", *s.AfterSavepoint)
	}
	fmt.Println()
	return nil
}
