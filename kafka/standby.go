package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/partitioned"
)

// followAgainAfter is the least time between two attempts to make a first copy.
const followAgainAfter = 10 * time.Second

// standby is the following of one partition. Whoever takes it from the runner's map must close it.
type standby struct {
	began  time.Time
	cancel context.CancelFunc
	// copied is closed when follower or err has been set.
	copied   chan struct{}
	follower atomic.Pointer[cairn.Follower]
	err      atomic.Error
}

func (s *standby) close() error {
	s.cancel()
	<-s.copied
	if f := s.follower.Load(); f != nil {
		return f.Close()
	}
	return nil
}

// chooseBalancers puts the standbys' balancer before the default one, which still
// serves while some members have no standbys. Any other choice is left alone.
func (r *Runner[S]) chooseBalancers(client *kgo.Client) []kgo.GroupBalancer {
	chosen, _ := client.OptValue(kgo.Balancers).([]kgo.GroupBalancer)
	if r.options.Standbys == 0 || client.OptValue(kgo.ServerSideBalancer) == true ||
		chosen[0].ProtocolName() != kgo.CooperativeStickyBalancer().ProtocolName() {
		return chosen
	}
	return append([]kgo.GroupBalancer{&standbyBalancer{topic: r.options.Topics[0], following: r.Following}}, chosen...)
}

// watchStandbys follows this worker's share of the others' partitions, until ctx ends.
func (r *Runner[S]) watchStandbys(ctx context.Context, group *kgo.Client) {
	if r.options.Standbys == 0 {
		return
	}
	defer r.keepStandbys(ctx, nil, nil)
	heartbeat, _ := group.OptValue(kgo.HeartbeatInterval).(time.Duration)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeat):
		}
		self, _ := group.GroupMetadata()
		if self == "" {
			continue
		}
		members, err := describeGroup(ctx, group, r.options.Group)
		if ctx.Err() == nil {
			r.rosterErr.Store(err)
		}
		if owned, isMember := members[self]; isMember && members.isSettled(r.PartitionCount()) {
			r.keepStandbys(ctx, members.followedBy(self, r.options.Standbys), owned)
		}
	}
}

// keepStandbys follows the wanted partitions, and no others but the owned ones that are still to be promoted.
func (r *Runner[S]) keepStandbys(ctx context.Context, wanted, owned []int32) {
	var dropped []*standby
	r.mu.Lock()
	for number, s := range r.standbys {
		t := r.owned[number]
		awaited := t == nil && slices.Contains(owned, number) || t != nil && t.open.Load() == nil
		if s.err.Load() != nil && time.Since(s.began) > followAgainAfter || !awaited && !slices.Contains(wanted, number) {
			dropped = append(dropped, s)
			delete(r.standbys, number)
		}
	}
	for _, number := range wanted {
		if r.standbys[number] == nil && r.owned[number] == nil && !r.closed {
			r.standbys[number] = r.follow(ctx, number)
		}
	}
	r.mu.Unlock()
	for _, s := range dropped {
		if err := s.close(); err != nil {
			r.logger.Warn("a follower was not closed cleanly", "error", err)
		}
	}
}

func (r *Runner[S]) follow(ctx context.Context, number int32) *standby {
	s := &standby{began: time.Now(), copied: make(chan struct{})}
	ctx, s.cancel = context.WithCancel(ctx)
	go func() {
		defer close(s.copied)
		var follower *cairn.Follower
		options, err := r.storeOptions(number)
		if err == nil {
			follower, err = cairn.Follow(ctx, options)
		}
		s.follower.Store(follower)
		s.err.Store(err)
	}()
	return s
}

func (r *Runner[S]) storeOptions(number int32) (options cairn.Options, err error) {
	options = r.options.Store
	options.Location, options.Logger = "", r.logger.With("partition", number)
	if options.Storage, err = partitioned.Part(r.root, number); err == nil && options.Start.Savepoint != nil {
		options.Start.Savepoint, err = partitioned.Part(options.Start.Savepoint, number)
	}
	return options, err
}

// openStore promotes the partition's follower, if there is one or one is on its way.
func (r *Runner[S]) openStore(ctx context.Context, number int32) (*cairn.Store, error) {
	r.mu.Lock()
	s := r.standbys[number]
	delete(r.standbys, number)
	r.mu.Unlock()
	if s != nil {
		defer func() { _ = s.close() }() // only a failed promotion leaves anything to close
		select {
		case <-s.copied:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if follower := s.follower.Load(); follower != nil {
			return follower.Promote(ctx)
		}
	}
	options, err := r.storeOptions(number)
	if err != nil {
		return nil, err
	}
	return cairn.Open(ctx, options)
}

// heldStandbys yields the standbys in order, with no lock held.
func (r *Runner[S]) heldStandbys(yield func(int32, *standby) bool) {
	r.mu.Lock()
	standbys := maps.Clone(r.standbys)
	r.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(standbys)) {
		if !yield(number, standbys[number]) {
			return
		}
	}
}

func (r *Runner[S]) standbyHealth() error {
	failures := []error{r.rosterErr.Load()}
	for number, s := range r.heldStandbys {
		err := s.err.Load()
		if f := s.follower.Load(); f != nil {
			err = f.Health()
		}
		if err != nil && !errors.Is(err, cairn.ErrClosed) {
			failures = append(failures, fmt.Errorf("the follower of partition %d: %w", number, err))
		}
	}
	return errors.Join(failures...)
}

// Following returns the partitions of other workers that this one has a copy of, in order. See Options.Standbys.
func (r *Runner[S]) Following() (numbers []int32) {
	for number, s := range r.heldStandbys {
		if s.follower.Load() != nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Followers yields the followers of those partitions, named as by Stores. The runner promotes and closes them.
func (r *Runner[S]) Followers() iter.Seq2[string, *cairn.Follower] {
	return func(yield func(string, *cairn.Follower) bool) {
		for number, s := range r.heldStandbys {
			if f := s.follower.Load(); f != nil && !yield(r.options.Group+"/"+partitioned.Name(number), f) {
				return
			}
		}
	}
}

// Read is [cairn.Follower.Read] on a partition that this worker follows. For any other it gives a *NotAssignedError.
func (r *Runner[S]) Read(partition int32, read func(*cairn.View) error) error {
	r.mu.Lock()
	s := r.standbys[partition]
	r.mu.Unlock()
	if s == nil || s.follower.Load() == nil {
		return &NotAssignedError{partition}
	}
	return s.follower.Load().Read(read)
}
