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
	// is refused, since each partition numbers its own. Start.Empty lets a group that has
	// made progress begin again without state. Checkpoints.Every defaults to 5 seconds.
	Store cairn.Options
	// Standbys is how many other workers follow each partition, to take it over without a download
	// and to answer [Runner.Read]. With the default balancer, a partition whose owner has gone goes
	// to one of them. Give all workers the same number. Each follower counts in Store.Resources.
	Standbys int

	// AtLeastOnce makes Emit send each record at once, outside any transaction. After
	// a failure some are repeated, and a paused worker may send old ones late.
	AtLeastOnce bool
	// OutputEvery is the time between checkpoints while output waits for one, from Emit
	// or in an attached sink. 4 MiB of output bring one sooner. The default is 250 ms.
	OutputEvery time.Duration
	// RekeyTo is the topic of [Partition.Rekey], which only this group writes and only
	// runners read. With EventTime it also carries this group's watermarks, so that
	// none of its records is late merely because its partition was slower than another.
	RekeyTo string

	// EventTime gives a record's time in Unix milliseconds, or false if it has none.
	// Without it there is no watermark. All partitions' goroutines call it.
	EventTime func(*kgo.Record) (at int64, ok bool)
	// Lateness is how far a record's time may lie behind the latest of its topic and partition.
	Lateness time.Duration
	// MaxAhead is how far a record's time may lie ahead of the clock. A record beyond it is
	// handled as one without a time, and is counted and logged. The default is 15 minutes.
	MaxAhead time.Duration
	// IdleAfter is how long an input may give no time before it stops holding the watermark
	// back. One that gives no records either must have been read to its end. The default is 1 minute.
	IdleAfter time.Duration
	// FollowClock lets the watermark go on at the pace of the clock while all inputs are idle and
	// read to their ends, so that the last windows close. Records that were merely held up are then late.
	// The readers of RekeyTo hear of it in steps: half of the idle time so far, and 5 minutes at most.
	FollowClock bool

	// PassOver may let a partition go on without a record that its handler fails or panics
	// on, given as a *RecordError, or without a result that Kafka refuses after Emit has
	// accepted it, given as a *ResultError. By default the runner fails. To undo the half of
	// a record, the partition is restored from its checkpoint. Any goroutine may call it.
	PassOver func(error) bool
	// OnUnconfirmed decides on emitted records that a checkpoint holds, if the brokers have
	// forgotten whether they were published. By default the runner fails. Any goroutine may call it.
	OnUnconfirmed func(records []*kgo.Record) (send bool, err error)
	// OnOffsetLost may accept a loss of records, by returning the offset to go on
	// from. By default, and if it returns an error, the runner fails. All partitions' goroutines call it.
	OnOffsetLost func(*OffsetLostError) (resumeAt int64, err error)
}

// Handler is the user's program. S is whatever it keeps for one partition, usually
// a struct of typed states. The functions of one partition run one at a time, on its
// goroutine. An error or a panic in any of them ends [Runner.Run], and is in no checkpoint.
// Their context ends when the partition is lost, or is too slow to be handed over.
type Handler[S any] struct {
	// Open declares the states on a restored partition, and attaches any sink. It is required.
	Open func(ctx context.Context, partition *Partition) (S, error)
	// Record handles one record. It is required.
	Record func(ctx context.Context, state S, record *kgo.Record) error
	// EventTimers, if set, is called when the watermark rises, to advance event timers to it, and
	// again while some are due. A checkpoint or a call of Do may come between two timers.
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
	case (o.Store.Location == "") == (o.Store.Storage == nil):
		return errors.New("set exactly one of Options.Store.Location and Options.Store.Storage")
	case o.Standbys < 0:
		return errors.New("the number in Options.Standbys is negative")
	case o.Store.Start.Checkpoint != nil:
		return errors.New("a runner cannot start from a checkpoint ID, since each partition has its own; start from a savepoint")
	}
	return nil
}

// validate checks what a handler needs of the options, with or without brokers.
func (h Handler[S]) validate(o Options) error {
	switch {
	case h.Open == nil || h.Record == nil:
		return errors.New("a handler needs Open and Record")
	case len(o.Topics) == 0 || slices.Contains(o.Topics, ""):
		return errors.New("set Options.Topics to the name of at least one topic")
	case len(slices.Compact(slices.Sorted(slices.Values(o.Topics)))) < len(o.Topics):
		return fmt.Errorf("a topic is named twice in %q", o.Topics)
	case slices.Contains(o.Topics, o.RekeyTo):
		return fmt.Errorf("topic %q is both an input and Options.RekeyTo; read it with another group", o.RekeyTo)
	case min(o.Lateness, o.IdleAfter, o.MaxAhead, o.OutputEvery) < 0:
		return errors.New("a duration in the options is negative")
	case o.EventTime == nil && (h.EventTimers != nil || o.FollowClock):
		return errors.New("event time would never move without Options.EventTime")
	}
	return nil
}

func (o Options) withDefaults() Options {
	o.Brokers, o.Topics, o.Client = slices.Clone(o.Brokers), slices.Clone(o.Topics), slices.Clone(o.Client)
	o.IdleAfter = cmp.Or(o.IdleAfter, time.Minute)
	o.MaxAhead = cmp.Or(o.MaxAhead, 15*time.Minute)
	o.OutputEvery = cmp.Or(o.OutputEvery, 250*time.Millisecond)
	o.Store.Checkpoints.Every = cmp.Or(o.Store.Checkpoints.Every, 5*time.Second)
	o.Store.StorageTimeout = cmp.Or(o.Store.StorageTimeout, 5*time.Minute)
	o.Store.Logger = cmp.Or(o.Store.Logger, slog.Default())
	if o.Store.Clock == nil {
		o.Store.Clock = time.Now
	}
	return o
}
