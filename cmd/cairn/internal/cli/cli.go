// Package cli is the cairn command: its flags, help and output. The work is done elsewhere.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage/s3"
)

// The exit statuses.
const (
	exitOK = iota
	exitDamage
	exitFailure
)

// errReported ends a command that has printed the damage that it found.
var errReported = errors.New("damage was found")

// app is one run of the command.
type app struct {
	stdin io.Reader
	// stdout is for data, which must stay as it is. reports is stdout too, but made
	// safe for a terminal, as messages makes stderr.
	stdout, reports, messages io.Writer
	progress                  *progress
}

// Run carries out a command line, and returns the exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	reports, messages := &plainWriter{out: stdout}, &plainWriter{out: stderr}
	a := &app{stdin: stdin, stdout: stdout, reports: reports, messages: messages, progress: newProgress(stderr)}
	if isTerminal(stdout) {
		a.stdout = reports
	}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil for os.Args
	root.SetOut(stdout)
	root.SetErr(messages)
	err := root.ExecuteContext(ctx)
	a.progress.clear()
	if err == nil {
		err = reports.err
	}
	switch _, damaged := errors.AsType[*ref.DamageError](err); {
	case err == nil:
		return exitOK
	case errors.Is(err, errReported):
		return exitDamage
	case errors.Is(err, syscall.EPIPE): // the reader, such as head, has had enough
	case ctx.Err() != nil:
		fmt.Fprintln(messages, "cairn: interrupted:", err)
	default:
		for line := range strings.Lines(strings.TrimSpace(err.Error()) + "\n") {
			if line != "\n" {
				fmt.Fprint(messages, "cairn: ", line)
			}
		}
		if damaged {
			return exitDamage
		}
	}
	return exitFailure
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "cairn",
		Short: "Look inside, check and move Cairn's checkpoints and savepoints",
		Long: `Look inside, check and move Cairn's checkpoints and savepoints.

A location is a directory or s3://bucket/prefix; S3 uses the usual AWS settings.
For that of a Kafka group, a command covers every partition.
Reading is safe beside a running job, and no command overwrites anything.
The exit status is 0 for success, 1 for damaged data and 2 for any other failure.`,
		Example: `  cairn list /var/lib/app/state
  cairn verify s3://backups/app/monday
  cairn export /var/lib/app/state --state counts`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.Flags().Bool("version", false, "print the version") // cobra's own would take -v
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})
	root.AddCommand(a.listCommand(), a.inspectCommand(), a.verifyCommand(), a.exportCommand(), a.importCommand(), a.savepointCommand(), a.flinkCommand())
	return root
}

// newCommand completes a command whose Use is its name and then its arguments, all required.
func newCommand(command cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	wanted := strings.Fields(command.Use)[1:]
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) == len(wanted) {
			return nil
		}
		return fmt.Errorf("%s takes %s, but got %q; see %[1]s --help", command.CommandPath(), strings.Join(wanted, " and "), args)
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		err := run(command.Context(), args)
		if errors.Is(err, checkpoint.ErrNoState) {
			return fmt.Errorf("%w%s", err, suggest(command.Context(), args[0]))
		}
		return err
	}
	return &command
}

// suggest recognizes a place that holds state, but is not itself a location or a savepoint.
func suggest(ctx context.Context, location string) string {
	store, err := s3.OpenLocation(ctx, location)
	if err != nil {
		return ""
	}
	if stream, err := store.Read(ctx, flink.MetadataName, 0, 1); err == nil && stream.Close() == nil {
		return "; it looks like a Flink savepoint, which cairn flink dump and cairn flink import read"
	}
	return ""
}

func (a *app) warn(warnings ...string) {
	a.progress.clear()
	for _, warning := range warnings {
		fmt.Fprintln(a.messages, "cairn: warning:", warning)
	}
}
