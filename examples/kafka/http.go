package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/metrics"
)

const requestTimeout = 10 * time.Second

// listen takes the address now, and returns a function that serves until its context ends.
func (w *worker) listen(ctx context.Context) (serve func(context.Context) error, err error) {
	var collector metrics.Collector
	collector.AddStores(w.runner.Stores())
	collector.AddStores(w.daily.Stores())
	collector.AddFollowers(w.runner.Followers())
	collector.AddFollowers(w.daily.Followers())
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /health", page(func(http.ResponseWriter, *http.Request) error {
		return errors.Join(w.runner.Health(), w.daily.Health())
	}))
	mux.Handle("GET /aircraft", page(w.serveTable))
	mux.Handle("GET /aircraft/{tail}", page(w.serveAircraft))

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.flags.http)
	if err != nil {
		return nil, fmt.Errorf("-http: %w", err)
	}
	w.progress.Printf("serving http://%s/aircraft, /aircraft/TAILNUM, /health and /metrics", listener.Addr())
	server := &http.Server{Handler: http.TimeoutHandler(mux, requestTimeout, "the partition is busy"), ReadHeaderTimeout: requestTimeout}
	return func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}, nil
}

// page turns an error into a status, with its text as plain text.
func page(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set("X-Content-Type-Options", "nosniff")
		err := serve(response, request)
		if _, elsewhere := errors.AsType[*kafka.NotAssignedError](err); elsewhere {
			http.Error(response, err.Error(), http.StatusMisdirectedRequest)
		} else if err != nil {
			http.Error(response, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

func (w *worker) serveTable(response http.ResponseWriter, request *http.Request) error {
	table, err := w.table(request.Context())
	if err != nil {
		return err
	}
	response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	return table.WriteCSV(response)
}

func (w *worker) serveAircraft(response http.ResponseWriter, request *http.Request) error {
	tail, partitions := request.PathValue("tail"), w.runner.PartitionCount()
	if partitions == 0 {
		return errors.New("the worker is starting")
	}
	partition := int32(byKey.ForTopic(w.flags.topic).Partition(&kgo.Record{Key: []byte(tail)}, int(partitions)))

	var sum fleet.Totals
	var found bool
	lookUp := func(s shard) (err error) {
		sum, found, err = s.aircraft.Get(tail)
		return err
	}
	// A follower answers as of a checkpoint, and holds nobody up. The owner has the latest.
	err := w.runner.Read(partition, func(view *cairn.View) error {
		response.Header().Set("Cairn-Checkpoint", fmt.Sprint(view.Checkpoint))
		s, err := declare(view)
		if err != nil {
			return err
		}
		return lookUp(s)
	})
	if _, notFollowed := errors.AsType[*kafka.NotAssignedError](err); notFollowed {
		err = w.runner.Do(request.Context(), partition, lookUp)
	}
	if err != nil {
		return err
	}
	if !found {
		http.Error(response, fmt.Sprintf("no flight of %q so far", tail), http.StatusNotFound)
		return nil
	}
	response.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(response).Encode(sum)
}
