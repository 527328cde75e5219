package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

func closesSoon(t *testing.T, closer interface{ Close() error }) {
	t.Helper()
	synctest.Wait()
	closed := make(chan error, 1)
	go func() { closed <- closer.Close() }()
	select {
	case err := <-closed:
		ok(t, err)
	case <-time.After(10 * time.Second):
		t.Error("Close has not returned after 10 seconds")
	}
}

func TestCloseReturnsSoonWhileStorageHangs(t *testing.T) {
	for name, begin := range map[string]func(*kv){
		"nothing":   func(*kv) {},
		"a commit":  func(store *kv) { store.begin() },
		"a segment": func(store *kv) { store.begin("a=1") },
		"a base":    func(store *kv) { go func() { _ = store.Materialize(context.Background()) }() },
		"a savepoint": func(store *kv) {
			destination := faultstore.New(storage.NewMemory())
			store.t.Cleanup(destination.Hold(faultstore.Create, "").Open)
			store.beginSavepoint(destination, cairn.SavepointOptions{})
		},
	} {
		for _, polite := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", polite), func(t *testing.T) {
				inBubble(t, func(t *testing.T, s *site) {
					store := s.open()
					store.commit("a=1")
					release := s.hang(polite)
					begin(store)
					closesSoon(t, store)
					release()
					synctest.Wait()
					s.wantRestored("a=1")
				})
			})
		}
	}
}

func TestCloseReturnsSoonWhileTheProgramsCodeBlocks(t *testing.T) {
	for name, open := range map[string]func(s *site, block func()) interface{ Close() error }{
		"a listener": func(s *site, block func()) interface{ Close() error } {
			s.options.Listener.CheckpointEnded = func(cairn.Result, error) { block() }
			store := s.open()
			store.commit()
			return store
		},
		"a hook's wait": func(s *site, block func()) interface{ Close() error } {
			store := s.open()
			store.AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) {
				return func(context.Context) error { block(); return nil }, nil
			}})
			store.begin()
			return store
		},
		"a sink's commit": func(s *site, block func()) interface{ Close() error } {
			store := s.open()
			config := sink.Config[int]{Name: "out", Codec: codec.Int, Commit: func(context.Context, sink.Commit[int]) error { block(); return nil }}
			writer, err := sink.NewWriter(store.Store, config)
			ok(s.t, err)
			_, err = sink.NewCommitter(store.Store, config, func(_ context.Context, _ int, request sink.Request) (sink.Report, error) {
				return writer.Answer(request)
			})
			ok(s.t, errors.Join(err, writer.Add(1)))
			store.commit()
			return store
		},
		"the sending of reports": func(s *site, block func()) interface{ Close() error } {
			assignment, err := s.openJob(shape(1)).Assign(s.t.Context(), opTask(0))
			ok(s.t, err)
			store, err := cairn.OpenTask(s.t.Context(), s.options, assignment, func(cairn.Report) { block() })
			ok(s.t, err)
			ok(s.t, store.Cut(cairn.Trigger{ID: store.NextCut(), Epoch: store.Info().Attempt.Epoch}))
			return store
		},
		"the sending of a fold's releases": func(s *site, block func()) interface{ Close() error } {
			s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 256 << 10})
			s.options.Materialize.LogBytes = 100 << 10
			assignment, err := s.openJob(shape(1)).Assign(s.t.Context(), opTask(0))
			ok(s.t, err)
			store, err := cairn.OpenTask(s.t.Context(), s.options, assignment, func(cairn.Report) { block() })
			ok(s.t, err)
			for task, random := newKV(s.t, store), rand.NewChaCha8([32]byte{}); store.Stats().Materializer.Folds == 0; synctest.Wait() {
				task.fill(random, 250, 200)
			}
			return store
		},
		"the sending of commands": func(s *site, block func()) interface{ Close() error } {
			job := s.openJob(shape(1))
			assignment, err := job.Assign(s.t.Context(), opTask(0))
			ok(s.t, err)
			ok(s.t, job.Connect(assignment, func(cairn.Command) { block() }))
			_, err = job.Checkpoint()
			ok(s.t, err)
			return job
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				unblock := make(chan struct{})
				defer close(unblock)
				blocked, reached := context.WithCancel(t.Context())
				defer reached()
				closer := open(s, func() { reached(); <-unblock })
				<-blocked.Done()
				closesSoon(t, closer)
			})
		})
	}
}

func TestAListenerMayCloseAStoreThatItsOwnerIsUsing(t *testing.T) {
	s, closed := onPebble(t), make(chan error)
	opened := make(chan *kv, 1)
	s.options.Listener.CheckpointEnded = func(cairn.Result, error) { closed <- (<-opened).Close() }
	store := s.open()
	opened <- store
	store.begin("a=1")
	var err error
	for i := 0; err == nil; i++ {
		err = store.values.Set(fmt.Sprint(i%1000), "x")
	}
	is(t, err, cairn.ErrClosed)
	ok(t, <-closed)
	s.options.Listener = cairn.Listener{}
	s.wantRestored("a=1")
}

func TestCloseEndsAWriteThatWaits(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 1 << 20})
		store, ended := s.open(), make(chan error, 1)
		defer s.hang(true)()
		go func() {
			var err error
			for _, pair := range incompressible(4000) {
				if err = store.values.Set(pair[:5], pair); err != nil {
					break
				}
			}
			ended <- err
		}()
		time.Sleep(time.Minute)
		closesSoon(t, store)
		is(t, <-ended, cairn.ErrClosed)
	})
}

func TestATaskWhoseHookIsStuckStillTellsItsJobThatItHasClosed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c, stuck := s.openCluster(1), make(chan struct{})
		defer close(stuck)
		c.tasks[0].AddHooks(cairn.Hooks{Close: func() { <-stuck }})
		pending := c.trigger()
		closesSoon(t, c.tasks[0])
		failed(t, pending, checkpoint.TaskClosing)
	})
}
