package main

import (
	"context"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

// route is the key: an origin and a destination.
type route = codec.Pair[string, string]

var routeCodec = codec.PairOf(codec.String, codec.String)

func routeOf(flight *flightdata.Flight) route {
	return route{First: flight.Origin, Second: flight.Dest}
}

// message goes from a source to a window task. One of the fields after from is set.
type message struct {
	from int

	flight *flightdata.Flight
	// watermark promises that the source has no more flights up to that time.
	watermark *int64
	barrier   *barrier
	end       bool
}

// barrier parts the flights before a cut from those after it.
type barrier struct {
	trigger cairn.Trigger
	// resume takes one value from each window task, without blocking. Until it has them all, the source sends nothing.
	resume chan<- struct{}
}

// exchange connects every source to every window task. Each source's messages stay in order.
type exchange struct {
	router  *state.Router[route]
	inboxes []chan message
}

func newExchange(keyGroups, parallelism int) (*exchange, error) {
	router, err := state.NewRouter(routeCodec, keyGroups, parallelism)
	inboxes := make([]chan message, parallelism)
	for i := range inboxes {
		inboxes[i] = make(chan message, 256)
	}
	return &exchange{router: router, inboxes: inboxes}, err
}

// sender is one source's end of the exchange.
type sender struct {
	*exchange
	from int
}

func (e *exchange) sender(from int) sender { return sender{e, from} }

func (s sender) send(ctx context.Context, to int, m message) error {
	m.from = s.from
	select {
	case s.inboxes[to] <- m:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s sender) sendFlight(ctx context.Context, flight *flightdata.Flight) error {
	owner, err := s.router.Task(routeOf(flight))
	if err != nil {
		return err
	}
	return s.send(ctx, owner, message{flight: flight})
}

func (s sender) broadcast(ctx context.Context, m message) error {
	for to := range s.inboxes {
		if err := s.send(ctx, to, m); err != nil {
			return err
		}
	}
	return nil
}

// sendBarrier returns once every window task has aligned the barrier.
func (s sender) sendBarrier(ctx context.Context, trigger cairn.Trigger) error {
	resume := make(chan struct{}, len(s.inboxes))
	if err := s.broadcast(ctx, message{barrier: &barrier{trigger, resume}}); err != nil {
		return err
	}
	for range s.inboxes {
		select {
		case <-resume:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
