package kafka

import (
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/sys/mailbox"
)

// pacer times the cuts for output. It reads the clock only once for each, and has no timer while nothing waits.
type pacer struct {
	lastCut time.Time
	// timer is nil until ripe is asked after a cut. It sets passed, and raises alarm.
	timer  *time.Timer
	passed atomic.Bool
	alarm  mailbox.Signal
}

// ripe reports whether the interval has passed since the last cut. If not, alarm is raised when it has.
func (p *pacer) ripe(interval time.Duration) bool {
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(p.lastCut.Add(interval)), func() {
			p.passed.Store(true)
			p.alarm.Raise()
		})
	}
	return p.passed.Load()
}

func (p *pacer) cut() {
	p.stop()
	p.lastCut, p.timer = time.Now(), nil
	p.passed.Store(false)
}

func (p *pacer) stop() {
	if p.timer != nil {
		p.timer.Stop()
	}
}
