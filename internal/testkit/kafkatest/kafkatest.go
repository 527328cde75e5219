// Package kafkatest gives tests a Kafka cluster: kfake on loopback, or the real
// brokers that CAIRN_TEST_KAFKA lists, separated by commas.
package kafkatest

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Patience is how long a test waits for something that must happen.
const Patience = 60 * time.Second

// Cluster is the brokers of one test.
type Cluster struct {
	Brokers []string
	// SessionTimeout is a short one that the brokers allow.
	SessionTimeout time.Duration
	// Client sends each record to the partition that it names.
	Client *kgo.Client
	Admin  *kadm.Client

	t    testing.TB
	fake *kfake.Cluster
	// signIn is given to every client.
	signIn []kgo.Opt
}

// New returns a cluster that lasts until the test ends. With options for kfake, it skips a test on real brokers.
func New(t testing.TB, options ...kfake.Opt) *Cluster {
	t.Helper()
	c := &Cluster{t: t, SessionTimeout: 6 * time.Second}
	if brokers := os.Getenv("CAIRN_TEST_KAFKA"); brokers != "" {
		if c.Brokers = strings.Split(brokers, ","); len(options) > 0 {
			c.Fake()
		}
	} else {
		var err error
		c.fake, err = kfake.NewCluster(append(options, kfake.NumBrokers(2), kfake.GroupMinSessionTimeout(time.Second),
			kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}))...)
		c.check(err)
		t.Cleanup(c.fake.Close)
		c.Brokers, c.SessionTimeout = c.fake.ListenAddrs(), 3*time.Second
	}
	c.SignIn()
	return c
}

// SignIn replaces Client and Admin, and gives them and all later clients the options.
func (c *Cluster) SignIn(options ...kgo.Opt) {
	c.signIn = options
	c.Client = c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	c.Admin = kadm.NewClient(c.Client)
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Fake returns the cluster to inject faults into. With real brokers it skips the test.
func (c *Cluster) Fake() *kfake.Cluster {
	c.t.Helper()
	if c.fake == nil {
		c.t.Skip("this test injects faults, so it needs kfake; unset CAIRN_TEST_KAFKA")
	}
	return c.fake
}

// NewClient returns a client that is closed when the test ends.
func (c *Cluster) NewClient(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append(append(options, c.signIn...), kgo.SeedBrokers(c.Brokers...), kgo.MetadataMinAge(50*time.Millisecond))...)
	c.check(err)
	c.t.Cleanup(client.Close)
	return client
}

// Name returns a name for a group or topic that no other test has.
func Name() string { return "cairn-test-" + strings.ToLower(rand.Text()[:10]) }

// Topic makes a topic, which is deleted when the test ends.
func (c *Cluster) Topic(partitions int32) string { return c.NamedTopic(Name(), partitions, nil) }

// NamedTopic is Topic with a given name and configuration.
func (c *Cluster) NamedTopic(name string, partitions int32, config map[string]*string) string {
	c.t.Helper()
	_, err := c.Admin.CreateTopic(c.t.Context(), partitions, -1, config, name)
	c.check(err)
	c.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		_, _ = c.Admin.DeleteTopic(ctx, name) // the test may have deleted it
	})
	Eventually(c.t, "the topic has leaders", func() bool {
		ends, err := c.Admin.ListEndOffsets(c.t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
	return name
}

// Produce returns once the records are acknowledged.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.t.Helper()
	c.check(c.Client.ProduceSync(c.t.Context(), records...).FirstErr())
}

// ReadAll returns every committed record that a topic has at present, up to its first open transaction.
func (c *Cluster) ReadAll(topic string) (records []*kgo.Record) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	ends, err := c.Admin.ListCommittedOffsets(ctx, topic)
	c.check(err)
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	reader := c.NewClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer reader.Close()
	for len(unread) > 0 {
		fetches := reader.PollFetches(ctx)
		c.check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if record.Offset < unread[record.Partition] && !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		})
	}
	return records
}

// Committed returns a group's offsets in a topic, or nothing while the group is unknown.
func (c *Cluster) Committed(group, topic string) map[int32]int64 {
	fetched, _ := c.Admin.FetchOffsets(c.t.Context(), group)
	committed := map[int32]int64{}
	for partition, offset := range fetched[topic] {
		if offset.Err == nil && offset.At >= 0 {
			committed[partition] = offset.At
		}
	}
	return committed
}

// Eventually polls for a condition of the cluster or of other processes, which send no events.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
