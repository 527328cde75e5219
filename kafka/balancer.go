package kafka

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// standbyBalancer is a cooperative, sticky balancer that gives the partitions
// of a worker that has gone to workers that follow them. It deals one topic.
type standbyBalancer struct {
	topic string
	// following returns the partitions that this worker has a copy of.
	following func() []int32

	mu sync.Mutex
	// released is what the latest assignment took away.
	assigned, released []int32
}

// offer is what a worker tells the group's leader besides the partitions that it owns.
type offer struct {
	Following []int32 `json:"following,omitempty"`
	Released  []int32 `json:"released,omitempty"`
}

func (*standbyBalancer) ProtocolName() string { return "cairn-standby" }

func (*standbyBalancer) IsCooperative() bool { return true }

func (b *standbyBalancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	meta := kmsg.NewConsumerMemberMetadata()
	meta.Version, meta.Topics, meta.Generation = 3, topics, generation
	meta.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: b.topic, Partitions: owned[b.topic]}}
	following := b.following()
	b.mu.Lock()
	defer b.mu.Unlock()
	meta.UserData, _ = json.Marshal(offer{Following: following, Released: b.released}) // numbers always encode
	return meta.AppendTo(nil)
}

func (b *standbyBalancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	assigned, err := kgo.ParseConsumerSyncAssignment(assignment)
	b.mu.Lock()
	defer b.mu.Unlock()
	now := slices.Clone(assigned[b.topic])
	b.assigned, b.released = now, slices.DeleteFunc(b.assigned, func(p int32) bool { return slices.Contains(now, p) })
	return assigned, err
}

func (b *standbyBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, err := kgo.NewConsumerBalancer(b, members)
	return balancer, balancer.MemberTopics(), err
}

func (b *standbyBalancer) Balance(group *kgo.ConsumerBalancer, partitions map[string]int32) kgo.IntoSyncAssignment {
	var workers []*bidder
	group.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
		if !slices.Contains(meta.Topics, b.topic) {
			return
		}
		w := &bidder{member: member, generation: meta.Generation}
		_ = json.Unmarshal(meta.UserData, &w.offer) // without it, the worker is only not preferred
		for _, owned := range meta.OwnedPartitions {
			if owned.Topic == b.topic {
				w.owned = owned.Partitions
			}
		}
		workers = append(workers, w)
	})
	deal(workers, partitions[b.topic])
	plan := group.NewPlan()
	for _, w := range workers {
		plan.AddPartitions(w.member, b.topic, w.dealt)
	}
	plan.AdjustCooperative(group)
	return plan
}

// bidder is one worker in a rebalance.
type bidder struct {
	offer
	member       *kmsg.JoinGroupResponseMember
	generation   int32
	owned, dealt []int32
}

func (w *bidder) follows(partition int32) bool { return slices.Contains(w.Following, partition) }

func byLoad(a, b *bidder) int { return cmp.Compare(len(a.dealt), len(b.dealt)) }

// deal gives each partition to one worker, and each worker as many as any other, give or take one.
func deal(workers []*bidder, partitions int32) {
	if len(workers) == 0 {
		return
	}
	// Of two claims, that of the later generation stands.
	slices.SortStableFunc(workers, func(a, b *bidder) int { return cmp.Compare(b.generation, a.generation) })
	taken, released := map[int32]bool{}, map[int32]bool{}
	give := func(w *bidder, partition int32) { w.dealt, taken[partition] = append(w.dealt, partition), true }
	for _, w := range workers {
		for _, partition := range w.owned {
			if 0 <= partition && partition < partitions && !taken[partition] {
				give(w, partition)
			}
		}
		for _, partition := range w.Released {
			released[partition] = true
		}
	}

	// A partition that was released to even the load must not go to a busy follower, or that would never end.
	inherited := map[int32]bool{}
	for partition := range partitions {
		followers := slices.DeleteFunc(slices.Clone(workers), func(w *bidder) bool { return !w.follows(partition) })
		if !taken[partition] && !released[partition] && len(followers) > 0 {
			give(slices.MinFunc(followers, byLoad), partition)
			inherited[partition] = true
		}
	}
	for partition := range partitions {
		if !taken[partition] {
			give(slices.MinFunc(workers, func(a, b *bidder) int {
				return cmp.Or(byLoad(a, b), trueFirst(a.follows(partition), b.follows(partition)))
			}), partition)
		}
	}

	for {
		from, to := slices.MaxFunc(workers, byLoad), slices.MinFunc(workers, byLoad)
		if len(from.dealt)-len(to.dealt) <= 1 {
			return
		}
		moved := slices.MinFunc(from.dealt, func(a, b int32) int {
			return cmp.Or(trueFirst(to.follows(a), to.follows(b)), trueFirst(!inherited[a], !inherited[b]))
		})
		from.dealt = slices.DeleteFunc(from.dealt, func(p int32) bool { return p == moved })
		to.dealt = append(to.dealt, moved)
	}
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
