package kafka

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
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
