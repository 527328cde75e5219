package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// Origin is one partition of a consumer group. Output is published under the
// transactional ID and the marker of the origin that made it, by whoever restores it.
type Origin struct {
	Group string `cbor:"1,keyasint"`
	// Topic and Partition are those of the offset whose metadata is the marker.
	Topic     string `cbor:"2,keyasint"`
	Partition int32  `cbor:"3,keyasint"`
}

// markerGroup is not the consumer group, whose own commits would overwrite a marker.
func (o Origin) markerGroup() string { return o.Group + ".cairn-output" }

func (o Origin) transactionalID() string { return fmt.Sprintf("%s-%d", o.markerGroup(), o.Partition) }

// protocol is how a cluster does transactions.
type protocol struct {
	versions *kversion.Versions
	// implicit says that it has the second part of KIP-890, where a write itself joins the transaction.
	implicit bool
}

// negotiate caps the versions of requests, so that franz-go and the requests that are sent past it use one protocol.
func negotiate(ctx context.Context, client *kgo.Client) (*protocol, error) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "cairn", "1"
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("ask for the brokers' features: %w", err)
	}
	p := &protocol{versions: kversion.Stable(), implicit: slices.ContainsFunc(response.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	})}
	if chosen, _ := client.OptValue(kgo.MaxVersions).(*kversion.Versions); chosen != nil {
		p.versions = new(kversion.Versions)
		chosen.EachMaxKeyVersion(p.versions.SetMaxKeyVersion)
	}
	lastExplicit := map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.TxnOffsetCommit: 4, kmsg.EndTxn: 4}
	for key, version := range lastExplicit {
		allowed, _ := p.versions.LookupMaxKeyVersion(key.Int16())
		p.implicit = p.implicit && allowed > version
	}
	if !p.implicit {
		for key, version := range lastExplicit {
			p.limit(key, version)
		}
	}
	// Later versions want a topic's ID in place of its name.
	p.limit(kmsg.TxnOffsetCommit, 5)
	p.limit(kmsg.OffsetFetch, 9)
	return p, nil
}

func (p *protocol) limit(key kmsg.Key, version int16) {
	if allowed, known := p.versions.LookupMaxKeyVersion(key.Int16()); known {
		p.versions.SetMaxKeyVersion(key.Int16(), min(allowed, version))
	}
}

// producer is one epoch of an origin's transactional ID. It is closed after any
// error: the next one aborts what it left open, and learns the outcome from the marker.
type producer struct {
	*kgo.Client
	origin   Origin
	implicit bool
	// marker is the stored one, for as long as nobody has fenced the producer.
	marker marker
}

// takeOver fences every other producer, which ends its transaction one way or the other. Only then can the marker be trusted.
func (p *producer) takeOver(ctx context.Context) error {
	if _, _, err := p.ProducerID(ctx); err != nil {
		return fmt.Errorf("take over transactional ID %q: %w", p.origin.transactionalID(), err)
	}
	return p.readMarker(ctx, true)
}

func (p *producer) readMarker(ctx context.Context, stable bool) error {
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group = p.origin.markerGroup()
	group.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: p.origin.Topic, Partitions: []int32{p.origin.Partition}}}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Groups, request.RequireStable = []kmsg.OffsetFetchRequestGroup{group}, stable
	var metadata string
	err := insist(ctx, func() error {
		response, err := request.RequestWith(ctx, p)
		if err != nil {
			return err
		}
		for _, group := range response.Groups {
			err = errors.Join(err, kerr.ErrorForCode(group.ErrorCode))
			for _, topic := range group.Topics {
				for _, partition := range topic.Partitions {
					if err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode)); partition.Metadata != nil {
						metadata = *partition.Metadata
					}
				}
			}
		}
		if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return err
	})
	if err == nil {
		p.marker, err = decodeMarker(metadata)
	}
	if err != nil {
		return fmt.Errorf("read the marker in group %q: %w", group.Group, err)
	}
	return nil
}

// commit ends the transaction, with next as the marker. franz-go ends only one that has
// records, so one without is ended behind its back, and the producer is then of no more use.
func (p *producer) commit(ctx context.Context, next marker, hasRecords bool) error {
	id, epoch, err := p.ProducerID(ctx)
	if err != nil {
		return err
	}
	if err := p.writeMarker(ctx, id, epoch, next); err != nil {
		return fmt.Errorf("write the marker in group %q: %w", p.origin.markerGroup(), err)
	}
	if hasRecords {
		err = p.EndTransaction(ctx, kgo.TryCommit)
	} else {
		request := kmsg.NewPtrEndTxnRequest()
		request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = p.origin.transactionalID(), id, epoch, true
		err = insist(ctx, func() error {
			response, err := request.RequestWith(ctx, p)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
	}
	if err != nil {
		return fmt.Errorf("end the transaction of %q: %w", p.origin.transactionalID(), err)
	}
	p.marker = next
	return nil
}

// writeMarker makes its own requests, which franz-go offers only to the members of a group.
func (p *producer) writeMarker(ctx context.Context, id int64, epoch int16, next marker) error {
	metadata, err := next.encode()
	if err == nil && !p.implicit {
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = p.origin.transactionalID(), id, epoch, p.origin.markerGroup()
		err = insist(ctx, func() error {
			response, err := add.RequestWith(ctx, p)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
	}
	if err != nil {
		return err
	}
	partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	partition.Partition, partition.Metadata = p.origin.Partition, &metadata
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Group = p.origin.transactionalID(), id, epoch, p.origin.markerGroup()
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.origin.Topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{partition}}}
	return insist(ctx, func() error {
		response, err := request.RequestWith(ctx, p)
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return errors.New("the answer does not name the partition")
		}
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
}

// insist repeats a request while a coordinator says that it is moving, or is still ending an earlier transaction.
func insist(ctx context.Context, request func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, MaxInterval: time.Second, Multiplier: 1.5, RandomizationFactor: 0.2}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := request()
		if err != nil && !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(30*time.Second))
	// To the sink, a permanent error would mean that no other producer need try.
	if permanent, is := errors.AsType[*backoff.PermanentError](err); is {
		return permanent.Err
	}
	return err
}
