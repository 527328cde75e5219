package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
)

// Options configures a Runner. Brokers, Group, Topics and a place in Store are required.
type Options struct {
	// Brokers are the addresses to start from. There is no default.
	Brokers []string
	// Group names the consumer group.
	Group string
	// Topics must exist, and have equal numbers of partitions. The group is dealt the
	// partitions of the first, and the others follow, so add new topics at the end.
	// A partition without a checkpointed offset is read from its earliest record.
	Topics []string
	// Client is given to every franz-go client that the runner makes: TLS, SASL,
	// timeouts, fetch sizes, balancers. What is consumed, from where and how it is
	// committed is the runner's to say. Only committed records are read by default.
	Client []kgo.Opt

	// Store opens each partition's store, under "partition-N" of its Location or
	// Storage. Start.Savepoint is a destination of [Runner.Savepoint]; Start.Checkpoint
	// is refused, since each partition numbers its own. Checkpoints.Every defaults to 5 seconds.
	Store cairn.Options

	// EventTime gives a record's time in Unix milliseconds, or false if it has none.
	// Without it there is no watermark. All partitions' goroutines call it.
	EventTime func(*kgo.Record) (at int64, ok bool)
	// Lateness is how far a record's time may lie behind the latest of its topic and partition.
	Lateness time.Duration
	// IdleAfter is how long an input that has been read to its end may be silent
	// before it stops holding the watermark back. The default is 1 minute.
	IdleAfter time.Duration

	// OnOffsetLost may accept a loss of records, by returning the offset to go on
	// from. By default, and if it returns an error, the runner fails. All partitions' goroutines call it.
	OnOffsetLost func(*OffsetLostError) (resumeAt int64, err error)
}

// Handler is the user's program. S is whatever it keeps for one partition, usually
// a struct of typed states. The functions of one partition run one at a time, on its
// goroutine. An error from any of them ends [Runner.Run], and is in no checkpoint.
// Their context ends when the partition is lost, or is too slow to be handed over.
type Handler[S any] struct {
	// Open declares the states on a restored partition, and attaches any sink. It is required.
	Open func(ctx context.Context, partition *Partition) (S, error)
	// Record handles one record. It is required.
	Record func(ctx context.Context, state S, record *kgo.Record) error
	// EventTimers, if set, is called when the watermark rises, to advance event timers to it.
	EventTimers func(ctx context.Context, state S, watermark int64) error
	// ProcessingTimers, if set, is called when a processing-time timer may be due, to advance them to now.
	ProcessingTimers func(ctx context.Context, state S, now int64) error
	// Close, if set, frees what Open made, just before the store closes. What it writes is not kept.
	Close func(ctx context.Context, state S) error
}

func (o Options) validate() error {
	switch {
	case len(o.Brokers) == 0 || slices.Contains(o.Brokers, ""):
		return errors.New("set Options.Brokers to the address of at least one broker")
	case o.Group == "":
		return errors.New("set Options.Group to the name of the consumer group")
	case len(o.Topics) == 0 || slices.Contains(o.Topics, ""):
		return errors.New("set Options.Topics to the name of at least one topic")
	case len(slices.Compact(slices.Sorted(slices.Values(o.Topics)))) < len(o.Topics):
		return fmt.Errorf("a topic is named twice in %q", o.Topics)
	case (o.Store.Location == "") == (o.Store.Storage == nil):
		return errors.New("set exactly one of Options.Store.Location and Options.Store.Storage")
	case o.Store.Start.Checkpoint != nil:
		return errors.New("a runner cannot start from a checkpoint ID, since each partition has its own; start from a savepoint")
	case o.Lateness < 0 || o.IdleAfter < 0:
		return errors.New("a duration in the options is negative")
	}
	return nil
}

func (o Options) withDefaults() Options {
	o.Brokers, o.Topics, o.Client = slices.Clone(o.Brokers), slices.Clone(o.Topics), slices.Clone(o.Client)
	o.IdleAfter = cmp.Or(o.IdleAfter, time.Minute)
	o.Store.Checkpoints.Every = cmp.Or(o.Store.Checkpoints.Every, 5*time.Second)
	o.Store.StorageTimeout = cmp.Or(o.Store.StorageTimeout, 5*time.Minute)
	o.Store.Logger = cmp.Or(o.Store.Logger, slog.Default())
	if o.Store.Clock == nil {
		o.Store.Clock = time.Now
	}
	return o
}

// newClient layers the runner's defaults, the user's options, and what the caller must have.
func (o Options) newClient(required ...kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MaxBufferedBytes(8 << 20)}
	client, err := kgo.NewClient(slices.Concat(defaults, o.Client, []kgo.Opt{kgo.SeedBrokers(o.Brokers...)}, required)...)
	if err != nil {
		return nil, fmt.Errorf("make a Kafka client: %w", err)
	}
	return client, nil
}

// newLastingClient is for after the brokers have answered once. From then on a
// hang-up means that one is restarting, and not that TLS or SASL is set up wrongly.
func (o Options) newLastingClient(required ...kgo.Opt) (*kgo.Client, error) {
	return o.newClient(append(required, kgo.AlwaysRetryEOF())...)
}

// checkClient refuses options that would consume behind the runner's back, or lose what it emits.
func checkClient(client *kgo.Client) error {
	topics, _ := client.OptValue(kgo.ConsumeTopics).([]string)
	partitions, _ := client.OptValue(kgo.ConsumePartitions).(map[string]map[int32]kgo.Offset)
	switch {
	case len(topics)+len(partitions) > 0 || client.OptValue(kgo.ConsumeRegex) == true ||
		client.OptValue(kgo.ConsumerGroup) != "" || client.OptValue(kgo.ShareGroup) != "":
		return errors.New("the client options say what to consume; use Options.Topics and Options.Group")
	case client.OptValue(kgo.BlockRebalanceOnPoll) == true:
		return errors.New("the client options have BlockRebalanceOnPoll, which would keep the worker from rejoining or leaving its group")
	case client.OptValue(kgo.TransactionalID) != "" || client.OptValue(kgo.ManualFlushing) == true || client.OptValue(kgo.RequiredAcks) == kgo.NoAck():
		return errors.New("the client options ask for transactions, manual flushing or no acknowledgements, but emitted records must be acknowledged as they go")
	}
	return nil
}
