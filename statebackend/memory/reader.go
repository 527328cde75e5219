package memory

import (
	"bytes"
	"cmp"

	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/internal/delegatecheck"
)

type reader struct {
	delegate *delegate
	// fixed is the tree of a view, or nil.
	fixed  *tree
	closed bool
}

func (r *reader) tree() (*tree, error) {
	if r.closed {
		return nil, statebackend.ErrClosed
	}
	current, err := r.delegate.tree()
	return cmp.Or(r.fixed, current), err
}

func (r *reader) Get(key []byte) (value []byte, found bool, err error) {
	entries, err := r.tree()
	if err != nil {
		return nil, false, err
	}
	e, found := entries.Get(entry{key: key})
	return e.value, found, nil
}

func (r *reader) Scan(span statebackend.Span, visit statebackend.Visitor) error {
	entries, err := r.tree()
	if err != nil {
		return err
	}
	if nonEmpty, err := delegatecheck.Span(span); !nonEmpty {
		return err
	}
	var steps uint64
	step := func(e entry) bool {
		steps++
		return visit(e.key, e.value)
	}
	if span.Reverse {
		// The tree's descending range has its closed end on the wrong side.
		entries.DescendLessOrEqual(entry{key: span.Upper}, func(e entry) bool {
			return bytes.Equal(e.key, span.Upper) || bytes.Compare(e.key, span.Lower) >= 0 && step(e)
		})
	} else {
		entries.AscendRange(entry{key: span.Lower}, entry{key: span.Upper}, step)
	}
	r.delegate.scanSteps.Add(steps)
	return nil
}

func (r *reader) Close() error {
	r.closed = true
	return nil
}
