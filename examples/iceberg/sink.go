package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
)

const (
	// commitIDKey is the snapshot property that says which commit a snapshot is.
	commitIDKey = "cairn.commit-id"
	// Snapshots expire, so two table properties stand behind it. One per stream has the
	// stream's latest commit. An inherited commit is outside that order, and gets its own.
	latestPrefix    = "cairn.latest."
	inheritedPrefix = "cairn.inherited."
	latestVersion   = 1
)

// target commits data files to an Iceberg table.
type target struct {
	catalog table.CatalogIO
	name    table.Identifier
}

// config describes a sink whose results are the paths of data files.
func (t target) config(rows *rowWriter) sink.Config[string] {
	return sink.Config[string]{
		Name: "iceberg", Codec: codec.String, Commit: t.commit, Flush: rows.flush,
		Policy: sink.Policy{GiveUpAfter: 20 * time.Second}, // a local catalog has no outage to sit out
	}
}

func (t target) commit(ctx context.Context, commit sink.Commit[string]) error {
	loaded, err := t.catalog.LoadTable(ctx, t.name)
	if err != nil {
		return err
	}
	if done, err := hasCommit(loaded.Metadata(), commit.Identity); done || err != nil {
		return err
	}
	record, err := recordOf(commit.Identity)
	if err != nil {
		return err
	}

	tx := loaded.NewTransaction()
	// This ties the commit to the check above. Without it, iceberg-go answers a
	// conflict by appending the files on top of a rival's snapshot, which may hold the same ones.
	if err := tx.AssertRefSnapshotID(table.MainBranch); err != nil {
		return err
	}
	const skipSearchForDuplicates = true // it would read every manifest
	err = tx.AddFiles(ctx, commit.Results, iceberg.Properties{commitIDKey: commit.ID}, skipSearchForDuplicates)
	if err != nil {
		return errors.Join(err, missingFile(ctx, loaded, commit.Results))
	}
	if err := tx.SetProperties(record); err != nil {
		return err
	}
	_, err = tx.Commit(ctx)
	return err
}

// latestCommit is the value of a stream's table property, as JSON.
type latestCommit struct {
	Version int                `json:"version"`
	ID      string             `json:"id"`
	Epoch   ref.Epoch          `json:"epoch"`
	Number  cairn.CheckpointID `json:"number"`
}

// recordOf returns the table property that outlives a commit's snapshot.
func recordOf(commit sink.Identity) (iceberg.Properties, error) {
	if commit.Inherited {
		return iceberg.Properties{inheritedPrefix + commit.ID: "committed"}, nil
	}
	latest, err := json.Marshal(latestCommit{latestVersion, commit.ID, commit.Instant.Epoch, commit.Instant.Number})
	return iceberg.Properties{latestPrefix + commit.Instant.Stream: string(latest)}, err
}

// hasCommit reports whether the table has a commit, or gives sink.ErrUnknownOutcome.
func hasCommit(metadata table.Metadata, commit sink.Identity) (bool, error) {
	properties := metadata.Properties()
	isIt := func(s table.Snapshot) bool { return s.Summary != nil && s.Summary.Properties[commitIDKey] == commit.ID }
	if properties[inheritedPrefix+commit.ID] != "" || slices.ContainsFunc(metadata.Snapshots(), isIt) {
		return true, nil
	}
	key := latestPrefix + commit.Instant.Stream
	if properties[key] == "" {
		return false, nil
	}
	var latest latestCommit
	if err := json.Unmarshal([]byte(properties[key]), &latest); err != nil {
		return false, fmt.Errorf("the table property %s is damaged (%w): %w", key, err, sink.ErrUnknownOutcome)
	}
	switch {
	case latest.Version != latestVersion:
		return false, fmt.Errorf("the table property %s has version %d, and this program reads %d: %w", key, latest.Version, latestVersion, cairn.ErrNewerFormat)
	case commit.Instant.Compare(sink.Instant{Epoch: latest.Epoch, Number: latest.Number}) > 0:
		return false, nil
	case latest.ID == commit.ID || !commit.Inherited:
		return true, nil
	}
	return false, fmt.Errorf("its stream has later commits, and its own snapshot has expired or never existed: %w", sink.ErrUnknownOutcome)
}

// missingFile returns sink.ErrLost if a data file is gone, as it is after too early a search for orphans.
func missingFile(ctx context.Context, loaded *table.Table, paths []string) error {
	files, err := loaded.FS(ctx)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if file, err := files.Open(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", path, sink.ErrLost)
		} else if err == nil {
			_ = file.Close() // nothing was read
		}
	}
	return nil
}
