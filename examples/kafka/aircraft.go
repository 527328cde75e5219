package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// shard is one partition of the first stage, whose key is the aircraft.
type shard struct {
	partition *kafka.Partition
	aircraft  *state.Value[string, fleet.Totals]
	rows      *state.Cell[int64]
}

func declare(store state.Handle) (s shard, err error) {
	if s.aircraft, err = state.NewValue(store, "aircraft", codec.String, codec.JSON[fleet.Totals]()); err != nil {
		return s, err
	}
	s.rows, err = state.NewCell(store, "rows", codec.Int64)
	return s, err
}

func (w *worker) open(_ context.Context, partition *kafka.Partition) (shard, error) {
	s, err := declare(partition.Store())
	if err != nil {
		return s, err
	}
	s.partition = partition
	rows, _, err := s.rows.Get()
	w.resumedAt.Add(rows)
	w.progress.Rows.Add(rows)
	w.progress.Printf("partition %d opened in epoch %d with %d rows", partition.Number(), partition.Store().Info().Attempt.Epoch, rows)
	return s, err
}

func (w *worker) handle(ctx context.Context, s shard, record *kgo.Record) error {
	if err := w.limiter.Wait(ctx); err != nil {
		return err
	}
	var flight flightdata.Flight
	if err := json.Unmarshal(record.Value, &flight); err != nil {
		return fmt.Errorf("not a flight: %w", err)
	}
	if err := s.partition.Rekey([]byte(flight.Dest), record); err != nil {
		return err
	}
	rows, _, err := s.rows.Get()
	if err != nil {
		return err
	}
	w.progress.Rows.Inc()
	if err := s.rows.Set(rows + 1); err != nil || len(record.Key) == 0 {
		return err
	}

	tail := string(record.Key)
	sum, _, err := s.aircraft.Get(tail)
	if err != nil {
		return err
	}
	sum.Add(flight)
	if err := s.aircraft.Set(tail, sum); err != nil {
		return err
	}
	value, err := json.Marshal(sum)
	if err != nil {
		return err
	}
	return s.partition.Emit(&kgo.Record{Topic: totalsTopic(w.flags.topic), Key: record.Key, Value: value})
}
