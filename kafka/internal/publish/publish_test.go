package publish

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/sink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// topic is a sinktest.Target. Each committer has a Target of its own, which the writers after it share.
type topic struct {
	*kafkatest.Cluster
	t      *testing.T
	name   string
	origin Origin
	target *Target
	lose   atomic.Bool
	// network is the options that reach the brokers.
	network []kgo.Opt
}

func newTopic(t *testing.T, options ...kfake.Opt) *topic {
	c := &topic{Cluster: kafkatest.New(t, options...), t: t}
	c.name = c.Topic(1)
	c.origin = Origin{Group: kafkatest.Name(), Topic: c.Topic(1)}
	return c
}

func (c *topic) newTarget() *Target {
	target := New(Config{
		Origin: c.origin, Timeout: time.Minute,
		NewClient: func(options ...kgo.Opt) (*kgo.Client, error) {
			return kgo.NewClient(append(append(options, c.network...), kgo.SeedBrokers(c.Brokers...), kgo.MetadataMinAge(50*time.Millisecond))...)
		},
		Refused:     func(_ *Result, err error) error { return err },
		Unconfirmed: func([]*kgo.Record) (bool, error) { return false, sink.ErrUnknownOutcome },
		Fail:        func(err error) { c.t.Error(err) },
	})
	c.t.Cleanup(target.Close)
	return target
}

func (c *topic) parcel(row string) Parcel {
	var packer Packer
	packer.Append(&kgo.Record{Topic: c.name, Value: []byte(row)}, Cause{})
	return packer.Seal()
}

func (c *topic) NewWriter(store *cairn.Store) (sinktest.Writer, error) {
	target := c.target
	writer, err := sink.NewWriter(store, target.Sink(sinktest.Quiet))
	if err != nil {
		return sinktest.Writer{}, err
	}
	// A runner has one writer. Of several, the first to add might not have the earliest instant.
	if target.first.Load() == nil && !target.entered.Load() {
		target.first.Store(new(writer.Instant()))
	}
	return sinktest.Writer{Answer: writer.Answer, Write: func(row string) error { return target.Add(writer, c.parcel(row)) }}, nil
}

func (c *topic) NewCommitter(store *cairn.Store, ask sink.AskFunc) (*sink.Committer, error) {
	target := c.newTarget()
	config := target.Sink(sinktest.Quiet)
	config.Commit = func(ctx context.Context, commit sink.Commit[Parcel]) error {
		if err := target.commit(ctx, commit); err != nil || !c.lose.Swap(false) {
			return err
		}
		return target.inTurn(ctx, func() error { return net.ErrClosed })
	}
	c.target = target
	return sink.NewCommitter(store, config, ask)
}

// Commits tells transactions apart by the offset that the end of each takes.
func (c *topic) Commits() (commits [][]string) {
	next := int64(-1)
	for _, record := range c.ReadAll(c.name) {
		if record.Offset != next {
			commits = append(commits, nil)
		}
		commits[len(commits)-1], next = append(commits[len(commits)-1], string(record.Value)), record.Offset+1
	}
	return commits
}

func (c *topic) LoseReply() { c.lose.Store(true) }

func TestScenarios(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, func(t *testing.T) sinktest.Target { return newTopic(t) })
}

func TestScenariosBeforeKIP890(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, func(t *testing.T) sinktest.Target { return newTopic(t, kfake.MaxVersions(kversion.V2_8_0())) })
}

// stormyConn is delayed, and now and then broken, before or after a request has gone out.
type stormyConn struct {
	net.Conn
	weather *sinktest.Weather
}

func (c stormyConn) Write(request []byte) (n int, err error) {
	err = c.weather.Call(context.Background(), func() (err error) {
		n, err = c.Conn.Write(request)
		return err
	})
	if err != nil {
		return n, &net.OpError{Op: "write", Err: os.NewSyscallError("write", syscall.ECONNRESET)}
	}
	return n, nil
}

func TestRandomCrashesAndBrokenConnections(t *testing.T) {
	sinktest.Random(t, 4, func(t *testing.T, weather *sinktest.Weather) sinktest.Target {
		var network kfake.VirtualNetwork
		c := &topic{Cluster: kafkatest.New(t, kfake.ListenFn(network.Listen), kfake.Ports(1, 2)), t: t}
		c.SignIn(kgo.Dialer(network.DialContext))
		c.name, c.origin = c.Topic(1), Origin{Group: "group", Topic: c.Topic(1)}
		c.network = []kgo.Opt{kgo.Dialer(func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := network.DialContext(ctx, kind, address)
			return stormyConn{conn, weather}, err
		})}
		return c
	})
}

// A broker of version 4 offers the new requests even while its cluster has the feature turned off.
func TestNewRequestsAreUsedOnlyWithTheFeature(t *testing.T) {
	t.Parallel()
	for level, want := range map[int16]int16{1: 4, 2: 5} {
		c := newTopic(t)
		update := kmsg.NewPtrUpdateFeaturesRequest()
		update.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", MaxVersionLevel: level, UpgradeType: 2}}
		var version atomic.Int32
		c.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Observe: true, Count: -1, When: func(request kmsg.Request) bool {
			version.Store(int32(request.GetVersion()))
			return true
		}})
		_, err := update.RequestWith(t.Context(), c.Client)
		sinktest.Check(t, err)
		job := sinktest.Start(t, sinktest.Options(), c, 1)
		job.Write(0, "row")
		job.Commit()
		if sinktest.Expect(t, c, "row"); version.Load() != int32(want) {
			t.Errorf("at level %d the marker was written with version %d", level, version.Load())
		}
	}
}

func (c *topic) commit(number cairn.CheckpointID) sink.Commit[Parcel] {
	parcel := c.parcel(fmt.Sprint(number))
	parcel.Origin = c.origin
	return sink.Commit[Parcel]{Identity: sink.Identity{Instant: sink.Instant{Stream: "s", Epoch: 1, Number: number}}, Results: []Parcel{parcel}}
}

// entered returns a target that has published commit 1.
func (c *topic) entered() *Target {
	target := c.newTarget()
	target.first.Store(new(c.commit(1).Instant))
	sinktest.Check(c.t, errors.Join(target.enter(c.t.Context()), target.commit(c.t.Context(), c.commit(1))))
	return target
}

func TestOwnerThatWakesFromAPauseRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := newTopic(t)
	paused, successor := c.entered(), c.newTarget()
	sinktest.Check(t, errors.Join(successor.commit(t.Context(), c.commit(2)), successor.commit(t.Context(), c.commit(3))))
	if err := paused.commit(t.Context(), c.commit(2)); err == nil {
		t.Error("a fenced producer has committed")
	}
	sinktest.Check(t, errors.Join(paused.commit(t.Context(), c.commit(2)), paused.Refresh(t.Context(), 0)))
	_ = successor.commit(t.Context(), c.commit(4)) // it has been fenced in its turn
	for number := range cairn.CheckpointID(4) {
		sinktest.Check(t, successor.commit(t.Context(), c.commit(number+1)))
	}
	sinktest.Expect(t, c, "1", "2", "3", "4")
}

func TestARecordThatTheClientItselfRefusesIsNotTakenForSent(t *testing.T) {
	c := newTopic(t)
	c.network = []kgo.Opt{kgo.MaxBufferedBytes(1)} // a record of commit 10 has two
	target := c.entered()
	for range 10 {
		if err := target.commit(t.Context(), c.commit(10)); !errors.Is(err, kerr.MessageTooLarge) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestACommitThatNeedsLongerIsGivenLonger(t *testing.T) {
	c := newTopic(t)
	target, fake := c.entered(), c.Fake()
	target.config.Timeout, target.timeout = 100*time.Millisecond, 100*time.Millisecond
	fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		fake.SleepControl(func() { time.Sleep(150 * time.Millisecond) }) // as under a quota
		return nil, nil, false
	})
	for tries := 1; target.commit(t.Context(), c.commit(2)) != nil; tries++ {
		if tries == 50 {
			t.Fatal("it is never committed")
		}
	}
	sinktest.Expect(t, c, "1", "2")
}

func TestTheSieveWaitsOnlyAmongTheSuspects(t *testing.T) {
	const records, badEvery = 10_000, 100
	s, waits := newSieve(0), 0
	try := func() (done bool) {
		var current span
		bad := false
		for number := 1; number <= records+1; number++ {
			if number > records || s.ends(current, number, 1) {
				if waits++; bad {
					return !s.learn(current, "t", kerr.InvalidRecord)
				}
				s.pass(current)
				current = span{}
			}
			if s.refusal(number, "t") == nil {
				current.add(number, 1, time.UnixMilli(0))
				bad = bad || number%badEvery == 0
			}
		}
		return true
	}
	for !try() && waits < records {
	}
	if len(s.records) != records/badEvery || waits >= records {
		t.Errorf("%d records are refused, after %d waits", len(s.records), waits)
	}
}

func TestRefreshWritesTheMarkerAgainOnlyIfItIsInUseAndOld(t *testing.T) {
	t.Parallel()
	c := newTopic(t)
	target := c.entered()
	writes := c.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Observe: true, Count: -1})
	sinktest.Check(t, errors.Join(c.newTarget().Refresh(t.Context(), 0), target.Refresh(t.Context(), time.Hour)))
	if writes.Hits() > 0 {
		t.Error("the marker was written without need")
	}
	_, err := c.Admin.DeleteGroup(t.Context(), c.origin.markerGroup())
	sinktest.Check(t, errors.Join(err, target.Refresh(t.Context(), 0), c.newTarget().commit(t.Context(), c.commit(1))))
	sinktest.Expect(t, c, "1")
}

func TestMarkerKnowsOnlyWhatCameAfterItsStreamWasEntered(t *testing.T) {
	at := func(stream string, number cairn.CheckpointID) sink.Instant {
		return sink.Instant{Stream: stream, Epoch: 2, Number: number}
	}
	m := marker{}.publishing(at("a", 3)).entering(at("a", 5)).publishing(at("a", 4)).publishing(at("a", 6))
	for instant, want := range map[sink.Instant]fate{
		at("a", 4): unknown, at("a", 5): published, at("a", 6): published, at("a", 7): unpublished, at("b", 6): unknown,
		{Stream: "a", Epoch: 1, Number: 6}: unknown, {Stream: "a", Epoch: 3, Number: 6}: unpublished,
	} {
		if got := m.fate(instant); got != want {
			t.Errorf("the fate of %v is %d, want %d", instant, got, want)
		}
	}
	for i := range 100 {
		m = m.entering(sink.Instant{Stream: fmt.Sprintf("%080d", i), Epoch: 1 << 60, Number: 1 << 60})
	}
	if text, err := m.encode(); err != nil || len(text) > 4096 || m.fate(at("a", 7)) != unknown {
		t.Errorf("after many streams the marker takes %d bytes: %v", len(text), err)
	}
}

func TestSizeIsWhatTheClientCounts(t *testing.T) {
	t.Parallel()
	c := newTopic(t)
	for _, length := range []int{600, 8180, 8200} {
		record := kgo.Record{Topic: c.name, Key: make([]byte, 64), Value: make([]byte, length), Headers: []kgo.RecordHeader{{Key: "h"}}}
		for slack, fits := range map[int]bool{0: true, -1: false} {
			client := c.NewClient(kgo.ProducerBatchMaxBytes(int32(Size(&record) + slack)))
			if err := client.ProduceSync(t.Context(), new(record)).FirstErr(); (err == nil) != fits {
				t.Errorf("a value of %d bytes with a limit of Size%+d: %v", length, slack, err)
			}
		}
	}
}

func FuzzParcel(f *testing.F) {
	var seed Packer
	seed.Append(&kgo.Record{Topic: "a", Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}}}, Cause{"b", 7})
	f.Add(seed.plain, 1)
	f.Add(seed.plain[:9], 1)
	f.Fuzz(func(t *testing.T, plain []byte, count int) {
		results, err := (&Parcel{Topics: []string{"a", "b"}, Count: count, Packed: s2.EncodeSnappy(nil, plain)}).unpack(new(unpacked))
		if err != nil {
			return
		}
		var again Packer
		for i := range results {
			again.Append(&results[i].Record, results[i].Cause)
		}
		if second, err := new(again.Seal()).unpack(new(unpacked)); err != nil || fmt.Sprint(second) != fmt.Sprint(results) {
			t.Errorf("%v is packed again as %v, %v", results, second, err)
		}
	})
}
