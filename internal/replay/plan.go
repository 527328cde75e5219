package replay

import (
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/ref"
)

// piece is what a segment holds for some key groups, which may be nothing.
type piece struct {
	*source
	groups  ref.Range
	extents segment.Index
	size    int64
	// total is the size of these key groups in all the sources.
	total int64
}

func sizeOf(pieces []piece) (size int64) {
	for _, p := range pieces {
		size += p.size
	}
	return size
}

// stretch is some key groups, and the size of their blocks.
type stretch struct {
	ref.Range
	size int64
}

// plan divides open sources into batches of at most limit bytes, or of one piece.
//
// A batch has a few key groups from every segment, rather than all of a few segments. So a key
// is merged once, however often it has changed: the further behind a reader is, the less each change costs.
func plan(sources []source, limit int64) (batches [][]piece) {
	for _, stretch := range stretches(sources, limit) {
		var batch []piece
		var used int64
		for i := range sources {
			s := &sources[i]
			p := piece{source: s, groups: stretch.Intersect(s.groups), extents: s.index.Within(stretch.Range), total: stretch.size}
			if _, p.size = p.extents.Span(); p.groups.Len() == 0 {
				continue
			}
			if used > 0 && p.size > 0 && used+p.size > limit { // one key group alone is too large
				batches, batch, used = append(batches, batch), nil, 0
			}
			batch, used = append(batch, p), used+p.size
		}
		batches = append(batches, batch)
	}
	return batches
}

// stretches cuts the sources' key groups into ranges whose blocks take at most limit, or are of one group.
func stretches(sources []source, limit int64) []stretch {
	groups := sources[0].groups
	for _, s := range sources {
		groups = ref.Range{Start: min(groups.Start, s.groups.Start), End: max(groups.End, s.groups.End)}
	}
	sizes := make([]int64, groups.Len())
	for _, s := range sources {
		for _, extent := range s.index {
			sizes[extent.Group-groups.Start] += extent.Size
		}
	}
	all := []stretch{{Range: groups}}
	for i, size := range sizes {
		if last := &all[len(all)-1]; last.size > 0 && size > 0 && last.size+size > limit {
			last.End = groups.Start + i
			all = append(all, stretch{Range: ref.Range{Start: last.End, End: groups.End}})
		}
		all[len(all)-1].size += size
	}
	return all
}
