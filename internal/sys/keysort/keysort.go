// Package keysort orders many byte keys that lie scattered in memory. It is a radix
// sort on eight bytes at a time, so it fetches each key once or twice, where a
// comparison sort would fetch it at every step.
package keysort

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
)

const (
	wordSize = 8
	// Below minRadix ranks an insertion sort is quicker.
	minRadix = 24
	// Past maxRadixDepth bytes of shared prefix, whole keys are compared instead.
	maxRadixDepth = 64
)

// rank stands for an item, with the piece of its key that decides at present.
type rank struct {
	word uint64
	item uint32
}

// List is a list of items, which are numbers of the caller's choice.
// The zero value is empty; one goroutine uses it.
type List struct {
	ranks, spare []rank
}

// Add appends an item. Its class decides its order, before its key does.
func (l *List) Add(item uint32, class uint64) { l.ranks = append(l.ranks, rank{class, item}) }

// Len returns the number of items.
func (l *List) Len() int { return len(l.ranks) }

// At returns the item at an index.
func (l *List) At(i int) uint32 { return l.ranks[i].item }

// Truncate keeps the first n items, and all the memory.
func (l *List) Truncate(n int) { l.ranks = l.ranks[:n] }

// Sort orders the items by class, and then by key. More may be added afterwards, for another Sort.
func (l *List) Sort(keyOf func(item uint32) []byte) {
	l.spare = slices.Grow(l.spare[:0], len(l.ranks))[:len(l.ranks)]
	l.sort(l.ranks, 0, keyOf)
}

// sort orders ranks by their words, and ties by their keys from depth on. It leaves each its word.
func (l *List) sort(ranks []rank, depth int, keyOf func(uint32) []byte) {
	sortWords(ranks, l.spare)
	for len(ranks) > 0 {
		word, n := ranks[0].word, 1
		for n < len(ranks) && ranks[n].word == word {
			n++
		}
		if n > 1 {
			l.breakTie(ranks[:n], depth, keyOf)
			for i := range n {
				ranks[i].word = word
			}
		}
		ranks = ranks[n:]
	}
}

func (l *List) breakTie(ranks []rank, depth int, keyOf func(uint32) []byte) {
	if depth >= maxRadixDepth {
		slices.SortFunc(ranks, func(a, b rank) int {
			return cmp.Or(bytes.Compare(keyOf(a.item), keyOf(b.item)), cmp.Compare(a.item, b.item))
		})
		return
	}
	for i := range ranks {
		key := keyOf(ranks[i].item)
		ranks[i].word = Word(key[min(depth, len(key)):])
	}
	l.sort(ranks, depth+wordSize, keyOf)
}

// Word returns the first eight bytes of key, padded with zeros. A key with a lower word is lower.
func Word(key []byte) uint64 {
	if len(key) >= wordSize {
		return binary.BigEndian.Uint64(key)
	}
	var word [wordSize]byte
	copy(word[:], key)
	return binary.BigEndian.Uint64(word[:])
}

// sortWords is a radix sort that starts at the highest bit in which the words differ.
func sortWords(ranks, spare []rank) {
	if len(ranks) < minRadix {
		for i := 1; i < len(ranks); i++ {
			for j := i; j > 0 && ranks[j].word < ranks[j-1].word; j-- {
				ranks[j], ranks[j-1] = ranks[j-1], ranks[j]
			}
		}
		return
	}
	var differing uint64
	sorted := true
	for i, r := range ranks[1:] {
		differing |= r.word ^ ranks[i].word
		sorted = sorted && r.word >= ranks[i].word
	}
	if sorted {
		return
	}
	shift := max(0, bits.Len64(differing)-8)
	var next [256]uint32
	for _, r := range ranks {
		next[byte(r.word>>shift)]++
	}
	var start uint32
	for digit, count := range &next {
		next[digit], start = start, start+count
	}
	for _, r := range ranks {
		digit := byte(r.word >> shift)
		spare[next[digit]] = r
		next[digit]++
	}
	copy(ranks, spare)
	start = 0
	for _, end := range &next {
		if end > start+1 {
			sortWords(ranks[start:end], spare)
		}
		start = end
	}
}
