package kafka

import (
	"bytes"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/format/wire"
)

const (
	// maxSenders bounds what an announcement can make its reader allocate.
	maxSenders = 1 << 16
	// maxClockStep is as often as an idle store commits anyway, to keep how far time has moved.
	maxClockStep = 5 * time.Minute
)

// announcement is a record that gives the watermark of one partition of a re-keying group.
// It follows the records that it covers, in every partition of the topic.
type announcement struct {
	Partition  int32 `cbor:"1,keyasint"`
	Partitions int32 `cbor:"2,keyasint"`
	Watermark  int64 `cbor:"3,keyasint"`
	Idle       bool  `cbor:"4,keyasint,omitempty"`
}

var (
	announcementKey    = []byte("cairn.watermark")
	announcementFormat = wire.Format[announcement]{Magic: "CAIRNKWM", Version: 1}
)

// asAnnouncement reports false for a user's record, even one with the same key.
// The announcement of a later release is one, with an error.
func asAnnouncement(record *kgo.Record) (announcement, bool, error) {
	if !bytes.Equal(record.Key, announcementKey) {
		return announcement{}, false, nil
	}
	var a announcement
	err := announcementFormat.Decode(record.Value, &a)
	if errors.Is(err, cairn.ErrNewerFormat) {
		return a, true, err
	}
	return a, err == nil && 0 <= a.Partition && a.Partition < a.Partitions && a.Partitions <= maxSenders, nil
}

// announcer tells the readers of Options.RekeyTo a partition's watermark.
type announcer struct {
	topic string
	// receivers is the topic's number of partitions.
	receivers int32
	// present is what there is to say, and told what was last said.
	present, told announcement
	// idleFrom is the watermark at which the partition fell idle.
	idleFrom int64
	// maxStep, in milliseconds, is zero unless the clock moves the watermark.
	maxStep int64
}

// learn takes the partition's watermark. The clock would raise it for ever, at the cost of a checkpoint each
// time, so in silence it is passed on in steps that grow. That delays the readers, and makes nothing late.
func (a *announcer) learn(watermark int64, idle bool) {
	if last := a.present; !idle || !last.Idle || last.Watermark == noTime {
		a.idleFrom = watermark
	} else if watermark-last.Watermark < min((last.Watermark-a.idleFrom)/2, a.maxStep) {
		return
	}
	a.present.Watermark, a.present.Idle = watermark, idle
}

// owes reports whether the readers' knowledge is out of date. A nil announcer has no readers.
func (a *announcer) owes() bool { return a != nil && a.present != a.told }

// mustPrecede reports whether readers would not wait for this sender, if a record came without an announcement.
func (a *announcer) mustPrecede(record *kgo.Record) bool {
	return a != nil && record.Topic == a.topic && (a.told.Partitions == 0 || a.told.Idle && !a.present.Idle)
}

func (a *announcer) announce(send func(*kgo.Record) error) error {
	value, err := announcementFormat.Encode(&a.present)
	for receiver := int32(0); receiver < a.receivers && err == nil; receiver++ {
		err = send(&kgo.Record{Topic: a.topic, Partition: receiver, Key: announcementKey, Value: value})
	}
	a.told = a.present
	return err
}

// rekeyPartitioner is the user's, but sends an announcement to the partition that it names.
type rekeyPartitioner struct {
	kgo.Partitioner
	topic string
}

func (p rekeyPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic != p.topic {
		return p.Partitioner.ForTopic(topic)
	}
	return announcing{p.Partitioner.ForTopic(topic)}
}

// announcing has the optional methods of a partitioner too, or franz-go would not call the user's.
type announcing struct{ kgo.TopicPartitioner }

func (p announcing) PartitionByBackup(record *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	if _, is, _ := asAnnouncement(record); is {
		return int(record.Partition)
	}
	if byBackup, is := p.TopicPartitioner.(kgo.TopicBackupPartitioner); is {
		return byBackup.PartitionByBackup(record, n, backup)
	}
	return p.Partition(record, n)
}

func (p announcing) RequiresConsistency(record *kgo.Record) bool {
	return bytes.Equal(record.Key, announcementKey) || p.TopicPartitioner.RequiresConsistency(record)
}

func (p announcing) OnNewBatch() {
	if listener, is := p.TopicPartitioner.(kgo.TopicPartitionerOnNewBatch); is {
		listener.OnNewBatch()
	}
}
