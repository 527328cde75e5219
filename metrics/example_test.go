package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/metrics"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func ExampleCollector() {
	store, err := cairn.Open(context.Background(), cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	var collector metrics.Collector
	remove := collector.AddStore("orders", store)
	defer remove()
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "cairn_job_healthy") {
			fmt.Print(line)
		}
	}
	// Output: cairn_job_healthy{name="orders"} 1
}
