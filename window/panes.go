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
// Time is cut into blocks as long as a window, so a window is the tail of one block and
// the head of the next. Reads remember the running merges that they make: heads from the
// start of a block through a pane, and tails from a pane to the end of its block. The next
// window then merges only what is new. A record behind a read drops the merges that lack it.
type foldedPanes[K, V, Acc, Out any] struct {
	fold        fold[V, Acc, Out]
	pane, block int64
	// panes are single values, which are the quickest to update. index has their starts in order.
	panes        *state.Value[state.Scoped[K, int64], Acc]
	index        *state.Map[K, int64, bool]
	heads, tails *state.Map[K, int64, Acc]
}

func newFoldedPanes[K, V, Acc, Out any](o *operator[K], keys codec.Codec[K], g grid, f fold[V, Acc, Out]) (*foldedPanes[K, V, Acc, Out], error) {
	panes, err1 := state.NewValue(o.store, o.part("panes"), state.Namespaced(keys, codec.Int64), f.accumulators)
	index, err2 := state.NewMap(o.store, o.part("index"), keys, codec.Int64, codec.Bool)
	heads, err3 := state.NewMap(o.store, o.part("heads"), keys, codec.Int64, f.accumulators)
	tails, err4 := state.NewMap(o.store, o.part("tails"), keys, codec.Int64, f.accumulators)
	return &foldedPanes[K, V, Acc, Out]{f, g.pane(), g.size, panes, index, heads, tails}, cmp.Or(err1, err2, err3, err4)
}

func (p *foldedPanes[K, V, Acc, Out]) Add(key K, at int64, record V, seen bool) (bool, error) {
	pane := floorTo(at, p.pane)
	acc, found, err := p.panes.Get(state.In(key, pane))
	if err == nil {
		err = p.panes.Set(state.In(key, pane), p.fold.add(acc, found, record))
	}
	if err == nil && !found {
		err = p.index.Put(key, pane, true)
	}
	if !seen || err != nil {
		return found, err
	}
	block := floorTo(at, p.block)
	if err := p.heads.DeleteRange(key, state.From(pane).Below(block+p.block)); err != nil {
		return found, err
	}
	return found, p.tails.DeleteRange(key, state.From(block).Through(pane))
}

func (p *foldedPanes[K, V, Acc, Out]) Read(key K, span Span) (result Out, found bool, err error) {
	block := floorTo(span.End-1, p.block)
	head, hasHead, err := p.head(key, block, span.End)
	if err != nil {
		return result, false, err
	}
	tail, hasTail, err := p.tail(key, span.Start, block)
	switch {
	case err != nil || !hasHead && !hasTail:
		return result, false, err
	case !hasHead:
		head = tail
	case hasTail:
		head = p.fold.merge(tail, head)
	}
	return p.fold.result(head), true, nil
}

// head merges the panes from the start of a block up to end.
func (p *foldedPanes[K, V, Acc, Out]) head(key K, block, end int64) (Acc, bool, error) {
	known, found, err := first(p.heads.Range(key, state.From(block).Below(end).Backward()))
	if err != nil {
		return known.Value, false, err
	}
	if found {
		block = known.Key + 1
	}
	return p.extend(key, p.heads, known.Value, found, state.From(block).Below(end), p.fold.merge)
}

// tail merges the panes from start up to the end of its block.
func (p *foldedPanes[K, V, Acc, Out]) tail(key K, start, end int64) (Acc, bool, error) {
	known, found, err := first(p.tails.Range(key, state.From(start).Below(end)))
	if err != nil || found && known.Key == start {
		return known.Value, found, err
	}
	if found {
		end = known.Key
	}
	prepend := func(later, pane Acc) Acc { return p.fold.merge(pane, later) }
	return p.extend(key, p.tails, known.Value, found, state.From(start).Below(end).Backward(), prepend)
}

// extend merges further panes into a running accumulator, and remembers each step.
func (p *foldedPanes[K, V, Acc, Out]) extend(key K, steps *state.Map[K, int64, Acc], running Acc, found bool,
	panes state.Span[int64], merge func(running, pane Acc) Acc,
) (Acc, bool, error) {
	for pane, err := range p.index.Range(key, panes) {
		var acc Acc
		if err == nil {
			acc, _, err = p.panes.Get(state.In(key, pane.Key))
		}
		if err != nil {
			return running, false, err
		}
		if found {
			acc = merge(running, acc)
		}
		running, found = acc, true
		if err := steps.Put(key, pane.Key, running); err != nil {
			return running, false, err
		}
	}
	return running, found, nil
}

func (p *foldedPanes[K, V, Acc, Out]) Trim(key K, before int64) (int64, bool, error) {
	if err := p.trimHeads(key, before+p.block); err != nil {
		return 0, false, err
	}
	for pane, err := range p.index.All(key) {
		at := pane.Key
		if err != nil || at >= before {
			return at, err == nil, err
		}
		if err := cmp.Or(p.panes.Clear(state.In(key, at)), p.index.Delete(key, at), p.heads.Delete(key, at), p.tails.Delete(key, at)); err != nil {
			return 0, false, err
		}
	}
	return 0, false, nil
}

// trimHeads keeps only the last of the heads below the end of the first open window, since no read starts from another.
func (p *foldedPanes[K, V, Acc, Out]) trimHeads(key K, end int64) error {
	previous := end
	for head, err := range p.heads.Range(key, state.Below(end)) {
		if err == nil && previous < end {
			err = p.heads.Delete(key, previous)
		}
		if previous = head.Key; err != nil {
			return err
		}
	}
	return nil
}

// first returns the first item of a loop over state, if it has one.
func first[T any](items iter.Seq2[T, error]) (item T, found bool, err error) {
	for item, err := range items {
		return item, err == nil, err
	}
	return item, false, nil
}
