package kafka

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxResultSize leaves room for other results in a sink's batch.
	maxResultSize = 16 << 20
	// describeTimeout is how long the first Emit to a topic may wait to learn its limit.
	describeTimeout = 2 * time.Second
)

// sizeLimits knows how large a batch each topic takes.
type sizeLimits struct {
	// ofClient is the limit that the client options set.
	ofClient func(topic string) int32
	// known maps a topic to its limit, for the producers' goroutines. own is the partition's copy.
	known sync.Map
	own   map[string]int
	// lastTopic is that of the last call of of, and lastLimit its answer.
	lastTopic string
	lastLimit int
}

func newSizeLimits(client *kgo.Client) *sizeLimits {
	ofTopic, _ := client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	buffered, _ := client.OptValue(kgo.MaxBufferedBytes).(int64)
	if buffered <= 0 || buffered > maxResultSize {
		buffered = maxResultSize
	}
	return &sizeLimits{own: map[string]int{}, ofClient: func(topic string) int32 { return min(ofTopic(topic), int32(buffered)) }}
}

// forBatch is for kgo.ProducerBatchMaxBytesFn. Any goroutine may call it.
func (l *sizeLimits) forBatch(topic string) int32 {
	if limit, known := l.known.Load(topic); known {
		return limit.(int32)
	}
	return l.ofClient(topic)
}

// of returns the limit of a topic, which has a name. It is for the partition's goroutine.
func (l *sizeLimits) of(ctx context.Context, client *kgo.Client, topic string) int {
	if topic != l.lastTopic {
		l.lastTopic, l.lastLimit = topic, l.learn(ctx, client, topic)
	}
	return l.lastLimit
}

// learn asks for a topic's limit once. If the brokers do not tell, a record that is over it fails only when it is sent.
func (l *sizeLimits) learn(ctx context.Context, client *kgo.Client, topic string) int {
	if limit, asked := l.own[topic]; asked {
		return limit
	}
	limit := l.ofClient(topic)
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	const setting = "max.message.bytes"
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{setting}}}
	if response, err := request.RequestWith(ctx, client); err == nil && len(response.Resources) == 1 {
		for _, config := range response.Resources[0].Configs {
			if config.Name != setting || config.Value == nil {
				continue
			}
			if ofTopic, err := strconv.ParseInt(*config.Value, 10, 32); err == nil {
				limit = min(limit, int32(ofTopic))
			}
		}
	}
	l.known.Store(topic, limit)
	l.own[topic] = int(limit)
	return int(limit)
}
