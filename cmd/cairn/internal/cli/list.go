package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

type listing struct {
	Location string `json:"location"`
	// Latest is what a restore would use. It is nil until the present lineage has a checkpoint.
	Latest      *ref.CheckpointID  `json:"latest"`
	Checkpoints []*checkpointFacts `json:"checkpoints"`
	// Damaged has the records that cannot be read. Their checkpoints are not listed.
	Damaged []damagedObject `json:"damaged,omitempty"`
}

func (a *app) listCommand() *cobra.Command {
	var asJSON bool
	command := newCommand(cobra.Command{
		Use:   "list LOCATION",
		Short: "List the retained checkpoints of a location, or a savepoint",
		Long: `List the retained checkpoints of a location, or a savepoint. It reads only their manifests.
If one is damaged, it lists the others, names the damage and exits with status 1.

Checkpoints share most of their objects, so their sizes do not add up.
BASE AGE is how old the oldest base was at the cut; LOG is what a restore replays.`,
		Example: `  cairn list /var/lib/app/state
  cairn list s3://bucket/app --json`,
	}, func(ctx context.Context, args []string) error {
		store, err := a.openSource(ctx, args[0])
		if err != nil {
			return err
		}
		return examine(ctx, a, store, workcopy.Selection{}, asJSON, printListing, func(store storage.Storage) (listing, error) { return list(ctx, store) })
	})
	jsonFlag(command, &asJSON)
	return command
}

func list(ctx context.Context, store storage.Storage) (listing, error) {
	head, err := workcopy.OpenSource(ctx, store)
	if err != nil {
		return listing{}, err
	}
	result := listing{Location: store.Location(), Checkpoints: make([]*checkpointFacts, len(head.Checkpoints))}
	for i, manifest := range head.Checkpoints {
		if result.Checkpoints[i], err = describeCheckpoint(manifest); err != nil {
			return listing{}, err
		}
	}
	if latest := head.Latest(); latest != nil {
		result.Latest = &latest.ID
	}
	if result.Damaged = describeDamage(head.Damaged); len(result.Damaged) > 0 {
		return result, errReported
	}
	return result, nil
}

func printListing(w io.Writer, l listing) {
	if len(l.Checkpoints) > 0 {
		fmt.Fprintln(w, "ID\tKIND\tTIME\tOPERATORS\t"+storedHeadings)
	}
	for _, c := range l.Checkpoints {
		fmt.Fprintf(w, "%d\t%s\t%s\t%d\t%s\n", c.ID, c.Kind, showTime(c.Time), len(c.Operators), showStored(c.storedFacts))
	}
	printDamage(w, l.Damaged)
	switch {
	case l.Latest != nil:
	case len(l.Damaged) > 0 && len(l.Checkpoints) > 0:
		fmt.Fprintln(w, "To start from one of these, set Start.Checkpoint and Start.DiscardDamaged, or run cairn savepoint --checkpoint ID.")
	case len(l.Damaged) == 0:
		fmt.Fprintln(w, "The job has not completed a checkpoint since it was started.")
	}
}

const storedHeadings = "SIZE\tBASE\tBASE AGE\tLOG\tSEGMENTS"

func showStored(s storedFacts) string {
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%d", showSize(s.Bytes), showSize(s.BaseBytes), showAge(s.BaseAge), showSize(s.LogBytes), s.LogSegments)
}
