package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

func jsonFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print the report as JSON")
}

func selectionFlags(command *cobra.Command, selection *workcopy.Selection) {
	command.Flags().Func("checkpoint", "read the retained checkpoint with this `ID` (default: the latest)", func(text string) error {
		id, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return errors.New("expected a checkpoint's number, as cairn list shows it")
		}
		selection.Checkpoint = new(ref.CheckpointID(id))
		return nil
	})
	command.Flags().StringArrayVar(&selection.Operators, "operator", nil, "take only the operator with this `NAME` (repeatable)")
}

func scratchFlags(command *cobra.Command, scratch *workcopy.Scratch) {
	command.Flags().StringVar(&scratch.WorkDir, "work-dir", "", "keep the working copy under this `DIR` (default: cairn in the user's cache directory)")
	sizeFlag(command, &scratch.Memory, "memory", "`SIZE` of the caches for keyed state", workcopy.DefaultMemory)
}

func sizeFlag(command *cobra.Command, size *int64, name, usage string, byDefault int64) {
	command.Flags().Func(name, fmt.Sprintf("%s (default: %s)", usage, showSize(byDefault)), func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if err != nil || bytes < 1<<10 || bytes > math.MaxInt64 {
			return errors.New("expected a size of at least 1KiB, such as 256MiB")
		}
		*size = int64(bytes)
		return nil
	})
}

// output is the flags of a command that writes a savepoint.
type output struct {
	// keyGroups is 0 unless the user has chosen.
	keyGroups int
	renames   map[string]string
	scratch   workcopy.Scratch
	asJSON    bool
}

func (o *output) addFlags(command *cobra.Command, defaultKeyGroups string) {
	command.Flags().Func("key-groups", "give the savepoint `N` key groups (default: "+defaultKeyGroups+")", func(text string) (err error) {
		if o.keyGroups, err = strconv.Atoi(text); err != nil || o.keyGroups < 1 || o.keyGroups > statebackend.MaxKeyGroups {
			return fmt.Errorf("expected a number from 1 to %d", statebackend.MaxKeyGroups)
		}
		return nil
	})
	o.renames = map[string]string{}
	command.Flags().Func("rename", "rename an operator, as `OLD=NEW`; that of a standalone store is main (repeatable)", func(text string) error {
		at := strings.LastIndex(text, "=")
		if at < 1 || at == len(text)-1 || o.renames[text[:at]] != "" {
			return errors.New("expected OLD=NEW, once for each operator")
		}
		o.renames[text[:at]] = text[at+1:]
		return nil
	})
	scratchFlags(command, &o.scratch)
	jsonFlag(command, &o.asJSON)
}

// openSource opens a location whose reads show as progress.
func (a *app) openSource(ctx context.Context, location string) (storage.Storage, error) {
	store, err := s3.OpenLocation(ctx, location)
	if err != nil {
		return nil, err
	}
	return meteredStore{store, a.progress}, nil
}

// openDestination refuses a place that is not empty before any long work is done.
func (a *app) openDestination(ctx context.Context, location string) (storage.Storage, error) {
	store, err := a.openSource(ctx, location)
	if err == nil {
		_, err = savepoint.Reserve(ctx, store)
	}
	return store, err
}
