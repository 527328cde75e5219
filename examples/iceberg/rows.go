package main

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/cairn-state/cairn/sink"
)

// row is one flight in the table.
type row struct {
	// Number is its place in the input, from 1.
	Number int64
	Tail   string
	// Total is the aircraft's miles up to and including this flight.
	Total int64
}

var schema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "number", Type: iceberg.PrimitiveTypes.Int64, Required: true},
	iceberg.NestedField{ID: 2, Name: "tailnum", Type: iceberg.PrimitiveTypes.String, Required: true},
	iceberg.NestedField{ID: 3, Name: "total_miles", Type: iceberg.PrimitiveTypes.Int64, Required: true},
)

// rowWriter turns the rows between two cuts into Parquet files, which no reader
// sees until they are committed. The store's owner uses it.
type rowWriter struct {
	// ctx ends with the run. A cut brings no context of its own.
	ctx   context.Context
	table *table.Table
	rows  []row
}

func (w *rowWriter) write(r row) { w.rows = append(w.rows, r) }

// flush writes during the cut, which keeps the example short and holds the task up meanwhile.
func (w *rowWriter) flush(results *sink.Writer[string]) (wait func(context.Context) error, err error) {
	if len(w.rows) == 0 {
		return nil, nil
	}
	paths, err := w.writeFiles()
	if err != nil {
		return nil, err // the rows stay for the next cut
	}
	for _, path := range paths {
		if err := results.Add(path); err != nil {
			return nil, err
		}
	}
	w.rows = w.rows[:0]
	return nil, nil
}

func (w *rowWriter) writeFiles() (paths []string, err error) {
	arrowSchema, err := table.SchemaToArrowSchema(schema, nil, false, false)
	if err != nil {
		return nil, err
	}
	numbers, tails, totals := array.NewInt64Builder(memory.DefaultAllocator), array.NewStringBuilder(memory.DefaultAllocator), array.NewInt64Builder(memory.DefaultAllocator)
	for _, r := range w.rows {
		numbers.Append(r.Number)
		tails.Append(r.Tail)
		totals.Append(r.Total)
	}
	batch := array.NewRecordBatch(arrowSchema, []arrow.Array{numbers.NewArray(), tails.NewArray(), totals.NewArray()}, int64(len(w.rows)))
	one := func(yield func(arrow.RecordBatch, error) bool) { yield(batch, nil) }
	for file, err := range table.WriteRecords(w.ctx, w.table, arrowSchema, one) {
		if err != nil {
			return nil, err
		}
		paths = append(paths, file.FilePath())
	}
	return paths, nil
}

// countRows reads the table as any other program would.
func countRows(ctx context.Context, loaded *table.Table) (rows int64, err error) {
	_, batches, err := loaded.Scan(table.WithSelectedFields("number")).ToArrowRecords(ctx)
	if err != nil {
		return 0, err
	}
	for batch, err := range batches {
		if err != nil {
			return 0, err
		}
		rows += batch.NumRows()
		batch.Release()
	}
	return rows, nil
}
