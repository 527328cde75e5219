package simulation

import (
	"context"
	"encoding"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
)

const (
	usualLatency = 200 * time.Millisecond
	// longestDelay is above every timeout, so that anything can arrive after it was given up.
	longestDelay = 40 * time.Second
)

// weather is how often things go wrong, in percent of the calls or messages.
type weather struct {
	storage, network int
	// only limits the storage faults to the names with this prefix.
	only string
}

func randomWeather(d *dice) *weather {
	if d.percent(25) {
		return &weather{storage: pick(d, 30, 100), only: pick(d, "", "data/", checkpoint.HeadPrefix, checkpoint.HeadPrefix)}
	}
	return &weather{storage: pick(d, 0, 1, 4), network: pick(d, 0, 3, 15)}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// storageCall is one request of the process. It takes effect some time after it is made, or not at all.
func (p *process) storageCall(ctx context.Context, location string, call faultstore.Call) error {
	// Whatever becomes of the request, the job cannot know that it has not landed.
	if call.Is(faultstore.Create, checkpoint.SavepointManifest) {
		p.handedOver.Store(location, true)
	}
	do := func() error {
		err := call.Do()
		p.log(p.name, call.Op, location, call.Name, err)
		p.noteDecision(call, err)
		return err
	}
	// Each name of a batch is a call here. At the usual latency, the last sweep would outlast Close.
	if call.Op == faultstore.Delete && p.steady.Load() {
		return do()
	}
	if err := sleep(ctx, p.faults.upTo(usualLatency)); err != nil {
		return err
	}
	if now := p.weather.Load(); !p.faults.percent(now.storage) || !strings.HasPrefix(call.Name, now.only) {
		return do()
	}
	switch roll := p.faults.below(5); {
	case roll == 0:
		p.note("storage: lost reply", call.Op, call.Name)
		_ = do()
		return faultstore.ErrInjected
	case roll == 1:
		p.note("storage: delay", call.Op, call.Name)
		if err := sleep(ctx, p.faults.upTo(longestDelay)); err != nil {
			return err
		}
		return do()
	case roll == 2:
		p.note("storage: stall that ignores its context", call.Op, call.Name)
		time.Sleep(p.faults.upTo(longestDelay))
		return do()
	case roll == 3 && (call.Op == faultstore.Create || call.Op == faultstore.Delete):
		p.later(func() {
			if do() == nil {
				p.note("storage: "+string(call.Op)+" that lands late", call.Name)
			}
		})
		return faultstore.ErrInjected
	}
	p.note("storage: error", call.Op, call.Name)
	return faultstore.ErrInjected
}

// midListing lets some listings last for as long as several checkpoints do.
func (p *process) midListing(ctx context.Context) error {
	if p.weather.Load().storage == 0 || !p.faults.percent(50) {
		return nil
	}
	p.note("storage: slow listing")
	return sleep(ctx, p.faults.upTo(5*time.Second))
}

// diskCall makes syncs take time, so that the power can fail in the middle of a create.
func (p *process) diskCall(op errorfs.Op) error {
	if op.Kind == errorfs.OpFileSync {
		p.syncing.Inc()
		defer p.syncing.Dec()
		time.Sleep(p.faults.upTo(usualLatency))
	}
	if now := p.weather.Load(); now.only == "" && p.faults.below(1000) < now.storage {
		p.note("disk: error", op.Path)
		return faultstore.ErrInjected
	}
	return nil
}

// localDiskCall fails some reads of the working directory.
func (p *process) localDiskCall(op errorfs.Op) error {
	if now := p.weather.Load(); op.Kind == errorfs.OpFileReadAt && now.only == "" && p.faults.below(200) < min(now.storage, 4) {
		p.note("local disk: read error", op.Path)
		return faultstore.ErrInjected
	}
	return nil
}

// later runs an action after a delay, even if the process has died by then.
func (p *process) later(action func()) {
	delay := p.faults.upTo(pick(p.faults, 3*time.Second, longestDelay))
	p.background.Go(func() {
		time.Sleep(delay)
		action()
	})
}

// link is one direction of a connection.
type link struct {
	*process
	sent, newest atomic.Int64
}

// send delivers a message at once, late, twice or never.
func (l *link) send(kind string, deliver func()) {
	number := l.sent.Inc()
	arrive := func() {
		if newest := l.newest.Load(); number < newest {
			l.note(kind + " reordered")
		} else {
			l.newest.CompareAndSwap(newest, number)
		}
		deliver()
	}
	switch roll := l.faults.below(3); {
	case l.dead.Load():
	case !l.faults.percent(l.weather.Load().network):
		arrive()
	case roll == 0:
		l.note(kind + " lost")
	case roll == 1:
		l.note(kind + " late")
		l.later(arrive)
	default:
		l.note(kind + " repeated")
		arrive()
		l.later(arrive)
	}
}

// carried returns a message as it would arrive in another process.
func carried[T encoding.BinaryMarshaler, P interface {
	*T
	encoding.BinaryUnmarshaler
}](r *run, message T) (arrived T) {
	data, err := message.MarshalBinary()
	if err == nil {
		err = P(&arrived).UnmarshalBinary(data)
	}
	if err != nil {
		r.failf("carry a %T: %v", message, err)
	}
	return arrived
}
