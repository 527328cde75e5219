package kafka

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// rebalance plays cooperative rounds, in which a partition that moves has no owner for one, until nothing moves.
func rebalance(t *testing.T, group roster, following map[string][]int32, partitions int32) {
	t.Helper()
	released := roster{}
	for range 3 {
		workers, byID := []*bidder{}, map[string]*bidder{}
		for _, id := range slices.Sorted(maps.Keys(group)) {
			byID[id] = &bidder{offer: offer{Following: following[id], Released: released[id]}, owned: group[id]}
			workers = append(workers, byID[id])
		}
		deal(workers, partitions)
		moving := map[int32]bool{}
		for id, w := range byID {
			released[id] = slices.DeleteFunc(slices.Clone(w.owned), func(p int32) bool { return slices.Contains(w.dealt, p) })
			for _, partition := range released[id] {
				moving[partition] = true
			}
		}
		for id, w := range byID {
			group[id] = slices.DeleteFunc(slices.Clone(w.dealt), func(p int32) bool { return moving[p] })
		}
		if len(moving) == 0 {
			if spread := len(slices.MaxFunc(workers, byLoad).dealt) - len(slices.MinFunc(workers, byLoad).dealt); spread > 1 || !group.isSettled(partitions) {
				t.Fatalf("%d partitions are dealt as %v", partitions, group)
			}
			return
		}
	}
	t.Fatalf("the group has not come to rest: %v", group)
}

func TestRebalancesEndEvenlyWithOrphansAtTheirFollowers(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		partitions, standbys, group := 1+random.Int32N(40), 1+random.IntN(2), roster{"first": nil}
		rebalance(t, group, nil, partitions)
		for step := range 12 {
			following, followers := map[string][]int32{}, map[int32]int{}
			for id := range group {
				following[id] = group.followedBy(id, standbys)
				for _, partition := range following[id] {
					followers[partition]++
				}
			}
			for partition := range partitions {
				if followers[partition] != min(standbys, len(group)-1) {
					t.Fatalf("seed %d: partition %d has %d followers among %d workers", seed, partition, followers[partition], len(group))
				}
			}
			var orphans []int32
			if len(group) > 1 && random.IntN(5) < 2 {
				leaver := slices.Sorted(maps.Keys(group))[random.IntN(len(group))]
				orphans = group[leaver]
				delete(group, leaver)
			} else {
				group[fmt.Sprint(seed, "/", step)] = nil
			}
			rebalance(t, group, following, partitions)
			for id, owned := range group {
				for _, partition := range owned {
					if slices.Contains(orphans, partition) && !slices.Contains(following[id], partition) {
						t.Fatalf("seed %d: partition %d went to a worker that does not follow it", seed, partition)
					}
				}
			}
		}
	}
}

func FuzzOffers(f *testing.F) {
	f.Add([]byte(`{"following":[0,1,-7,99]}`), []byte(`{"following":[1,1],"released":[0,4]}`), uint8(5))
	f.Fuzz(func(t *testing.T, a, b []byte, partitions uint8) {
		var members []kmsg.JoinGroupResponseMember
		for i, offer := range [][]byte{a, b, nil} {
			meta := kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"in"}, UserData: offer}
			members = append(members, kmsg.JoinGroupResponseMember{MemberID: fmt.Sprint(i), ProtocolMetadata: meta.AppendTo(nil)})
		}
		balancer := &standbyBalancer{topic: "in"}
		group, err := kgo.NewConsumerBalancer(balancer, members)
		if err != nil {
			t.Fatal(err)
		}
		dealt := roster{}
		for _, member := range balancer.Balance(group, map[string]int32{"in": int32(partitions)}).IntoSyncAssignment() {
			assigned, err := kgo.ParseConsumerSyncAssignment(member.MemberAssignment)
			if dealt[member.MemberID] = assigned["in"]; err != nil || len(assigned["in"]) > (int(partitions)+2)/3 {
				t.Errorf("of %d partitions a worker has %v: %v", partitions, assigned, err)
			}
		}
		if !dealt.isSettled(int32(partitions)) {
			t.Errorf("%d partitions are dealt as %v", partitions, dealt)
		}
	})
}
