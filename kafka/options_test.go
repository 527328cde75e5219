package kafka_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/storage"
)

func TestBadSetUpIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	client := func(option kgo.Opt) func(*rig) {
		return func(r *rig) { r.options.Client = append(r.options.Client, option) }
	}
	for cause, spoil := range map[string]func(*rig){
		"Brokers":           func(r *rig) { r.options.Brokers = nil },
		"Group":             func(r *rig) { r.options.Group = "" },
		"Topics":            func(r *rig) { r.options.Topics = nil },
		"named twice":       func(r *rig) { r.options.Topics = append(r.topics, r.topics...) },
		`topic "absent"`:    func(r *rig) { r.options.Topics = []string{"absent"} },
		"exactly one":       func(r *rig) { r.options.Store.Storage = nil },
		"checkpoint ID":     func(r *rig) { r.options.Store.Start.Checkpoint = new(cairn.CheckpointID) },
		"negative setting":  func(r *rig) { r.options.Store.Checkpoints.Retain = -1 },
		"is negative":       func(r *rig) { r.options.Lateness = -1 },
		"Open and Record":   func(r *rig) { r.handler.Record = nil },
		"Options.EventTime": func(r *rig) { r.handler.EventTimers = func(context.Context, *tally, int64) error { return nil } },
		"what to consume":   client(kgo.ConsumeTopics("other")),
		"BlockRebalance":    client(kgo.BlockRebalanceOnPoll()),
		"transactions":      client(kgo.TransactionalID("id")),
		"RequiredAcks": func(r *rig) {
			r.options.AtLeastOnce = true
			r.options.Client = append(r.options.Client, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
		},
		"idempotent writes": client(kgo.DisableIdempotentWrite()),
		"would never move":  func(r *rig) { r.options.FollowClock = true },
		"both an input":     func(r *rig) { r.options.RekeyTo = r.topics[0] },
		`topic "nowhere"`:   func(r *rig) { r.options.RekeyTo = "nowhere" },
		"injected fault":    func(r *rig) { r.storage.Fail(faultstore.Create, "") },
		"partitions": func(r *rig) {
			check(r.t, r.storage.Create(r.t.Context(), "partitions", strings.NewReader("junk"), 4))
		},
		io.ErrClosedPipe.Error(): func(r *rig) {
			r.handler.Open = func(context.Context, *kafka.Partition) (*tally, error) { return nil, io.ErrClosedPipe }
		},
		"not a complete savepoint": func(r *rig) { r.options.Store.Start.Savepoint = storage.NewMemory() },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, 1, 1)
			spoil(r)
			_, err := kafka.New(r.options, r.handler)
			if err == nil {
				err = r.start().result()
			}
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v", err)
			}
		})
	}
}
