// Flights keeps totals for each aircraft in one store: its flights, its miles and
// its largest delay. Kill it at any moment and run it again with the same -state,
// and the result is the same.
//
// With no flags it streams a bundled month, takes a savepoint a third of the way
// in, and shows that materialization carries on afterwards.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	flags, err := parseFlags()
	if err != nil {
		return err
	}
	defer os.RemoveAll(flags.Scratch)
	summary, err := count(ctx, flags)
	if err != nil {
		return err
	}
	return summary.Print(flags.JSON)
}

func count(ctx context.Context, flags *flags) (summary demo.Summary, err error) {
	progress := flags.Progress()
	defer progress.Close()
	options, err := flags.options(ctx, progress)
	if err != nil {
		return summary, err
	}
	store, err := cairn.Open(ctx, options) // restores the latest checkpoint
	if err != nil {
		return summary, err
	}
	defer store.Close()

	aircraft, err := state.NewValue(store, "aircraft", codec.String, codec.JSON[fleet.Totals]())
	if err != nil {
		return summary, err
	}
	// The position is in the same cut as the totals, so no row is lost or counted twice.
	position, err := state.NewCell(store, "position", codec.Int64)
	if err != nil {
		return summary, err
	}
	if summary.ResumedAt, _, err = position.Get(); err != nil {
		return summary, err
	}
	if progress.Rows.Store(summary.ResumedAt); summary.ResumedAt > 0 {
		progress.Printf("resumed from checkpoint %d", *store.Info().Restored)
	}
	savepoint, err := planSavepoint(ctx, store, flags, progress)
	if err != nil {
		return summary, err
	}

	limiter := flags.Limiter()
	for flight, err := range flightdata.Read(flags.Input) {
		if err != nil {
			return summary, err
		}
		if summary.Rows++; summary.Rows > summary.ResumedAt {
			if err := limiter.Wait(ctx); err != nil {
				return summary, err
			}
			if err := add(aircraft, flight); err != nil {
				return summary, err
			}
			if err := position.Set(summary.Rows); err != nil {
				return summary, err
			}
			progress.Rows.Inc()
		}
		if err := savepoint.takeIfDue(ctx, summary.Rows); err != nil {
			return summary, err
		}
		select {
		case <-store.Due(): // periodic checkpoints are cut here, between two rows
			if _, err := store.RunDue(); err != nil {
				return summary, err
			}
		case <-ctx.Done():
			return summary, ctx.Err()
		default:
		}
	}
	if summary.Rows < summary.ResumedAt {
		return summary, fmt.Errorf("%s has %d rows, but the state is at row %d: it was made from another input",
			flightdata.Name(flags.Input), summary.Rows, summary.ResumedAt)
	}

	if err := store.Finish(ctx); err != nil { // completes the last checkpoint
		return summary, err
	}
	result := fleet.Table{}
	if err := result.Collect(aircraft); err != nil {
		return summary, err
	}
	if err := result.Report(flags.Out, progress); err != nil {
		return summary, err
	}
	stats := store.Stats()
	summary.Checkpoints, summary.Materializations = stats.Checkpoints.Completed, stats.Materializer.Materializations
	summary.AfterSavepoint, err = savepoint.materializationsSince(summary)
	return summary, err
}

func add(aircraft *state.Value[string, fleet.Totals], flight flightdata.Flight) error {
	if flight.Tail == "" {
		return nil
	}
	sum, _, err := aircraft.Get(flight.Tail)
	if err != nil {
		return fmt.Errorf("line %d: tailnum: %w", flight.Line, err)
	}
	sum.Add(flight)
	return aircraft.Set(flight.Tail, sum)
}
