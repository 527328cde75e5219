package changelog

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// minParallelFetch is the number of misses that pays for a second goroutine.
const minParallelFetch = 16

// fetch is one key that Prefetch asks the delegate for.
type fetch struct {
	key, value  []byte
	rowSize     int
	done, found bool
}

// Prefetch loads the given keys, or the starts of the given rows, so that reading
// them next is a hit. It leaves out what would not fit a part of the budget.
func (b *Backend) Prefetch(keys [][]byte) error {
	if err := b.usable(); err != nil {
		return err
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.beforeRead()
	var fetches []fetch
	var rows [][]byte
	for i, key := range keys {
		rowSize, err := b.check(key)
		if err != nil {
			return err
		}
		if rowSize == len(key) && bytekey.StateOf(key).Shape() != statebackend.Point {
			rows = append(rows, key)
		} else if _, _, known := b.table.Get(key, rowSize); !known {
			if fetches == nil {
				fetches = make([]fetch, 0, len(keys)-i)
			}
			fetches = append(fetches, fetch{key: key, rowSize: rowSize})
		}
	}
	if err := b.fetchKeys(fetches); err != nil {
		return b.fail(err)
	}
	slices.SortFunc(rows, bytes.Compare)
	allowance := b.limits.share / 4
	for i := 0; i < len(rows) && allowance > 0; i++ {
		if gap, done := b.table.Scan(rows[i], statebackend.Span{}, func(_, _ []byte) bool { return false }); !done {
			b.counts.misses++
			size, err := b.load(rows[i], b.scratch.keep(gap), statebackend.Span{})
			if allowance -= size; err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Backend) fetchKeys(fetches []fetch) error {
	slices.SortFunc(fetches, func(a, b fetch) int { return bytes.Compare(a.key, b.key) })
	allowance, mine := b.limits.share/16, fetches
	var helper sync.WaitGroup
	var helperErr error
	if len(fetches) >= minParallelFetch {
		if len(b.readers) == 1 {
			b.readers = append(b.readers, b.config.Delegate.NewReader())
		}
		mine = fetches[:len(fetches)/2]
		helper.Go(func() { helperErr = fetchAll(b.readers[1], fetches[len(fetches)/2:], allowance) })
	}
	err := fetchAll(b.readers[0], mine, allowance)
	helper.Wait()
	for _, f := range fetches {
		if f.done {
			b.counts.misses++
			b.fill(f.key, f.rowSize, f.value, f.found)
		}
	}
	return errors.Join(err, helperErr)
}

// fetchAll reads keys until their values would exceed allowance.
func fetchAll(reader statebackend.Reader, fetches []fetch, allowance int) error {
	for i := range fetches {
		f := &fetches[i]
		value, found, err := reader.Get(f.key)
		if allowance -= len(f.key) + len(value); err != nil || allowance < 0 {
			return err
		}
		f.value, f.found, f.done = bytes.Clone(value), found, true
	}
	return nil
}
