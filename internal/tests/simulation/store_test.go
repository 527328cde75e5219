package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
)

var storeEvents = []string{
	"checkpoint completed", "materialization", "materialization skipped", "savepoint completed", "native savepoint",
	"canonical savepoint", "stop", "crash", "power loss", "clean close", "change of delegate",
	"started from a savepoint", "started from an older checkpoint", "started from nothing",
	"opened on lsm", "opened on memory", "local tables reused",
	"follower read", "follower outlived a rewind", "promotion", "two promotions at once",
	"purge", "log folded",
}

func TestRandomStoreAgreesWithModel(t *testing.T) {
	const usualSeeds, steps = 16, 80
	forEachSeed(t, usualSeeds, storeEvents, func(r *run) {
		w := newStoreWalk(r)
		defer func() { _ = w.store.Close() }()
		defer w.dropStandby()
		for range steps {
			must(t, w.step())
		}
		w.store.dead.Store(true)
		must(t, w.reopen())
		must(t, errors.Join(w.store.closeChecked(), w.site.checkAtRest(w.history)))
	})
}

// storeWalk takes one store through random steps, in real time and on real files.
type storeWalk struct {
	*history
	dice    *dice
	site    *site
	options cairn.Options
	ballast int
	store   *standalone
	// standby follows the store, and may be nil.
	standby *standby
	// destinations counts the savepoints begun, and saving is the latest that was not waited for.
	destinations int
	saving       *cairn.Pending
	// changedDelegate rules out rewinds, since older state may be in the other format.
	changedDelegate bool
}

var delegates = [2]statebackend.Provider{lsm.New(), memory.New()}

// delegateFor takes the kinds in turn. Every other lsm stores most values in pieces.
func delegateFor(seed uint64) statebackend.Provider {
	if seed%4 == 2 {
		return vfsdir.Splitting(lsm.New(), 8)
	}
	return delegates[seed%2]
}

func newStoreWalk(r *run) *storeWalk {
	d := newDice(r.seed, 0)
	w := &storeWalk{
		history: newHistory(r, newInput(r.seed, keyedPartitions, pick(d, 3, 20, 200), pick(d, 0, 50, 1000))),
		dice:    d, site: newSite(d.percent(50)), ballast: pick(d, 0, 0, 10<<10),
		options: cairn.Options{
			Delegate: delegateFor(r.seed), WorkDir: r.workDir, KeyGroups: pick(d, 1, 7, 128),
			Resources:   cairn.NewResources(cairn.ResourceOptions{Memory: pick[int64](d, 32<<10, 256<<10, 16<<20), Uploads: pick(d, 1, 16)}),
			Checkpoints: cairn.CheckpointPolicy{Retain: 1 + d.below(3)},
			Materialize: cairn.MaterializePolicy{LogBytes: pick[int64](d, 0, 1, 8<<10)},
		},
	}
	must(r.t, w.open())
	return w
}

func (w *storeWalk) open() error {
	store, err := openStandalone(w.t.Context(), w.history, &access{site: w.site}, w.options, w.ballast)
	if w.withdraw(w.wanted(), err) {
		return w.open()
	} else if err != nil {
		return err
	}
	w.store, w.saving = store, nil
	if w.note("opened on " + w.options.Delegate.Format()); store.Stats().ReusedBytes > 0 {
		w.note("local tables reused")
	}
	return nil
}

func (w *storeWalk) reopen() error {
	w.noteFolds(w.store.Store)
	if err := errors.Join(w.store.Close(), w.site.verify(stateLocation, false)); err != nil {
		return err
	}
	if w.standby != nil && w.standby.asked == w.wanted() && w.dice.percent(60) {
		return w.promote()
	}
	return w.open()
}

func (w *storeWalk) step() error {
	ctx := w.t.Context()
	if err := w.stepStandby(); err != nil {
		return err
	}
	switch roll := w.dice.below(100); {
	case roll < 3:
		return w.purge()
	case roll < 40:
		return w.store.write(1 + w.dice.below(20))
	case roll < 52:
		return w.store.commit(ctx)
	case roll < 64:
		_, err := w.store.Checkpoint(ctx) // it races with the next steps
		return err
	case roll < 76:
		err := w.store.Materialize(ctx)
		if errors.Is(err, cairn.ErrMaterializationSkipped) {
			w.note("materialization skipped")
			return nil
		}
		w.note("materialization")
		return err
	case roll < 86:
		return w.savepoint(cairn.SavepointOptions{Canonical: w.dice.percent(40), Stop: w.dice.percent(25)})
	case roll < 89:
		return w.store.tables.check(w.store.model())
	case roll < 92:
		w.note("clean close")
		if err := w.store.closeChecked(); err != nil {
			return err
		}
	default:
		w.crash()
	}
	if w.dice.percent(35) && !w.changedDelegate {
		w.rewind(w.dice)
	}
	return w.reopen()
}

// purge stores a secret, deletes it, and looks for it in all that the checkpoint after the purge names.
func (w *storeWalk) purge() error {
	const secret = "qZ7-a secret-Xk2"
	ctx, location := w.t.Context(), w.site.inspect(stateLocation)
	w.note("purge")
	secrets, err := state.NewValue(w.store.Store, "secrets", codec.String, codec.String)
	if err != nil {
		return err
	}
	if err := errors.Join(secrets.Set(secret, secret), w.store.commit(ctx), secrets.Clear(secret), w.store.Purge(ctx)); err != nil {
		return err
	}
	head, err := heads.Read(ctx, location)
	if err != nil {
		return err
	}
	for object := range head.Latest().Objects() {
		if content, err := objects.ReadAll(ctx, location, object); err != nil || bytes.Contains(content, []byte(secret)) {
			return errors.Join(fmt.Errorf("%s may have the secret", object.Name), err)
		}
	}
	return nil
}

func (w *storeWalk) crash() {
	w.note("crash")
	if w.store.dead.Store(true); w.site.disk != nil {
		w.note("power loss")
		w.dropStandby()
		w.site = w.site.afterPowerLoss(w.seed, pick(w.dice, 0, 50))
	}
}

func (w *storeWalk) savepoint(options cairn.SavepointOptions) (err error) {
	ctx := w.t.Context()
	if w.saving != nil {
		if _, err := w.saving.Wait(ctx); err != nil {
			return err
		}
	}
	w.destinations++
	location := savepointLocation(w.destinations)
	w.note(map[bool]string{false: "native savepoint", true: "canonical savepoint"}[options.Canonical], location)
	if w.saving, err = w.store.beginSavepoint(ctx, location, options); err != nil || !options.Stop {
		return err
	}
	w.note("stop")
	if err := w.store.Close(); err != nil {
		return err
	}
	if options.Canonical && !w.changedDelegate {
		w.note("change of delegate")
		w.dropStandby()
		w.options.Delegate, w.changedDelegate = delegateFor(w.seed+1), true
		w.rewindTo(location)
	} else if w.dice.percent(50) {
		w.rewindTo(location)
	}
	return w.reopen()
}
