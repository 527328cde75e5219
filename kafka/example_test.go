package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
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
