package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
)

const longestStandby = 30 * time.Second

// checkFollower requires a follower to show its task's share of the model, at the checkpoint that it names.
func (h *history) checkFollower(f *cairn.Follower, parallelism int) error {
	err := f.Read(func(view *cairn.View) error {
		t, err := declareTables(view, cairn.Info{Task: f.Task(), KeyGroups: view.KeyGroups, Parallelism: parallelism})
		if err != nil {
			return err
		}
		h.note("follower read", f.Task(), view.Checkpoint)
		err = errors.New("no such cut was taken")
		for _, at := range h.mayHold(view.Lineage, view.Checkpoint) {
			if want, records := h.input.stateAt(at); t.restoredCount != int64(records) {
				err = fmt.Errorf("the union list adds up to %d, want %d", t.restoredCount, records)
			} else if err = t.compare(want); err == nil || errors.Is(err, faultstore.ErrInjected) {
				return err
			}
		}
		return fmt.Errorf("%w: a follower at checkpoint %d: %w", errWrongState, view.Checkpoint, err)
	})
	if errors.Is(err, cairn.ErrNoState) {
		return nil
	}
	return err
}

// mayHold returns the places of a checkpoint. Until that is acknowledged, any owner's cut of its ID may be it.
func (h *history) mayHold(in ref.Lineage, id cairn.CheckpointID) (all []places) {
	h.mu.Lock()
	defer h.mu.Unlock()
	index := h.indexOf(in)
	if index < 0 { // nobody has restored it yet
		return []places{h.lineages[len(h.lineages)-1].origin}
	}
	l := h.lineages[index]
	if id == l.first {
		return []places{l.origin}
	}
	takers := l.restored
	if i := slices.IndexFunc(l.acknowledged, func(c cutName) bool { return c.id == id }); i >= 0 {
		takers = l.acknowledged[i : i+1]
	}
	for _, taker := range takers {
		all = append(all, h.placesAt(cutName{taker.epoch, id}))
	}
	return all
}

// standby is a follower, and the store that it is to become.
type standby struct {
	*standalone
	follower *cairn.Follower
}

func (w *storeWalk) follow() (*standby, error) {
	s, options, err := newStandalone(w.t.Context(), w.history, &access{site: w.site}, w.options)
	if err != nil {
		return nil, err
	}
	follower, err := cairn.Follow(w.t.Context(), options)
	if err != nil {
		return nil, err
	}
	return &standby{s, follower}, nil
}

func (w *storeWalk) dropStandby() {
	if w.standby != nil {
		must(w.t, w.standby.follower.Close())
		w.standby = nil
	}
}

// stepStandby now and then reads the follower, as it is or after a catch-up.
func (w *storeWalk) stepStandby() (err error) {
	if !w.dice.percent(25) {
		return nil
	}
	if w.standby == nil {
		w.standby, err = w.follow()
	} else if w.dice.percent(70) {
		err = w.standby.follower.CatchUp(w.t.Context())
	}
	if err == nil {
		err = w.checkFollower(w.standby.follower, 1)
	}
	if err == nil && w.standby.asked != w.wanted() && w.dice.percent(50) {
		w.note("follower outlived a rewind")
		w.dropStandby() // so that the next one can be promoted
	}
	return err
}

// promote makes the standby the store, unless a rival that is promoted at the same time wins.
func (w *storeWalk) promote() error {
	ctx, rivals := w.t.Context(), []*standby{w.standby}
	if w.standby = nil; w.dice.percent(40) {
		rival, err := w.follow()
		if err != nil {
			return errors.Join(err, rivals[0].follower.Close())
		}
		w.note("two promotions at once")
		rivals = append(rivals, rival)
	}
	failures := make([]error, len(rivals))
	var promotions sync.WaitGroup
	for i, s := range rivals {
		promotions.Go(func() {
			s.Store, failures[i] = s.follower.Promote(ctx)
			failures[i] = errors.Join(failures[i], s.follower.Close())
		})
	}
	promotions.Wait()

	var owners []*standalone
	for i, s := range rivals {
		if failures[i] == nil {
			_, failures[i] = s.declare(w.ballast)
		}
	}
	for i, s := range rivals {
		if failures[i] == nil {
			if failures[i] = s.commit(ctx); failures[i] == nil {
				owners = append(owners, s.standalone)
				continue
			}
			_ = s.Close()
		}
		if errors.Is(failures[i], cairn.ErrFenced) {
			failures[i] = nil
		}
	}
	if len(owners) != 1 {
		return errors.Join(append(failures, fmt.Errorf("%d promotions left %d owners", len(rivals), len(owners)))...)
	}
	w.note("promotion")
	w.store, w.saving = owners[0], nil
	return errors.Join(failures...)
}

// follow returns nil if a fault got in the way.
func (p *process) follow(id cairn.TaskID, parallelism int) *cairn.Follower {
	ctx, cancel := context.WithTimeout(p.ctx, cutTimeout)
	defer cancel()
	f, err := cairn.FollowTask(ctx, p.options, id, parallelism)
	p.judgeFollower(err)
	return f
}

// judgeFollower excuses less than judge does: no takeover gives a follower cause to report damage.
func (p *process) judgeFollower(err error) {
	_, damaged := errors.AsType[*cairn.DamageError](err)
	if damaged || errors.Is(err, errWrongState) || err != nil && !slices.ContainsFunc(excuses, func(excuse error) bool { return errors.Is(err, excuse) }) {
		p.failf("a follower of %s: %v", p.name, err)
	}
}

// followJob spends the process's time as a standby.
func (p *process) followJob() error {
	if p.standBy == 0 {
		return nil
	}
	end := time.Now().Add(p.standBy)
	p.followers = map[cairn.TaskID]*cairn.Follower{}
	for _, id := range slices.Concat(p.tasksOf(readOperator), p.tasksOf(applyOperator)) {
		if f := p.follow(id, p.parallelism[id.Operator]); f != nil {
			p.followers[id] = f
		}
	}
	for time.Now().Before(end) {
		for _, id := range p.tasksOf(applyOperator) {
			if f := p.followers[id]; f != nil {
				p.judgeFollower(p.checkFollower(f, p.parallelism[applyOperator]))
			}
		}
		if err := sleep(p.ctx, min(time.Until(end), 5*tick)); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) openOrPromote(assignment cairn.Assignment, send func(cairn.Report)) (*cairn.Store, error) {
	f := p.followers[assignment.Task()]
	if f == nil {
		return cairn.OpenTask(p.ctx, p.options, assignment, send)
	}
	delete(p.followers, assignment.Task())
	p.note("promotion", assignment.Task())
	store, err := f.PromoteTask(p.ctx, assignment, send)
	p.judgeFollower(f.Close())
	return store, err
}

func (p *process) closeFollowers() {
	for _, f := range p.followers {
		p.judgeFollower(f.Close())
	}
}

// watchState reads a share of the keyed state, of a size of its own, for as long as the storm and the process last.
func (p *process) watchState() {
	parallelism := 1 + p.faults.below(3)
	f := p.follow(cairn.TaskID{Operator: applyOperator, Index: p.faults.below(parallelism)}, parallelism)
	if f == nil {
		return
	}
	for p.stormy.Load() && sleep(p.ctx, 5*tick) == nil {
		p.judgeFollower(p.checkFollower(f, parallelism))
		if damage, damaged := errors.AsType[*cairn.DamageError](f.Health()); damaged {
			p.judgeFollower(damage)
		}
	}
	p.judgeFollower(f.Close())
}
