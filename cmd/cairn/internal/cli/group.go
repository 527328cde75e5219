package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/storage"
)

// undoTimeout limits the clean-up after a failure, which must also run after a cancellation.
const undoTimeout = time.Minute

// partitionsOf returns the number of partitions of a Kafka group's location or savepoint, and 0 for any other.
func partitionsOf(ctx context.Context, store storage.Storage, selection workcopy.Selection) (int32, error) {
	_, err := workcopy.OpenSource(ctx, store)
	group, is := errors.AsType[*workcopy.GroupError](err)
	switch {
	case !is:
		return 0, nil // the command itself meets any other error
	case selection.Checkpoint != nil:
		return 0, fmt.Errorf("--checkpoint needs one partition, since each numbers its own: %w", err)
	}
	return group.Partitions, nil
}

func inPartition(number int32, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", partitioned.Name(number), err)
}

// groupReport has a command's report for each partition.
type groupReport[T any] struct {
	Location   string               `json:"location"`
	Partitions []partitionReport[T] `json:"partitions"`
}

type partitionReport[T any] struct {
	Partition int32 `json:"partition"`
	Report    T     `json:"report"`
}

func (g groupReport[T]) print(a *app, asJSON bool, asText func(io.Writer, T)) error {
	return report(a, asJSON, g, func(w io.Writer, g groupReport[T]) {
		for i, p := range g.Partitions {
			if i > 0 {
				fmt.Fprintln(w)
			}
			fmt.Fprintf(w, "%s:\n", partitioned.Name(p.Partition))
			asText(w, p.Report)
		}
	})
}

// examine prints the report on a location, or those on all partitions of a group's; one that fails hides no other.
// With errReported, look returns a report too.
func examine[T any](ctx context.Context, a *app, store storage.Storage, selection workcopy.Selection, asJSON bool,
	asText func(io.Writer, T), look func(storage.Storage) (T, error),
) error {
	partitions, err := partitionsOf(ctx, store, selection)
	if err != nil {
		return err
	}
	if partitions == 0 {
		result, err := look(store)
		if err != nil && !errors.Is(err, errReported) {
			return err
		}
		return cmp.Or(report(a, asJSON, result, asText), err)
	}
	all := groupReport[T]{Location: store.Location(), Partitions: []partitionReport[T]{}}
	var failures, damage error
	for number := int32(0); number < partitions && ctx.Err() == nil; number++ {
		part, err := partitioned.Part(store, number)
		if err != nil {
			return err
		}
		result, err := look(part)
		if errors.Is(err, errReported) {
			damage = err
		} else if err != nil {
			failures = errors.Join(failures, inPartition(number, err))
			continue
		}
		all.Partitions = append(all.Partitions, partitionReport[T]{number, result})
	}
	if damage != nil && failures != nil {
		a.warn(strings.Split(failures.Error(), "\n")...) // the exit status is that of the damage
	}
	return cmp.Or(all.print(a, asJSON, asText), ctx.Err(), damage, failures)
}

// writeSavepoints fills an empty destination with a savepoint, or with one for each partition if there are any, and reports them.
func (a *app) writeSavepoints(ctx context.Context, destination storage.Storage, partitions int32, asJSON bool,
	write func(number int32, destination storage.Storage) (written, error),
) error {
	if partitions == 0 {
		result, err := write(0, destination)
		if err != nil {
			return err
		}
		return report(a, asJSON, result, printWritten)
	}
	// The number comes first, so that what a killed command leaves is seen to lack partitions.
	if _, err := partitioned.Claim(ctx, destination, partitions); err != nil {
		return err
	}
	all := groupReport[written]{Location: destination.Location()}
	for number := range partitions {
		var result written
		part, err := partitioned.Part(destination, number)
		if err == nil {
			result, err = write(number, part)
		}
		if err != nil {
			undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
			defer cancel()
			return errors.Join(inPartition(number, err), partitioned.Remove(undoing, destination, number))
		}
		all.Partitions = append(all.Partitions, partitionReport[written]{number, result})
	}
	return all.print(a, asJSON, printWritten)
}
