package rawstate

const (
	// A scan's pages double from usualPage. Its first is smaller if the scan before it stopped early.
	usualPage    = 16
	maxPage      = 1024
	maxPageBytes = 256 << 10
)

// page holds copies of the entries that a scan has lent, so that the backend
// can be called again while they are in use.
type page struct {
	data []byte
	ends []entryEnds
}

// entryEnds says where in the data an entry's key and value end.
type entryEnds struct{ key, value int }

func (p *page) reset() { p.data, p.ends = Reuse(p.data), p.ends[:0] }

func (p *page) len() int { return len(p.ends) }

func (p *page) full(entries int) bool { return len(p.ends) >= entries || len(p.data) >= maxPageBytes }

func (p *page) add(key, value []byte) {
	p.data = append(append(p.data, key...), value...)
	p.ends = append(p.ends, entryEnds{key: len(p.data) - len(value), value: len(p.data)})
}

func (p *page) at(i int) (key, value []byte) {
	start, ends := 0, p.ends[i]
	if i > 0 {
		start = p.ends[i-1].value
	}
	return p.data[start:ends.key], p.data[ends.key:ends.value]
}
