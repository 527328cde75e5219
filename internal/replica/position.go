package replica

import (
	"slices"

	"github.com/cairn-state/cairn/ref"
)

// position is some keyed state, named by the objects that make it up.
type position struct {
	lineage ref.Lineage
	groups  ref.Range
	// parts cover groups. There are none if the state is empty.
	parts []ref.Part
}

func (p position) covering() []ref.Part {
	if len(p.parts) == 0 {
		return []ref.Part{{Groups: p.groups}}
	}
	return p.parts
}

func sameBase(a, b *ref.Base) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.End == b.End && slices.Equal(a.Files, b.Files)
}

// withoutLogs returns the position of the bases alone.
func (p position) withoutLogs() position {
	p.parts = slices.Clone(p.parts)
	for i := range p.parts {
		p.parts[i].Log = nil
	}
	return p
}

// files returns the files of all the bases.
func (p position) files() (files []ref.File) {
	for _, part := range p.parts {
		if part.Base != nil {
			files = append(files, part.Base.Files...)
		}
	}
	return files
}
