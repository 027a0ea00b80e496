package controller

import (
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

const (
	// upstreamPrefix keeps the names of sig-storage-local-static-provisioner.
	upstreamPrefix = "local_volume_node_cleanup_"
	ownPrefix      = "diskwarden_node_cleanup_"
)

// outcomes counts one kind of write.
type outcomes struct{ done, failed *prometheus.CounterVec }

type metrics struct {
	registry                    *prometheus.Registry
	volumes, claims, finalizers outcomes
	replacements                outcomes
	requests, departures        *prometheus.CounterVec
	replacing, owners           *flags
}

// flags is a gauge whose series are all 1, and are replaced in one step.
type flags struct {
	desc   *prometheus.Desc
	series atomic.Pointer[[][]string]
}

func (f *flags) Describe(out chan<- *prometheus.Desc) { out <- f.desc }

func (f *flags) Collect(out chan<- prometheus.Metric) {
	if series := f.series.Load(); series != nil {
		for _, labels := range *series {
			out <- prometheus.MustNewConstMetric(f.desc, prometheus.GaugeValue, 1, labels...)
		}
	}
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := promauto.With(m.registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		if len(labels) == 0 {
			vec.WithLabelValues() // shown from the start, as 0
		}
		return vec
	}
	pair := func(name, what string, labels ...string) outcomes {
		return outcomes{counter(name+"_total", what+".", labels...), counter(name+"_failed_total", what+" that failed.", labels...)}
	}
	m.volumes = pair(upstreamPrefix+"persistentvolume_delete", "Deletions of PVs of deleted Nodes", "phase")
	m.claims = pair(upstreamPrefix+"persistentvolumeclaim_delete", "Deletions of claims on deleted Nodes")
	m.finalizers = pair(ownPrefix+"finalizer_release", "Releases of the finalizer from PVs of deleted Nodes")
	m.requests = counter("rest_client_requests_total", "Requests to the API server.", "code", "method", "host")
	m.replacements = pair("diskwarden_auto_replace_moves", "Moves of replicas off broken disks")
	m.departures = counter("diskwarden_departed_volumes_total", "Volumes that have left service.", "outcome")
	m.departures.WithLabelValues(string(diskrecord.Unwiped)) // so that the first one shows as a rise
	m.replacing = &flags{desc: prometheus.NewDesc("diskwarden_auto_replace_volume", "1 for each broken volume whose claim has opted in.",
		[]string{"pv", "node", "storage_class", "claim", "state"}, nil)}
	m.owners = &flags{desc: prometheus.NewDesc("diskwarden_node_has_volumes", "1 for each Node that exists and has PVs of an agent's.", []string{"node"}, nil)}
	m.registry.MustRegister(m.replacing, m.owners)
	return m
}

// publishOwners names the nodes that need an agent, since one that has none cannot say so.
func (c *controller) publishOwners() {
	var series [][]string
	seen := map[string]bool{}
	for v := range c.cachedVolumes() {
		if seen[v.owner] {
			continue
		}
		seen[v.owner] = true
		if _, exists, _ := c.nodes.GetStore().GetByKey(v.owner); exists { // a store's lookup cannot fail
			series = append(series, []string{v.owner})
		}
	}
	c.metrics.owners.series.Store(&series)
}

type requestCounter struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
}

func (m *metrics) countRequests(next http.RoundTripper) http.RoundTripper {
	return requestCounter{next, m.requests}
}

func (c requestCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := c.next.RoundTrip(request)
	code := "<error>" // as client-go has it
	if err == nil {
		code = strconv.Itoa(reply.StatusCode)
	}
	c.requests.WithLabelValues(code, request.Method, request.URL.Host).Inc()
	return reply, err
}

func (m *metrics) endpoints(path string) kube.Endpoints {
	return kube.Endpoints{
		Probes:      map[string]kube.Probe{"/healthz": kube.Alive},
		MetricsPath: path, Metrics: promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}),
	}
}
