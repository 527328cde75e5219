package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

type verdict struct {
	Location string             `json:"location"`
	Checked  []ref.CheckpointID `json:"checked"`
	Expired  []ref.CheckpointID `json:"expired"`
	Restored *ref.CheckpointID  `json:"restored,omitempty"`
	Objects  int                `json:"objects"`
	Bytes    int64              `json:"bytes"`
	Damaged  []damagedObject    `json:"damaged"`
	Leaked   []leakedObject     `json:"leaked"`
}

type damagedObject struct {
	Name  string `json:"name"`
	Cause string `json:"cause"`
}

type leakedObject struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

func (a *app) verifyCommand() *cobra.Command {
	options := verify.Options{Contents: true}
	var scratch workcopy.Scratch
	var restore, asJSON bool
	command := newCommand(cobra.Command{
		Use:   "verify LOCATION",
		Short: "Check every object of a location or a savepoint",
		Long: `Check every retained checkpoint of a location, or a savepoint: that each object is
there and has its checksum, that each log has no gap, and that each segment decodes.

It names every damaged object, and then exits with status 1. It also names leaked
objects, which nothing needs; they are not damage, and a running job deletes its own.`,
		Example: `  cairn verify /var/lib/app/state
  cairn verify s3://backups/app/monday --restore`,
	}, func(ctx context.Context, args []string) error {
		store, err := s3.OpenLocation(ctx, args[0])
		if err != nil {
			return err
		}
		return examine(ctx, a, store, workcopy.Selection{}, asJSON, printVerdict, func(store storage.Storage) (verdict, error) {
			return a.verify(ctx, store, options, restore, scratch)
		})
	})
	command.Flags().BoolVar(&options.Idle, "idle", false, "no job has the location open, so even its newest unused objects are leaks")
	command.Flags().BoolVar(&restore, "restore", false, "also restore the latest checkpoint on the local disk, and read every entry")
	scratchFlags(command, &scratch)
	jsonFlag(command, &asJSON)
	return command
}

func (a *app) verify(ctx context.Context, store storage.Storage, options verify.Options, restore bool, scratch workcopy.Scratch) (verdict, error) {
	options.Progress = a.progress.follow("verifying")
	found, err := verify.Check(ctx, store, options)
	if err != nil {
		return verdict{}, err
	}
	var restored *ref.CheckpointID
	if restore && len(found.Damaged) == 0 {
		described, err := a.describeFully(ctx, meteredStore{store, a.progress}, workcopy.Selection{}, scratch)
		if damage, ok := errors.AsType[*ref.DamageError](err); ok {
			found.Damaged = append(found.Damaged, damage)
		} else if err != nil {
			return verdict{}, err
		} else {
			restored = &described.ID
		}
	}
	if len(found.Damaged) > 0 {
		err = errReported
	}
	return newVerdict(store.Location(), found, restored), err
}

// newVerdict has empty lists in place of nil ones, for the sake of scripts.
func newVerdict(location string, found verify.Report, restored *ref.CheckpointID) verdict {
	v := verdict{
		Location: location, Restored: restored, Objects: found.Objects, Bytes: found.Bytes,
		Checked: append([]ref.CheckpointID{}, found.Checked...), Expired: append([]ref.CheckpointID{}, found.Expired...),
		Damaged: describeDamage(found.Damaged), Leaked: []leakedObject{},
	}
	for _, entry := range found.Leaked {
		v.Leaked = append(v.Leaked, leakedObject{Name: entry.Name, Bytes: entry.Size})
	}
	return v
}

func describeDamage(damaged []*ref.DamageError) []damagedObject {
	described := make([]damagedObject, len(damaged))
	for i, damage := range damaged {
		described[i] = damagedObject{Name: damage.Object, Cause: damage.Err.Error()}
	}
	return described
}

func printDamage(w io.Writer, damaged []damagedObject) {
	for _, object := range damaged {
		fmt.Fprintf(w, "damaged\t%s\t%q\n", showName(object.Name), object.Cause)
	}
}

func printVerdict(w io.Writer, v verdict) {
	printDamage(w, v.Damaged)
	for _, object := range v.Leaked {
		fmt.Fprintf(w, "leaked\t%s\t%s\n", showName(object.Name), showSize(object.Bytes))
	}
	if len(v.Expired) > 0 {
		fmt.Fprintf(w, "The job dropped checkpoints %v during the check, so they are not fully checked.\n", v.Expired)
	}
	if v.Restored != nil {
		fmt.Fprintf(w, "Restored checkpoint %d, and read every entry.\n", *v.Restored)
	}
	fmt.Fprintf(w, "Checked %d objects (%s) of checkpoints %v: %d damaged, %d leaked.\n", v.Objects, showSize(v.Bytes), v.Checked, len(v.Damaged), len(v.Leaked))
}
