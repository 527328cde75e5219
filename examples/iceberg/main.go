// Iceberg appends each flight, with its aircraft's miles so far, to an Apache
// Iceberg table. Kill it at any moment and run it again with the same -state and
// -out, and the table has every flight exactly once.
//
// With no flags it streams a bundled month into a temporary warehouse.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/apache/iceberg-go/table"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/state"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	var flags demo.Flags
	if err := flags.Parse("`directory` of the Iceberg warehouse (default: a temporary one)"); err != nil {
		return err
	}
	defer os.RemoveAll(flags.Scratch)
	if flags.State != "" && flags.Out == "" {
		return errors.New("-state needs -out: a resumed run adds to the table of the run before it")
	}
	catalog, flights, err := openTable(ctx, cmp.Or(flags.Out, filepath.Join(flags.Scratch, "warehouse")))
	if err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	summary, err := ingest(ctx, &flags, catalog, flights)
	if err != nil {
		return err
	}

	loaded, err := catalog.LoadTable(ctx, tableName)
	if err != nil {
		return err
	}
	rows, err := countRows(ctx, loaded)
	if err != nil {
		return err
	}
	fmt.Printf("a scan of the table finds %d rows, from %d snapshots\n", rows, len(loaded.Metadata().Snapshots()))
	if flags.Out != "" {
		fmt.Println("its metadata is", loaded.MetadataLocation())
	}
	return summary.Print(flags.JSON)
}

func ingest(ctx context.Context, flags *demo.Flags, catalog table.CatalogIO, flights *table.Table) (summary demo.Summary, err error) {
	progress := flags.Progress()
	defer progress.Close()
	options, err := flags.Options(ctx)
	if err != nil {
		return summary, err
	}
	options.Listener.CheckpointEnded = progress.CheckpointEnded
	store, err := cairn.Open(ctx, options)
	if err != nil {
		return summary, err
	}
	defer store.Close()
	if store.Info().Restored == nil && flights.CurrentSnapshot() != nil {
		return summary, errors.New("-out: the table has rows already, and this job is new: give the -state that wrote them, or another -out")
	}
	miles, err := state.NewValue(store, "miles", codec.String, codec.Int64)
	if err != nil {
		return summary, err
	}
	position, err := state.NewCell(store, "position", codec.Int64)
	if err != nil {
		return summary, err
	}
	if summary.ResumedAt, _, err = position.Get(); err != nil {
		return summary, err
	}
	progress.Rows.Store(summary.ResumedAt)

	rows := &rowWriter{ctx: ctx, table: flights}
	if _, err := sink.Attach(ctx, store, target{catalog, tableName}.config(rows)); err != nil {
		return summary, err
	}

	limiter := flags.Limiter()
	for flight, err := range flightdata.Read(flags.Input) {
		if err != nil {
			return summary, err
		}
		if summary.Rows++; summary.Rows <= summary.ResumedAt {
			continue
		}
		total, _, err := miles.Get(flight.Tail)
		if err != nil {
			return summary, err
		}
		if flight.Tail != "" {
			total += flight.Miles
		}
		rows.write(row{Number: summary.Rows, Tail: flight.Tail, Total: total})
		if err := cmp.Or(miles.Set(flight.Tail, total), position.Set(summary.Rows), limiter.Wait(ctx)); err != nil {
			return summary, err
		}
		if err := runDue(store); err != nil {
			return summary, err
		}
		progress.Rows.Inc()
	}
	if summary.Rows < summary.ResumedAt {
		return summary, fmt.Errorf("the state is at row %d, past the end of %s", summary.ResumedAt, flightdata.Name(flags.Input))
	}
	err = store.Finish(ctx) // returns once the table has everything
	stats := store.Stats()
	summary.Checkpoints, summary.Materializations = stats.Checkpoints.Completed, stats.Materializer.Materializations
	return summary, err
}

// runDue takes a periodic checkpoint's cut, if one has been asked for.
func runDue(store *cairn.Store) (err error) {
	select {
	case <-store.Due():
		_, err = store.RunDue()
	default:
	}
	return err
}
