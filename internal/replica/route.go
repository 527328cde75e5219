package replica

import (
	"slices"

	"github.com/cairn-state/cairn/ref"
)

// leg is some key groups of a part, of whose log the first so many segments have been applied.
type leg struct {
	ref.Part
	// number tells the parts apart.
	number, applied int
}

// route is the way from one position to another, through the log alone.
type route []leg

// routeTo reports false if the log of to does not go on from where p is. It goes by
// objects and not by log positions, which a rescale shifts and a rewind uses again.
func (p position) routeTo(to position) (route, bool) {
	if p.lineage != to.lineage || p.groups != to.groups {
		return nil, false
	}
	var r route
	for number, next := range to.covering() {
		for _, have := range p.covering() {
			l := leg{Part: next, number: number}
			if l.Groups = next.Groups.Intersect(have.Groups); l.Groups.Len() == 0 {
				continue
			}
			if n := len(have.Log); n > 0 {
				if l.applied = 1 + slices.Index(next.Log, have.Log[n-1]); l.applied == 0 {
					return nil, false
				}
			} else if !sameBase(have.Base, next.Base) {
				return nil, false
			}
			r = r.add(l)
		}
	}
	return r, true
}

// add joins a leg to the one before if it can, since each leg reads its segments' indexes.
func (r route) add(l leg) route {
	switch n := len(r); {
	case l.Groups.Len() == 0:
	case n > 0 && r[n-1].number == l.number && r[n-1].applied == l.applied && r[n-1].Groups.End == l.Groups.Start:
		r[n-1].Groups.End = l.Groups.End
	default:
		r = append(r, l)
	}
	return r
}

// split returns the logs that have been applied, and those that have not.
func (r route) split() (applied, rest []ref.Part) {
	for _, l := range r {
		applied = append(applied, ref.Part{Groups: l.Groups, Base: l.Base, Log: l.Log[:l.applied]})
		rest = append(rest, ref.Part{Groups: l.Groups, Log: l.Log[l.applied:]})
	}
	return applied, rest
}

// pass returns the route after one more segment has been applied for some key groups.
func (r route) pass(groups ref.Range) (next route) {
	for _, l := range r {
		below, within, above := l, l, l
		below.Groups.End, above.Groups.Start = min(l.Groups.End, groups.Start), max(l.Groups.Start, groups.End)
		within.Groups, within.applied = l.Groups.Intersect(groups), l.applied+1
		next = next.add(below).add(within).add(above)
	}
	return next
}

// gaps returns, for each leg, the segments that only other legs of its part have applied.
func (r route) gaps() (gaps []ref.Part) {
	furthest := map[int]int{}
	for _, l := range r {
		furthest[l.number] = max(furthest[l.number], l.applied)
	}
	for _, l := range r {
		if log := l.Log[l.applied:furthest[l.number]]; len(log) > 0 {
			gaps = append(gaps, ref.Part{Groups: l.Groups, Log: log})
		}
	}
	return gaps
}
