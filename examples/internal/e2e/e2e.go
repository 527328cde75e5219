// Package e2e lets an example's tests run it as a child process, and kill it.
package e2e

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/storage"
)

const (
	childVariable = "CAIRN_EXAMPLE_CHILD"
	// jitter is a little more than the time between two checkpoints in the tests.
	jitter = 60 * time.Millisecond
)

// Main is a TestMain: it runs the tests or, in a child, the example's main.
func Main(m *testing.M, main func()) {
	if os.Getenv(childVariable) == "" {
		goleak.VerifyTestMain(m)
		return
	}
	main()
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Machine is where children run: a working directory, and a temporary and cache directory.
type Machine struct {
	Dir, Temp string
	// Env is added to the children's environment.
	Env []string

	t testing.TB
}

// NewMachine returns a machine with empty directories.
func NewMachine(t testing.TB) *Machine { return &Machine{Dir: t.TempDir(), Temp: t.TempDir(), t: t} }

// Write creates a file in the working directory.
func (m *Machine) Write(name, content string) {
	path := filepath.Join(m.Dir, name)
	Check(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	Check(m.t, os.WriteFile(path, []byte(content), 0o600))
}

// Read returns a file of the working directory.
func (m *Machine) Read(name string) string {
	m.t.Helper()
	content, err := os.ReadFile(filepath.Join(m.Dir, name))
	Check(m.t, err)
	return string(content)
}

// Store returns a directory of the working directory as a store.
func (m *Machine) Store(name string) storage.Storage {
	store, err := storage.NewDir(filepath.Join(m.Dir, name))
	Check(m.t, err)
	return store
}

// Child is one run of the example.
type Child struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	exited         chan struct{}
}

// Start runs the example with the given flags, which are split at spaces.
func (m *Machine) Start(flags string) *Child {
	self, err := os.Executable()
	Check(m.t, err)
	c := &Child{t: m.t, cmd: exec.CommandContext(m.t.Context(), self, strings.Fields(flags)...), exited: make(chan struct{})}
	c.cmd.Dir, c.cmd.Stdout, c.cmd.Stderr = m.Dir, &c.stdout, &c.stderr
	c.cmd.Env = append(append(os.Environ(), m.Env...), childVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	for _, name := range []string{"TMPDIR", "TMP", "XDG_CACHE_HOME", "HOME", "LocalAppData"} {
		c.cmd.Env = append(c.cmd.Env, name+"="+m.Temp)
	}
	Check(m.t, c.cmd.Start())
	go func() {
		defer close(c.exited)
		_ = c.cmd.Wait() // ProcessState has the outcome
	}()
	m.t.Cleanup(func() { <-c.exited })
	return c
}

// Await polls until happened is true, or reports false if the child exits first.
func (c *Child) Await(happened func() bool) bool {
	for !happened() {
		select {
		case <-c.exited:
			return false
		case <-time.After(2 * time.Millisecond):
		}
	}
	return true
}

// Signal sends the child a signal and waits for it to exit.
func (c *Child) Signal(signal os.Signal) {
	_ = c.cmd.Process.Signal(signal) // it may have exited already
	<-c.exited
}

// Send sends the child a signal that it is to survive.
func (c *Child) Send(signal os.Signal) { Check(c.t, c.cmd.Process.Signal(signal)) }

// Wait waits for the child to end in any way, and returns what it wrote.
func (c *Child) Wait() (stdout, stderr string, succeeded bool) {
	<-c.exited
	return c.stdout.String(), c.stderr.String(), c.cmd.ProcessState.Success()
}

// KillAtRandom waits for the given number of new head records at state, the first
// being the child's takeover, and kills it up to jitter later. It calls watch all the while.
// It reports false if the child had exited by itself.
func (c *Child) KillAtRandom(random *rand.Rand, state storage.Storage, heads int, watch func()) bool {
	head := c.head(state)
	for range heads {
		c.Await(func() bool {
			watch()
			before := head
			head = max(head, c.head(state))
			return head != before
		})
	}
	at := time.Now().Add(time.Duration(random.Int64N(int64(jitter))))
	if !c.Await(func() bool { watch(); return time.Now().After(at) }) {
		return false
	}
	c.Signal(os.Kill)
	return !c.cmd.ProcessState.Success() && c.stderr.Len() == 0
}

func (c *Child) head(state storage.Storage) string {
	heads, err := state.List(c.t.Context(), checkpoint.HeadPrefix)
	Check(c.t, err)
	if len(heads) == 0 {
		return ""
	}
	return heads[len(heads)-1].Name
}

// Output waits for the child to succeed, and returns its standard output.
func (c *Child) Output() string {
	c.t.Helper()
	if <-c.exited; !c.cmd.ProcessState.Success() || c.stderr.Len() > 0 {
		c.t.Fatalf("%q: %v\n%s%s", c.cmd.Args[1:], c.cmd.ProcessState, &c.stdout, &c.stderr)
	}
	return c.stdout.String()
}

// Summary waits for the child to succeed, and returns its last line, of JSON.
func (c *Child) Summary() (summary demo.Summary) {
	c.t.Helper()
	lines := strings.Split(strings.TrimSuffix(c.Output(), "\n"), "\n")
	Check(c.t, json.Unmarshal([]byte(lines[len(lines)-1]), &summary))
	return summary
}

// Fails waits for the child to fail with a message that contains want.
func (c *Child) Fails(want string) {
	c.t.Helper()
	if <-c.exited; c.cmd.ProcessState.Success() || !strings.Contains(c.stderr.String(), want) {
		c.t.Errorf("%q: %v, want a failure with %q\n%s", c.cmd.Args[1:], c.cmd.ProcessState, want, &c.stderr)
	}
}
