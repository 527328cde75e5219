package window

import "github.com/cairn-state/cairn/state"

// These make a buffer the panes of collected sliding windows, with a pane for each millisecond.

func (b *buffer[K, V]) Add(key K, at int64, record V, _ bool) (bool, error) {
	_, err := b.append(key, at, record)
	return false, err
}

func (b *buffer[K, V]) Read(key K, span Span) (records []V, latest int64, found bool, err error) {
	for entry, err := range b.Range(key, during(span.Start, span.End-1)) {
		if err != nil {
			return nil, 0, false, err
		}
		records, latest = append(records, entry.Value), entry.Key.First
	}
	return records, latest, len(records) > 0, nil
}

func (b *buffer[K, V]) Holds(key K, span Span) (bool, error) {
	_, found, err := first(b.Range(key, during(span.Start, span.End-1)))
	return found, err
}

func (b *buffer[K, V]) Trim(key K, before int64) (int64, bool, error) {
	if err := b.DeleteRange(key, state.Below(slot{First: before})); err != nil {
		return 0, false, err
	}
	entry, found, err := first(b.All(key))
	return entry.Key.First, found, err
}
