package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
)

const (
	outputLocation = "/data/output"
	outputSuffix   = ".txt"
)

func (p *process) sinkConfig() (filesink.Config, error) {
	target, err := p.open(p.ctx, outputLocation)
	return filesink.Config{
		Storage: target, Suffix: outputSuffix, Keep: p.timelineKeeps,
		Policy: sink.Policy{Timeout: requestTimeout, Logger: silent},
	}, err
}

// mayInherit reports whether a rewind has been asked for.
func (h *history) mayInherit() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.rewinds > 0
}

// ask carries a committer's request to the current attempt of a writer, and its report back.
func (p *process) ask(ctx context.Context, writer int, request sink.Request) (sink.Report, error) {
	answers := make(chan sink.Report, 1)
	(&link{process: p}).send("sink request", func() {
		t := p.task(cairn.TaskID{Operator: p.sinkOperator, Index: writer})
		if t == nil {
			return
		}
		if report, err := t.output.Answer(carried(p.run, request)); err == nil {
			(&link{process: p}).send("sink report", func() {
				select {
				case answers <- carried(p.run, report):
				default:
				}
			})
		}
	})
	ctx, cancel := context.WithTimeout(ctx, 2*tick)
	defer cancel()
	select {
	case report := <-answers:
		return report, nil
	case <-ctx.Done():
		return sink.Report{}, faultstore.ErrInjected
	}
}

// drain waits for the output of the job's last checkpoint.
func (p *process) drain() error {
	if p.sinkOperator == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, longestDelay)
	defer cancel()
	return p.task(cairn.TaskID{Operator: p.sinkOperator}).committer.Drain(ctx, p.last)
}

// checkOutput requires that the last lineage has committed each record once, from
// where it began to the end of the input, and that no earlier one has doubled any.
func (w *world) checkOutput() error {
	if w.sinkOperator == "" {
		return nil
	}
	target := w.site.inspect(outputLocation)
	entries, err := target.List(w.t.Context(), "")
	if err != nil {
		return err
	}
	last := len(w.lineages) - 1
	committed := make([]map[cursor]string, len(w.lineages))
	for i := range committed {
		committed[i] = map[cursor]string{}
	}
	for _, entry := range entries {
		i := slices.IndexFunc(w.lineages, func(l *lineage) bool { return strings.Contains(entry.Name, string(l.name)) })
		if i == last && strings.HasPrefix(entry.Name, "_cairn/staged/") {
			return fmt.Errorf("%s is leaked", entry.Name)
		} else if !strings.Contains(entry.Name, "/") {
			w.note("output file committed")
			if err := w.readOutput(w.t.Context(), target, entry.Name, committed[i]); err != nil {
				return err
			}
		}
	}
	for _, partition := range map[string][]int{applyOperator: keyedPartitionList, copyOperator: copiedPartitionList}[w.sinkOperator] {
		end, _ := w.input.length(partition)
		for offset := w.lineages[last].origin[partition].offset; offset < end; offset++ {
			if _, found := committed[last][cursor{partition, offset}]; !found {
				return fmt.Errorf("record %d of partition %d is missing from the output", offset, partition)
			}
			delete(committed[last], cursor{partition, offset})
		}
	}
	if len(committed[last]) > 0 {
		return fmt.Errorf("the output has records from before the rewind: %v", committed[last])
	}
	return nil
}

// decision is when an instant got its outcome. If a job that inherited it gave that, heirOpened is when it opened.
type decision struct{ at, heirOpened time.Time }

func (p *process) noteDecision(call faultstore.Call, err error) {
	record, isOutcome := strings.CutSuffix(strings.TrimPrefix(call.Name, "_cairn/timeline/"), ".outcome")
	if call.Op != faultstore.Create || !isOutcome || errors.Is(err, storage.ErrExists) {
		return
	}
	d := decision{at: time.Now()}
	if !strings.HasPrefix(record, string(p.owner.Load().Lineage)) {
		d.heirOpened = p.opened
	}
	p.decisions.Store("part-"+strings.ReplaceAll(record, "/", "-"), d)
}

func (w *world) decisionOf(file string) (d decision) {
	for prefix, found := range w.decisions.Range {
		if strings.HasPrefix(file, fmt.Sprint(prefix)) {
			d, _ = found.(decision)
		}
	}
	return d
}

// areOfRivals reports whether a job that started from a savepoint committed the earlier file, and the later
// was still to come. The first job may be writing those records again after a failover, and nothing fences it.
func (w *world) areOfRivals(earlier, later string) bool {
	opened := w.decisionOf(earlier).heirOpened
	return !opened.IsZero() && w.decisionOf(later).at.After(opened)
}

func (w *world) readOutput(ctx context.Context, target storage.Storage, name string, seen map[cursor]string) error {
	file, err := target.Read(ctx, name, 0, storage.ToEnd)
	if err != nil {
		return err
	}
	content, err := io.ReadAll(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	for line := range strings.Lines(string(content)) {
		var c cursor
		if _, err := fmt.Sscanln(line, &c.partition, &c.offset); err != nil {
			return fmt.Errorf("%s has the line %q", name, line)
		}
		if other, doubled := seen[c]; doubled && !w.areOfRivals(other, name) {
			return fmt.Errorf("the record %v is in both %s and %s", c, other, name)
		}
		seen[c] = name
	}
	return nil
}
