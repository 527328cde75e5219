package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cairn-state/cairn/bench/internal/peer"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

// countPaced names the run of count at the throughput that Flink has just reached.
const countPaced = "count-paced"

// turn is one workload on one backend.
type turn struct{ workload, backend string }

// plan returns the turns of one round. Each round starts with another backend,
// so that none always runs in the wake of the same one.
func plan(c config, round int) (turns []turn) {
	first := round % len(c.backends)
	add := func(workload, backend string) {
		if t := (turn{workload, backend}); !slices.Contains(turns, t) {
			turns = append(turns, t)
		}
	}
	for _, w := range c.workloads {
		for _, backend := range slices.Concat(c.backends[first:], c.backends[:first]) {
			switch backend {
			case trial.Cairn:
				add(w.Name, backend)
			case flink:
				add(baseline(w.Name), trial.FlinkChangelog)
			default:
				if w.Shape != workload.Jobs {
					add(baseline(w.Name), backend)
				}
			}
		}
		if w.Name == workload.Count.Name && slices.Contains(c.backends, flink) {
			add(w.Name, trial.FlinkHeap)
			if slices.Contains(c.backends, trial.Cairn) {
				add(countPaced, trial.Cairn)
			}
		}
	}
	return turns
}

// baseline returns the workload that the other backends run where Cairn runs a variant.
func baseline(name string) string {
	if name == countPaced {
		return workload.Count.Name
	}
	return strings.TrimSuffix(name, workload.PrefetchSuffix)
}

// find returns a workload over so many keys, or over its own number if that is 0.
func find(name string, keys int64) (workload.Workload, error) {
	w, err := workload.Find(name)
	if err == nil && keys > 0 {
		w = w.WithKeys(keys)
	}
	return w, err
}

// comparison is what the turns share.
type comparison struct {
	config
	scratch string
	peer    *peer.Program
	// flinkRate is Flink's latest throughput on count.
	flinkRate float64
}

// withComparison calls work, and then removes every file that it made.
func withComparison(ctx context.Context, config config, work func(*comparison) error) (err error) {
	c := &comparison{config: config}
	if c.scratch, err = os.MkdirTemp("", "cairn-compare-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.scratch)) }()
	if slices.Contains(c.backends, flink) {
		if c.peer, err = peer.Compile(ctx, c.flinkLib, c.scratch); err != nil {
			return err
		}
	}
	return work(c)
}

func runAll(ctx context.Context, config config, progress io.Writer, report func(trial.Result) error) error {
	if config.profiles != "" {
		if err := os.MkdirAll(config.profiles, 0o777); err != nil {
			return err
		}
	}
	return withComparison(ctx, config, func(c *comparison) error {
		for round := range c.runs {
			turns := plan(config, round)
			for i, t := range turns {
				fmt.Fprintf(progress, "[%d/%d] %s on %s\n", round*len(turns)+i+1, c.runs*len(turns), t.workload, t.backend)
				result, err := c.take(ctx, t, round)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", t.workload, t.backend, err)
				}
				if err := report(result); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func runStall(ctx context.Context, config config, stdout io.Writer) error {
	return withComparison(ctx, config, func(c *comparison) error {
		line, err := resultLine(c.peer.Command(ctx, c.scratch, workload.Workload{Name: "stall", Keys: 10_000}, "changelog", c.seconds))
		if err == nil {
			_, err = fmt.Fprintf(stdout, "%s\n", line)
		}
		return err
	})
}

func (c *comparison) take(ctx context.Context, t turn, round int) (result trial.Result, err error) {
	dir, err := os.MkdirTemp(c.scratch, "run-")
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var command *exec.Cmd
	if backend, isFlink := strings.CutPrefix(t.backend, flink+"-"); isFlink {
		w, err := find(t.workload, c.keys)
		if err != nil {
			return result, err
		}
		command = c.peer.Command(ctx, dir, w, backend, c.seconds)
	} else if command, err = c.childCommand(ctx, t, round, dir); err != nil {
		return result, err
	}
	line, err := resultLine(command)
	if err != nil {
		return result, err
	}
	if err := json.Unmarshal(line, &result); err != nil {
		return result, fmt.Errorf("reading the result %q: %w", line, err)
	}
	result.Workload = t.workload
	if t == (turn{workload.Count.Name, trial.FlinkChangelog}) {
		c.flinkRate = result.OpsPerSecond
	}
	return result, nil
}

// resultLine runs a command, and returns the last line of JSON that it printed.
// Flink may log a stack trace after that, as it shuts down.
func resultLine(command *exec.Cmd) ([]byte, error) {
	var complaints bytes.Buffer
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, bytes.TrimSpace(complaints.Bytes()))
	}
	return lastObject(output)
}

func lastObject(output []byte) ([]byte, error) {
	for _, line := range slices.Backward(slices.Collect(bytes.Lines(output))) {
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("{")) && json.Valid(line) {
			return line, nil
		}
	}
	return nil, fmt.Errorf("no result in the output:\n%s", output)
}

// requestVariable, in the environment, makes this program a child that carries out one request.
const requestVariable = "CAIRN_COMPARE_REQUEST"

type request struct {
	Workload, Backend string
	// Keys is 0 for the workload's own number.
	Keys     int64
	Settings trial.Settings
}

func (c *comparison) childCommand(ctx context.Context, t turn, round int, dir string) (*exec.Cmd, error) {
	r := request{Workload: t.workload, Backend: t.backend, Keys: c.keys, Settings: trial.Settings{
		Dir: dir, WarmUp: c.warmUp, Duration: time.Duration(c.seconds) * time.Second, CheckpointEvery: trial.CheckpointEvery,
	}}
	if t.workload == countPaced {
		r.Workload, r.Settings.Rate = workload.Count.Name, c.flinkRate
	}
	if c.profiles != "" {
		r.Settings.Profile = filepath.Join(c.profiles, fmt.Sprintf("%s-%s-%d", t.workload, t.backend, round+1))
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	command := exec.CommandContext(ctx, self)
	command.Env = append(os.Environ(), requestVariable+"="+string(encoded))
	return command, err
}

func runChild(ctx context.Context, encoded string, stdout io.Writer) error {
	var r request
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return fmt.Errorf("%s: %w", requestVariable, err)
	}
	w, err := find(r.Workload, r.Keys)
	if err != nil {
		return err
	}
	run := trial.RunCairn
	if r.Backend == trial.Pebble {
		run = trial.RunPebble
	}
	result, err := run(ctx, w, r.Settings)
	if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(result)
}
