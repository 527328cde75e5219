package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/storage"
)

// countCheckEvery is the longest that added partitions go unnoticed.
const countCheckEvery = 10 * time.Second

// Runner is one worker of a consumer group. Any goroutine may call it.
type Runner[S any] struct {
	options  Options
	handler  Handler[S]
	root     storage.Storage
	logger   *slog.Logger
	ran      atomic.Bool
	counters counters
	// rosterErr is why the worker cannot tell which partitions to follow.
	rosterErr atomic.Error

	// Run sets these before any partition is assigned.
	partitions atomic.Int32
	// handover limits the last checkpoint of a partition that is given up.
	handover  time.Duration
	balancers []kgo.GroupBalancer
	end       context.CancelFunc
	tenures   sync.WaitGroup

	mu    sync.Mutex
	owned map[int32]*tenure[S]
	// latest has each partition's last tenure, even if that is over.
	latest   map[int32]*tenure[S]
	standbys map[int32]*standby
	// closed refuses new partitions, once the runner is ending or has stopped with a savepoint.
	closed bool
	err    error
	// groupErr is why the worker is out of the group, if it is.
	groupErr error
}

// New checks the options and returns a runner. It contacts nothing.
func New[S any](options Options, handler Handler[S]) (*Runner[S], error) {
	if err := cmp.Or(options.validate(), handler.validate(options)); err != nil {
		return nil, err
	}
	options = options.withDefaults()
	root := options.Store.Storage
	if root == nil {
		var err error
		if root, err = storage.NewDir(options.Store.Location); err != nil {
			return nil, err
		}
	}
	return &Runner[S]{
		options: options, handler: handler, root: root, logger: options.Store.Logger.With("group", options.Group),
		owned: map[int32]*tenure[S]{}, latest: map[int32]*tenure[S]{}, standbys: map[int32]*standby{},
	}, nil
}

// Run joins the group and handles its share of the partitions, until ctx ends or
// one of them fails. It then checkpoints the healthy ones and leaves the group.
// After a clean end it returns nil. It may be called once.
func (r *Runner[S]) Run(ctx context.Context) error {
	if r.ran.Swap(true) {
		return errors.New("a runner runs only once")
	}
	ctx, r.end = context.WithCancel(ctx)
	defer r.end()
	if err := r.run(ctx); err != nil && ctx.Err() == nil {
		r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

func (r *Runner[S]) run(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	// This client only keeps the membership. Each partition is read by a client of
	// its own, from its own offsets, so that none can hold up another or the group.
	life := context.WithoutCancel(ctx)
	lead := r.options.Topics[0]
	group, err := r.options.newLastingClient(
		kgo.ConsumerGroup(r.options.Group), kgo.ConsumeTopics(lead), kgo.DisableAutoCommit(), kgo.Balancers(r.balancers...),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(func(_ context.Context, group *kgo.Client, added map[string][]int32) {
			r.assign(life, group, added[lead])
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
			// The next owner reads a little again, so this is no reason to end the runner.
			if err := r.handOver(r.disown(revoked[lead])); err != nil {
				r.logger.Warn("a partition was handed over without a last checkpoint", "error", err)
			}
		}),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { r.loseAll() }))
	if err != nil {
		return err
	}
	defer group.Close()

	var watchers sync.WaitGroup
	watchers.Go(func() { r.watchGroup(ctx, group) })
	watchers.Go(func() { r.watchCount(ctx, group) })
	watchers.Go(func() { r.watchStandbys(ctx, group) })
	watchers.Wait()

	r.refuseNew()
	if err := r.handOver(r.disown(r.Partitions())); err != nil {
		r.fail(err)
	}
	r.tenures.Wait()
	return nil
}

// prepare checks all that can be checked before the group is disturbed.
func (r *Runner[S]) prepare(ctx context.Context) error {
	client, err := r.options.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := r.options.checkClient(client); err != nil {
		return err
	}
	rebalance, _ := client.OptValue(kgo.RebalanceTimeout).(time.Duration)
	r.handover, r.balancers = rebalance/2, r.chooseBalancers(client)
	partitions, err := awaitTopics(ctx, client, r.options.Topics)
	if err != nil {
		return err
	}
	r.partitions.Store(partitions)
	if r.options.RekeyTo != "" {
		if _, err := awaitTopics(ctx, client, []string{r.options.RekeyTo}); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.options.Store.StorageTimeout)
	defer cancel()
	if err := r.claim(ctx, client); err != nil {
		return fmt.Errorf("open %s: %w", r.root.Location(), err)
	}
	return nil
}

// claim records the number of partitions at a new location, and checks it at any
// other. Without it, an added partition would start empty and unaware of the old ones.
func (r *Runner[S]) claim(ctx context.Context, client *kgo.Client) error {
	start := r.options.Store.Start
	stored, err := partitioned.Count(ctx, r.root)
	if errors.Is(err, storage.ErrNotFound) && !start.Empty && start.Savepoint == nil {
		// Each partition asks again, so only a clear answer counts. Another worker may have begun meanwhile.
		progress := r.options.checkNoProgress(ctx, client, func(int32) bool { return true })
		if stored, err = partitioned.Count(ctx, r.root); errors.Is(err, storage.ErrNotFound) && errors.Is(progress, cairn.ErrNoState) {
			return progress
		}
	}
	if errors.Is(err, storage.ErrNotFound) {
		stored, err = partitioned.Claim(ctx, r.root, r.PartitionCount())
	}
	if err != nil {
		return err
	}
	return checkCount(stored, r.PartitionCount())
}

// watchGroup hears why the client left the group, or could not join. It rejoins by itself.
func (r *Runner[S]) watchGroup(ctx context.Context, group *kgo.Client) {
	for ctx.Err() == nil {
		group.PollFetches(ctx).EachError(func(_ string, _ int32, err error) {
			if _, ours := errors.AsType[*kgo.ErrGroupSession](err); !ours {
				return
			}
			if refused(err) && !mayRejoin(err) {
				r.fail(fmt.Errorf("group %q: %w", r.options.Group, err))
				return
			}
			r.logger.Warn("out of the group, and trying to join it again", "error", err)
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(r.owned) == 0 {
				r.groupErr = err
			}
		})
	}
}

func (r *Runner[S]) watchCount(ctx context.Context, group *kgo.Client) {
	maxAge, _ := group.OptValue(kgo.MetadataMaxAge).(time.Duration)
	ticker := time.NewTicker(min(maxAge, countCheckEvery))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, err := r.topicIDs(ctx, group); errors.Is(err, ErrPartitionCount) {
				r.fail(err)
			}
		}
	}
}

// topicIDs also checks that the topics still have the number of partitions that they had.
func (r *Runner[S]) topicIDs(ctx context.Context, client *kgo.Client) (map[string]topicID, error) {
	partitions, ids, err := describeTopics(ctx, client, r.options.Topics)
	if err != nil {
		return nil, err
	}
	return ids, checkCount(r.PartitionCount(), partitions)
}

// fail ends Run. The first cause is kept.
func (r *Runner[S]) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
	r.end()
}

func (r *Runner[S]) refuseNew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

// assign only starts goroutines, so no restore is part of a rebalance.
func (r *Runner[S]) assign(life context.Context, group *kgo.Client, numbers []int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.groupErr = nil
	for _, number := range numbers {
		if r.closed || r.owned[number] != nil {
			continue
		}
		t, former := newTenure(life, r, group, number), r.latest[number]
		r.owned[number], r.latest[number] = t, t
		r.tenures.Go(func() { t.run(former) })
	}
}

// loseAll follows the end of the membership. It drops the partitions before it
// disowns them, which alone would start a last checkpoint.
func (r *Runner[S]) loseAll() {
	for _, t := range r.held() {
		t.drop()
		t.logger.Warn("the partition is lost, and dropped without a checkpoint")
	}
	r.disown(r.Partitions())
}

func (r *Runner[S]) disown(numbers []int32) (tenures []*tenure[S]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, number := range numbers {
		if t := r.owned[number]; t != nil {
			delete(r.owned, number)
			t.wanted.Inc()
			close(t.leaving)
			tenures = append(tenures, t)
		}
	}
	return tenures
}

// handOver waits for the last checkpoints of disowned partitions, but not so long that the group gives up on this worker.
func (r *Runner[S]) handOver(tenures []*tenure[S]) error {
	ctx, cancel := context.WithTimeout(context.Background(), r.handover)
	defer cancel()
	// One that is still restoring has nothing to save, and is not waited for.
	tenures = slices.DeleteFunc(tenures, func(t *tenure[S]) bool {
		restoring := t.open.Load() == nil && !t.triedLast()
		if restoring {
			t.drop()
		}
		return restoring
	})
	var failures []error
	for _, t := range tenures {
		select {
		case <-t.done:
		case <-ctx.Done():
		}
		if ctx.Err() != nil && !t.triedLast() {
			failures = append(failures, t.named(fmt.Errorf("no last checkpoint within %s: %w", r.handover, ctx.Err())))
		} else {
			failures = append(failures, t.unsaved.Load())
		}
		t.drop()
	}
	return errors.Join(failures...)
}

// held returns the tenures of the partitions that are assigned, in order.
func (r *Runner[S]) held() []*tenure[S] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.owned), func(a, b *tenure[S]) int { return int(a.number - b.number) })
}

// PartitionCount returns the number of partitions of each topic, for finding that
// of a key. It is 0 until Run has heard from the brokers.
func (r *Runner[S]) PartitionCount() int32 { return r.partitions.Load() }

// Partitions returns those that are assigned to this worker, in order. Some may still be restoring.
func (r *Runner[S]) Partitions() []int32 {
	var numbers []int32
	for _, t := range r.held() {
		numbers = append(numbers, t.number)
	}
	return numbers
}

// Stores yields the stores that are open, each named "GROUP/partition-N", as package
// metrics wants them. Call only those methods that any goroutine may.
func (r *Runner[S]) Stores() iter.Seq2[string, *cairn.Store] {
	return func(yield func(string, *cairn.Store) bool) {
		for _, t := range r.held() {
			if s := t.open.Load(); s != nil && !yield(r.options.Group+"/"+partitioned.Name(t.number), s.store) {
				return
			}
		}
	}
}

// Health returns nil if all is well. Otherwise it says why the runner has failed,
// is out of its group, is reopening a partition, cannot fetch or publish, or has time
// that does not move, or what its stores and followers complain of.
func (r *Runner[S]) Health() error {
	r.mu.Lock()
	failures := []error{r.err, r.groupErr}
	r.mu.Unlock()
	for _, t := range r.held() {
		failures = append(failures, t.named(t.trouble.Load()))
		if s := t.open.Load(); s != nil {
			failures = append(failures, t.named(s.health()))
		}
	}
	return errors.Join(append(failures, r.standbyHealth())...)
}

// Stats is what a runner has counted since it was made. A record that is read again after a failure counts again.
type Stats struct {
	// FutureRecords had a time beyond Options.MaxAhead.
	FutureRecords uint64
	// PassedOver counts the records and results that Options.PassOver has let go.
	PassedOver uint64
}

// Stats returns the runner's figures. Each of its Stores has its own.
func (r *Runner[S]) Stats() Stats {
	return Stats{FutureRecords: r.counters.futureRecords.Load(), PassedOver: r.counters.passedOver.Load()}
}

// Do runs a function on a partition's state, between two records, and returns its error.
// It waits while the partition is restoring, and gives a *NotAssignedError if this worker
// does not have it. Once the function has begun, Do waits for it even if ctx ends.
//
// The function sees changes that are not checkpointed yet, and its own are durable
// only with the next checkpoint. Its error undoes none of them, and does not end Run; its panic does.
// A handler must not call Do on its own partition.
func (r *Runner[S]) Do(ctx context.Context, partition int32, function func(S) error) error {
	r.mu.Lock()
	t := r.owned[partition]
	r.mu.Unlock()
	if t == nil {
		return &NotAssignedError{partition}
	}
	return t.do(ctx, func(s *session[S]) error {
		returned := false
		err := guard(func() error {
			err := function(s.state)
			returned = true
			return err
		})
		if !returned {
			s.ended = err // it may have done half of its work
		}
		return err
	})
}
