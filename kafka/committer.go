package kafka

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
)

const commitTimeout = 10 * time.Second

// committer tells the group the offsets of completed checkpoints, so that lag can be
// monitored. Nothing reads them back, so a failure only waits for the next checkpoint.
type committer struct {
	group     *kgo.Client
	partition int32
	logger    *slog.Logger
	wake      mailbox.Signal

	mu      sync.Mutex
	cuts    []cutOffsets
	durable offsets

	// committing keeps commits in order, and guards committed.
	committing sync.Mutex
	committed  offsets
}

type cutOffsets struct {
	id      cairn.CheckpointID
	offsets offsets
}

func newCommitter(group *kgo.Client, partition int32, logger *slog.Logger) *committer {
	return &committer{group: group, partition: partition, logger: logger, wake: mailbox.NewSignal()}
}

func (c *committer) expect(id cairn.CheckpointID, at offsets) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts = append(c.cuts, cutOffsets{id, at})
}

func (c *committer) completed(id cairn.CheckpointID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.cuts) > 0 && c.cuts[0].id <= id {
		c.durable, c.cuts = c.cuts[0].offsets, c.cuts[1:]
	}
	c.wake.Raise()
}

func (c *committer) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
			c.commit(ctx)
		}
	}
}

func (c *committer) commit(ctx context.Context) {
	c.committing.Lock()
	defer c.committing.Unlock()
	c.mu.Lock()
	durable := c.durable
	c.mu.Unlock()
	if ctx.Err() != nil || maps.Equal(durable, c.committed) {
		return
	}
	byTopic := map[string]map[int32]kgo.EpochOffset{}
	for topic, at := range durable {
		byTopic[topic] = map[int32]kgo.EpochOffset{c.partition: at}
	}
	limited, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	var failure error
	c.group.CommitOffsetsSync(limited, byTopic, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if failure = err; err != nil {
			return
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				failure = cmp.Or(failure, kerr.ErrorForCode(partition.ErrorCode))
			}
		}
	})
	if failure == nil {
		c.committed = durable
	} else if ctx.Err() == nil {
		c.logger.Warn("the group's offsets were not updated; the checkpoint is not affected", "error", failure)
	}
}
