package table

import (
	"bytes"

	"github.com/cairn-state/cairn/statebackend"
)

// Scan visits a span of a row's members, for as long as the table has them all.
// Unless that is to the end, it returns the gap where it stopped: from there, in
// the span's direction, to the next names that it may know. Nil bounds are open.
func (t *Table) Scan(key []byte, span statebackend.Span, visit statebackend.Visitor) (gap statebackend.Span, done bool) {
	s, hash := t.shardOf(key), hashOf(key)
	t.flushRow(hash)
	at := t.probe(s, key, hash, pageFetch)
	if at.entry == nil {
		return gapAt(span, nil, nil), !s.filter.mayHold(at.hash)
	}
	var r row
	r.at(t, s, at)
	for i, step := r.start(span); r.overlaps(i, span); i += step {
		p := r.page(i)
		if !p.has(complete) {
			return gapAt(span, r.bound(i), r.bound(i+1)), false
		}
		if p.warm(); !t.scanPage(p, span, visit) {
			break
		}
	}
	return gap, true
}

// gapAt leaves out the part of a page's range that lies before the span begins.
func gapAt(span statebackend.Span, lower, upper []byte) statebackend.Span {
	if !span.Reverse && bytes.Compare(span.Lower, lower) > 0 {
		lower = span.Lower
	} else if span.Reverse && span.Upper != nil && (upper == nil || bytes.Compare(span.Upper, upper) < 0) {
		upper = span.Upper
	}
	return statebackend.Span{Lower: lower, Upper: upper, Reverse: span.Reverse}
}

// start returns the page where a scan of span begins, and its direction.
func (r *row) start(span statebackend.Span) (i, step int) {
	switch {
	case !span.Reverse:
		return r.locateNear(frontPage, span.Lower), 1
	case span.Upper == nil:
		return r.pages() - 1, -1
	}
	if i = r.locate(span.Upper); bytes.Equal(r.bound(i), span.Upper) {
		i--
	}
	return i, -1
}

// overlaps reports whether there is a page i, and the span does not end before it.
func (r *row) overlaps(i int, span statebackend.Span) bool {
	switch {
	case i < 0 || i == r.pages():
		return false
	case span.Reverse:
		return i == r.pages()-1 || bytes.Compare(r.bound(i+1), span.Lower) > 0
	default:
		return span.Upper == nil || bytes.Compare(r.bound(i), span.Upper) < 0
	}
}

// scanPage visits the present members within span, and reports whether the visitor wants more.
// It does not search for the far end, since most scans stop before it.
func (t *Table) scanPage(p page, span statebackend.Span, visit statebackend.Visitor) bool {
	// The front of a queue is scanned again after each timer that is taken from it.
	if p.edge(0) == 0 || !isQueue(p.key()) {
		p.fetchMembers()
	}
	i, step := 0, 1
	switch {
	case span.Reverse && span.Upper != nil:
		i, _ = p.search(span.Upper)
		i, step = i-1, -1
	case span.Reverse:
		i, step = p.length()-1, -1
	case len(span.Lower) > 0:
		i, _ = p.searchFrom(0, span.Lower)
	}
	for count := p.length(); 0 <= i && i < count; i += step {
		name, value, w := p.read(i)
		if span.Reverse && compare(name, span.Lower) < 0 || !span.Reverse && span.Upper != nil && compare(name, span.Upper) >= 0 {
			break
		}
		if t.Steps++; w.present() && !visit(name, value) {
			return false
		}
	}
	return true
}
