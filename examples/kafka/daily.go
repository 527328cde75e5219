package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/window"
)

// days is one partition of the second stage, whose key is the destination.
type days = window.Windows[string, int64]

// dayCount is a result of the second stage. The day is in UTC.
type dayCount struct {
	Day     string
	Flights int64
}

// departure is a flight's event time. It is not the record's timestamp, since a broker would delete records as old as these.
func departure(record *kgo.Record) (at int64, ok bool) {
	var flight struct{ Time time.Time }
	err := json.Unmarshal(record.Value, &flight)
	return flight.Time.UnixMilli(), err == nil && !flight.Time.IsZero()
}

// countByDay needs no lateness: a day ends only when every partition of the first stage has passed it.
func (w *worker) countByDay() kafka.Handler[*days] {
	return kafka.Handler[*days]{
		Open: func(_ context.Context, p *kafka.Partition) (*days, error) {
			emit := func(r window.Result[string, int64]) error {
				value, err := json.Marshal(dayCount{time.UnixMilli(r.Start).UTC().Format(time.DateOnly), r.Value})
				if err != nil {
					return err
				}
				w.results.Inc()
				return p.Emit(&kgo.Record{Topic: dailyTopic(w.flags.topic), Key: []byte(r.Key), Value: value})
			}
			late := func(window.Late[string, int64]) error { return nil } // out of order in the input; /metrics counts it
			sum := func(a, b int64) int64 { return a + b }
			return window.Reduce(p.Store(), "days", codec.String, window.Tumbling(24*time.Hour), codec.Int64, sum, emit, late)
		},
		Record: func(_ context.Context, d *days, record *kgo.Record) error {
			w.arrivals.Inc()
			if at, ok := departure(record); ok {
				return d.Add(string(record.Key), at, 1)
			}
			return nil
		},
		EventTimers: func(_ context.Context, d *days, watermark int64) error { return d.Advance(watermark) },
	}
}
