package sink

import (
	"context"
	"fmt"
	"sync"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/ref"
)

// Request is a committer's question to a writer. It may be lost, late or repeated.
type Request struct{ letter letter[twophase.Request] }

// Report is a writer's answer: its results that a completed checkpoint includes.
type Report struct{ letter letter[twophase.Report] }

// address keeps a message that has strayed from being taken by another sink.
type address struct {
	Lineage ref.Lineage `cbor:"1,keyasint"`
	Sink    string      `cbor:"2,keyasint"`
}

type letter[T any] struct {
	To   address `cbor:"1,keyasint"`
	Body T       `cbor:"2,keyasint"`
}

var (
	requestFormat = wire.Format[letter[twophase.Request]]{Magic: "CAIRNSRQ", Version: 1}
	reportFormat  = wire.Format[letter[twophase.Report]]{Magic: "CAIRNSRP", Version: 1}
)

// MarshalBinary encodes the message with a version and a checksum.
func (r Request) MarshalBinary() ([]byte, error) { return requestFormat.Encode(&r.letter) }

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (r *Request) UnmarshalBinary(data []byte) error { return requestFormat.Decode(data, &r.letter) }

// MarshalBinary encodes the message with a version and a checksum.
func (r Report) MarshalBinary() ([]byte, error) { return reportFormat.Encode(&r.letter) }

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (r *Report) UnmarshalBinary(data []byte) error { return reportFormat.Decode(data, &r.letter) }

// AskFunc carries a request to [Writer.Answer] on the task with the given index,
// and the report back. Several goroutines call it at once. It must return when ctx ends.
type AskFunc func(ctx context.Context, writer int, request Request) (Report, error)

// Local connects a committer to writers in its own process. The zero value is
// ready, and any goroutine may call it.
type Local struct {
	mu      sync.Mutex
	answers map[int]func(Request) (Report, error)
	served  broadcast
}

// Serve makes answer, a writer's Answer method, the one for a task's index. Call it again after a failover.
func (l *Local) Serve(writer int, answer func(Request) (Report, error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answers == nil {
		l.answers = map[int]func(Request) (Report, error){}
	}
	l.answers[writer] = answer
	l.served.raise()
}

// Ask is an [AskFunc]. It waits for a writer that is not being served yet.
func (l *Local) Ask(ctx context.Context, writer int, request Request) (Report, error) {
	for {
		l.mu.Lock()
		answer, served := l.answers[writer], l.served.next()
		l.mu.Unlock()
		if answer != nil {
			return answer(request)
		}
		select {
		case <-served:
		case <-ctx.Done():
			return Report{}, fmt.Errorf("it is not being served: %w", ctx.Err())
		}
	}
}

// broadcast wakes everyone who waits for a change. Its user's mutex guards it.
type broadcast struct{ waiting chan struct{} }

// next returns a channel that the next raise closes.
func (b *broadcast) next() <-chan struct{} {
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) raise() {
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}
