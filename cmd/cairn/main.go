// Command cairn lists, inspects, verifies, exports and rewrites checkpoints and
// savepoints, and imports those of Apache Flink. Run "cairn help" for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cairn-state/cairn/cmd/cairn/internal/cli"
)

func main() {
	// A closed pipe must be an error from Write, so that the working files are still removed.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
