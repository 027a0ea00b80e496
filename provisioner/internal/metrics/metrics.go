// Package metrics owns the agent's Prometheus metrics about volumes: its own,
// upstream's, and those common to external provisioners. A scrape reads
// memory only.
package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	standard "sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller/metrics"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
)

const (
	upstream = "local_volume_provisioner_"
	own      = "diskwarden_"
)

// Metrics counts what the agent does.
type Metrics struct {
	standard standard.Metrics

	discovered, deleted, deleteFailed, requests, requestsFailed *prometheus.CounterVec
	discoveryTime, deleteTime, requestTime                      *prometheus.HistogramVec
	running, succeeded, failed                                  prometheus.Gauge
	wipes, departed                                             *prometheus.CounterVec
	verified                                                    prometheus.Counter
}

// New registers the counters.
func New(registry prometheus.Registerer) *Metrics {
	auto := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return auto.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m := &Metrics{
		standard:       standard.New("controller"),
		discovered:     counter(upstream+"persistentvolume_discovery_total", "PVs published.", "mode"),
		discoveryTime:  histogram(upstream+"persistentvolume_discovery_duration_seconds", "Time to publish a PV.", "mode"),
		deleted:        counter(upstream+"persistentvolume_delete_total", "PVs removed after a wipe.", "mode", "type"),
		deleteFailed:   counter(upstream+"persistentvolume_delete_failed_total", "Wipes and PV deletions that failed.", "mode", "type"),
		deleteTime:     histogram(upstream+"persistentvolume_delete_duration_seconds", "Time from the start of a wipe to the PV's removal.", "mode", "type", "capacity", "cleanup_command"),
		requests:       counter(upstream+"apiserver_requests_total", "Writes of PVs.", "method"),
		requestsFailed: counter(upstream+"apiserver_requests_failed_total", "Writes of PVs that failed.", "method"),
		requestTime:    histogram(upstream+"apiserver_requests_duration_seconds", "Time that a write of a PV took.", "method"),
		running:        gauge(upstream+"proctable_running", "Wipes running."),
		succeeded:      gauge(upstream+"proctable_succeeded", "Wipes that succeeded since the agent started."),
		failed:         gauge(upstream+"proctable_failed", "Wipes that failed since the agent started."),
		wipes:          counter(own+"wipes_total", "Finished wipes, by the level reached.", "level"),
		departed:       counter(own+"departed_volumes_total", "Volumes that have left service.", "outcome"),
		verified:       counter(own+"wipe_verified_bytes_total", "Bytes read back by finished wipes.").WithLabelValues(),
	}
	m.departed.WithLabelValues(string(diskrecord.Unwiped)) // so that the first one shows as a rise
	s := m.standard
	registry.MustRegister(s.PersistentVolumeClaimProvisionTotal, s.PersistentVolumeClaimProvisionFailedTotal, s.PersistentVolumeClaimProvisionDurationSeconds,
		s.PersistentVolumeDeleteTotal, s.PersistentVolumeDeleteFailedTotal, s.PersistentVolumeDeleteDurationSeconds)
	return m
}

// Published counts a new PV.
func (m *Metrics) Published(class string, mode corev1.PersistentVolumeMode, took time.Duration) {
	m.discovered.WithLabelValues(string(mode)).Inc()
	m.discoveryTime.WithLabelValues(string(mode)).Observe(took.Seconds())
	m.standard.PersistentVolumeClaimProvisionTotal.WithLabelValues(class, "").Inc()
	m.standard.PersistentVolumeClaimProvisionDurationSeconds.WithLabelValues(class, "").Observe(took.Seconds())
}

// PublishFailed counts a PV that could not be made.
func (m *Metrics) PublishFailed(class string) {
	m.standard.PersistentVolumeClaimProvisionFailedTotal.WithLabelValues(class, "").Inc()
}

// Reclaim describes a wipe and removal in upstream's terms.
type Reclaim struct {
	Class string
	// Mode is what the path is, and not the PV's volumeMode.
	Mode     corev1.PersistentVolumeMode
	Job      bool
	Capacity int64
	Command  string
}

func (r Reclaim) kind() string {
	if r.Job {
		return "job"
	}
	return "process"
}

// capacityLabel rounds up to a multiple of 500 GiB, as upstream does.
func capacityLabel(bytes int64) string {
	return strconv.FormatInt(util.RoundUpSize(bytes, 500*util.GiB)*500, 10) + "G"
}

// Reclaimed counts a PV that left after its wipe.
func (m *Metrics) Reclaimed(r Reclaim, took time.Duration) {
	m.deleted.WithLabelValues(string(r.Mode), r.kind()).Inc()
	m.deleteTime.WithLabelValues(string(r.Mode), r.kind(), capacityLabel(r.Capacity), r.Command).Observe(took.Seconds())
	m.standard.PersistentVolumeDeleteTotal.WithLabelValues(r.Class).Inc()
	m.standard.PersistentVolumeDeleteDurationSeconds.WithLabelValues(r.Class).Observe(took.Seconds())
}

// ReclaimFailed counts a failed wipe or deletion.
func (m *Metrics) ReclaimFailed(r Reclaim) {
	m.deleteFailed.WithLabelValues(string(r.Mode), r.kind()).Inc()
	m.standard.PersistentVolumeDeleteFailedTotal.WithLabelValues(r.Class).Inc()
}

// WipeStarted counts a wipe as running until ended is called. One that was
// stopped has neither succeeded nor failed.
func (m *Metrics) WipeStarted() (ended func(succeeded, failed bool)) {
	m.running.Inc()
	return func(succeeded, failed bool) {
		m.running.Dec()
		if succeeded {
			m.succeeded.Inc()
		} else if failed {
			m.failed.Inc()
		}
	}
}

// Wiped counts a finished wipe.
func (m *Metrics) Wiped(report cleaner.Report) {
	m.wipes.WithLabelValues(string(report.Level)).Inc()
	m.verified.Add(float64(report.BytesVerified))
}

// Departed counts a volume that leaves service.
func (m *Metrics) Departed(outcome diskrecord.Outcome) {
	m.departed.WithLabelValues(string(outcome)).Inc()
}

// Method is a kind of write to a PV.
type Method string

// The methods.
const (
	Create Method = "create"
	Update Method = "update"
	Delete Method = "delete"
)

// Request counts a write to a PV that began at the given time.
func (m *Metrics) Request(method Method, began time.Time, err error) {
	m.requests.WithLabelValues(string(method)).Inc()
	m.requestTime.WithLabelValues(string(method)).Observe(time.Since(began).Seconds())
	if err != nil {
		m.requestsFailed.WithLabelValues(string(method)).Inc()
	}
}
