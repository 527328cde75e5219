package simulation

import (
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

// modelled is windows or a join. Which records are late depends on how the partitions
// interleave, so as with clocks its model is untimed state beside it.
type modelled interface {
	// add takes a record of a key with the given watermark. variety is random.
	add(key string, at, watermark, variety int64) error
	// advance requires every result that is then due.
	advance(watermark int64) error
}

// windows is the windows and the join that a seed has chosen.
type windows struct {
	chosen [2]modelled
	// passed has no timers, and is advanced with them. So it has the watermarks that they go by.
	passed *state.Timers[string]
}

// openWindows chooses by remainders that have nothing in common with that of the delegate.
func openWindows(r *run, store *cairn.Store) (w windows, _ error) {
	var errs [3]error
	w.passed, errs[2] = state.NewEventTimers(store, "passed", codec.String)
	if grids := [][2]int64{{4, 4}, {6, 2}, {5, 2}, {12, 1}}; r.seed%5 < uint64(len(grids)) {
		w.chosen[0], errs[0] = openGrid(r, store, grids[r.seed%5][0], grids[r.seed%5][1])
	} else {
		w.chosen[0], errs[0] = openSessions(r, store)
	}
	if r.seed%3 == 0 {
		w.chosen[1], errs[1] = openTableJoin(r, store)
	} else {
		w.chosen[1], errs[1] = openIntervalJoin(r, store)
	}
	return w, errors.Join(errs[:]...)
}

// add makes up a record of key near its watermark, and gives it to each.
func (w windows) add(key string, salt int64) error {
	watermark, err := watermarkOf(w.passed, key)
	if err != nil {
		return err
	}
	roll := int64(crc32.ChecksumIEEE(fmt.Append(nil, key, salt)))
	at := max(0, max(0, watermark)+roll%8-2)
	return errors.Join(w.chosen[0].add(key, at, watermark, roll/8), w.chosen[1].add(key, at, watermark, roll/8))
}

func (w windows) advance(watermark int64) error {
	return errors.Join(w.chosen[0].advance(watermark), w.chosen[1].advance(watermark), w.passed.Advance(watermark, func(string, int64) error { return nil }))
}

// verdict is what has been said of the record in hand.
type verdict struct{ late, kept bool }

func (v *verdict) refused(record window.Late[string, int64]) error {
	*v = verdict{true, record.Kept}
	return nil
}

// expect adds a record, and compares the verdict.
func (v *verdict) expect(r *run, want verdict, add func(string, int64, int64) error, key string, at, value int64) error {
	*v = verdict{}
	if err := add(key, at, value); err != nil {
		return err
	} else if *v != want {
		return fmt.Errorf("%w: %s at %d is %+v, want %+v", errWrongState, key, at, *v, want)
	} else if v.late {
		r.count("late record")
	}
	return nil
}

// tally counts things by key and time.
type tally struct {
	*state.Map[string, int64, int64]
}

func openTally(store *cairn.Store, name string) (tally, error) {
	counts, err := state.NewMap(store, name, codec.String, codec.Int64, codec.Int64)
	return tally{counts}, err
}

func (t tally) add(key string, at, more int64) error {
	count, _, err := t.Get(key, at)
	if err != nil {
		return err
	} else if count+more < 0 {
		return fmt.Errorf("%w: %s has had a result too many at %d", errWrongState, key, at)
	} else if count+more == 0 {
		return t.Delete(key, at)
	}
	return t.Put(key, at, count+more)
}

func (t tally) first(key string) (none state.Entry[int64, int64], _ error) {
	for entry, err := range t.All(key) {
		return entry, err
	}
	return none, nil
}

// noneThrough requires that nothing is left at or before a time.
func (t tally) noneThrough(at int64) error {
	for key, err := range t.Keys() {
		if err != nil {
			return err
		} else if first, err := t.first(key); err != nil {
			return err
		} else if first.Key <= at {
			return fmt.Errorf("%w: %s has no result for %d, though all through %d are due", errWrongState, key, first.Key, at)
		}
	}
	return nil
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func sum(a, b int64) int64 { return a + b }

// grid is a count in tumbling or sliding windows.
type grid struct {
	*run
	verdict
	size, step int64
	counts     *window.Windows[string, int64]
	// owed counts the records of each open window, by its last instant.
	owed tally
}

func openGrid(r *run, store *cairn.Store, size, step int64) (*grid, error) {
	g := &grid{run: r, size: size, step: step}
	var errs [2]error
	g.counts, errs[0] = window.Reduce(store, "counts", codec.String, window.Sliding(millis(size), millis(step)), codec.Int64, sum, g.result, g.refused)
	g.owed, errs[1] = openTally(store, "owed")
	return g, errors.Join(errs[:]...)
}

func (g *grid) add(key string, at, watermark, _ int64) error {
	var closed, open bool
	for start := at - at%g.step; start+g.size > at; start -= g.step {
		last := start + g.size - 1
		if last <= watermark {
			closed = true
			continue
		}
		open = true
		if err := g.owed.add(key, last, 1); err != nil {
			return err
		}
	}
	return g.expect(g.run, verdict{closed, closed && open}, g.counts.Add, key, at, 1)
}

func (g *grid) result(r window.Result[string, int64]) error {
	g.count(map[bool]string{true: "tumbling result", false: "sliding result"}[g.size == g.step])
	first, err := g.owed.first(r.Key)
	if err == nil && (first.Key != r.End-1 || first.Value != r.Value) {
		return fmt.Errorf("%w: the result %v, want a count of %d through %d", errWrongState, r, first.Value, first.Key)
	}
	return errors.Join(err, g.owed.Delete(r.Key, r.End-1))
}

func (g *grid) advance(watermark int64) error {
	if err := g.counts.Advance(watermark); err != nil {
		return err
	}
	return g.owed.noneThrough(watermark)
}

const sessionGap = 3

// sessions is a count in session windows.
type sessions struct {
	*run
	verdict
	counts *window.Windows[string, int64]
	// records counts those of the open sessions.
	records tally
}

func openSessions(r *run, store *cairn.Store) (*sessions, error) {
	s := &sessions{run: r}
	var errs [2]error
	s.counts, errs[0] = window.Reduce(store, "counts", codec.String, window.Sessions(millis(sessionGap)), codec.Int64, sum, s.result, s.refused)
	s.records, errs[1] = openTally(store, "owed")
	return s, errors.Join(errs[:]...)
}

func (s *sessions) add(key string, at, watermark, _ int64) error {
	late := at <= watermark
	for _, err := range s.records.Range(key, state.From(at-sessionGap+1).Through(at)) {
		if late = false; err != nil {
			return err
		}
	}
	if err := s.expect(s.run, verdict{late: late}, s.counts.Add, key, at, 1); err != nil || late {
		return err
	}
	return s.records.add(key, at, 1)
}

// first returns a key's earliest session, and the times of its records.
func (s *sessions) first(key string) (span window.Span, count int64, times []int64, err error) {
	for entry, err := range s.records.All(key) {
		if err != nil || count > 0 && entry.Key >= span.End {
			return span, count, times, err
		} else if count == 0 {
			span.Start = entry.Key
		}
		span.End, count, times = entry.Key+sessionGap, count+entry.Value, append(times, entry.Key)
	}
	return span, count, times, nil
}

func (s *sessions) result(r window.Result[string, int64]) error {
	s.count("session result")
	span, count, times, err := s.first(r.Key)
	if err == nil && (r.Span != span || r.Value != count) {
		return fmt.Errorf("%w: the result %v, want a count of %d in %v", errWrongState, r, count, span)
	}
	for _, at := range times {
		err = errors.Join(err, s.records.Delete(r.Key, at))
	}
	return err
}

func (s *sessions) advance(watermark int64) error {
	if err := s.counts.Advance(watermark); err != nil {
		return err
	}
	for key, err := range s.records.Keys() {
		if err != nil {
			return err
		} else if span, _, _, err := s.first(key); err != nil {
			return err
		} else if span.End-1 <= watermark {
			return fmt.Errorf("%w: the session %v of %s has no result at %d", errWrongState, span, key, watermark)
		}
	}
	return nil
}
