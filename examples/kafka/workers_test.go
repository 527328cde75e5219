//go:build unix

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const partitions = 8

// trial is a group of worker processes, their topic, and their state in S3.
type trial struct {
	*kafkatest.Cluster
	t        *testing.T
	place    *s3test.Place
	topic    string
	producer *kgo.Client
	flights  []flightdata.Flight
	want     string

	sent int
	// committed is the highest offset that the group has had for each partition.
	committed map[int32]int64
}

// newTrial uses the bundled month, unless CAIRN_TEST_FLIGHTS and CAIRN_TEST_AIRCRAFT name another input and its result.
func newTrial(t *testing.T) *trial {
	r := &trial{t: t, place: s3test.New(t), Cluster: kafkatest.New(t), want: e2e.Aircraft(t), committed: map[int32]int64{}}
	r.topic, r.producer = r.Topic(partitions), r.NewClient(kgo.RecordPartitioner(byKey))
	for _, output := range []string{totalsTopic(r.topic), rekeyedTopic(r.topic), dailyTopic(r.topic)} {
		r.NamedTopic(output, partitions, nil)
	}
	input := os.Getenv("CAIRN_TEST_FLIGHTS")
	for flight, err := range flightdata.Read(input) {
		e2e.Check(t, err)
		r.flights = append(r.flights, flight)
	}
	if input != "" {
		want, err := os.ReadFile(os.Getenv("CAIRN_TEST_AIRCRAFT"))
		e2e.Check(t, err)
		r.want = string(want)
	}
	return r
}

// startWorker gives each worker a disk of its own, and a pace that keeps it busy for seconds.
func (r *trial) startWorker() *e2e.Child {
	m := e2e.NewMachine(r.t)
	m.Env = r.place.Env()
	// Unlike a broker, kfake ends the session of a member that is waiting to join, and never answers it. So a session must outlast a slow handover.
	session := max(r.SessionTimeout, 9*time.Second)
	worker := m.Start(fmt.Sprintf("-brokers %s -topic %s -group %[2]s -state %s -session-timeout %s -rate %d -checkpoint-every 300ms -materialize-every 2s -idle-after 1h",
		strings.Join(r.Brokers, ","), r.topic, r.place.URL(), session, len(r.flights)/12))
	r.t.Cleanup(func() {
		if stdout, stderr, _ := worker.Wait(); r.t.Failed() {
			r.t.Logf("a worker wrote:\n%s%s", stdout, stderr)
		}
	})
	return worker
}

func (r *trial) sendThirds(thirds int) {
	end := len(r.flights) * thirds / 3
	_, err := send(r.t.Context(), r.producer, r.topic, func(yield func(flightdata.Flight, error) bool) {
		for ; r.sent < end && yield(r.flights[r.sent], nil); r.sent++ {
			continue
		}
	})
	e2e.Check(r.t, err)
}

// done returns the rows in checkpoints, and fails the test if an offset of the group has gone back.
func (r *trial) done() (rows int) {
	for partition, offset := range r.Committed(r.topic, r.topic) {
		if offset < r.committed[partition] {
			r.t.Fatalf("the offset of partition %d went back from %d to %d", partition, r.committed[partition], offset)
		}
		r.committed[partition] = offset
	}
	for _, offset := range r.committed {
		rows += int(offset)
	}
	return rows
}

// awaitProgress returns once every partition has checkpointed something new.
func (r *trial) awaitProgress(before map[int32]int64) {
	kafkatest.Eventually(r.t, "every partition has gone on", func() bool {
		r.done()
		for partition := range int32(partitions) {
			if r.committed[partition] == before[partition] {
				return false
			}
		}
		return true
	})
}

// awaitCaughtUp gives up only if progress stops, so it suits any input and machine.
func (r *trial) awaitCaughtUp() {
	for rows := r.done(); rows != r.sent; rows = r.done() {
		kafkatest.Eventually(r.t, fmt.Sprintf("more than %d of %d rows are checkpointed", rows, r.sent), func() bool { return r.done() > rows })
	}
}

// awaitMembers waits for the groups of both stages. If a worker fell silent while either was
// rebalancing, the others would wait to join for a whole session, and kfake would drop them.
func (r *trial) awaitMembers(members int) {
	for name, topic := range map[string]string{r.topic: r.topic, r.topic + "-daily": rekeyedTopic(r.topic)} {
		kafkatest.Eventually(r.t, fmt.Sprintf("%d workers share the partitions of %s", members, topic), func() bool {
			r.done()
			groups, err := r.Admin.DescribeGroups(r.t.Context(), name)
			group := groups[name]
			return err == nil && group.State == "Stable" && len(group.Members) == members && len(group.AssignedPartitions()[topic]) == partitions
		})
	}
}

func (r *trial) location(partition int32) storage.Storage {
	return s3test.At(r.t, r.place.Endpoint, fmt.Sprintf("%s/partition-%d", r.place.Prefix, partition)).Store()
}

func (r *trial) epochs() (epochs [partitions]ref.Epoch) {
	for partition := range int32(partitions) {
		head, err := checkpoint.ReadHead(r.t.Context(), r.location(partition))
		e2e.Check(r.t, err)
		epochs[partition] = head.Epoch
	}
	return epochs
}

func TestWorkersAreKilledFrozenAndAddedAndEachResultComesOnce(t *testing.T) {
	r := newTrial(t)
	killed, frozen, steady := r.startWorker(), r.startWorker(), r.startWorker()
	r.awaitMembers(3)

	r.sendThirds(1)
	r.awaitProgress(nil)
	killed.Signal(os.Kill)
	t.Logf("killed one with %d of %d rows checkpointed", r.done(), r.sent)
	r.awaitMembers(2)
	r.awaitCaughtUp()

	r.sendThirds(2)
	r.awaitProgress(maps.Clone(r.committed))
	frozen.Send(syscall.SIGSTOP)
	t.Logf("froze one with %d of %d rows checkpointed", r.done(), r.sent)
	r.awaitMembers(1)
	r.awaitCaughtUp()

	// It wakes with records in hand, a checkpoint due, and state that is behind its successor's.
	floor, takeover := maps.Clone(r.committed), r.epochs()
	frozen.Send(syscall.SIGCONT)
	r.awaitMembers(2)
	for partition, epoch := range r.epochs() {
		if epoch < takeover[partition] {
			t.Errorf("the head of partition %d went back from epoch %d to %d", partition, takeover[partition], epoch)
		}
	}

	joined := r.startWorker()
	r.sendThirds(3)
	r.awaitMembers(3)
	r.awaitCaughtUp()

	days := r.endLastDay()

	var opens string
	for name, worker := range map[string]*e2e.Child{"frozen": frozen, "steady": steady, "joined": joined} {
		worker.Signal(syscall.SIGTERM)
		stdout, stderr, succeeded := worker.Wait()
		noticed := strings.Contains(stderr, "the partition is lost") || strings.Contains(stderr, cairn.ErrFenced.Error())
		if opens += stdout; !succeeded || name == "frozen" && !noticed {
			t.Errorf("the %s worker ended cleanly: %t, and noticed a loss: %t", name, succeeded, noticed)
		}
	}
	r.checkNoOpenWentBack(opens, takeover, floor)
	r.checkEmitted(r.checkState())
	if got := r.days(); !slices.Equal(got, days) {
		t.Errorf("the %d counts of days differ from the %d expected:\n%.300s", len(got), len(days), strings.Join(got, "\n"))
	}
}

// endLastDay sends every partition a flight of a later day, and returns the counts that must then come.
func (r *trial) endLastDay() (want []string) {
	counts := map[string]int64{}
	for _, flight := range r.flights {
		counts[flight.Dest+" "+flight.Time.UTC().Format(time.DateOnly)]++
	}
	for day, count := range counts {
		want = append(want, fmt.Sprint(day, " ", count))
	}
	later, err := json.Marshal(flightdata.Flight{Time: r.flights[len(r.flights)-1].Time.AddDate(0, 0, 2)})
	e2e.Check(r.t, err)
	for partition := range int32(partitions) {
		r.Produce(&kgo.Record{Topic: r.topic, Partition: partition, Value: later})
	}
	kafkatest.Eventually(r.t, "every day has ended", func() bool { return len(r.days()) >= len(want) })
	slices.Sort(want)
	return want
}

func (r *trial) days() (got []string) {
	for _, record := range r.ReadAll(dailyTopic(r.topic)) {
		var result dayCount
		e2e.Check(r.t, json.Unmarshal(record.Value, &result))
		got = append(got, fmt.Sprintf("%s %s %d", record.Key, result.Day, result.Flights))
	}
	slices.Sort(got)
	return got
}

// checkNoOpenWentBack would catch a stale checkpoint, which the totals alone cannot: replay repairs it.
func (r *trial) checkNoOpenWentBack(output string, takeover [partitions]ref.Epoch, floor map[int32]int64) {
	later := 0
	for _, match := range regexp.MustCompile(`partition (\d) opened in epoch (\d+) with (\d+) rows`).FindAllStringSubmatch(output, -1) {
		partition, err1 := strconv.Atoi(match[1])
		epoch, err2 := strconv.Atoi(match[2])
		rows, err3 := strconv.ParseInt(match[3], 10, 64)
		e2e.Check(r.t, cmp.Or(err1, err2, err3))
		if ref.Epoch(epoch) <= takeover[partition] {
			continue
		}
		if later++; rows < floor[int32(partition)] {
			r.t.Errorf("%s, although %d were checkpointed before the frozen worker woke", match[0], floor[int32(partition)])
		}
	}
	if later == 0 {
		r.t.Errorf("no partition was opened after the frozen worker woke:\n%s", output)
	}
}

func (r *trial) checkState() fleet.Table {
	table := fleet.Table{}
	for partition := range int32(partitions) {
		store, err := cairn.Open(r.t.Context(), cairn.Options{Storage: r.location(partition), WorkDir: r.t.TempDir()})
		e2e.Check(r.t, err)
		s, err := declare(store)
		e2e.Check(r.t, err)
		e2e.Check(r.t, cmp.Or(table.Collect(s.aircraft), store.Close()))
	}
	var got strings.Builder
	e2e.Check(r.t, table.WriteCSV(&got))
	if got.String() != r.want {
		r.t.Fatalf("the final state differs from the expected totals:\n%.300s", &got)
	}
	return table
}

// checkEmitted wants, for each aircraft, every count from 1 to its total, once and in order.
func (r *trial) checkEmitted(table fleet.Table) {
	emitted := map[string]int64{}
	for _, record := range r.ReadAll(totalsTopic(r.topic)) {
		var sum fleet.Totals
		e2e.Check(r.t, json.Unmarshal(record.Value, &sum))
		if emitted[string(record.Key)]++; sum.Flights != emitted[string(record.Key)] {
			r.t.Fatalf("update %d of %s is %s", emitted[string(record.Key)], record.Key, record.Value)
		}
	}
	for tail, sum := range table {
		if emitted[tail] != sum.Flights {
			r.t.Fatalf("%d of the %d updates of %s were emitted", emitted[tail], sum.Flights, tail)
		}
	}
}
