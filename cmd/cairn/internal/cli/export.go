package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/internal/tool/jsonl"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/storage"
)

func (a *app) exportCommand() *cobra.Command {
	var selection workcopy.Selection
	var scratch workcopy.Scratch
	var states []string
	var path string
	command := newCommand(cobra.Command{
		Use:   "export LOCATION",
		Short: "Write a checkpoint or savepoint as JSON Lines",
		Long: `Write a checkpoint or savepoint as JSON Lines, which cairn import reads back without loss.

Keys and values are decoded where the codec is built in, and are otherwise in base64.
Entries past their TTL are included for as long as they are stored.`,
		Example: `  cairn export /var/lib/app/state --output state.jsonl
  cairn export s3://bucket/app --operator count --state counts | grep '"key":"stone"'`,
	}, func(ctx context.Context, args []string) error {
		store, err := a.openSource(ctx, args[0])
		if err != nil {
			return err
		}
		partitions, err := partitionsOf(ctx, store, selection)
		if err != nil {
			return err
		}
		return a.withOutput(path, func(out io.Writer) error {
			export := func(store storage.Storage, w io.Writer) error {
				loaded, _, err := a.load(ctx, store, selection, scratch)
				if err != nil {
					return err
				}
				if out != a.reports { // on a terminal the lines show the progress themselves
					a.progress.start("exporting", unknownTotal)
				}
				return errors.Join(jsonl.Export(ctx, io.MultiWriter(w, a.progress), loaded, states), loaded.Close())
			}
			if partitions == 0 {
				return export(store, out)
			}
			err := jsonl.WriteGroup(out, partitions)
			for number := int32(0); number < partitions && err == nil; number++ {
				var part storage.Storage
				if part, err = partitioned.Part(store, number); err == nil {
					err = inPartition(number, export(part, jsonl.PartitionWriter(out, number)))
				}
			}
			return err
		})
	})
	command.Flags().StringVarP(&path, "output", "o", "", "write to this new `FILE` (default: standard output)")
	command.Flags().StringArrayVar(&states, "state", nil, "take only the state with this `NAME` (repeatable)")
	selectionFlags(command, &selection)
	scratchFlags(command, &scratch)
	return command
}

// withOutput gives write a new file, which it removes after a failure, or else standard output.
func (a *app) withOutput(path string, write func(io.Writer) error) error {
	if path == "" || path == "-" {
		return write(a.stdout)
	}
	if scheme, _ := objectname.CutScheme(path); scheme != "" {
		return fmt.Errorf("--output takes a local file, not %s; pipe standard output to a tool that uploads", path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
