package main

import (
	"slices"
	"testing"

	"github.com/cairn-state/cairn"
)

func TestAlignment(t *testing.T) {
	const end = 0
	for name, c := range map[string]struct {
		arrive, cuts []cairn.CheckpointID
		resumed      int
	}{
		"inputs wait for the last":       {arrive: []cairn.CheckpointID{1, 1}},
		"the last one cuts":              {[]cairn.CheckpointID{1, 1, 1}, []cairn.CheckpointID{1}, 3},
		"an end counts as every barrier": {[]cairn.CheckpointID{1, 1, end, 2, 2}, []cairn.CheckpointID{1, 2}, 4},
		"a newer barrier overtakes":      {[]cairn.CheckpointID{1, 2, 1, 2, 2}, []cairn.CheckpointID{2}, 5},
	} {
		a, resume := aligner{open: 3}, make(chan struct{}, len(c.arrive))
		var cuts []cairn.CheckpointID
		for _, id := range c.arrive {
			if id == end {
				a.open--
			} else {
				a.add(&barrier{cairn.Trigger{ID: id}, resume})
			}
			_ = a.cutIfAligned(func(trigger cairn.Trigger) error {
				cuts = append(cuts, trigger.ID)
				return nil
			})
		}
		if !slices.Equal(cuts, c.cuts) || len(resume) != c.resumed {
			t.Errorf("%s: cut %v and resumed %d inputs", name, cuts, len(resume))
		}
	}
}
