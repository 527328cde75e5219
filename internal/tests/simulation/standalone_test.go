package simulation

import (
	"context"
	"errors"

	"github.com/cairn-state/cairn"
)

var keyedPartitionList = []int{0, 1, 2, 3}

// standalone is a store that reads the keyed partitions into its own tables.
type standalone struct {
	*cairn.Store
	*access
	history *history
	asked   *lineage
	reader  *reader
	tables  *tables
}

// openStandalone opens a store on the lineage that is wanted, and checks what it restores.
func openStandalone(ctx context.Context, h *history, a *access, options cairn.Options, ballast int) (*standalone, error) {
	s, options, err := newStandalone(ctx, h, a, options)
	if err == nil {
		s.Store, err = cairn.Open(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	return s.declare(ballast)
}

// newStandalone returns what is to get its Store from the options that it completes.
func newStandalone(ctx context.Context, h *history, a *access, options cairn.Options) (*standalone, cairn.Options, error) {
	s := &standalone{access: a, history: h, asked: h.wanted()}
	options.Listener.CheckpointEnded = func(result cairn.Result, err error) {
		h.ended(s.Info().Attempt.Epoch, s.Info().Lineage, result, err)
	}
	options, err := a.options(ctx, options, s.asked)
	return s, options, err
}

func (s *standalone) declare(ballast int) (_ *standalone, err error) {
	h, asked := s.history, s.asked
	if s.reader, err = openReader(s.Store, h, keyedPartitionList, ballast); err == nil {
		s.tables, err = openTables(h.run, s.Store)
	}
	if err == nil {
		err = h.checkRestore(asked, keyedPartitionList, []*reader{s.reader}, []*tables{s.tables})
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// write handles count records of each partition.
func (s *standalone) write(count int) error { return s.reader.read(count, s.tables.apply) }

func (s *standalone) model() model {
	want, _ := s.history.input.stateAt(s.reader.places())
	return want
}

func (s *standalone) commit(ctx context.Context) error {
	pending, err := s.Checkpoint(ctx)
	if err == nil {
		_, err = pending.Wait(ctx)
	}
	return err
}

func (s *standalone) beginSavepoint(ctx context.Context, location string, options cairn.SavepointOptions) (*cairn.Pending, error) {
	destination, err := s.open(ctx, location)
	if err != nil {
		return nil, err
	}
	return s.Savepoint(ctx, destination, options)
}

func (s *standalone) save(ctx context.Context, location string, options cairn.SavepointOptions) error {
	pending, err := s.beginSavepoint(ctx, location, options)
	if err == nil {
		_, err = pending.Wait(ctx)
	}
	return err
}

// closeChecked compares the state with the model for the last time, pending timers included.
func (s *standalone) closeChecked() error {
	want := s.model()
	return errors.Join(s.tables.check(want), s.tables.checkTimers(want), s.Close())
}
