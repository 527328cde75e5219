package integration

import (
	"encoding"
	"fmt"
	"maps"
	"sync"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/state"
)

// cluster is a job whose tasks are reached only through serialized messages,
// which a test can drop or hold. Its one operator is named "op".
type cluster struct {
	*site
	*cairn.Job
	tasks  []*kv
	router *state.Router[string]

	mu sync.Mutex
	// loseNotices drops every command but triggers.
	loseNotices bool
	// held has the reports of the tasks whose index is a key of it.
	held map[int][]cairn.Report
}

func opTask(index int) cairn.TaskID { return cairn.TaskID{Operator: "op", Index: index} }

func shape(parallelism int) cairn.JobOptions {
	return cairn.JobOptions{Operators: []cairn.Operator{{Name: "op", Parallelism: parallelism, Source: true}}}
}

func (s *site) openJob(job cairn.JobOptions) *cairn.Job {
	s.t.Helper()
	opened, err := cairn.OpenJob(s.t.Context(), s.options, job)
	ok(s.t, err)
	s.t.Cleanup(func() { _ = opened.Close() })
	return opened
}

func (s *site) openCluster(parallelism int) *cluster {
	s.t.Helper()
	c := &cluster{site: s, Job: s.openJob(shape(parallelism)), tasks: make([]*kv, parallelism), held: map[int][]cairn.Report{}}
	var err error
	c.router, err = state.NewRouter(codec.String, c.KeyGroups(), parallelism)
	ok(s.t, err)
	for i := range parallelism {
		c.start(i)
	}
	return c
}

// carried returns a message as it would arrive in another process.
func carried[T encoding.BinaryMarshaler, P interface {
	*T
	encoding.BinaryUnmarshaler
}](t *testing.T, message T) (arrived T) {
	data, err := message.MarshalBinary()
	if err == nil {
		err = P(&arrived).UnmarshalBinary(data)
	}
	if err != nil {
		t.Error(err)
	}
	return arrived
}

func (c *cluster) start(index int) *kv {
	t := c.t
	t.Helper()
	assignment, err := c.Assign(t.Context(), opTask(index))
	ok(t, err)
	store, err := cairn.OpenTask(t.Context(), c.options, carried(t, assignment), func(report cairn.Report) {
		report = carried(t, report)
		c.mu.Lock()
		waiting, hold := c.held[index]
		if hold {
			c.held[index] = append(waiting, report)
		}
		c.mu.Unlock()
		if !hold {
			_ = c.Receive(report)
		}
	})
	ok(t, err)
	ok(t, c.Connect(assignment, func(command cairn.Command) {
		c.mu.Lock()
		lost := c.loseNotices && sealed.Open(command).Trigger == nil
		c.mu.Unlock()
		if !lost {
			store.Receive(carried(t, command))
		}
	}))
	c.tasks[index] = newKV(t, store)
	return c.tasks[index]
}

func (c *cluster) dropNotices() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loseNotices = true
}

// hold keeps a task's reports back, until release returns them.
func (c *cluster) hold(index int) (release func() []cairn.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[index] = nil
	return func() []cairn.Report {
		c.mu.Lock()
		defer c.mu.Unlock()
		defer delete(c.held, index)
		return c.held[index]
	}
}

func (c *cluster) owner(key string) *kv {
	index, err := c.router.Task(key)
	ok(c.t, err)
	return c.tasks[index]
}

func (c *cluster) set(pairs ...string) {
	for key, value := range parsePairs(pairs) {
		ok(c.t, c.owner(key).values.Set(key, value))
	}
}

func (c *cluster) trigger() *cairn.Pending {
	c.t.Helper()
	pending, err := c.Checkpoint()
	ok(c.t, err)
	return pending
}

// cutAt waits for a trigger to reach the given tasks, and cuts them.
func (c *cluster) cutAt(pending *cairn.Pending, tasks ...*kv) *cairn.Pending {
	c.t.Helper()
	for _, task := range tasks {
		for cut := false; !cut; {
			<-task.Due()
			triggers, err := task.RunDue()
			ok(c.t, err)
			cut = len(triggers) > 0 && triggers[len(triggers)-1].ID >= pending.ID()
		}
	}
	return pending
}

func (c *cluster) begin(pairs ...string) *cairn.Pending {
	c.t.Helper()
	c.set(pairs...)
	return c.cutAt(c.trigger(), c.tasks...)
}

func (c *cluster) commit(pairs ...string) cairn.Result {
	c.t.Helper()
	return completed(c.t, c.begin(pairs...))
}

// commitBases completes a checkpoint in which every task has a base and no log.
func (c *cluster) commitBases(pairs ...string) cairn.Result {
	c.t.Helper()
	c.commit(pairs...)
	c.commit() // its trigger confirms any earlier base, if no notice has yet
	for _, task := range c.tasks {
		ok(c.t, task.Materialize(c.t.Context()))
	}
	return c.commit()
}

// want also checks that each key is on its owner, and nowhere else.
func (c *cluster) want(pairs ...string) {
	c.t.Helper()
	all := map[string]string{}
	for _, task := range c.tasks {
		for key, value := range task.all() {
			if all[key] = value; c.owner(key) != task {
				c.t.Fatalf("%q is on task %s", key, task.Info().Task)
			}
		}
	}
	if want := parsePairs(pairs); !maps.Equal(all, want) {
		c.t.Fatalf("the state is %.300v, want %.300v", all, want)
	}
}

func (c *cluster) close() {
	c.t.Helper()
	for _, task := range c.tasks {
		ok(c.t, task.Close())
	}
	ok(c.t, c.Close())
}

func numbered(count int, value string) []string {
	pairs := make([]string, count)
	for i := range pairs {
		pairs[i] = fmt.Sprintf("k%d=%s", i, value)
	}
	return pairs
}
