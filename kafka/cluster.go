package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cairn-state/cairn"
)

// These stand in for a time in a request for offsets.
const (
	logEnd   int64 = -1
	logStart int64 = -2
)

// readCommitted is the isolation level at which a topic ends at its first open transaction.
const readCommitted int8 = 1

// topicID tells a topic from an earlier one of its name. Brokers before 2.8 give zero.
type topicID = [16]byte

// describeTopics returns the topics' common number of partitions. It bypasses the client's cache.
func describeTopics(ctx context.Context, client *kgo.Client, topics []string) (partitions int32, ids map[string]topicID, err error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, nil, fmt.Errorf("describe the topics: %w", err)
	}
	ids = map[string]topicID{}
	for i, topic := range topics {
		at := slices.IndexFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic != nil && *t.Topic == topic })
		if at < 0 {
			return 0, nil, fmt.Errorf("topic %q: %w", topic, kerr.UnknownTopicOrPartition)
		}
		found := response.Topics[at]
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return 0, nil, fmt.Errorf("topic %q: %w", topic, err)
		}
		count := int32(len(found.Partitions))
		if i > 0 && count != partitions {
			return 0, nil, fmt.Errorf("%w: topic %q has %d, and topic %q has %d", ErrPartitionCount, topics[0], partitions, topic, count)
		}
		partitions, ids[topic] = count, found.TopicID
	}
	return partitions, ids, nil
}

// awaitTopics returns the topics' number of partitions. A broker may hear of a new topic a little after its creator.
func awaitTopics(ctx context.Context, client *kgo.Client, topics []string) (int32, error) {
	return backoff.Retry(ctx, func() (int32, error) {
		partitions, _, err := describeTopics(ctx, client, topics)
		if err != nil && !kerr.IsRetriable(err) {
			err = backoff.Permanent(err)
		}
		return partitions, err
	}, backoff.WithBackOff(newBackOff()), backoff.WithMaxElapsedTime(3*time.Second))
}

// listOffset returns logStart or logEnd of one partition.
func listOffset(ctx context.Context, client *kgo.Client, topic string, partition int32, which int64, isolation int8) (int64, error) {
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.Timestamp = partition, which
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	response, err := request.RequestWith(ctx, client)
	if err == nil && (len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1) {
		err = kerr.UnknownTopicOrPartition
	}
	if err == nil {
		answer := response.Topics[0].Partitions[0]
		if err = kerr.ErrorForCode(answer.ErrorCode); err == nil {
			return answer.Offset, nil
		}
	}
	return 0, fmt.Errorf("list the offsets of topic %q: %w", topic, err)
}

// readable returns the offsets that a reader whose last record was of the given leader epoch can go
// on from. A negative epoch is unknown. behind says that the broker has not heard of that epoch.
func readable(ctx context.Context, client *kgo.Client, topic string, partition, epoch int32) (start, end int64, behind bool, err error) {
	if start, err = listOffset(ctx, client, topic, partition, logStart, 0); err != nil {
		return 0, 0, false, err
	}
	if end, err = listOffset(ctx, client, topic, partition, logEnd, 0); err != nil || epoch < 0 {
		return start, end, false, err
	}
	var request kadm.OffsetForLeaderEpochRequest
	request.Add(topic, partition, epoch)
	answers, err := kadm.NewClient(client).OffsetForLeaderEpoch(ctx, request)
	answer, answered := answers[topic][partition]
	if err = errors.Join(err, answer.Err); err != nil {
		return 0, 0, false, fmt.Errorf("find the end of epoch %d of topic %q: %w", epoch, topic, err)
	}
	if answered && answer.EndOffset >= 0 {
		end = min(end, answer.EndOffset)
	}
	return start, end, answered && answer.EndOffset < 0, nil
}

// gapEnd returns the first offset from the given one that may hold a record for a reader.
func gapEnd(ctx context.Context, client *kgo.Client, topic string, partition int32, from int64, isolation int8) (int64, error) {
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	if err != nil {
		return 0, err
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, from, 64<<10
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = isolation
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	response, err := request.RequestWith(ctx, client.Broker(int(topics[topic].Partitions[partition].Leader)))
	if err != nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return from, err
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: from, Topic: topic, Partition: partition}
	if isolation == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		next = fetched.Records[0].Offset
	}
	return next, fetched.Err
}

// checkMember asks the coordinator whether the client is in the group. A process that
// was paused cannot tell by itself: until its next heartbeat it believes that it is.
//
// One member with the protocol of KIP-848 converts a group, and the last one to leave converts it
// back. Each kind of group answers only its own request, whatever protocol this member speaks.
func checkMember(ctx context.Context, client *kgo.Client, group string) error {
	id, _ := client.GroupMetadata()
	admin := kadm.NewClient(client)
	groups, err := admin.DescribeGroups(ctx, group)
	if err = errors.Join(err, groups[group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("describe group %q: %w", group, err)
	}
	if slices.ContainsFunc(groups[group].Members, func(m kadm.DescribedGroupMember) bool { return m.MemberID == id }) {
		return nil
	}
	// A broker that is too old for this request has no such group.
	if converted, err := admin.DescribeConsumerGroups(ctx, group); err == nil &&
		slices.ContainsFunc(converted[group].Members, func(m kadm.ConsumerGroupMember) bool { return m.MemberID == id }) {
		return nil
	}
	return errNotMember
}

// refused reports whether err is an answer that asking again will not change. A broker
// gives UNKNOWN_SERVER_ERROR for any exception that has no code, so that is not one.
func refused(err error) bool {
	_, unauthorized := errors.AsType[*kadm.AuthError](err)
	answer, answered := errors.AsType[*kerr.Error](err)
	return unauthorized || answered && !answer.Retriable && answer != kerr.UnknownServerError ||
		errors.Is(err, ErrPartitionCount) || errors.Is(err, cairn.ErrNoState)
}

// mayRejoin reports whether err only says that a membership is out of date.
func mayRejoin(err error) bool {
	answer, _ := errors.AsType[*kerr.Error](err)
	return slices.Contains([]*kerr.Error{
		kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress,
		kerr.FencedMemberEpoch, kerr.StaleMemberEpoch, kerr.UnreleasedInstanceID,
	}, answer)
}
