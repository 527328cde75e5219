package jsonl

import (
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
)

// taskLine is one cohort of a task. The place of its sweep is left out, so a new pass starts.
type taskLine struct {
	Type     string  `json:"type"`
	Operator name    `json:"operator"`
	Task     integer `json:"task"`
	// Parallelism repeats that of the operator, so that an import notices an edit of it.
	Parallelism integer `json:"parallelism,omitzero"`
	// Groups is the first key group and the one after the last, if the task has several cohorts.
	Groups    *[2]integer `json:"groups,omitempty"`
	Watermark *integer    `json:"watermark,omitempty"`
	Target    *integer    `json:"target,omitempty"`
	States    []taskState `json:"states,omitempty"`
	Finished  bool        `json:"finished,omitempty"`
}

type taskState struct {
	State     name     `json:"state"`
	Closed    *integer `json:"closed,omitempty"`
	TTLMillis integer  `json:"ttl_millis,omitzero"`
	TTLClock  clock    `json:"ttl_clock,omitzero"`
	TTLSince  *integer `json:"ttl_since,omitempty"`
}

// taskLines leaves out the tasks of which there is nothing to say.
func (e *exporter) taskLines(o *workcopy.Operator) (lines []taskLine) {
	for i, task := range o.Tasks {
		for _, c := range cohort.Of(taskstate.Unkeyed{Cohorts: task.Cohorts}, o.Groups(i)) {
			line := taskLine{
				Type: taskType, Operator: name(o.Name()), Task: integer(i), Parallelism: integer(len(o.Tasks)),
				Watermark: (*integer)(c.Watermark), Target: (*integer)(c.Target), Finished: task.Finished,
			}
			if c.Groups != o.Groups(i) {
				line.Groups = &[2]integer{integer(c.Groups.Start), integer(c.Groups.End)}
			}
			for _, s := range c.States {
				if shown, needed := showState(o, s); needed && e.wants(s.Name) {
					line.States = append(line.States, shown)
				}
			}
			if line.Groups != nil || line.Watermark != nil || line.Target != nil || line.States != nil || line.Finished {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// showState reports false if the state's own line says it all.
func showState(o *workcopy.Operator, s taskstate.CohortState) (shown taskState, needed bool) {
	shown = taskState{State: name(s.Name), Closed: (*integer)(s.Closed), TTLMillis: integer(s.Millis), TTLSince: (*integer)(s.Since)}
	if s.EventTime {
		shown.TTLClock = clock(layout.EventTime)
	} else if s.Millis > 0 {
		shown.TTLClock = clock(layout.ProcessingTime)
	}
	state := o.State(s.Name)
	return shown, state != nil &&
		(s.Closed != nil || s.Since != nil || s.Millis != state.TTL.Millis || shown.TTLClock != clock(state.TTL.Clock))
}

func (im *importer) setTask(line *taskLine) error {
	o, err := im.operator(line.Operator)
	if err != nil {
		return err
	}
	if line.Parallelism != 0 && int(line.Parallelism) != len(o.Tasks) {
		return fmt.Errorf(`it is for one of %d tasks, but operator %q has %d: its line of type "operator" is lost or edited; a job can start from the savepoint at any parallelism`,
			line.Parallelism, o.Name(), len(o.Tasks))
	}
	if line.Task < 0 || line.Task >= integer(len(o.Tasks)) {
		return fmt.Errorf("there is no task %d: operator %q has parallelism %d", line.Task, o.Name(), len(o.Tasks))
	}
	c := taskstate.Cohort{Groups: o.Groups(int(line.Task)), Watermark: (*int64)(line.Watermark), Target: (*int64)(line.Target)}
	if line.Groups != nil {
		c.Groups = ref.Range{Start: int(line.Groups[0]), End: int(line.Groups[1])}
	}
	for _, s := range line.States {
		c.States = append(c.States, taskstate.CohortState{
			Name: string(s.State), Closed: (*int64)(s.Closed),
			Millis: int64(s.TTLMillis), EventTime: s.TTLClock == clock(layout.EventTime), Since: (*int64)(s.TTLSince),
		})
	}
	cohort.Sort(c.States)
	task := &o.Tasks[line.Task]
	task.Cohorts, task.Finished = append(task.Cohorts, c), line.Finished
	return nil
}

// checkTasks puts each task's cohorts in order, and refuses lines that are missing or repeated.
func checkTasks(c *workcopy.Copy) error {
	for _, o := range c.Operators() {
		for i, task := range o.Tasks {
			slices.SortFunc(task.Cohorts, func(a, b taskstate.Cohort) int { return a.Groups.Start - b.Groups.Start })
			if err := cohort.Check(task.Cohorts, o.Groups(i)); err != nil {
				return fmt.Errorf("the lines of task %d of operator %q: %w", i, o.Name(), err)
			}
		}
	}
	return nil
}
