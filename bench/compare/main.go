// Compare runs the same workloads on Cairn, on plain Pebble and on Apache Flink,
// taking turns, and prints the medians and how they stand against Cairn's targets.
//
//	export FLINK_LIB=/path/to/flink-2.2/lib # needs JDK 17
//	go run ./bench/compare -workload count,timers -runs 1
//	go run ./bench/compare -json > results.jsonl
//	go run ./bench/compare -from results.jsonl -svg chart.svg
//
// Each run has a process of its own. Its files go to the temporary directory, so
// point TMPDIR at the disk to be measured.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

// flink is what -backends calls both of Flink's.
const flink = "flink"

type config struct {
	workloads []workload.Workload
	backends  []string
	flinkLib  string

	seconds, runs int
	warmUp        time.Duration
	keys          int64

	json, stall         bool
	profiles, from, svg string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var err error
	if request, isChild := os.LookupEnv(requestVariable); isChild {
		err = runChild(ctx, request, os.Stdout)
	} else {
		err = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parse(args, stderr)
	if err != nil {
		return err
	}
	var results []trial.Result
	report := func(result trial.Result) error {
		results = append(results, result)
		if !c.json {
			return nil
		}
		return json.NewEncoder(stdout).Encode(result)
	}
	switch {
	case c.stall:
		return runStall(ctx, c, stdout)
	case c.from != "":
		err = readResults(c.from, report)
	default:
		err = runAll(ctx, c, stderr, report)
	}
	// After a failure the runs so far are still worth seeing.
	if !c.json && len(results) > 0 {
		err = errors.Join(err, writeTables(stdout, results))
	}
	if err == nil && c.svg != "" {
		err = saveChart(c.svg, results)
	}
	return err
}

func parse(args []string, stderr io.Writer) (c config, err error) {
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(stderr)
	names := flags.String("workload", strings.Join(workload.Names(), ","), "workloads, by `name`, with commas between")
	backends := flags.String("backends", "", "a `list` from cairn,pebble,flink (default all, flink only if FLINK_LIB is set)")
	flags.IntVar(&c.seconds, "seconds", 20, "length of the timed part of each run")
	flags.IntVar(&c.runs, "runs", 3, "runs of each workload on each backend")
	flags.BoolVar(&c.json, "json", false, "print a line of JSON for each run, in place of the tables")
	flags.StringVar(&c.from, "from", "", "run nothing, and read the output of -json from this `file`")
	flags.StringVar(&c.svg, "svg", "", "also draw the throughputs to this `file`")
	flags.StringVar(&c.profiles, "cpuprofile", "", "write CPU profiles of each timed part and restore, except Flink's, to this `directory`")
	flags.DurationVar(&c.warmUp, "warmup", trial.WarmUp, "time between the load and the timed part; not with flink")
	flags.Int64Var(&c.keys, "keys", 0, "number of keys, in place of each workload's own; a job's windows grow with them")
	flags.BoolVar(&c.stall, "flink-stall", false, "only count Flink's materializations before and after a native savepoint")
	if err := flags.Parse(args); err != nil {
		return c, err
	}
	if flags.NArg() > 0 {
		return c, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	if c.seconds < 1 || c.runs < 1 || c.keys < 0 || c.warmUp < 0 {
		return c, errors.New("-seconds and -runs must be at least 1, and -keys and -warmup not negative")
	}
	for _, name := range split(*names) {
		w, err := workload.Find(name)
		if err != nil {
			return c, err
		}
		c.workloads = append(c.workloads, w)
	}
	if c.from == "" {
		err = c.chooseBackends(*backends, stderr)
	}
	return c, err
}

func (c *config) chooseBackends(list string, stderr io.Writer) error {
	c.flinkLib = os.Getenv("FLINK_LIB")
	all := []string{trial.Cairn, trial.Pebble, flink}
	switch {
	case c.stall:
		c.backends = []string{flink}
	case list != "":
		c.backends = split(list)
	case c.flinkLib == "":
		fmt.Fprintln(stderr, "FLINK_LIB is not set, so Flink is left out.")
		c.backends = []string{trial.Cairn, trial.Pebble}
	default:
		c.backends = all
	}
	for _, backend := range c.backends {
		switch {
		case !slices.Contains(all, backend):
			return fmt.Errorf("unknown backend %q; choose from %s", backend, strings.Join(all, ", "))
		case backend == flink && c.flinkLib == "":
			return errors.New("to run Flink, set FLINK_LIB to the folder that holds flink-dist-*.jar")
		case backend == flink && c.warmUp != trial.WarmUp:
			return errors.New("-warmup does not apply to Flink; add -backends cairn,pebble")
		}
	}
	return nil
}

// split returns the distinct items of a list with commas.
func split(list string) (items []string) {
	for item := range strings.SplitSeq(strings.ToLower(list), ",") {
		if item = strings.TrimSpace(item); !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}
