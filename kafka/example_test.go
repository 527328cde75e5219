package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

type words struct {
	partition *kafka.Partition
	counts    *state.Value[string, int64]
}

var countWords = kafka.Handler[words]{
	Open: func(_ context.Context, p *kafka.Partition) (words, error) {
		counts, err := state.NewValue(p.Store(), "counts", codec.String, codec.Int64)
		return words{p, counts}, err
	},
	Record: func(_ context.Context, w words, record *kgo.Record) error {
		n, _, err := w.counts.Get(string(record.Key))
		if err != nil {
			return err
		}
		if err := w.counts.Set(string(record.Key), n+1); err != nil {
			return err
		}
		return w.partition.Emit(&kgo.Record{Topic: "counts", Key: record.Key, Value: fmt.Append(nil, n+1)})
	},
}

var readCommitted = kgo.FetchIsolationLevel(kgo.ReadCommitted())

func ExampleRunner() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "words", "counts"))
	defer cluster.Close()
	brokers := cluster.ListenAddrs()
	location, err := os.MkdirTemp("", "cairn-example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(location)

	runner, err := kafka.New(kafka.Options{
		Brokers: brokers,
		Group:   "word-count",
		Topics:  []string{"words"},
		Store:   cairn.Options{Location: location},
	}, countWords)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- runner.Run(ctx) }()

	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic("words"), kgo.ConsumeTopics("counts"), readCommitted)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	for _, word := range []string{"stone", "path", "stone"} {
		client.Produce(ctx, kgo.KeyStringRecord(word, ""), nil)
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { fmt.Printf("%s %s\n", r.Key, r.Value) })
	}

	var stones int64
	err = runner.Do(ctx, 0, func(w words) (err error) {
		stones, _, err = w.counts.Get("stone")
		return err
	})
	stop()
	fmt.Println(stones, errors.Join(err, <-ended))
	// Output:
	// stone 1
	// path 1
	// stone 2
	// 2 <nil>
}

func ExampleTester() {
	tester, err := kafka.NewTester(context.Background(), kafka.Options{Topics: []string{"words"}}, countWords, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	defer tester.Close()
	emitted, err := tester.Send(kgo.KeyStringRecord("stone", ""), kgo.KeyStringRecord("stone", ""))
	for _, record := range emitted {
		fmt.Printf("%s %s\n", record.Key, record.Value)
	}
	stones, _, getErr := tester.State().counts.Get("stone")
	fmt.Println(stones, errors.Join(err, getErr))
	// Output:
	// stone 1
	// stone 2
	// 2 <nil>
}

// Orders are keyed by customer. This passes them on by product, to a group that reads "by-product".
func ExamplePartition_Rekey() {
	options := kafka.Options{Topics: []string{"orders"}, RekeyTo: "by-product"}
	byProduct := kafka.Handler[*kafka.Partition]{
		Open: func(_ context.Context, p *kafka.Partition) (*kafka.Partition, error) { return p, nil },
		Record: func(_ context.Context, p *kafka.Partition, order *kgo.Record) error {
			return p.Rekey(order.Value, order)
		},
	}
	tester, err := kafka.NewTester(context.Background(), options, byProduct, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	defer tester.Close()
	emitted, err := tester.Send(kgo.KeyStringRecord("ana", "boots"))
	fmt.Println(emitted[0].Topic, string(emitted[0].Key), err)
	// Output: by-product boots <nil>
}

// Each partition gets a sink of its own, and all of them may share one target.
func ExampleHandler_sink() {
	out, handled := storage.NewMemory(), make(chan struct{})
	handler := kafka.Handler[*filesink.Sink]{
		Open: func(ctx context.Context, p *kafka.Partition) (*filesink.Sink, error) {
			return filesink.Attach(ctx, p.Store(), filesink.Config{Storage: out, Suffix: ".txt"})
		},
		Record: func(_ context.Context, files *filesink.Sink, record *kgo.Record) error {
			defer close(handled) // there is one record
			_, err := fmt.Fprintf(files, "%q\n", record.Value)
			return err
		},
	}
	_, stop := runOnFake(kafka.Options{Topics: []string{"words"}}, handler, &kgo.Record{Topic: "words", Value: []byte("stone")})
	<-handled
	stop() // its last checkpoint commits the file

	ctx := context.Background()
	files, err := out.List(ctx, "")
	if err != nil {
		log.Fatal(err)
	}
	for _, file := range files {
		if strings.HasSuffix(file.Name, ".txt") {
			fmt.Println(file.Size, "bytes")
		}
	}
	// Output: 8 bytes
}

// An order that is not paid within a minute of event time is reported.
func ExampleHandler_timers() {
	type orders struct {
		partition *kafka.Partition
		unpaid    *state.Timers[string]
		paid      *state.Value[string, bool]
	}
	options := kafka.Options{
		Topics:    []string{"orders", "payments"},
		EventTime: func(record *kgo.Record) (int64, bool) { return record.Timestamp.UnixMilli(), true },
		Lateness:  5 * time.Second,
	}
	handler := kafka.Handler[orders]{
		Open: func(_ context.Context, p *kafka.Partition) (orders, error) {
			unpaid, timersErr := state.NewEventTimers(p.Store(), "unpaid", codec.String)
			paid, err := state.NewValue(p.Store(), "paid", codec.String, codec.Bool, state.TTL{After: time.Hour, EventTime: true})
			return orders{p, unpaid, paid}, errors.Join(timersErr, err)
		},
		Record: func(_ context.Context, o orders, record *kgo.Record) error {
			if record.Topic == "payments" {
				return o.paid.Set(string(record.Key), true)
			}
			return o.unpaid.Set(string(record.Key), record.Timestamp.Add(time.Minute).UnixMilli())
		},
		EventTimers: func(_ context.Context, o orders, watermark int64) error {
			return o.unpaid.Advance(watermark, func(order string, _ int64) error {
				if paid, _, err := o.paid.Get(order); err != nil || paid {
					return err
				}
				return o.partition.Emit(&kgo.Record{Topic: "unpaid", Key: []byte(order)})
			})
		},
	}
	event := func(topic, order string, second int64) *kgo.Record {
		return &kgo.Record{Topic: topic, Key: []byte(order), Timestamp: time.Unix(second, 0)}
	}
	output, stop := runOnFake(options, handler,
		event("orders", "boots", 1), event("orders", "map", 2), event("payments", "boots", 30),
		event("orders", "rope", 100), event("payments", "rope", 101))
	defer stop()
	output.AddConsumeTopics("unpaid")
	output.PollFetches(context.Background()).EachRecord(func(r *kgo.Record) { fmt.Printf("%s is unpaid\n", r.Key) })
	// Output: map is unpaid
}

// runOnFake starts a broker that has the records, and a worker with its state in memory.
func runOnFake[S any](options kafka.Options, handler kafka.Handler[S], records ...*kgo.Record) (client *kgo.Client, stop func()) {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, append(options.Topics, "unpaid")...))
	options.Brokers, options.Group = cluster.ListenAddrs(), "example"
	options.Store = cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()}
	runner, runnerErr := kafka.New(options, handler)
	client, err := kgo.NewClient(kgo.SeedBrokers(options.Brokers...), readCommitted)
	if err = errors.Join(runnerErr, err); err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		log.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := runner.Run(ctx); err != nil {
			log.Fatal(err)
		}
	})
	return client, func() {
		cancel()
		running.Wait()
		client.Close()
		cluster.Close()
	}
}
