package statebackend

import (
	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
)

const (
	// KeyGroupFunction is the name that manifests give to [KeyGroup].
	KeyGroupFunction = "xxh3-64-high32"
	// MaxKeyGroups is the largest number of key groups, and so of tasks per operator.
	MaxKeyGroups = 1 << 15
)

// KeyGroup returns the group of an encoded user key, out of keyGroups.
// The function is part of the stored format and never changes.
func KeyGroup(userKey []byte, keyGroups int) int {
	return int((xxh3.Hash(userKey) >> 32) * uint64(keyGroups) >> 32)
}

// TaskOf returns the index of the task that owns group.
func TaskOf(group, keyGroups, parallelism int) int {
	return group * parallelism / keyGroups
}

// GroupsOf returns the key groups that the task with the given index owns.
func GroupsOf(index, keyGroups, parallelism int) ref.Range {
	first := func(index int) int { return (index*keyGroups + parallelism - 1) / parallelism }
	return ref.Range{Start: first(index), End: first(index + 1)}
}
