package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

// byKey is Kafka's usual mapping of keys to partitions. Loading and looking up must agree on it.
var byKey = kgo.StickyKeyPartitioner(nil)

func totalsTopic(flights string) string  { return flights + "-totals" }
func rekeyedTopic(flights string) string { return flights + "-by-destination" }
func dailyTopic(flights string) string   { return flights + "-daily" }

// makeOutputs makes those of the job's topics that are missing, with as many partitions as the input.
func makeOutputs(ctx context.Context, flags *flags) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(flags.brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	admin, outputs := kadm.NewClient(client), []string{totalsTopic(flags.topic), rekeyedTopic(flags.topic), dailyTopic(flags.topic)}
	topics, err := admin.ListTopics(ctx, append(outputs, flags.topic)...)
	if err = errors.Join(err, topics[flags.topic].Err); err != nil {
		return fmt.Errorf("topic %q: %w", flags.topic, err)
	}
	for _, topic := range outputs {
		if topics.Has(topic) {
			continue
		}
		_, err := admin.CreateTopic(ctx, int32(len(topics[flags.topic].Partitions)), -1, nil, topic)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("make topic %q: %w", topic, err)
		}
	}
	return nil
}

// load makes the topic and sends the input. A topic that exists is refused, so no flight is sent twice.
func load(ctx context.Context, flags *flags) (rows int64, err error) {
	// A bad row is found before anything is made.
	for _, err := range flightdata.Read(flags.Input) {
		if err != nil {
			return 0, err
		}
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(flags.brokers...), kgo.RecordPartitioner(byKey))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, int32(flags.partitions), -1, nil, flags.topic); err != nil {
		return 0, fmt.Errorf("make topic %q: %w", flags.topic, err)
	}
	return send(ctx, client, flags.topic, flightdata.Read(flags.Input))
}

func send(ctx context.Context, client *kgo.Client, topic string, flights iter.Seq2[flightdata.Flight, error]) (rows int64, err error) {
	sent := kgo.AbortingFirstErrPromise(client)
	for flight, err := range flights {
		value, marshalErr := json.Marshal(flight)
		if err = errors.Join(err, marshalErr, ctx.Err()); err != nil {
			return 0, err
		}
		client.Produce(ctx, &kgo.Record{Topic: topic, Key: []byte(flight.Tail), Value: value}, sent.Promise())
		rows++
	}
	return rows, sent.Err()
}
