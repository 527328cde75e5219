package changelog

import (
	"context"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// check returns the size of a key's row, or why the call must be refused.
func (b *Backend) check(key []byte) (rowSize int, err error) {
	rowSize, ok := rowSizeOf(key)
	if ok && b.config.Groups.Contains(bytekey.GroupOf(key)) && b.refusal.Load() == nil {
		return rowSize, nil
	}
	if err := b.usable(); err != nil {
		return 0, err
	}
	if !ok {
		return 0, invalidKey(key)
	}
	return 0, fmt.Errorf("key group %d is outside %v: %w", bytekey.GroupOf(key), b.config.Groups, statebackend.ErrWrongTask)
}

// rowSizeOf is bytekey.RowSize with the size limit, and a short cut for short fields.
func rowSizeOf(key []byte) (int, bool) {
	const first = bytekey.HeaderSize
	if len(key) > statebackend.MaxKeySize {
		return 0, false
	}
	if len(key) > first && key[first] < 0x80 {
		if second := first + 1 + int(key[first]); second < len(key) && key[second] < 0x80 {
			end, shape := second+1+int(key[second]), bytekey.StateOf(key).Shape()
			if shape == statebackend.Point && end == len(key) || shape == statebackend.Row && end <= len(key) {
				return end, true
			}
		}
	}
	return bytekey.RowSize(key)
}

func invalidKey(key []byte) error {
	if len(key) > statebackend.MaxKeySize {
		return tooLarge("key", len(key), statebackend.MaxKeySize)
	}
	return fmt.Errorf("malformed key %.32x", key)
}

func tooLarge(what string, size, limit int) error {
	return fmt.Errorf("a %s of %d bytes is %w: the limit is %d", what, size, statebackend.ErrTooLarge, limit)
}

// Get returns the value of key, lent until the next call.
func (b *Backend) Get(key []byte) (value []byte, found bool, err error) {
	rowSize, err := b.check(key)
	if err != nil {
		return nil, false, err
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.beforeRead()
	value, found, known := b.table.Get(key, rowSize)
	if known {
		b.counts.hits++
		return value, found, nil
	}
	b.counts.misses++
	if value, found, err = b.readers[0].Get(key); err != nil {
		return nil, false, b.fail(err)
	}
	b.fill(key, rowSize, value, found)
	return value, found, nil
}

// fill caches what the delegate said, unless that would push out too much else, or
// eviction has fallen behind: a read cannot wait for it.
func (b *Backend) fill(key []byte, rowSize int, value []byte, found bool) {
	if len(key)+len(value) <= b.limits.share/16 && b.used < b.limits.share/16*15 {
		b.table.Fill(key, rowSize, value, found)
	}
}

// Put sets key to value without reading it.
func (b *Backend) Put(key, value []byte) error { return b.write(key, value, false) }

// Delete removes key without reading it.
func (b *Backend) Delete(key []byte) error { return b.write(key, nil, true) }

func (b *Backend) write(key, value []byte, deleted bool) error {
	rowSize, err := b.check(key)
	if err != nil {
		return err
	}
	if len(value) > statebackend.MaxValueSize {
		return tooLarge("value", len(value), statebackend.MaxValueSize)
	}
	return b.change(b.waits, key, rowSize, value, deleted)
}

func (b *Backend) change(ctx context.Context, key []byte, rowSize int, value []byte, deleted bool) error {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.table.Write(key, rowSize, value, deleted)
	b.counts.writes++
	if len(value) > b.limits.round {
		b.limits.bulk = max(b.limits.bulk, copiesOfValue*len(value))
	}
	if b.spend() || b.unchecked {
		return b.afterWrites(ctx)
	}
	return nil
}
