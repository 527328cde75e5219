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
	fold                fold[V, Acc, Out]
	pane, block         int64
	panes, heads, tails *state.Map[K, int64, Acc]
}

func newFoldedPanes[K, V, Acc, Out any](o *operator[K], keys codec.Codec[K], g grid, f fold[V, Acc, Out]) (*foldedPanes[K, V, Acc, Out], error) {
	panes, err1 := state.NewMap(o.store, o.part("panes"), keys, codec.Int64, f.accumulators)
	heads, err2 := state.NewMap(o.store, o.part("heads"), keys, codec.Int64, f.accumulators)
	tails, err3 := state.NewMap(o.store, o.part("tails"), keys, codec.Int64, f.accumulators)
	return &foldedPanes[K, V, Acc, Out]{f, g.pane(), g.size, panes, heads, tails}, cmp.Or(err1, err2, err3)
}

func (p *foldedPanes[K, V, Acc, Out]) add(key K, at int64, record V, seen bool) (bool, error) {
	pane := floorTo(at, p.pane)
	acc, found, err := p.panes.Get(key, pane)
	if err == nil {
		err = p.panes.Put(key, pane, p.fold.add(acc, found, record))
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

func (p *foldedPanes[K, V, Acc, Out]) read(key K, span Span) (result Out, found bool, err error) {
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
	return extend(key, p.heads, known.Value, found, p.panes.Range(key, state.From(block).Below(end)), p.fold.merge)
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
	return extend(key, p.tails, known.Value, found, p.panes.Range(key, state.From(start).Below(end).Backward()), prepend)
}

// extend merges further panes into a running accumulator, and remembers each step.
func extend[K, Acc any](key K, steps *state.Map[K, int64, Acc], running Acc, found bool,
	panes iter.Seq2[state.Entry[int64, Acc], error], merge func(running, pane Acc) Acc,
) (Acc, bool, error) {
	for pane, err := range panes {
		if err != nil {
			return running, false, err
		}
		if found {
			pane.Value = merge(running, pane.Value)
		}
		running, found = pane.Value, true
		if err := steps.Put(key, pane.Key, running); err != nil {
			return running, false, err
		}
	}
	return running, found, nil
}

func (p *foldedPanes[K, V, Acc, Out]) earliest(key K) (int64, bool, error) {
	pane, found, err := first(p.panes.All(key))
	return pane.Key, found, err
}

func (p *foldedPanes[K, V, Acc, Out]) dropBefore(key K, at int64) error {
	before := state.Below(at)
	return cmp.Or(p.panes.DeleteRange(key, before), p.heads.DeleteRange(key, before), p.tails.DeleteRange(key, before))
}

// first returns the first item of a loop over state, if it has one.
func first[T any](items iter.Seq2[T, error]) (item T, found bool, err error) {
	for item, err := range items {
		return item, err == nil, err
	}
	return item, false, nil
}
