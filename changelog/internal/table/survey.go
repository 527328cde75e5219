package table

import (
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
)

const (
	// A survey is worth stepsPerFutileRead steps for each read that found nothing, from minPatience of them on.
	stepsPerFutileRead = 8
	minPatience        = 64
	// maxSurvey bounds how long a survey holds up the batches behind it.
	maxSurvey = 2 << 20
)

// Survey lists what the delegate has in one shard, for a new filter.
// It may pass between goroutines.
type Survey struct {
	// Groups is what to scan.
	Groups ref.Range

	shard        int
	steps, limit int
	hashes       []uint32
}

// NextSurvey returns a survey that is likely to pay, or nil. It must be taken between
// two batches, and handed to Surveyed before any later batch is handed to Applied.
func (t *Table) NextSurvey() *Survey {
	for i := range t.shards {
		if f := &t.shards[i].filter; f.futile >= minPatience+f.patience {
			s := &Survey{Groups: t.groupsOf(i), shard: i, limit: min(stepsPerFutileRead*f.futile, 2*t.filterSize, maxSurvey)}
			f.futile, f.patience = 0, 2*f.futile // unless it succeeds
			return s
		}
	}
	return nil
}

func (t *Table) groupsOf(shard int) ref.Range {
	start := t.groups.Start + shard<<t.shardShift
	return ref.Range{Start: start, End: min(start+1<<t.shardShift, t.groups.End)}
}

// Visit takes the delegate's next key, and declines once there have been too many.
func (s *Survey) Visit(key []byte) bool {
	rowSize, _ := bytekey.RowSize(key)
	if hash := hashOf(key[:rowSize]); len(s.hashes) == 0 || hash != s.hashes[len(s.hashes)-1] {
		s.hashes = append(s.hashes, hash)
	}
	s.steps++
	return s.steps <= s.limit
}

// Surveyed replaces a filter, if the survey saw every key.
func (t *Table) Surveyed(s *Survey) {
	if s.steps > s.limit {
		return
	}
	f := &t.shards[s.shard].filter
	t.overhead -= len(f.words)
	t.arena.Random.Free(f.words)
	*f = filter{patience: s.steps / stepsPerFutileRead}
	t.overhead += f.resize(t.arena.Random, powerOfTwo(8*len(s.hashes), minFilter, t.filterSize))
	for _, hash := range s.hashes {
		f.add(hash)
	}
}
