package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/tool/builtin"
	"github.com/cairn-state/cairn/internal/tool/jsonl"
	"github.com/cairn-state/cairn/storage"
)

func (a *app) importCommand() *cobra.Command {
	var out output
	command := newCommand(cobra.Command{
		Use:   "import FILE DEST",
		Short: "Make a canonical savepoint from JSON Lines",
		Long: `Make a canonical savepoint at the empty DEST from JSON Lines; FILE may be - for standard input.

The lines come from cairn export, or from you. Declare each state, then give its entries:

  {"type":"state","state":"counts","kind":"value","key_codec":"string","value_codec":"int64"}
  {"state":"counts","key":"stone","value":7}

A line without an "operator" belongs to main, the operator of a standalone store.`,
		Example: `  cairn import counts.jsonl savepoints/first
  cairn export old | grep -v '"key":"mistake"' | cairn import - repaired`,
	}, func(ctx context.Context, args []string) error {
		destination, err := a.openDestination(ctx, args[1])
		if err != nil {
			return err
		}
		input, size, err := a.openInput(ctx, args[0])
		if err != nil {
			return err
		}
		defer input.Close()
		a.progress.start("importing", size)
		lines := bufio.NewReader(io.TeeReader(input, a.progress))
		partitions, err := jsonl.ReadGroup(lines)
		if err != nil {
			return err
		}
		return a.writeSavepoints(ctx, destination, partitions, out.asJSON, func(number int32, destination storage.Storage) (written, error) {
			var own io.Reader = lines
			if partitions > 0 {
				own = jsonl.PartitionReader(lines, number, partitions)
			}
			imported, err := jsonl.Import(ctx, own, jsonl.Options{KeyGroups: out.keyGroups, Scratch: out.scratch})
			if err != nil {
				return written{}, err
			}
			declare := func(s *catalog.State) string { return builtin.Declaration(s, builtin.JSONTypes{}) }
			result, err := a.save(ctx, imported, destination, out, declare, nil)
			return result, errors.Join(err, imported.Close())
		})
	})
	out.addFlags(command, "that of the export, or 128")
	return command
}

func (a *app) openInput(ctx context.Context, path string) (input io.ReadCloser, size int64, err error) {
	if path == "-" {
		return interruptible(ctx, io.NopCloser(a.stdin)), unknownTotal, nil
	}
	if scheme, _ := objectname.CutScheme(path); scheme != "" {
		return nil, 0, fmt.Errorf("FILE is a local file, not %s; pipe it in, and give - for standard input", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return file, info.Size(), nil
	}
	return interruptible(ctx, file), unknownTotal, nil
}

// interruptible returns a reader that fails when ctx ends, even while input, such as a terminal, blocks.
func interruptible(ctx context.Context, input io.ReadCloser) io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(w, input)
		w.CloseWithError(errors.Join(err, input.Close()))
	}()
	return r
}
