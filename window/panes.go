package window

import (
	"cmp"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// foldedPanes keeps an accumulator for each pane, and reads a window with a few
// merges however many panes it has.
//
// Time is cut into blocks of as many steps as a window reaches into, so a window is the tail of one
// block and the head of the next. A head merges the panes from the start of a block through one of them,
// and is always up to date. A tail merges those from a pane to the end of its block. The
// first read that needs a block's tails makes them all, and a late record drops those that lack it.
type foldedPanes[K, V, Acc, Out any] struct {
	grid
	fold  fold[V, Acc, Out]
	block int64
	// A pane is a single value, which is the quickest to update, until the read of its first window moves it to panes.
	filling             *state.Value[state.Scoped[K, int64], Acc]
	panes, heads, tails *state.Map[K, int64, Acc]
}

func newFoldedPanes[K, V, Acc, Out any](o *operator[K], keys codec.Codec[K], g grid, f fold[V, Acc, Out]) (*foldedPanes[K, V, Acc, Out], error) {
	filling, err1 := state.NewValue(o.store, o.part("filling"), state.Namespaced(keys, codec.Int64), f.accumulators)
	panes, err2 := state.NewMap(o.store, o.part("panes"), keys, codec.Int64, f.accumulators)
	heads, err3 := state.NewMap(o.store, o.part("heads"), keys, codec.Int64, f.accumulators)
	tails, err4 := state.NewMap(o.store, o.part("tails"), keys, codec.Int64, f.accumulators)
	return &foldedPanes[K, V, Acc, Out]{g, f, floorTo(g.size-1, g.step) + g.step, filling, panes, heads, tails}, cmp.Or(err1, err2, err3, err4)
}

func (p *foldedPanes[K, V, Acc, Out]) Add(key K, at int64, record V, seen bool) (bool, error) {
	pane := state.In(key, p.pane(at))
	acc, existed, err := p.filling.Get(pane)
	if err == nil {
		err = p.filling.Set(pane, p.fold.add(acc, existed, record))
	}
	if !seen || err != nil {
		return existed, err
	}
	if acc, existed, err = p.panes.Get(key, pane.Namespace); err == nil {
		acc, err = p.withFilling(pane, acc, existed)
	}
	if err == nil {
		_, err = p.admit(pane, acc)
	}
	if err != nil {
		return false, err
	}
	return existed, p.tails.DeleteRange(key, state.From(floorTo(at, p.block)).Through(pane.Namespace))
}

// withFilling merges a filling pane into an accumulator, which may be missing.
// It reads the pane anew, since a merge may change both its arguments.
func (p *foldedPanes[K, V, Acc, Out]) withFilling(pane state.Scoped[K, int64], acc Acc, found bool) (Acc, error) {
	filling, _, err := p.filling.Get(pane)
	if !found || err != nil {
		return filling, err
	}
	return p.fold.merge(acc, filling), nil
}

// admit stores the whole of a pane, and moves its filling part into every head that has it. It returns the
// pane's own. That is wrong if the head before it has been trimmed, but then no window is left to read it.
func (p *foldedPanes[K, V, Acc, Out]) admit(pane state.Scoped[K, int64], whole Acc) (own Acc, err error) {
	key, start, block, found := pane.Key, pane.Namespace, floorTo(pane.Namespace, p.block), false
	for head, err := range p.heads.Range(key, state.From(block).Below(block+p.block).Backward()) {
		if err == nil && head.Key <= start {
			own, found = head.Value, true
			break
		}
		if err == nil {
			head.Value, err = p.withFilling(pane, head.Value, true)
		}
		if err == nil {
			err = p.heads.Put(key, head.Key, head.Value)
		}
		if err != nil {
			return own, err
		}
	}
	if own, err = p.withFilling(pane, own, found); err != nil {
		return own, err
	}
	return own, cmp.Or(p.panes.Put(key, start, whole), p.heads.Put(key, start, own), p.filling.Clear(pane))
}

func (p *foldedPanes[K, V, Acc, Out]) Read(key K, span Span) (result Out, latest int64, found bool, err error) {
	block := floorTo(span.End-1, p.block)
	head, hasHead, err := p.head(key, block, span.End)
	if err != nil {
		return result, 0, false, err
	}
	tail, hasTail, err := p.tail(key, span.Start, block)
	switch {
	case err != nil || !hasHead && !hasTail:
		return result, 0, false, err
	case !hasHead:
		head = tail
	case hasTail:
		head.Value = p.fold.merge(tail.Value, head.Value)
	}
	return p.fold.result(head.Value), head.Key, true, nil
}

// head merges the panes from the start of a block up to a window's end. It first admits those of the last step, which are one or two.
func (p *foldedPanes[K, V, Acc, Out]) head(key K, block, end int64) (head state.Entry[int64, Acc], found bool, err error) {
	for start := end - p.step; start < end; start = floorTo(start, p.step) + p.step {
		acc, filled, err := p.filling.Get(state.In(key, start))
		if filled {
			head.Key, found = start, start >= block
			head.Value, err = p.admit(state.In(key, start), acc)
		}
		if err != nil {
			return head, false, err
		}
	}
	if found {
		return head, true, nil
	}
	return first(p.heads.Range(key, state.From(block).Below(end).Backward()))
}

// tail merges the panes from start up to the end of its block, and remembers each step.
// It uses up a tail that begins at start, so that the next window finds its own first in the map.
func (p *foldedPanes[K, V, Acc, Out]) tail(key K, start, end int64) (state.Entry[int64, Acc], bool, error) {
	tail, found, err := first(p.tails.Range(key, state.From(start).Below(end)))
	switch {
	case err != nil:
		return tail, false, err
	case found && tail.Key == start:
		return tail, true, p.tails.Delete(key, start)
	case found:
		end = tail.Key
	}
	for pane, err := range p.panes.Range(key, state.From(start).Below(end).Backward()) {
		if err == nil && found {
			pane.Value = p.fold.merge(pane.Value, tail.Value)
		}
		if tail, found = pane, true; err == nil && tail.Key > start {
			err = p.tails.Put(key, tail.Key, tail.Value)
		}
		if err != nil {
			return tail, false, err
		}
	}
	return tail, found, nil
}

func (p *foldedPanes[K, V, Acc, Out]) Holds(key K, span Span) (bool, error) {
	_, found, err := first(p.panes.Range(key, state.From(span.Start).Below(span.End)))
	for start := span.End - p.step; start < span.End && !found && err == nil; start = floorTo(start, p.step) + p.step {
		if start >= span.Start {
			_, found, err = p.filling.Get(state.In(key, start))
		}
	}
	return found, err
}

func (p *foldedPanes[K, V, Acc, Out]) Trim(key K, before int64) (int64, bool, error) {
	err := cmp.Or(p.trimHeads(key, before), p.tails.DeleteRange(key, state.Below(before)), p.panes.DeleteRange(key, state.Below(before)))
	if err != nil {
		return 0, false, err
	}
	earliest, found, err := first(p.panes.All(key))
	return earliest.Key, found, err
}

// trimHeads keeps the last head within the first open window, and those after it. No read wants another.
func (p *foldedPanes[K, V, Acc, Out]) trimHeads(key K, start int64) error {
	last, found, err := first(p.heads.Range(key, state.From(start).Below(start+p.size).Backward()))
	if err != nil {
		return err
	} else if found {
		start = last.Key
	}
	return p.heads.DeleteRange(key, state.Below(start))
}
