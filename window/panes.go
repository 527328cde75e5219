package window

import (
	"cmp"
	"iter"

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
	pane := p.pane(at)
	if !seen {
		acc, found, err := p.filling.Get(state.In(key, pane))
		if err != nil {
			return false, err
		}
		return found, p.filling.Set(state.In(key, pane), p.fold.add(acc, found, record))
	}
	add := func(acc Acc, found bool) Acc { return p.fold.add(acc, found, record) }
	acc, found, err := p.panes.Get(key, pane)
	if err == nil {
		err = p.panes.Put(key, pane, add(acc, found))
	}
	if err == nil {
		_, err = p.changeHeads(key, pane, add)
	}
	if err != nil {
		return false, err
	}
	return found, p.tails.DeleteRange(key, state.From(floorTo(pane, p.block)).Through(pane))
}

// changeHeads makes a change to every head that has a pane, and returns the pane's own, which it adds if need be.
// That is wrong if the head before it has been trimmed, but then no window is left to read it.
func (p *foldedPanes[K, V, Acc, Out]) changeHeads(key K, pane int64, change func(head Acc, found bool) Acc) (own Acc, err error) {
	block, found := floorTo(pane, p.block), false
	for head, err := range p.heads.Range(key, state.From(block).Below(block+p.block).Backward()) {
		if err == nil && head.Key <= pane {
			own, found = head.Value, true
			break
		} else if err == nil {
			err = p.heads.Put(key, head.Key, change(head.Value, true))
		}
		if err != nil {
			return own, err
		}
	}
	own = change(own, found)
	return own, p.heads.Put(key, pane, own)
}

// head merges the panes from the start of a block up to a window's end. It first moves in those of the last step, which are one or two.
func (p *foldedPanes[K, V, Acc, Out]) head(key K, block, end int64) (head Acc, found bool, err error) {
	for pane := end - p.step; pane < end && err == nil; pane = min(end, floorTo(pane, p.step)+p.step) {
		var acc Acc
		var filled bool
		if acc, filled, err = p.filling.Get(state.In(key, pane)); !filled {
			continue
		}
		if err = cmp.Or(p.panes.Put(key, pane, acc), p.filling.Clear(state.In(key, pane))); err == nil {
			head, err = p.changeHeads(key, pane, func(head Acc, found bool) Acc { return p.join(head, found, acc) })
			found = pane >= block
		}
	}
	if found || err != nil {
		return head, found, err
	}
	last, found, err := first(p.heads.Range(key, state.From(block).Below(end).Backward()))
	return last.Value, found, err
}

// join merges two accumulators, of which the first may be missing.
func (p *foldedPanes[K, V, Acc, Out]) join(a Acc, found bool, b Acc) Acc {
	if !found {
		return b
	}
	return p.fold.merge(a, b)
}

func (p *foldedPanes[K, V, Acc, Out]) Read(key K, span Span) (result Out, found bool, err error) {
	block := floorTo(span.End-1, p.block)
	head, hasHead, err := p.head(key, block, span.End)
	if err != nil {
		return result, false, err
	}
	acc, hasTail, err := p.tail(key, span.Start, block)
	if err != nil || !hasHead && !hasTail {
		return result, false, err
	}
	if hasHead {
		acc = p.join(acc, hasTail, head)
	}
	return p.fold.result(acc), true, nil
}

// tail merges the panes from start up to the end of its block, and remembers each step.
// It uses up a tail that starts there, so that the next window finds its own first in the map.
func (p *foldedPanes[K, V, Acc, Out]) tail(key K, start, end int64) (Acc, bool, error) {
	known, found, err := first(p.tails.Range(key, state.From(start).Below(end)))
	tail := known.Value
	switch {
	case err != nil:
		return tail, false, err
	case found && known.Key == start:
		return tail, true, p.tails.Delete(key, start)
	case found:
		end = known.Key
	}
	for pane, err := range p.panes.Range(key, state.From(start).Below(end).Backward()) {
		if err == nil && found {
			pane.Value = p.fold.merge(pane.Value, tail)
		}
		if tail, found = pane.Value, true; err == nil && pane.Key > start {
			err = p.tails.Put(key, pane.Key, tail)
		}
		if err != nil {
			return tail, false, err
		}
	}
	return tail, found, nil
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

// first returns the first item of a loop over state, if it has one.
func first[T any](items iter.Seq2[T, error]) (item T, found bool, err error) {
	for item, err := range items {
		return item, err == nil, err
	}
	return item, false, nil
}
