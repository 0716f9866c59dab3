package server

import (
	"net/http"
	"net/http/pprof"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
)

const namespace = "draftgate"

// errorCodes are exported from the start, so that a rate sees a code's first error.
var errorCodes = []kernels.ErrorCode{
	kernels.BadShape, kernels.BadValue, kernels.NoTokenAllowed, kernels.Incomplete, kernels.OutOfOrder,
	kernels.UnknownRequest, kernels.Finished, kernels.TooLarge, kernels.DeviceFailed,
}

// observer adds the histograms to a registry, and returns what fills them.
func observer(registry *prometheus.Registry) pipeline.Observer {
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		options := prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: buckets}
		vector := prometheus.NewHistogramVec(options, labels)
		registry.MustRegister(vector)
		return vector
	}
	seconds := prometheus.ExponentialBuckets(10e-6, 2, 20)
	latency := histogram("batch_latency_seconds", "From a drafts batch's admission to its last verdict.", seconds).WithLabelValues()
	sizes := histogram("launch_rounds", "Rounds in one launch.", prometheus.ExponentialBuckets(1, 2, 11), "device")
	times := histogram("launch_seconds", "Time of one launch.", seconds, "device")
	return pipeline.Observer{
		Rounds: func(_ int, took time.Duration) { latency.Observe(took.Seconds()) },
		Launch: func(device string, rounds int, took time.Duration) {
			sizes.WithLabelValues(device).Observe(float64(rounds))
			times.WithLabelValues(device).Observe(took.Seconds())
		},
	}
}

// collect reads the stage's counts at each scrape, so that they cost a round nothing.
func (s *Server) collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, label []string) {
		labels := prometheus.Labels{}
		if len(label) > 0 {
			labels[label[0]] = label[1]
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(namespace+"_"+name, help, nil, labels), kind, value)
	}
	counter := func(name, help string, value uint64, label ...string) {
		emit(prometheus.CounterValue, name, help, float64(value), label)
	}
	gauge := func(name, help string, value int64, label ...string) {
		emit(prometheus.GaugeValue, name, help, float64(value), label)
	}
	stats := s.stage.Stats()
	counter("spec_decode_num_drafts_total", "Rounds that had drafts.", stats.DraftRounds)
	counter("spec_decode_num_draft_tokens_total", "Draft tokens offered.", stats.DraftTokens)
	counter("spec_decode_num_accepted_tokens_total", "Draft tokens accepted.", stats.Accepted)
	for position, accepted := range stats.AcceptedAt {
		counter("spec_decode_num_accepted_tokens_per_pos_total",
			"Draft tokens accepted at a position.", accepted, "position", strconv.Itoa(position))
	}
	counter("rounds_total", "Verdicts.", stats.Rounds)
	counter("resends_total", "Verdicts that repeated an earlier one.", stats.Resends)
	counter("emitted_tokens_total", "Tokens in verdicts.", stats.Emitted)
	for _, code := range errorCodes {
		counter("errors_total", "Failed rounds.", stats.Errors[code], "code", string(code))
	}
	counter("dropped_rows_total", "Rows of targets and masks that no round claimed.", stats.DroppedParts)
	counter("device_failovers_total", "Devices that were given up.", stats.Failovers)
	counter("actor_restarts_total", "Panics of actors.", stats.Restarts)
	gauge("live_requests", "Requests that hold state.", int64(stats.LiveRequests))
	gauge("live_bytes", "Bytes that live requests hold in settings and token counts.", stats.LiveBytes)
	gauge("regions", "Registered memory regions.", int64(s.service.Regions()))
	queued := stats.QueuedBytes
	for stream, bytes := range map[string]int64{"drafts": queued.Drafts, "targets": queued.Targets, "masks": queued.Masks} {
		gauge("queue_bytes", "Bytes admitted and not yet done with.", bytes, "stream", stream)
	}
	working := map[string]int64{}
	for _, d := range stats.Devices {
		count := working[d.Name]
		if !d.Failed {
			count++
		}
		working[d.Name] = count // A name whose devices have all failed reports 0.
	}
	for name, count := range working {
		gauge("devices_working", "Devices of this name that have not failed.", count, "device", name)
	}
}

// statsCollector describes nothing in advance, as the positions are not known.
type statsCollector func(chan<- prometheus.Metric)

func (statsCollector) Describe(chan<- *prometheus.Desc)       {}
func (c statsCollector) Collect(out chan<- prometheus.Metric) { c(out) }

func (s *Server) metricsHandler(registry *prometheus.Registry) http.Handler {
	registry.MustRegister(statsCollector(s.collect), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

func pprofHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
