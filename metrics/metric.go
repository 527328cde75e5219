package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// metric is one metric of a V.
type metric[V any] struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// read calls sample for each series, with the value of the metric's own label if it has one.
	read func(view V, sample sampleFunc)
}

type sampleFunc func(value float64, label ...string)

// family is the labels that the metrics of a V share.
type family[V any] []string

func (f family[V]) several(kind prometheus.ValueType, name, help string, read func(V, sampleFunc), label ...string) metric[V] {
	return metric[V]{prometheus.NewDesc(name, help, slices.Concat(f, label), nil), kind, read}
}

func (f family[V]) gauge(name, help string, value func(V) float64) metric[V] {
	return f.several(prometheus.GaugeValue, name, help, func(view V, sample sampleFunc) { sample(value(view)) })
}

func (f family[V]) counter(name, help string, value func(V) float64) metric[V] {
	m := f.gauge(name, help, value)
	m.kind = prometheus.CounterValue
	return m
}

func describe[V any](descriptions chan<- *prometheus.Desc, metrics []metric[V]) {
	for _, m := range metrics {
		descriptions <- m.desc
	}
}

func collect[V any](out chan<- prometheus.Metric, metrics []metric[V], view V, labels []string) {
	for _, m := range metrics {
		m.read(view, func(value float64, label ...string) {
			sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, slices.Concat(labels, label)...)
			if err != nil {
				sample = prometheus.NewInvalidMetric(m.desc, err)
			}
			out <- sample
		})
	}
}
