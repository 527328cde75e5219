package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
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

	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic("words"), kgo.ConsumeTopics("counts"))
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

// Each partition gets a sink of its own, and all of them may share one target.
func ExampleHandler_sink() {
	out := storage.NewMemory()
	handler := kafka.Handler[*filesink.Sink]{
		Open: func(ctx context.Context, p *kafka.Partition) (*filesink.Sink, error) {
			return filesink.Attach(ctx, p.Store(), filesink.Config{Storage: out, Suffix: ".txt"})
		},
		Record: func(_ context.Context, files *filesink.Sink, record *kgo.Record) error {
			_, err := fmt.Fprintf(files, "%q\n", record.Value)
			return err
		},
	}
	_ = handler // for kafka.New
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
	_, _ = options, handler // for kafka.New, with the brokers, group and location
}
