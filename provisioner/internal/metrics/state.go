package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// State is how things stand on the node.
type State struct {
	Node, Version string
	// Working is false while the agent waits for something and does nothing.
	Working     bool
	ConfigValid bool
	// Refused counts, for every configured class, the entries that get no PV.
	Refused map[string]int
	PVs     []*corev1.PersistentVolume
	Wipes   []schedule.WipeReport
	Retired []marks.Retired
	// Undelivered counts the DiskRecords that are kept on the node.
	Undelivered int
	Paused      map[Pausable]bool
}

// Pausable is a Node or a StorageClass.
type Pausable struct{ Kind, Name string }

// StateCollector exports what it returns at each scrape.
type StateCollector func() State

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	agentInfo   = describe(own+"agent_info", "The agent's node and version.", "node", "version")
	working     = describe(own+"agent_working", "0 while the agent lacks the API server, a permission or its state directory.")
	configValid = describe(own+"config_valid", "0 while the config is broken and the last good one is in force.")
	paused      = describe(own+"paused", "1 while the Node or a StorageClass is paused.", "kind", "name")
	capacity    = describe(upstream+"persistentvolume_capacity_bytes", "Capacity of the node's PVs.", "mode")
	status      = describe(own+"volume_status", "One series per PV, whose labels are its state.", "pv", "storage_class", "state", "health", "taint", "attention", "claim", "failure")
	volumeDisk  = describe(own+"volume_disk", "One series for each disk below a PV.", "pv", "disk", "model", "serial", "slot")
	volumeBytes = describe(own+"volume_capacity_bytes", "Capacity of a PV.", "pv", "storage_class")
	free        = describe(own+"class_free_volumes", "PVs of a class that any claim could take, and that are not degraded.", "storage_class")
	refused     = describe(own+"class_refused_entries", "Entries of a class that cannot be published.", "storage_class")
	retired     = describe(own+"retired_volume", "One series per retired volume that is still on the node.", "id", "pv", "storage_class", "safe_to_pull")
	undelivered = describe(own+"undelivered_records", "DiskRecords that are kept on the node until the API server takes them.")
	wipeRunning = describe(own+"wipe_running", "1 while a PV's wipe runs, 0 while it waits to be repeated.", "pv")
	wipeFails   = describe(own+"wipe_failures", "Failed attempts in a row at a PV's wipe.", "pv")
	wipeDone    = describe(own+"wipe_done_bytes", "Bytes that a wipe has erased and read back so far.", "pv")
	wipeTotal   = describe(own+"wipe_planned_bytes", "Bytes that a wipe has to erase and read back; 0 if unknown.", "pv")
	wipeMoved   = describe(own+"wipe_last_progress_timestamp_seconds", "When a wipe last moved.", "pv")
)

// Describe implements prometheus.Collector.
func (StateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		agentInfo, working, configValid, paused, capacity, status, volumeDisk, volumeBytes, free, refused, retired, undelivered,
		wipeRunning, wipeFails, wipeDone, wipeTotal, wipeMoved,
	} {
		out <- desc
	}
}

// unsound volumes are not free, also where an observer cannot taint them.
var unsound = []string{"Degraded", "Failed", "Missing"}

type emitter chan<- prometheus.Metric

func (out emitter) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	out <- metric
}

func (out emitter) flag(desc *prometheus.Desc, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

// Collect implements prometheus.Collector.
func (c StateCollector) Collect(metrics chan<- prometheus.Metric) {
	state, out := c(), emitter(metrics)
	out.gauge(agentInfo, 1, state.Node, state.Version)
	out.flag(working, state.Working)
	out.flag(configValid, state.ConfigValid)
	out.gauge(undelivered, float64(state.Undelivered))
	for object, set := range state.Paused {
		out.flag(paused, set, object.Kind, object.Name)
	}
	bytes := map[corev1.PersistentVolumeMode]int64{corev1.PersistentVolumeBlock: 0, corev1.PersistentVolumeFilesystem: 0}
	offered := map[string]int{}
	for _, pv := range state.PVs {
		out.volume(pv)
		if pv.Spec.VolumeMode != nil {
			bytes[*pv.Spec.VolumeMode] += pv.Spec.Capacity.Storage().Value()
		}
		if pv.Spec.ClaimRef == nil && pv.DeletionTimestamp == nil && !slices.Contains(unsound, pv.Labels[marks.LabelHealth]) {
			offered[pv.Spec.StorageClassName]++
		}
	}
	for mode, sum := range bytes {
		out.gauge(capacity, float64(sum), string(mode))
	}
	for class, n := range state.Refused {
		out.gauge(refused, float64(n), class)
		out.gauge(free, float64(offered[class]), class)
	}
	for _, entry := range state.Retired {
		out.gauge(retired, 1, entry.ID, entry.PV, entry.Class, strconv.FormatBool(entry.SafeToPull))
	}
	for _, w := range state.Wipes {
		out.flag(wipeRunning, w.Running, w.PV)
		out.gauge(wipeFails, float64(w.Failures), w.PV)
		out.gauge(wipeDone, float64(w.Done), w.PV)
		out.gauge(wipeTotal, float64(w.Total), w.PV)
		out.gauge(wipeMoved, float64(w.Moved.Unix()), w.PV)
	}
}

func (out emitter) volume(pv *corev1.PersistentVolume) {
	var claim string
	if ref := pv.Spec.ClaimRef; marks.BindingOf(pv) != marks.Unbound {
		claim = ref.Namespace + "/" + ref.Name
	}
	class, labels := pv.Spec.StorageClassName, pv.Labels
	out.gauge(status, 1, pv.Name, class, labels[marks.LabelState], labels[marks.LabelHealth], labels[marks.LabelTaint], labels[marks.LabelAttention], claim, string(marks.FailureOf(pv)))
	out.gauge(volumeBytes, float64(pv.Spec.Capacity.Storage().Value()), pv.Name, class)
	for _, disk := range marks.JSON[[]marks.Disk](pv, marks.AnnDisks) {
		out.gauge(volumeDisk, 1, pv.Name, disk.ID, disk.Model, disk.Serial, disk.Slot)
	}
}
