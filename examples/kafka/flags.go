package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/storage/s3"
)

const maxPartitions = 1024

type flags struct {
	demo.Flags
	brokers              []string
	topic, group, http   string
	partitions, standbys int
	sessionTimeout       time.Duration
	idleAfter            time.Duration
	load, serve          bool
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
	flag.StringVar(&f.topic, "topic", "flights", "`topic` of flights; the job writes to the same name with -totals, -by-destination and -daily")
	flag.StringVar(&f.group, "group", "aircraft", "consumer `group`; the second stage has the same name with -daily")
	flag.StringVar(&f.http, "http", "127.0.0.1:0", "`address` to serve the state and metrics on; port 0 is any free one")
	flag.IntVar(&f.partitions, "partitions", 8, "partitions of the topics that are made")
	flag.IntVar(&f.standbys, "standbys", 1, "other workers that follow each partition, answer for it, and take it over")
	flag.DurationVar(&f.sessionTimeout, "session-timeout", 45*time.Second, "silence after which the group drops a worker")
	flag.DurationVar(&f.idleAfter, "idle-after", time.Minute, "silence after which a partition no longer keeps a day from ending")
	flag.BoolVar(&f.load, "load", false, "with -brokers: make the topic, send -input, and exit")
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

// options returns those of both stages.
func (w *worker) options(ctx context.Context) (first, second kafka.Options, err error) {
	f := w.flags
	store, err := f.Options(ctx)
	if err != nil {
		return first, second, err
	}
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
	first = kafka.Options{
		Brokers: f.brokers, Group: f.group, Topics: []string{f.topic}, RekeyTo: rekeyedTopic(f.topic), Store: store,
		EventTime: departure, IdleAfter: f.idleAfter, Standbys: f.standbys,
		Client: []kgo.Opt{kgo.SessionTimeout(f.sessionTimeout), kgo.HeartbeatInterval(f.sessionTimeout / 15)},
	}
	second = first
	second.Group, second.Topics, second.RekeyTo, second.Store.Listener = f.group+"-daily", []string{first.RekeyTo}, "", cairn.Listener{}
	if f.embedded {
		// The broker's topics end with the process, so the second stage's state does too.
		second.Store.Storage, second.Store.Location, second.Store.WorkDir = nil, filepath.Join(f.Scratch, "daily"), filepath.Join(f.Scratch, "work")
		first.OnOffsetLost = resumeReloaded
		first.OnUnconfirmed = func([]*kgo.Record) (send bool, err error) { return false, nil }
		return first, second, nil
	}
	second.Store.Storage, err = s3.OpenLocation(ctx, strings.TrimSuffix(f.State, "/")+"/daily")
	return first, second, err
}
