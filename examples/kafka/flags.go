package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/materializer"
)

const maxPartitions = 1024

type flags struct {
	demo.Flags
	brokers            []string
	topic, group, http string
	partitions         int
	sessionTimeout     time.Duration
	load, serve        bool
	// embedded says that brokers is this process's own.
	embedded bool
}

func parseFlags() (*flags, error) {
	var f flags
	flag.Func("brokers", "`addresses` of real brokers, separated by commas (default: an embedded broker on loopback)", func(list string) error {
		f.brokers = strings.Fields(strings.ReplaceAll(list, ",", " "))
		if len(f.brokers) == 0 {
			return errors.New("no address")
		}
		return nil
	})
	flag.StringVar(&f.topic, "topic", "flights", "`topic` of flights; totals go to the same name with -totals")
	flag.StringVar(&f.group, "group", "aircraft", "consumer `group`")
	flag.StringVar(&f.http, "http", "127.0.0.1:0", "`address` to serve the state and metrics on; port 0 is any free one")
	flag.IntVar(&f.partitions, "partitions", 8, "partitions of the topics that are made")
	flag.DurationVar(&f.sessionTimeout, "session-timeout", 45*time.Second, "silence after which the group drops a worker")
	flag.BoolVar(&f.load, "load", false, "with -brokers: make both topics, send -input, and exit")
	flag.BoolVar(&f.serve, "serve", false, "without -brokers: keep serving once the input is counted, until Ctrl-C")
	if err := f.Parse("without -brokers: CSV `file` for the result, sorted by tailnum"); err != nil {
		return nil, err
	}
	isWorker := f.brokers != nil && !f.load
	switch {
	case f.partitions < 1 || f.partitions > maxPartitions:
		return nil, errors.New("-partitions must be from 1 to 1024")
	case f.brokers == nil && f.load:
		return nil, errors.New("-load needs -brokers")
	case f.brokers != nil && (f.Out != "" || f.JSON):
		return nil, errors.New("with -brokers there is no end of input for -out or -json; ask each worker for /aircraft")
	case isWorker && f.State == "":
		return nil, errors.New("a worker needs -state, the same for all of the group")
	case isWorker && f.Input != "":
		return nil, errors.New("a worker reads -topic; send -input there with -load")
	}
	return &f, fleet.CheckOut(f.Out, f.Input)
}

func (w *worker) options(ctx context.Context) (kafka.Options, error) {
	f := w.flags
	store, err := f.Options(ctx)
	store.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	store.Listener = cairn.Listener{
		CheckpointEnded: func(result cairn.Result, err error) {
			if w.progress.CheckpointEnded(result, err); err == nil {
				w.checkpoints.Inc()
			}
		},
		MaterializationEnded: func(_ cairn.TaskID, result materializer.Result) {
			if result.Err == nil {
				w.materializations.Inc()
			}
		},
	}
	options := kafka.Options{
		Brokers: f.brokers, Group: f.group, Topics: []string{f.topic}, Store: store,
		Client: []kgo.Opt{kgo.SessionTimeout(f.sessionTimeout), kgo.HeartbeatInterval(f.sessionTimeout / 15)},
	}
	if f.embedded {
		options.OnOffsetLost = resumeReloaded
	}
	return options, err
}
