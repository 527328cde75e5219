package segment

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

// rank stands for an item while sorting, with the piece of its key that decides at present.
type rank struct {
	word uint64
	item uint32
}

// rank lists the items that change something in m.ranks.
func (m *Merger) rank(order Order) {
	m.ranks = slices.Grow(m.ranks[:0], len(m.items))
	for i := range m.items {
		if it := &m.items[i]; !it.created || it.valueSize != deletedSize {
			m.ranks = append(m.ranks, rank{word: uint64(it.state), item: uint32(i)})
		}
	}
	if order == KeyOrder {
		m.spare = slices.Grow(m.spare[:0], len(m.ranks))[:len(m.ranks)]
		m.sort(m.ranks, 0)
	}
}

// sort orders ranks by their words, and ties by their keys from depth on.
func (m *Merger) sort(ranks []rank, depth int) {
	sortWords(ranks, m.spare)
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n].word == ranks[0].word {
			n++
		}
		if n > 1 {
			m.breakTie(ranks[:n], depth)
		}
		ranks = ranks[n:]
	}
}

func (m *Merger) breakTie(ranks []rank, depth int) {
	if depth >= maxRadixDepth {
		slices.SortFunc(ranks, func(a, b rank) int {
			return cmp.Or(bytes.Compare(m.keyOf(&m.items[a.item]), m.keyOf(&m.items[b.item])), cmp.Compare(a.item, b.item))
		})
		return
	}
	for i := range ranks {
		ranks[i].word = wordAt(m.keyOf(&m.items[ranks[i].item]), depth)
	}
	m.sort(ranks, depth+wordSize)
}

// wordAt returns eight bytes of key, padded with zeros.
func wordAt(key []byte, depth int) uint64 {
	if depth+wordSize <= len(key) {
		return binary.BigEndian.Uint64(key[depth:])
	}
	var word [wordSize]byte
	copy(word[:], key[min(depth, len(key)):])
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
