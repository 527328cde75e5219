package table

// An entry is read line by line. Fetching its first lines at once saves a wait for each.
const (
	cacheLine  = 64
	pointLines = 3
	pageLines  = 7
	maxFetch   = 32 * cacheLine
)

// fetch starts bringing data into the processor's cache.
func (t *Table) fetch(data []byte) {
	var sum byte
	for i := 0; i < len(data); i += cacheLine {
		sum += data[i]
	}
	t.fetched = sum
}

func (t *Table) fetchMembers(p page) {
	t.fetch(p.entry[len(p.entry)-min(p.edge(p.length()), maxFetch):])
}
