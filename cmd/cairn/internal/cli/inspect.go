package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

const (
	chartRows  = 16
	chartWidth = 40
)

func (a *app) inspectCommand() *cobra.Command {
	var selection workcopy.Selection
	var scratch workcopy.Scratch
	var quick, asJSON bool
	command := newCommand(cobra.Command{
		Use:   "inspect LOCATION",
		Short: "Show the operators, tasks and states of a checkpoint, and its size by key group",
		Long: `Show the operators, tasks and states of a checkpoint or savepoint, and its size by key group.

To count live entries it restores a working copy on the local disk.
With --quick it reads only the manifest, and leaves out the counts and the chart.`,
		Example: `  cairn inspect /var/lib/app/state
  cairn inspect s3://bucket/app --checkpoint 41 --operator count
  cairn inspect s3://bucket/app --quick --json`,
	}, func(ctx context.Context, args []string) error {
		store, err := a.openSource(ctx, args[0])
		if err != nil {
			return err
		}
		return examine(ctx, a, store, selection, asJSON, printCheckpoint, func(store storage.Storage) (*checkpointFacts, error) {
			if quick {
				return describeManifest(ctx, store, selection)
			}
			return a.describeFully(ctx, store, selection, scratch)
		})
	})
	command.Flags().BoolVar(&quick, "quick", false, "read only the manifest")
	selectionFlags(command, &selection)
	scratchFlags(command, &scratch)
	jsonFlag(command, &asJSON)
	return command
}

func describeManifest(ctx context.Context, store storage.Storage, selection workcopy.Selection) (described *checkpointFacts, err error) {
	err = workcopy.ReadSource(ctx, store, selection.Checkpoint, func(manifest *manifests.Manifest) (err error) {
		if manifest, err = workcopy.Narrow(manifest, selection.Operators); err == nil {
			described, err = describeCheckpoint(manifest)
		}
		return err
	})
	return described, err
}

func (a *app) describeFully(ctx context.Context, store storage.Storage, selection workcopy.Selection, scratch workcopy.Scratch) (*checkpointFacts, error) {
	loaded, manifest, err := a.load(ctx, store, selection, scratch)
	if err != nil {
		return nil, err
	}
	described, err := describeCheckpoint(manifest)
	if err == nil {
		a.progress.start("counting", unknownTotal)
		err = described.Count(ctx, loaded, a.progress.add)
	}
	return described, errors.Join(err, loaded.Close())
}

func (a *app) load(ctx context.Context, store storage.Storage, selection workcopy.Selection, scratch workcopy.Scratch) (*workcopy.Copy, *manifests.Manifest, error) {
	a.progress.start("reading", unknownTotal)
	defer a.progress.clear()
	return workcopy.Load(ctx, store, selection, scratch)
}

func printCheckpoint(w io.Writer, c *checkpointFacts) {
	fmt.Fprintf(w, "%s %d, cut at %s: %s, %d key groups\n", c.Kind, c.ID, showTime(c.Time), showSize(c.Bytes), c.KeyGroups)
	for _, o := range c.Operators {
		fmt.Fprintf(w, "\noperator %s, parallelism %d\n\n  TASK\tKEY GROUPS\t%s\tWATERMARK\n", showName(o.Name), o.Parallelism, storedHeadings)
		for i, task := range o.Tasks {
			watermark, groups := "-", statebackend.GroupsOf(i, c.KeyGroups, o.Parallelism)
			if task.Watermark != nil {
				watermark = strconv.FormatInt(*task.Watermark, 10)
			}
			if task.Finished {
				watermark += " (finished)"
			}
			fmt.Fprintf(w, "  %d\t%s\t%s\t%s\n", i, showGroups(groups), showStored(task.storedFacts), watermark)
		}
		if len(o.States) > 0 {
			fmt.Fprintln(w, "\n  STATE\tKIND\tENTRIES\tLIVE SIZE\tTTL\tCODECS")
		}
		for _, s := range o.States {
			printState(w, s)
		}
		if o.GroupBytes != nil {
			printChart(w, o.GroupBytes)
		}
	}
}

func printState(w io.Writer, s stateFacts) {
	entries, size, ttl := "-", "-", "-"
	if s.StateSize != nil {
		entries, size = strconv.FormatInt(s.Entries, 10), showSize(s.Bytes)
	}
	if s.TTLMillis > 0 {
		ttl = (time.Duration(s.TTLMillis) * time.Millisecond).String()
	}
	if s.TTLEventTime {
		ttl += " of event time"
	}
	var codecs []string
	add := func(part string, names ...string) {
		if names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" }); len(names) > 0 {
			for i, name := range names {
				names[i] = showName(name)
			}
			codecs = append(codecs, part+" "+strings.Join(names, " then "))
		}
	}
	add("key", s.KeyCodec)
	add("namespace", s.NamespaceCodec)
	add("map key", s.MapKeyCodec)
	add("value", s.ValueCodecs...)
	fmt.Fprintf(w, "  %s\t%s\t%s\t%s\t%s\t%s\n", showName(s.Name), s.Kind, entries, size, ttl, strings.Join(codecs, ", "))
}

// printChart draws runs of key groups. A bar is the mean of its run, since runs may differ in length by one.
func printChart(w io.Writer, groups []int64) {
	rows := min(chartRows, len(groups))
	sums, means := make([]int64, rows), make([]float64, rows)
	var total int64
	for group, size := range groups {
		row := statebackend.TaskOf(group, len(groups), rows)
		sums[row], total = sums[row]+size, total+size
		means[row] += float64(size) / float64(statebackend.GroupsOf(row, len(groups), rows).Len())
	}
	fmt.Fprintln(w, "\n  KEY GROUPS\tLIVE SIZE")
	for row, sum := range sums {
		run, length := statebackend.GroupsOf(row, len(groups), rows), int(math.Ceil(means[row]/slices.Max(means)*chartWidth))
		fmt.Fprintf(w, "  %s\t%s\t%s\n", showGroups(run), showSize(sum), strings.Repeat("█", length))
	}
	largest := slices.Max(groups)
	fmt.Fprintf(w, "  The largest key group is %d, with %s: %.1f times the mean.\n",
		slices.Index(groups, largest), showSize(largest), float64(largest)*float64(len(groups))/float64(total))
}

func showGroups(groups ref.Range) string {
	if groups.Len() == 1 {
		return strconv.Itoa(groups.Start)
	}
	return fmt.Sprintf("%d-%d", groups.Start, groups.End-1)
}
