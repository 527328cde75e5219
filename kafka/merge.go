package kafka

import (
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

// batch is what a reader has learnt of its topic: records, or else that it has none.
type batch struct {
	lane    int
	records []*kgo.Record
	// next is the offset that the reader goes on from.
	next int64
	// ends has where each topic ended once the records had been fetched, or zero.
	ends []int64
	// silent says that the topic is read to its end, and has had no record for Options.IdleAfter.
	silent bool
}

// stamp is a record's place in time.
type stamp struct {
	// at is the event time, if timed. written is Kafka's timestamp.
	at, written int64
	timed       bool
}

// atOnce is for a record whose time means nothing, so that it holds up none behind it.
var atOnce = stamp{written: math.MinInt64}

// before compares event times if both have one, and otherwise goes by the order of writing.
func (s stamp) before(other stamp) bool {
	if s.timed && other.timed {
		return s.at < other.at
	}
	return s.written < other.written
}

// lane is one topic's fetched records.
type lane struct {
	topic   string
	input   *input
	records []*kgo.Record
	// head is the first record's, if stamped.
	head    stamp
	stamped bool
	// fetched is the offset after the records, and end one that the topic is known to reach.
	fetched, end int64
}

func (l *lane) caughtUp() bool { return len(l.records) == 0 && l.fetched >= l.end }

// merge takes the records of a partition's topics in order of time. It does no I/O.
type merge []lane

// add takes a batch for a lane that is empty.
func (m merge) add(b batch) {
	m[b.lane].records, m[b.lane].fetched = b.records, b.next
	for i, end := range b.ends {
		m[i].end = max(m[i].end, end)
	}
}

// next returns the lane whose record is next, or -1 if there is none or a topic has records still
// to be fetched. Of equal times a later topic goes first, since that is what the first one looks up.
func (m merge) next(stampOf func(*kgo.Record) stamp) int {
	first := -1
	for i := range m {
		l := &m[i]
		if len(l.records) == 0 {
			if !l.caughtUp() {
				return -1
			}
			continue
		}
		if !l.stamped {
			l.head, l.stamped = stampOf(l.records[0]), true
		}
		if first < 0 || !m[first].head.before(l.head) {
			first = i
		}
	}
	return first
}

// take removes a lane's first record.
func (l *lane) take() (*kgo.Record, stamp) {
	record := l.records[0]
	l.records[0], l.records, l.stamped = nil, l.records[1:], false
	l.fetchAhead()
	return record, l.head
}

// fetchAhead asks for the memory of later records, which has left the processor's cache while they waited.
func (l *lane) fetchAhead() {
	const stride, mostOfValue = 2, 16 * prefetch.Line
	if len(l.records) > 2*stride {
		prefetch.Value(l.records[2*stride])
		soon := l.records[stride]
		prefetch.Bytes(soon.Key[:min(len(soon.Key), prefetch.Line)])
		prefetch.Bytes(soon.Value[:min(len(soon.Value), mostOfValue)])
	}
}
