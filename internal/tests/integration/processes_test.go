package integration

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// The job in this file has a coordinator process and two task processes. Each
// task reads the same numbered input, and counts the keys that it owns.
const (
	inputRecords   = 6000
	recordsPerCut  = 250
	roleVariable   = "CAIRN_TEST_ROLE"
	placeVariable  = "CAIRN_TEST_PLACE"
	serverVariable = "CAIRN_TEST_COORDINATOR"
)

func inputKey(record int64) string { return fmt.Sprint("k", record*record%97) }

// envelope carries any one message. gob uses the messages' own encodings.
type envelope struct {
	Hello      *cairn.TaskID
	Assignment *cairn.Assignment
	Running    bool
	Command    *cairn.Command
	Report     *cairn.Report
}

type link struct {
	decoder *gob.Decoder
	mu      sync.Mutex
	encoder *gob.Encoder
}

func newLink(conn net.Conn) *link {
	return &link{decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}
}

// send ignores errors: a dead peer shows in receive.
func (l *link) send(message envelope) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.encoder.Encode(message)
}

func (l *link) receive() (message envelope, alive bool) {
	return message, l.decoder.Decode(&message) == nil
}

func processOptions(place string) cairn.Options {
	return cairn.Options{
		Location: filepath.Join(place, "state"), WorkDir: filepath.Join(place, "work"),
		Checkpoints: cairn.CheckpointPolicy{Every: 5 * time.Millisecond},
		Materialize: cairn.MaterializePolicy{Every: 20 * time.Millisecond},
	}
}

// runCoordinator prints its address, and then a line for each completed checkpoint.
func runCoordinator(t *testing.T, place string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	options := processOptions(place)
	options.Listener.CheckpointEnded = func(_ cairn.Result, err error) {
		if err == nil {
			fmt.Println("completed")
		}
	}
	job, err := cairn.OpenJob(t.Context(), options, shape(2))
	ok(t, err)
	fmt.Println(listener.Addr())
	for {
		conn, err := listener.Accept()
		ok(t, err)
		go func() {
			defer conn.Close()
			if err := serveTask(t.Context(), job, newLink(conn)); err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
		}()
	}
}

func serveTask(ctx context.Context, job *cairn.Job, peer *link) error {
	hello, alive := peer.receive()
	if !alive {
		return nil
	}
	// A task that says hello again has died, whether or not that was noticed.
	if err := job.Failover(*hello.Hello); err != nil {
		return err
	}
	assignment, err := job.Assign(ctx, *hello.Hello)
	peer.send(envelope{Assignment: &assignment})
	for err == nil {
		switch message, alive := peer.receive(); {
		case !alive:
			return nil
		case message.Running:
			err = job.Connect(assignment, func(command cairn.Command) { peer.send(envelope{Command: &command}) })
		default:
			err = job.Receive(*message.Report)
		}
	}
	return err
}

// runTask returns when it loses the coordinator.
func runTask(t *testing.T, place, address string, index int) {
	conn, err := net.Dial("tcp", address)
	ok(t, err)
	defer conn.Close()
	peer := newLink(conn)
	peer.send(envelope{Hello: new(opTask(index))})
	first, _ := peer.receive()
	store, err := cairn.OpenTask(t.Context(), processOptions(place), *first.Assignment, func(report cairn.Report) { peer.send(envelope{Report: &report}) })
	ok(t, err)
	defer store.Close()
	peer.send(envelope{Running: true})
	lost := make(chan struct{})
	go func() {
		defer close(lost)
		for message, alive := peer.receive(); alive; message, alive = peer.receive() {
			store.Receive(*message.Command)
		}
	}()

	counts, err1 := state.NewValue(store, "counts", codec.String, codec.Int64)
	position, err2 := state.NewCell(store, "position", codec.Int64)
	router, err3 := state.NewRouter(codec.String, store.Info().KeyGroups, 2)
	ok(t, errors.Join(err1, err2, err3))
	next, _, err := position.Get()
	ok(t, err)
	for {
		// Reading a fixed amount per cut ties progress to checkpoints, and so to the kills.
		for end := min(next+recordsPerCut, inputRecords); next < end; next++ {
			if owner, _ := router.Task(inputKey(next)); owner == index {
				count, _, err := counts.Get(inputKey(next))
				ok(t, errors.Join(err, counts.Set(inputKey(next), count+1)))
			}
		}
		ok(t, position.Set(next))
		for cut := false; !cut; {
			select {
			case <-lost:
				return
			case <-store.Due():
				triggers, err := store.RunDue()
				ok(t, err)
				cut = len(triggers) > 0
			}
		}
	}
}

func TestACoordinatorAndTwoTaskProcessesSurviveEachOnesDeath(t *testing.T) {
	if role, place := os.Getenv(roleVariable), os.Getenv(placeVariable); role == "coordinator" {
		runCoordinator(t, place)
	} else if index, err := strconv.Atoi(role); err == nil {
		runTask(t, place, os.Getenv(serverVariable), index)
		return
	}

	place, address := t.TempDir(), ""
	processes := map[string]*exec.Cmd{}
	var coordinatorSays func() string
	start := func(role string) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), roleVariable+"="+role, placeVariable+"="+place, serverVariable+"="+address)
		cmd.Stderr = t.Output()
		stdout, err := cmd.StdoutPipe()
		ok(t, errors.Join(err, cmd.Start()))
		if processes[role] = cmd; role == "coordinator" {
			coordinatorSays = func() (word string) {
				_, err := fmt.Fscanln(stdout, &word)
				ok(t, err)
				return word
			}
			address = coordinatorSays()
		}
	}
	kill := func(roles ...string) {
		for _, role := range roles {
			_ = processes[role].Process.Kill()
			_ = processes[role].Wait()
		}
	}
	awaitCheckpoints := func(count int) {
		for range count {
			equal(t, "the coordinator says", coordinatorSays(), "completed")
		}
	}

	everyone := []string{"coordinator", "0", "1"}
	for _, role := range everyone {
		start(role)
	}
	defer kill(everyone...)
	for _, role := range []string{"0", "1"} {
		awaitCheckpoints(4)
		kill(role)
		start(role)
	}
	awaitCheckpoints(4)
	kill("coordinator")
	for _, role := range everyone[1:] {
		_ = processes[role].Wait() // the tasks notice, and exit
	}
	for _, role := range everyone {
		start(role)
	}
	awaitCheckpoints(inputRecords / recordsPerCut)
	kill(everyone...)

	job, err := cairn.OpenJob(t.Context(), processOptions(place), shape(1))
	ok(t, err)
	defer job.Close()
	store, err := job.OpenTask(t.Context(), opTask(0))
	ok(t, err)
	defer store.Close()
	counts, err := state.NewValue(store, "counts", codec.String, codec.Int64)
	ok(t, err)
	got, want := map[string]int64{}, map[string]int64{}
	for entry, err := range counts.All() {
		ok(t, err)
		got[entry.Key] = entry.Value
	}
	for record := range int64(inputRecords) {
		want[inputKey(record)]++
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
