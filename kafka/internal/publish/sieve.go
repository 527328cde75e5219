package publish

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// sieve finds the records of a commit that Kafka refuses. A broker refuses a whole
// batch for one record, so each try sends the suspects in smaller spans, until one
// fails alone. Every failure narrows something, so the tries end.
type sieve struct {
	// burst limits the bytes of a span of several records, if it is not zero.
	burst int
	// breaks has the numbers of records that begin a span.
	breaks map[int]bool
	// records and topics have what is known to be refused, and why.
	records map[int]error
	topics  map[string]error
}

func newSieve(burst int) *sieve {
	return &sieve{burst: burst, breaks: map[int]bool{}, records: map[int]error{}, topics: map[string]error{}}
}

// span is the records that are sent between two waits for the brokers.
type span struct {
	first, last, count, bytes int
	// ancient says that one has a negative timestamp, which breaks a broker that must compress it anew.
	ancient bool
}

func (s *span) add(number, size int, at time.Time) {
	if s.count == 0 {
		s.first = number
	}
	s.last, s.count, s.bytes = number, s.count+1, s.bytes+size
	s.ancient = s.ancient || at.UnixNano() < -int64(time.Millisecond) // as franz-go reads it
}

// pass takes a span that the brokers have accepted. The next try need not wait before it.
func (s *sieve) pass(accepted span) {
	maps.DeleteFunc(s.breaks, func(number int, _ bool) bool { return number <= accepted.first })
}

// ends reports whether a record must not join the span.
func (s *sieve) ends(current span, number, size int) bool {
	return current.count > 0 && (s.breaks[number] || s.burst > 0 && current.bytes+size > s.burst)
}

func (s *sieve) refusal(number int, topic string) error {
	if err := s.records[number]; err != nil {
		return err
	}
	return s.topics[topic]
}

// learn takes the first failure of a span, and reports whether the records are to blame for it.
func (s *sieve) learn(failed span, topic string, err error) bool {
	const parts, maxTopicName = 16, 249
	tooLarge := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
	// franz-go has no value for the last of these.
	invalid := errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTimestamp) || strings.Contains(err.Error(), "invalid record partitioning")
	invalid = invalid || failed.ancient && errors.Is(err, kerr.UnknownServerError)
	switch {
	case len(topic) > maxTopicName:
		s.topics[topic] = fmt.Errorf("%w: %w", kerr.InvalidTopicException, err)
	case errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException):
		s.topics[topic] = err
	case !tooLarge && !invalid:
		return false
	case failed.count == 1:
		s.records[failed.first] = err
	case tooLarge:
		s.burst = failed.bytes / 2
	default:
		for number := failed.first; number <= failed.last; number += max(1, (failed.last-failed.first)/parts) {
			s.breaks[number] = true
		}
		s.breaks[failed.last+1] = true
	}
	return true
}
