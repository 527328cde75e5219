package kafka

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

func defaultClientOptions() []kgo.Opt {
	// franz-go would give a topic up after a second, and brokers may take longer to hear of one. These tries take 17.
	return []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MaxBufferedBytes(8 << 20), kgo.UnknownTopicRetries(10)}
}

// newClient layers the runner's defaults, the user's options, and what the caller must have.
func (o Options) newClient(required ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat(defaultClientOptions(), o.Client, []kgo.Opt{kgo.SeedBrokers(o.Brokers...)}, required)...)
	if err != nil {
		return nil, fmt.Errorf("make a Kafka client: %w", err)
	}
	return client, nil
}

// newLastingClient is for after the brokers have answered once. From then on a
// hang-up means that one is restarting, and not that TLS or SASL is set up wrongly.
func (o Options) newLastingClient(required ...kgo.Opt) (*kgo.Client, error) {
	return o.newClient(append(required, kgo.AlwaysRetryEOF())...)
}

// checkClient refuses options that would consume behind the runner's back, or lose what it emits.
func (o Options) checkClient(client *kgo.Client) error {
	topics, _ := client.OptValue(kgo.ConsumeTopics).([]string)
	partitions, _ := client.OptValue(kgo.ConsumePartitions).(map[string]map[int32]kgo.Offset)
	switch {
	case len(topics)+len(partitions) > 0 || client.OptValue(kgo.ConsumeRegex) == true ||
		client.OptValue(kgo.ConsumerGroup) != "" || client.OptValue(kgo.ShareGroup) != "":
		return errors.New("the client options say what to consume; use Options.Topics and Options.Group")
	case client.OptValue(kgo.BlockRebalanceOnPoll) == true:
		return errors.New("the client options have BlockRebalanceOnPoll, which would keep the worker from rejoining or leaving its group")
	case client.OptValue(kgo.TransactionalID) != "" || client.OptValue(kgo.ManualFlushing) == true:
		return errors.New("the client options ask for transactions or manual flushing, which are the runner's to do")
	case client.OptValue(kgo.RequiredAcks) != kgo.AllISRAcks():
		return errors.New("the client options lower RequiredAcks, so a change of leader could lose emitted records that a checkpoint counts as delivered")
	case !o.AtLeastOnce && (client.OptValue(kgo.DisableIdempotentWrite) == true || client.OptValue(kgo.AllowIdempotentProduceCancellation) == true):
		return errors.New("the client options weaken idempotent writes, which exactly-once output needs; drop them, or set Options.AtLeastOnce")
	}
	return nil
}
