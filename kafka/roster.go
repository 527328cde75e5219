package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"
)

// roster has the partitions of each member of a group, by the member's ID.
type roster map[string][]int32

// describeGroup asks the coordinator, so it works with any balancer. The group is dealt only one topic.
func describeGroup(ctx context.Context, client *kgo.Client, group string) (roster, error) {
	admin, members := kadm.NewClient(client), roster{}
	// Whatever this member speaks, another may have converted the group, or the brokers may be too old for that.
	if described, err := admin.DescribeConsumerGroups(ctx, group); cmp.Or(err, described.Error()) == nil {
		for _, member := range described[group].Members {
			members[member.MemberID] = nil
			member.Assignment.Each(func(_ string, partition int32) {
				members[member.MemberID] = append(members[member.MemberID], partition)
			})
		}
		return members, nil
	}
	described, err := admin.DescribeGroups(ctx, group)
	if err = cmp.Or(err, described.Error()); err != nil {
		return nil, fmt.Errorf("describe group %q: %w", group, err)
	}
	for _, member := range described[group].Members {
		members[member.MemberID] = nil
		if assigned, ok := member.Assigned.AsConsumer(); ok {
			for _, t := range assigned.Topics {
				members[member.MemberID] = append(members[member.MemberID], t.Partitions...)
			}
		}
	}
	return members, nil
}

// isSettled reports whether every partition has one owner, which is not so during a rebalance.
func (r roster) isSettled(partitions int32) bool {
	owned := slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(r))...)))
	return len(owned) == int(partitions) && len(slices.Compact(owned)) == int(partitions)
}

// followedBy returns the partitions that a member is to follow. All members come to the same answers.
// A hash keeps most choices as they are when the group changes. A limit spreads each owner's
// partitions over the others, so that the load is even when they take over.
func (r roster) followedBy(member string, standbys int) (followed []int32) {
	for owner, owned := range r {
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(id string) bool { return id == owner })
		each, load := min(standbys, len(others)), map[string]int{}
		hasRoom := func(id string) bool { return load[id]*len(others) < len(owned)*each }
		for _, partition := range slices.Sorted(slices.Values(owned)) {
			rank := func(id string) uint64 { return xxh3.HashStringSeed(id, uint64(partition)) }
			slices.SortFunc(others, func(a, b string) int { return cmp.Or(trueFirst(hasRoom(a), hasRoom(b)), cmp.Compare(rank(a), rank(b))) })
			for _, id := range others[:each] {
				if load[id]++; id == member {
					followed = append(followed, partition)
				}
			}
		}
	}
	return followed
}
