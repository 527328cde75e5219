package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/sink"
)

var must = sinktest.Check

// testTable is a real table, whose rows carry a test's text in their tailnum.
type testTable struct {
	table.CatalogIO
	t               *testing.T
	opened          *table.Table
	skipUnconfirmed bool
	// around, if set, is taken by the next commit to the catalog and runs in its place.
	around atomic.Pointer[func(commit func() error) error]
}

func newTestTable(t *testing.T, dir string) *testTable {
	catalog, opened, err := openTable(t.Context(), dir)
	must(t, err)
	return &testTable{CatalogIO: catalog, t: t, opened: opened}
}

func (tt *testTable) CommitTable(ctx context.Context, name table.Identifier, needs []table.Requirement, updates []table.Update) (metadata table.Metadata, location string, err error) {
	commit := func() (err error) {
		metadata, location, err = tt.CatalogIO.CommitTable(ctx, name, needs, updates)
		return err
	}
	if around := tt.around.Swap(nil); around != nil {
		err = (*around)(commit)
	} else {
		err = commit()
	}
	return metadata, location, err
}

// LoadTable returns a table that commits through tt.
func (tt *testTable) LoadTable(ctx context.Context, name table.Identifier) (*table.Table, error) {
	loaded, err := tt.CatalogIO.LoadTable(ctx, name)
	if err != nil {
		return nil, err
	}
	return table.New(name, loaded.Metadata(), loaded.MetadataLocation(), loaded.FS, tt), nil
}

func (tt *testTable) load() *table.Table {
	loaded, err := tt.LoadTable(tt.t.Context(), tableName)
	must(tt.t, err)
	return loaded
}

func (tt *testTable) newRows() *rowWriter {
	return &rowWriter{ctx: tt.t.Context(), table: tt.opened}
}

func (tt *testTable) NewWriter(store *cairn.Store) (sinktest.Writer, error) {
	rows := tt.newRows()
	w, err := sink.NewWriter(store, target{tt, tableName}.config(rows))
	return sinktest.Writer{Answer: w.Answer, Write: func(text string) error {
		rows.write(row{Tail: text})
		return nil
	}}, err
}

func (tt *testTable) NewCommitter(store *cairn.Store, ask sink.AskFunc) (*sink.Committer, error) {
	config := target{tt, tableName}.config(tt.newRows())
	config.Policy.Logger, config.Policy.SkipUnconfirmed = sinktest.Quiet.Logger, tt.skipUnconfirmed
	return sink.NewCommitter(store, config, ask)
}

func (tt *testTable) LoseReply() {
	tt.around.Store(new(func(commit func() error) error { return errors.Join(commit(), faultstore.ErrInjected) }))
}

func (tt *testTable) scan(options ...table.ScanOption) (rows []row) {
	_, batches, err := tt.load().Scan(options...).ToArrowRecords(tt.t.Context())
	must(tt.t, err)
	for batch, err := range batches {
		must(tt.t, err)
		numbers, tails, totals := batch.Column(0).(*array.Int64), batch.Column(1).(*array.String), batch.Column(2).(*array.Int64)
		for i := range int(batch.NumRows()) {
			rows = append(rows, row{numbers.Value(i), tails.Value(i), totals.Value(i)})
		}
	}
	return rows
}

// Commits scans each snapshot, and returns the rows that the one before it lacks.
func (tt *testTable) Commits() (commits [][]string) {
	for _, snapshot := range tt.load().Metadata().Snapshots() {
		var added []string
		before := slices.Concat(commits...)
		for _, r := range tt.scan(table.WithSnapshotID(snapshot.SnapshotID)) {
			if i := slices.Index(before, r.Tail); i >= 0 {
				before = slices.Delete(before, i, i+1)
			} else {
				added = append(added, r.Tail)
			}
		}
		if len(before) > 0 {
			tt.t.Fatalf("snapshot %d has lost %q", snapshot.SnapshotID, before)
		}
		commits = append(commits, added)
	}
	return commits
}

// expire leaves only the current snapshot.
func (tt *testTable) expire() {
	tx := tt.load().NewTransaction()
	must(tt.t, tx.ExpireSnapshots(table.WithRetainLast(1), table.WithOlderThan(time.Nanosecond)))
	_, err := tx.Commit(tt.t.Context())
	must(tt.t, err)
	if left := len(tt.load().Metadata().Snapshots()); left != 1 {
		tt.t.Fatalf("%d snapshots are left", left)
	}
}

// commitElsewhere adds a row from another job.
func (tt *testTable) commitElsewhere(text string) {
	job := sinktest.Start(tt.t, sinktest.Options(), tt, 1)
	job.Write(0, text)
	job.Commit()
}

func TestScenarios(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Target { return newTestTable(t, t.TempDir()) })
}

func TestARivalBetweenTheCheckAndTheCommitDoublesNothing(t *testing.T) {
	tt, ctx := newTestTable(t, t.TempDir()), t.Context()
	tx := tt.load().NewTransaction()
	must(t, tx.SetProperties(map[string]string{table.CommitNumRetriesKey: "4", table.CommitMinRetryWaitMsKey: "1"}))
	_, err := tx.Commit(ctx)
	must(t, err)
	tt.commitElsewhere("first")
	rows := tt.newRows()
	rows.write(row{Tail: "once"})
	paths, err := rows.writeFiles()
	must(t, err)

	commit := sink.Commit[string]{Identity: sink.Identity{ID: "id", Instant: sink.Instant{Stream: "s"}}, Results: paths}
	tt.around.Store(new(func(own func() error) error {
		must(t, target{tt, tableName}.commit(ctx, commit))
		return own()
	}))
	if err := (target{tt, tableName}).commit(ctx, commit); !errors.Is(err, table.ErrCommitFailed) {
		t.Errorf("the loser got %v", err)
	}
	must(t, target{tt, tableName}.commit(ctx, commit))
	sinktest.Expect(t, tt, "first", "once")
}

func TestARestoreAfterItsSnapshotsHaveExpiredCommitsNothingAgain(t *testing.T) {
	tt := newTestTable(t, t.TempDir())
	job := sinktest.Start(t, sinktest.Options(), tt, 1)
	job.Write(0, "a")
	job.Abort()
	job.Write(0, "b")
	job.Commit()
	tt.commitElsewhere("c")
	tt.expire()
	job.Restart(1).Commit()
	sinktest.Expect(t, tt, "a b c")
}

func TestASavepointWhoseSnapshotHasExpiredIsRefusedUntilOverridden(t *testing.T) {
	tt := newTestTable(t, t.TempDir())
	job := sinktest.Start(t, sinktest.Options(), tt, 1)
	job.Write(0, "a")
	_, fromSavepoint := job.Save(cairn.SavepointOptions{})
	job.Write(0, "b")
	job.Commit()
	job.Crash()
	tt.commitElsewhere("c")
	tt.expire()

	job = sinktest.Start(t, fromSavepoint, tt, 1)
	if err := job.Committer.Wait(t.Context(), *job.Stores[0].Info().Restored); !errors.Is(err, sink.ErrUnknownOutcome) {
		t.Fatal(err)
	}
	tt.skipUnconfirmed = true
	job.Restart(1).Commit()
	sinktest.Expect(t, tt, "a b c")
}

func TestAnInheritedCommitOutlivesItsSnapshot(t *testing.T) {
	tt := newTestTable(t, t.TempDir())
	job := sinktest.Start(t, sinktest.Options(), tt, 1)
	job.Write(0, "a")
	_, fromSavepoint := job.Save(cairn.SavepointOptions{})
	options := sinktest.Options()
	options.Start = fromSavepoint.Start
	other := sinktest.Start(t, options, tt, 1)
	other.Write(0, "b")
	other.Commit()
	tt.commitElsewhere("c")
	tt.expire()
	job.Commit()
	sinktest.Expect(t, tt, "a b c")
}

func TestAPendingFileThatIsGoneIsReportedAsLost(t *testing.T) {
	dir := t.TempDir()
	tt := newTestTable(t, dir)
	job := sinktest.Start(t, sinktest.Options(), tt, 1)
	release := job.Hold(0)
	job.Write(0, "a")
	cut := job.Checkpoint()
	must(t, os.RemoveAll(filepath.Join(dir, "demo", "flights", "data")))
	release()
	if err := job.Committer.Drain(t.Context(), cut.Pending); !errors.Is(err, sink.ErrLost) {
		t.Fatal(err)
	}
}

func TestTheStreamPropertyIsReadBackAndALaterVersionRefused(t *testing.T) {
	commit := sink.Identity{ID: "a", Instant: sink.Instant{Stream: "s", Epoch: 2, Number: 7}}
	for value, want := range map[string]struct {
		has bool
		err error
	}{
		`{"version":1,"id":"b","epoch":2,"number":8}`: {true, nil},
		`{"version":1,"id":"b","epoch":1,"number":8}`: {false, nil},
		`{"version":2,"id":"b","epoch":2,"number":8}`: {false, cairn.ErrNewerFormat},
		`{"version":1,"id`:                            {false, sink.ErrUnknownOutcome},
	} {
		metadata, err := table.NewMetadata(schema, nil, table.UnsortedSortOrder, "file:///t", iceberg.Properties{"cairn.latest.s": value})
		must(t, err)
		if has, err := hasCommit(metadata, commit); has != want.has || !errors.Is(err, want.err) {
			t.Errorf("%s: got %t, %v", value, has, err)
		}
	}
}

func TestTwoCommitsCannotTakeOneVersion(t *testing.T) {
	catalog, opened, err := openTable(t.Context(), t.TempDir())
	must(t, err)
	if _, err := catalog.create(t.Context(), tableName, 1, opened.Metadata()); !errors.Is(err, table.ErrCommitFailed) {
		t.Fatal(err)
	}
}
