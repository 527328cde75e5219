package lsm

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	// largestWhole is the size above which a value is split, into pieces of 1/piecesPerWhole of it.
	largestWhole   = 1 << 20
	piecesPerWhole = 8
)

// label is what it takes to delete a large value.
type label struct {
	largeValue
	pieces int
}

// labels lets a write that reads nothing find the pieces that it makes stale.
type labels struct {
	byKey map[string]label // nil until loaded
	// serial is above any in use, so that new pieces are out of sight until their stub is written.
	serial uint64
}

// load takes a seek for each key group that has keys, and one for each large value.
func (l *labels) load(db *pebble.DB) error {
	it, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	defer it.Close() // It repeats the error of its last call.
	l.byKey = map[string]label{}
	for ok := it.First(); ok; {
		key := it.Key()
		if !isPiece(key) {
			ok = it.SeekGE(piecesOf(bytekey.GroupOf(key)))
			continue
		}
		data, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		if len(key) != pieceKeySize || binary.BigEndian.Uint32(key[pieceKeySize-4:]) != 0 || len(data) < labelSize {
			return brokenValue(key)
		}
		large := largeValue{bytekey.GroupOf(key), binary.BigEndian.Uint64(key[bytekey.HeaderSize:]), int(binary.BigEndian.Uint32(data[4:]))}
		pieces := int(binary.BigEndian.Uint32(data))
		if pieces == 0 || pieces > large.size || large.size > statebackend.MaxValueSize || large.serial+1 == 0 {
			return brokenValue(key)
		}
		l.byKey[string(data[labelSize:])], l.serial = label{large, pieces}, max(l.serial, large.serial+1)
		ok = it.SeekGE(large.end())
	}
	return it.Error()
}

// splitter takes the large values out of one batch.
type splitter struct {
	d      *delegate
	tables tableWriter
	// The labels change only once the batch is sure to be applied.
	added, stale map[string]label
}

func (d *delegate) newSplitter() (*splitter, error) {
	if d.labels.byKey == nil {
		if err := d.life.check(d.labels.load(d.db)); err != nil {
			return nil, err
		}
	}
	return &splitter{d: d, tables: tableWriter{d: d}, added: map[string]label{}, stale: map[string]label{}}, nil
}

// split returns the change to store in place of the one given. A value that looks like a stub gets a real one.
func (s *splitter) split(change statebackend.Change) (statebackend.Change, error) {
	labels := &s.d.labels
	if old, ok := labels.byKey[string(change.Key)]; ok {
		s.stale[string(change.Key)] = old
	}
	if change.Delete || len(change.Value) <= s.d.largestWhole && !isStub(change.Value) {
		return change, nil
	}
	large := largeValue{group: bytekey.GroupOf(change.Key), serial: labels.serial, size: len(change.Value)}
	pieces := slices.Collect(slices.Chunk(change.Value, s.d.largestWhole/piecesPerWhole))
	s.added[string(change.Key)] = label{large, len(pieces)}
	labels.serial++
	sizes := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(pieces))), uint32(large.size))
	for number, value := range slices.Insert(pieces, 0, append(sizes, change.Key...)) {
		if err := s.tables.add(statebackend.Change{Key: large.key(number), Value: value}); err != nil {
			return change, err
		}
	}
	return statebackend.Change{Key: change.Key, Value: large.stub()}, nil
}

// commitAround adds the new pieces before it commits the rest of the batch, and deletes
// the stale ones after. So a reader finds every piece of whichever stub it sees.
func (s *splitter) commitAround(rest *batchWriter) error {
	// A new iterator may see a later memtable than it has tables for, so no stub goes there.
	if len(s.added) > 0 && rest.small != nil {
		if err := rest.spill(); err != nil {
			return err
		}
	}
	if err := s.tables.ingest(); err != nil {
		return err
	}
	if err := rest.commit(); err != nil {
		return err
	}
	byKey := s.d.labels.byKey
	for key := range s.stale {
		delete(byKey, key)
	}
	maps.Copy(byKey, s.added)
	for _, old := range slices.SortedFunc(maps.Values(s.stale), compareLabels) {
		for number := range 1 + old.pieces {
			if err := s.tables.deleteSized(old.key(number), old.size/(1+old.pieces)); err != nil {
				return err
			}
		}
	}
	return s.tables.ingest()
}

func compareLabels(a, b label) int {
	return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.serial, b.serial))
}
