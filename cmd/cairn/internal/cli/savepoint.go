package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

// written reports a new savepoint.
type written struct {
	Location     string           `json:"location"`
	Savepoint    *checkpointFacts `json:"savepoint"`
	Declarations []declaration    `json:"declarations,omitempty"`
	Warnings     []string         `json:"warnings,omitempty"`
}

type declaration struct {
	Operator string `json:"operator"`
	State    string `json:"state"`
	Go       string `json:"go"`
}

func (a *app) savepointCommand() *cobra.Command {
	var selection workcopy.Selection
	var out output
	var canonical bool
	command := newCommand(cobra.Command{
		Use:   "savepoint LOCATION DEST",
		Short: "Make a self-contained savepoint from a checkpoint or another savepoint",
		Long: `Make a self-contained savepoint at the empty DEST, from a retained checkpoint or another savepoint.

By default it copies the objects as they are. With --canonical it writes the format
that either delegate restores; --key-groups and --rename imply that.`,
		Example: `  cairn savepoint /var/lib/app/state s3://backups/app/monday
  cairn savepoint /var/lib/app/state before-the-bug --checkpoint 41
  cairn savepoint old-savepoint new-savepoint --key-groups 1024`,
	}, func(ctx context.Context, args []string) error {
		store, err := a.openSource(ctx, args[0])
		if err != nil {
			return err
		}
		destination, err := a.openDestination(ctx, args[1])
		if err != nil {
			return err
		}
		partitions, err := partitionsOf(ctx, store, selection)
		if err != nil {
			return err
		}
		return a.writeSavepoints(ctx, destination, partitions, out.asJSON, func(number int32, destination storage.Storage) (result written, err error) {
			source := store
			if partitions > 0 {
				if source, err = partitioned.Part(store, number); err != nil {
					return result, err
				}
			}
			if canonical || out.keyGroups != 0 || len(out.renames) > 0 {
				return a.rewrite(ctx, source, destination, selection, out)
			}
			return a.copyObjects(ctx, source, destination, selection)
		})
	})
	command.Flags().BoolVar(&canonical, "canonical", false, "write the format that does not depend on the delegate")
	selectionFlags(command, &selection)
	out.addFlags(command, "unchanged")
	return command
}

func (a *app) copyObjects(ctx context.Context, store, destination storage.Storage, selection workcopy.Selection) (written, error) {
	var saved savepoint.Manifest
	err := workcopy.ReadSource(ctx, store, selection.Checkpoint, func(manifest *manifests.Manifest) (err error) {
		if manifest, err = workcopy.Narrow(manifest, selection.Operators); err != nil {
			return err
		}
		a.progress.start("reading and writing", 2*manifest.Size())
		saved, err = savepoint.Copy(ctx, sealed.In[savepoint.Manifest](manifest), store, destination)
		return err
	})
	if err != nil {
		return written{}, err
	}
	described, err := describeCheckpoint(sealed.Open(saved))
	return written{Location: destination.Location(), Savepoint: described}, err
}

func (a *app) rewrite(ctx context.Context, store, destination storage.Storage, selection workcopy.Selection, out output) (written, error) {
	loaded, _, err := a.load(ctx, store, selection, out.scratch)
	if err != nil {
		return written{}, err
	}
	if out.keyGroups != 0 && out.keyGroups != loaded.KeyGroups() {
		a.progress.start("regrouping", unknownTotal)
		regrouped, err := loaded.Regroup(ctx, out.keyGroups, a.progress.add)
		if closeErr := loaded.Close(); err != nil {
			return written{}, errors.Join(err, closeErr)
		} else if closeErr != nil {
			a.warn(closeErr.Error())
		}
		loaded = regrouped
	}
	result, err := a.save(ctx, loaded, destination, out, nil, nil)
	return result, errors.Join(err, loaded.Close())
}

// save writes a copy. If declare is not nil, it gives the Go call that opens each state.
func (a *app) save(ctx context.Context, c *workcopy.Copy, destination storage.Storage, out output, declare func(*catalog.State) string, warnings []string) (written, error) {
	if err := c.Rename(out.renames); err != nil {
		return written{}, fmt.Errorf("--rename: %w", err)
	}
	a.progress.start("writing", unknownTotal)
	manifest, err := c.Save(ctx, destination)
	if err != nil {
		return written{}, err
	}
	result := written{Location: destination.Location(), Warnings: warnings}
	for _, o := range c.Operators() {
		for _, state := range o.States() {
			if declare != nil && !state.Internal() {
				result.Declarations = append(result.Declarations, declaration{Operator: o.Name(), State: state.Name, Go: declare(state)})
			}
		}
	}
	a.warn(warnings...)
	result.Savepoint, err = describeCheckpoint(manifest)
	return result, err
}

func printWritten(w io.Writer, result written) {
	saved := result.Savepoint
	fmt.Fprintf(w, "Wrote a %s to %s: checkpoint %d, %s, %d key groups.\n", saved.Kind, showName(result.Location), saved.ID, showSize(saved.Bytes), saved.KeyGroups)
	for i, d := range result.Declarations {
		if i == 0 || d.Operator != result.Declarations[i-1].Operator {
			fmt.Fprintf(w, "\nIn the operator %s, open the states with:\n", showName(d.Operator))
		}
		fmt.Fprintf(w, "  %s\n", d.Go)
	}
}
