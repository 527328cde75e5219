package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
)

// resume finds where each input goes on, and checks that its topic still has that
// offset. It returns the number of partitions of Options.RekeyTo.
func (s *session[S]) resume() (receivers int32, err error) {
	runner := s.tenure.runner
	if s.progress, err = loadProgress(s.store, runner.PartitionCount(), s.options.Topics); err != nil {
		return 0, err
	}
	if s.store.Info().Restored == nil && !s.options.Store.Start.Empty {
		err := s.tenure.persist(s.ctx, func() error {
			return s.options.checkNoProgress(s.ctx, s.client, func(partition int32) bool { return partition == s.number })
		})
		if err != nil {
			return 0, fmt.Errorf("open %s: %w", runner.root.Location(), err)
		}
	}
	for _, topic := range s.options.Topics {
		var lost *OffsetLostError
		err := s.tenure.persist(s.ctx, func() error {
			ids, err := runner.topicIDs(s.ctx, s.client)
			if err == nil {
				lost, err = s.progress.locate(s.ctx, s.client, topic, ids[topic], s.number)
			}
			return err
		})
		if err == nil && lost != nil {
			err = s.acceptLoss(lost)
		}
		if err != nil {
			return 0, err
		}
	}
	if s.options.RekeyTo != "" {
		err = s.tenure.persist(s.ctx, func() (err error) {
			receivers, _, err = describeTopics(s.ctx, s.client, []string{s.options.RekeyTo})
			return err
		})
	}
	return receivers, err
}

// checkNoProgress is for partitions that have no state. The group gets an offset
// only after a checkpoint has completed, so if it has one, that state is elsewhere.
func (o Options) checkNoProgress(ctx context.Context, client *kgo.Client, stateless func(partition int32) bool) error {
	committed, err := kadm.NewClient(client).FetchOffsets(ctx, o.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("fetch the offsets of group %q: %w", o.Group, err)
	}
	for _, at := range committed.Sorted() {
		if at.Err == nil && at.At > 0 && stateless(at.Partition) {
			return fmt.Errorf("%w, but group %q has reached offset %d of topic %q, partition %d; "+
				"if the location is the right one, set Store.Start.Empty to begin again from the earliest records",
				cairn.ErrNoState, o.Group, at.At, at.Topic, at.Partition)
		}
	}
	return nil
}

func (s *session[S]) acceptLoss(lost *OffsetLostError) error {
	if s.options.OnOffsetLost == nil {
		return lost
	}
	offset, err := s.options.OnOffsetLost(lost)
	if err != nil {
		return err
	}
	if offset < lost.Start || offset > lost.End {
		return fmt.Errorf("OnOffsetLost chose offset %d, which is not from %d to %d: %w", offset, lost.Start, lost.End, lost)
	}
	s.logger.Warn("records are lost, and OnOffsetLost has accepted that", "topic", lost.Topic, "needed", lost.Offset, "resuming", offset)
	s.progress.inputs[lost.Topic].seek(offset)
	return nil
}
