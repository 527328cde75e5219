package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

const (
	header = "time,carrier,tailnum,origin,dest,delay,distance\n"
	row    = "2013-01-01T10:15:00Z,UA,%s,EWR,IAH,-2,100\n"
)

func flights(tails ...string) string {
	csv := header
	for _, tail := range tails {
		csv += fmt.Sprintf(row, tail)
	}
	return csv
}

func TestWithNoSetUpItCountsTheMonthAndEnds(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	summary := m.Start("-out out.csv -json").Summary()
	if summary.Rows != flightdata.BundledRows || summary.Checkpoints == 0 || summary.Materializations == 0 {
		t.Errorf("%+v", summary)
	}
	if m.Read("out.csv") != e2e.Aircraft(t) {
		t.Error("out.csv differs from the expected totals")
	}
	if left, err := os.ReadDir(m.Temp); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestStateOutlivesTheEmbeddedBroker(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	const flags = "-input in.csv -state state -out out.csv -json -partitions 2"
	for i, input := range []string{flights(), flights("N1"), flights("N1", "N1")} {
		m.Write("in.csv", input)
		stdout, stderr, succeeded := m.Start(flags).Wait()
		if want := fmt.Sprintf(`{"resumed_at":%d,"rows":%d,`, max(0, i-1), i); !succeeded || !strings.Contains(stdout, want) {
			t.Fatalf("want %s in\n%s%s", want, stdout, stderr)
		}
	}
	if got := m.Read("out.csv"); !strings.HasSuffix(got, "\nN1,2,200,-2\n") {
		t.Errorf("out.csv is %q", got)
	}
	m.Start(flags + " -partitions 3").Fails("made with 2")
	m.Write("in.csv", flights("N1"))
	m.Start(flags).Fails("another input")
}

func TestBadFlagsAndInputAreRefused(t *testing.T) {
	t.Parallel()
	m, brokers := e2e.NewMachine(t), "-brokers "+strings.Join(kafkatest.New(t).Brokers, ",")
	m.Write("bad.csv", header+"yesterday,UA,N1,EWR,IAH,0,1\n")
	for flags, cause := range map[string]string{
		"-load":                             "needs -brokers",
		"-brokers ,":                        "no address",
		"-partitions 0":                     "-partitions",
		"-input bad.csv":                    "line 2",
		brokers:                             "needs -state",
		brokers + " -state s -out o":        "no end of input",
		brokers + " -state s -topic absent": `topic "absent"`,
	} {
		m.Start(flags).Fails(cause)
	}
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e2e.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// get returns the status and content type, and then the body.
func get(address, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	kind, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	return fmt.Sprintf("%d %s %s", response.StatusCode, kind, body)
}

func TestEachWorkerServesItsOwnPartitions(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot send Ctrl-C here")
	}
	t.Parallel()
	m, cluster, topic := e2e.NewMachine(t), kafkatest.New(t), kafkatest.Name()
	flags := fmt.Sprintf("-brokers %s -topic %s -group %[2]s", strings.Join(cluster.Brokers, ","), topic)
	m.Write("in.csv", flights("N1", "N1", "=<B>"))
	m.Start(flags + " -load -input in.csv -partitions 2").Output()
	defer func() {
		_, _ = cluster.Admin.DeleteTopics(t.Context(), topic, totalsTopic(topic), rekeyedTopic(topic), dailyTopic(topic))
	}()
	m.Start(flags + " -load -input in.csv").Fails("TOPIC_ALREADY_EXISTS")

	flags += " -state state -session-timeout 6s -http "
	first, second, third := freeAddress(t), freeAddress(t), freeAddress(t)
	workers := []*e2e.Child{m.Start(flags + first)}
	for path, want := range map[string]string{
		"/aircraft/N1":      `200 application/json {"Flights":2,"Miles":200,"MaxDelay":-2}`,
		"/aircraft/%3Ci%3E": `404 text/plain no flight of "<i>"`,
		"/aircraft":         "200 text/plain tailnum,flights,miles,max_delay\n'=<B>,1,100,-2\nN1,2,200,-2\n",
		"/health":           "200",
		"/metrics":          fmt.Sprintf(`cairn_job_healthy{name="%s/partition-1"} 1`, topic),
	} {
		kafkatest.Eventually(t, path+" has "+want, func() bool { return strings.Contains(get(first, path), want) })
	}

	workers = append(workers, m.Start(flags+second))
	kafkatest.Eventually(t, "each worker has one partition", func() bool {
		stores := fmt.Sprintf(`cairn_job_healthy{name="%s/`, topic)
		return strings.Count(get(first, "/metrics"), stores) == 1 && strings.Count(get(second, "/metrics"), stores) == 1
	})
	kafkatest.Eventually(t, "the owner and its follower both have the totals", func() bool {
		return strings.Count(get(first, "/aircraft/N1")+get(second, "/aircraft/N1"), `"Flights":2`) == 2
	})
	workers = append(workers, m.Start(flags+third+" -standbys 0"))
	kafkatest.Eventually(t, "a worker with neither refuses", func() bool { return strings.Contains(get(third, "/aircraft/N1"), "421 ") })
	for _, worker := range workers {
		worker.Signal(os.Interrupt)
		if _, stderr, succeeded := worker.Wait(); !succeeded {
			t.Errorf("a worker did not end cleanly: %s", stderr)
		}
	}
}
