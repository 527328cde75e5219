package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/ref"
)

// plans caches how one checkpoint is shared out, by operator.
type plans struct {
	manifest   *manifests.Manifest
	byOperator map[string][]manifests.TaskState
}

// Assign begins an attempt of a task from the latest checkpoint. Once the task
// has restored, call Connect. A task that has been connected needs a Failover first.
func (c *Coordinator) Assign(ctx context.Context, task ref.TaskID) (assignment message.Assignment, err error) {
	for assigned := false; !assigned && err == nil; {
		var latest *manifests.Manifest
		var state manifests.TaskState
		if latest, err = c.awaitSettled(ctx, task); err != nil {
			break
		}
		if state, err = c.plan(ctx, latest, task); err != nil {
			break
		}
		c.step(func(m *machine, _ time.Time) {
			if err = m.assignable(task); err == nil && m.settle() && m.head.Latest() == latest {
				assignment, assigned = m.assign(task, state), true
			}
		})
	}
	return assignment, err
}

// awaitSettled returns the latest checkpoint once no write can change it.
func (c *Coordinator) awaitSettled(ctx context.Context, task ref.TaskID) (latest *manifests.Manifest, err error) {
	for waits := 0; ; waits++ {
		var written <-chan struct{}
		c.step(func(m *machine, _ time.Time) {
			latest, err = m.head.Latest(), m.assignable(task)
			// The first wait may have been for a checkpoint's commit; the second was for our own try.
			if err == nil && waits > 1 && c.writeErr != nil {
				err = fmt.Errorf("the outcome of an earlier commit is still unknown: %w", c.writeErr)
			}
			if err == nil && !m.settle() {
				written = c.written
			}
		})
		if written == nil {
			return latest, err
		}
		select {
		case <-written:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Coordinator) plan(ctx context.Context, latest *manifests.Manifest, task ref.TaskID) (manifests.TaskState, error) {
	if latest == nil {
		return manifests.TaskState{}, nil
	}
	c.planning.Lock()
	defer c.planning.Unlock()
	if c.plans.manifest != latest {
		c.plans = plans{manifest: latest, byOperator: map[string][]manifests.TaskState{}}
	}
	if c.plans.byOperator[task.Operator] == nil {
		plan, err := latest.Plan(ctx, c.config.Storage, task.Operator, c.machine.parallelism(task.Operator))
		if err != nil {
			return manifests.TaskState{}, err
		}
		c.plans.byOperator[task.Operator] = plan
	}
	return c.plans.byOperator[task.Operator][task.Index], nil
}
