package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

var noon = time.Date(2024, 5, 1, 12, 0, 0, 0, time.UTC)

// alarms emits each record's key, with "!" if it has been seen within the hour, and again with
// "@" a minute of event time later. A record with the value "clock" gets "#" after a minute on the clock.
type alarms struct {
	*kafka.Partition
	seen             *state.Value[string, bool]
	byEvent, byClock *state.Timers[string]
}

func (a alarms) say(text string) error { return a.Emit(&kgo.Record{Topic: "out", Key: []byte(text)}) }

func alarmsHandler() kafka.Handler[alarms] {
	return kafka.Handler[alarms]{
		Open: func(_ context.Context, p *kafka.Partition) (alarms, error) {
			seen, err1 := state.NewValue(p.Store(), "seen", codec.String, codec.Bool, state.TTL{After: time.Hour, EventTime: true})
			byEvent, err2 := state.NewEventTimers(p.Store(), "by-event", codec.String)
			byClock, err3 := state.NewProcessingTimers(p.Store(), "by-clock", codec.String)
			return alarms{p, seen, byEvent, byClock}, errors.Join(err1, err2, err3)
		},
		Record: func(_ context.Context, a alarms, record *kgo.Record) error {
			key, timers := string(record.Key), a.byEvent
			if string(record.Value) == "clock" {
				timers = a.byClock
			}
			seen, _, err := a.seen.Get(key)
			if record.Topic == "stream" {
				err = errors.Join(err, timers.Set(key, record.Timestamp.Add(time.Minute).UnixMilli()))
			}
			return errors.Join(err, a.seen.Set(key, true), a.say(key+map[bool]string{true: "!"}[seen]))
		},
		EventTimers: func(_ context.Context, a alarms, to int64) error {
			return a.byEvent.Advance(to, func(key string, _ int64) error { return a.say("@" + key) })
		},
		ProcessingTimers: func(_ context.Context, a alarms, to int64) error {
			return a.byClock.Advance(to, func(key string, _ int64) error { return a.say("#" + key) })
		},
	}
}

// story is a tester whose clock starts a day after noon.
type story struct {
	*kafka.Tester[alarms]
	t *testing.T
}

func newStory(t *testing.T, options kafka.Options, handler kafka.Handler[alarms]) story {
	t.Helper()
	options.Store.Logger = slog.New(slog.DiscardHandler)
	tester, err := kafka.NewTester(t.Context(), options, handler, noon.Add(24*time.Hour))
	check(t, err)
	t.Cleanup(func() { check(t, tester.Close()) })
	return story{tester, t}
}

// step takes a duration to wait for, or else records such as "stream:key:90s", whose time counts from noon.
func (s story) step(input, want string) {
	s.t.Helper()
	var records, emitted []*kgo.Record
	wait, err := time.ParseDuration(input)
	if err == nil {
		emitted, err = s.Advance(wait)
	} else {
		for word := range strings.FieldsSeq(input) {
			parts := append(strings.Split(word, ":"), "")
			after, err := time.ParseDuration(parts[2])
			check(s.t, err)
			records = append(records, &kgo.Record{Topic: parts[0], Key: []byte(parts[1]), Timestamp: noon.Add(after), Value: []byte(parts[3])})
		}
		emitted, err = s.Send(records...)
	}
	check(s.t, err)
	var got []string
	for _, record := range emitted {
		got = append(got, string(record.Key))
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("after %s came %q, want %q", input, got, want)
	}
}

var (
	oneTopic  = kafka.Options{Topics: []string{"stream"}, EventTime: byTimestamp}
	twoTopics = kafka.Options{Topics: []string{"stream", "table"}, EventTime: byTimestamp}
)

func TestTopicsAreMergedByTimeAndTheLaterOneWinsATie(t *testing.T) {
	s := newStory(t, twoTopics, alarmsHandler())
	s.step("stream:a:2s stream:b:3s stream:c:4s table:a:1s table:b:3s table:c:5s", "a a! b b! c c!")
	s.step("stream:x:7s stream:y:9s table:future:9000h table:z:8s", "future x z y")
}

func TestUntimedTopicKeepsItsPlaceAndHoldsTheWatermarkOnlyForAWhile(t *testing.T) {
	options := twoTopics
	options.EventTime = func(record *kgo.Record) (int64, bool) { return record.Timestamp.UnixMilli(), record.Topic == "stream" }
	s := newStory(t, options, alarmsHandler())
	s.step("stream:a:0s stream:b:10m table:t:5m", "a t b")
	s.step("40s", "")
	s.step("stream:c:10m table:u:11m", "c u")
	s.step("40s", "")
	s.step("table:v:12m", "v @a")
}

func TestTimeFromTheFutureExpiresAndClosesNothing(t *testing.T) {
	s := newStory(t, oneTopic, alarmsHandler())
	s.step("stream:a:0s stream:future:9000h stream:a:1s", "a future a!")
	check(t, s.Restart())
	s.step("stream:b:24h10m", "b @a @a")
}

func TestEntryOfTheFirstRecordAfterAQuietSpellLivesItsTime(t *testing.T) {
	s := newStory(t, oneTopic, alarmsHandler())
	s.step("stream:a:0s stream:b:2h stream:b:2h1s stream:a:2h2s", "a b @a b! a")
}

func TestEventTimeFollowsTheClockOnlyIfAskedAndOnlyInSilence(t *testing.T) {
	s := newStory(t, twoTopics, alarmsHandler())
	s.step("stream:a:0s", "a")
	s.step("24h", "")

	options := twoTopics
	options.FollowClock, options.IdleAfter, options.Lateness = true, 10*time.Second, 5*time.Second
	s = newStory(t, options, alarmsHandler())
	s.step("stream:a:0s", "a")
	for range 10 {
		s.step("9s", "")
		s.step("table:t:0s", map[bool]string{false: "t", true: "t!"}[s.seen("t")])
	}
	s.step("64s", "")
	s.step("2s", "@a")
	s.step("stream:b:10m", "b")
	s.step("30s", "")
	check(t, s.Restart())
	s.step("34s", "")
	s.step("2s", "@b")
}

func (s story) seen(key string) bool {
	seen, _, err := s.State().seen.Get(key)
	check(s.t, err)
	return seen
}

func TestProcessingTimersGoByTheTestersClock(t *testing.T) {
	s := newStory(t, oneTopic, alarmsHandler())
	s.step("stream:a:24h:clock", "a")
	s.step("59s", "")
	check(t, s.Restart())
	s.step("1s", "#a")
}

func TestHandlerThatStopsAfterAFewTimersIsCalledAgain(t *testing.T) {
	handler, enough := alarmsHandler(), errors.New("enough")
	handler.EventTimers = func(_ context.Context, a alarms, to int64) error {
		left := 1
		err := a.byEvent.Advance(to, func(key string, _ int64) error {
			if left--; left < 0 {
				return enough
			}
			return a.say("@" + key)
		})
		if errors.Is(err, enough) {
			return nil
		}
		return err
	}
	newStory(t, oneTopic, handler).step("stream:a:0s stream:b:1s stream:c:2s stream:d:1h", "a b c d @a @b @c")
}

func TestTimeThatCannotMoveShowsInHealth(t *testing.T) {
	for cause, spoil := range map[string]func(*kafka.Options, *kafka.Handler[alarms]){
		"without Options.EventTime":   func(o *kafka.Options, h *kafka.Handler[alarms]) { o.EventTime, h.EventTimers = nil, nil },
		"no Handler.EventTimers":      func(_ *kafka.Options, h *kafka.Handler[alarms]) { h.EventTimers = nil },
		"no Handler.ProcessingTimers": func(_ *kafka.Options, h *kafka.Handler[alarms]) { h.ProcessingTimers = nil },
		"no record a time": func(o *kafka.Options, _ *kafka.Handler[alarms]) {
			o.EventTime = func(*kgo.Record) (int64, bool) { return 0, false }
		},
		"milliseconds": func(o *kafka.Options, _ *kafka.Handler[alarms]) {
			o.EventTime = func(record *kgo.Record) (int64, bool) { return record.Timestamp.UnixMicro(), true }
		},
		"<nil>": func(*kafka.Options, *kafka.Handler[alarms]) {},
	} {
		options, handler := oneTopic, alarmsHandler()
		spoil(&options, &handler)
		s := newStory(t, options, handler)
		_, err := s.Send(&kgo.Record{Timestamp: noon}, &kgo.Record{Value: []byte("clock")})
		check(t, err)
		_, err = s.Advance(2 * time.Minute)
		check(t, err)
		if err := s.Health(); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("Health = %v, want %q", err, cause)
		}
	}
}

func TestTesterRefusesWhatTheRunnerWould(t *testing.T) {
	s := newStory(t, oneTopic, alarmsHandler())
	if _, err := s.Send(&kgo.Record{Topic: "other"}); err == nil {
		t.Error("a record of another topic was taken")
	}
	s.step("stream:a:0s", "a")
	handler := alarmsHandler()
	handler.Record = func(_ context.Context, a alarms, _ *kgo.Record) error { return a.say(strings.Repeat("x", 2<<20)) }
	if _, err := newStory(t, oneTopic, handler).Send(&kgo.Record{}); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("a result of 2 MiB gave %v", err)
	}
}
