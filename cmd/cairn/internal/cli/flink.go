package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/cmd/cairn/internal/flinkimport"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/storage/s3"
)

func (a *app) flinkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "flink",
		Short: "Read canonical savepoints of Apache Flink 1.20 and 2.x",
		Example: `  cairn flink dump savepoint-3f2a1c-9b1e
  cairn flink import savepoint-3f2a1c-9b1e savepoints/from-flink`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.flinkDumpCommand(), a.flinkImportCommand())
	return command
}

func flinkFlags(command *cobra.Command, options *flink.Options) {
	command.Flags().StringArrayVar(&options.UIDs, "uid", nil,
		"an operator's `UID`, which Flink 1.20 stores only as a hash; or ID=NAME for one that has none (repeatable)")
	sizeFlag(command, &options.MaxValueBytes, "max-value-size", "the most memory for one decoded value, as a `SIZE`", flink.DefaultMaxValueBytes)
}

func openFlink(ctx context.Context, location string, options flink.Options) (*flink.Savepoint, error) {
	// Flink itself takes a savepoint's directory or this file in it.
	if dir, name := filepath.Split(location); name == flink.MetadataName {
		location = cmp.Or(dir, ".")
	}
	store, err := s3.OpenLocation(ctx, location)
	if err != nil {
		return nil, err
	}
	return flink.Open(ctx, store, options)
}

func explainFlink(err error) error {
	if errors.Is(err, flink.ErrValueTooLarge) {
		return fmt.Errorf("%w; --max-value-size raises it", err)
	}
	return err
}

func (a *app) flinkDumpCommand() *cobra.Command {
	var options flink.Options
	command := newCommand(cobra.Command{
		Use:   "dump SAVEPOINT",
		Short: "Print the state of a Flink savepoint as JSON Lines",
		Long: `Print one line of JSON for each value, list element, map entry and timer of a canonical
Flink savepoint. SAVEPOINT is its directory, or the file _metadata in it. Warnings go to standard error.

A line has these fields:

  uid, state, subtask, key_group   where Flink kept the entry
  kind                             value, list, map, reducing, aggregating, event_timer,
                                   processing_timer, operator_list, union or broadcast
  key, namespace, map_key, value   null, or a typed value; a timer's value is its time
  index, ttl_timestamp             the position in a list; the time of the last write

A typed value is one of:

  {"string":"é"}  {"bool":true}  {"enum":"RED"}  {"bytes":"AQI="}
  {"int":-1}  {"long":"7"}                                also byte, short and char
  {"double":"3fb999999999999a"}                           its bits; also float
  {"window":{"start":"0","end":"60000"}}
  {"pojo":{"class":"…","fields":{…}}}
  {"tuple":[V,…]}  {"list":[V,…]}  {"map":[[K,V],…]}      arrays and sets are lists
  {"opaque":"kryo"}                                       only Java can read it; also custom and subclass`,
		Example: `  cairn flink dump savepoint-3f2a1c-9b1e
  cairn flink dump s3://bucket/savepoint-3f2a1c-9b1e --uid counter --uid source`,
	}, func(ctx context.Context, args []string) error {
		savepoint, err := openFlink(ctx, args[0], options)
		if err != nil {
			return err
		}
		var total int64
		for _, uid := range savepoint.UnmatchedUIDs {
			a.warn(fmt.Sprintf("--uid %q names no operator of the savepoint", uid))
		}
		for _, o := range savepoint.Unnamed() {
			a.warn(fmt.Sprintf("the operator %s has no uid in the savepoint, and is shown by that ID; give its uid with --uid", o.ID))
		}
		for _, o := range savepoint.Operators {
			if total += o.Bytes; o.RawKeyedBytes+o.RawOperatorBytes > 0 {
				a.warn(fmt.Sprintf("operator %q has raw state streams, which only its own code can read", o.Label()))
			}
		}
		if a.stdout != a.reports {
			a.progress.start("reading", total)
		}
		return explainFlink(savepoint.Dump(ctx, a.stdout, a.progress.add))
	})
	flinkFlags(command, &options)
	return command
}

func (a *app) flinkImportCommand() *cobra.Command {
	var reading flink.Options
	var options flinkimport.Options
	var out output
	command := newCommand(cobra.Command{
		Use:   "import SAVEPOINT DEST",
		Short: "Make a Cairn savepoint from a Flink savepoint",
		Long: `Make a Cairn savepoint at the empty DEST from a canonical Flink savepoint, and print the
Go declaration that opens each state. Operators are named by their uids.

State that only Java can read, such as Kryo's, stops the import until you skip it or take
its bytes. Name a STATE by itself, for all operators that have it, or as OPERATOR/STATE,
with the operator's name before any --rename.`,
		Example: `  cairn flink import savepoint-3f2a1c-9b1e savepoints/from-flink
  cairn flink import savepoint-3f2a1c-9b1e out --uid counter --rename counter=main --skip-operator source
  cairn flink import savepoint-3f2a1c-9b1e out --skip counter/cache --raw counter/sketch`,
	}, func(ctx context.Context, args []string) error {
		savepoint, err := openFlink(ctx, args[0], reading)
		if err != nil {
			return err
		}
		destination, err := a.openDestination(ctx, args[1])
		if err != nil {
			return err
		}
		options.KeyGroups, options.Scratch, options.Progress = out.keyGroups, out.scratch, a.progress.follow("reading, twice")
		imported, err := flinkimport.Import(ctx, savepoint, options)
		if err != nil {
			return explainFlink(err)
		}
		declare := func(s *catalog.State) string { return imported.Declarations[s] }
		result, err := a.save(ctx, imported.Copy, destination, out, declare, imported.Warnings)
		if err = errors.Join(err, imported.Copy.Close()); err != nil {
			return err
		}
		return report(a, out.asJSON, result, printWritten)
	})
	flags := command.Flags()
	flags.StringArrayVar(&options.Skip, "skip", nil, "leave out this `STATE` (repeatable)")
	flags.StringArrayVar(&options.SkipOperators, "skip-operator", nil, "leave out the operator with this `UID` (repeatable)")
	flags.BoolVar(&options.SkipStreams, "skip-streams", false, "leave out what operators wrote to Flink's raw state streams")
	flags.StringArrayVar(&options.Raw, "raw", nil, "take what only Java can read of this `STATE` as bytes (repeatable)")
	flags.StringArrayVar(&options.AsJSON, "as-json", nil, "give the values of this `STATE` the json codec, with or without nulls (repeatable)")
	flags.BoolVar(&options.DropNulls, "drop-nulls", false, "leave out entries whose value is null, so that their states keep a plain codec")
	flinkFlags(command, &reading)
	out.addFlags(command, "Flink's highest maximum parallelism")
	return command
}
