package health

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("diskwarden_disk_"+name, help, append([]string{"disk"}, labels...), nil)
}

var (
	infoDesc         = describe("info", "Always 1. The device is the disk's latest kernel name.", "model", "serial", "device")
	healthDesc       = describe("health", "1 for the state that the disk is in, 0 for the others.", "state")
	reasonDesc       = describe("health_reason", "1 for each kind of finding that stands.", "reason")
	probeAgeDesc     = describe("last_good_probe_age_seconds", "Time since a probe of this kind, read or smart, last succeeded.", "probe")
	smartDesc        = describe("smart_supported", "Whether the disk reports on its own health.")
	standbyDesc      = describe("standby", "Whether the disk is in standby, and so is left alone.")
	temperatureDesc  = describe("temperature_celsius", "The drive's temperature.", "member")
	wearDesc         = describe("wear_ratio", "The share of the rated endurance that is used. It can pass 1.", "member")
	spareDesc        = describe("spare_ratio", "The share of the spare capacity that is left.", "member")
	warningDesc      = describe("critical_warning", "The NVMe critical warning bits.", "member")
	mediaDesc        = describe("media_errors", "The drive's own counts of media defects. Some can fall.", "member", "kind")
	linkDesc         = describe("link_errors", "The drive's own counts of link errors and command timeouts.", "member", "kind")
	wearOutDesc      = describe("wear_out_days", "Days until the rated endurance is used, at the recent pace.")
	kernelDesc       = describe("kernel_errors_total", "IO errors of the disk in the kernel log, which is rate-limited.")
	ioerrDesc        = describe("ioerr_total", "The SCSI layer's ioerr_cnt. SMART polling raises it, so it is no sign of failure.")
	firmwareDesc     = describe("firmware_info", "Always 1, for the disk and for each member of a hardware RAID volume.", "member", "model", "firmware")
	powerOnDesc      = describe("power_on_seconds", "The drive's own count of its time under power, in whole hours.", "member")
	requestsDesc     = describe("io_requests_total", "Completed reads or writes.", "operation")
	bytesDesc        = describe("io_bytes_total", "The bytes of those requests.", "operation")
	latencyDesc      = describe("io_latency_seconds_total", "The sum of their latencies, time in the kernel's queue included.", "operation")
	depthDesc        = describe("queue_depth", "The mean number of reads and writes in flight, over the latest interval.")
	probeLatencyDesc = describe("probe_latency_seconds", "How long the latest read probe that succeeded took.")
	patrolDesc       = describe("patrol_position_bytes", "Where the patrol's current pass has come to.")
	patrolFinishDesc = describe("patrol_finished_timestamp_seconds", "When the patrol last finished a pass.")
)

// Describe implements prometheus.Collector.
func (*Monitor) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		infoDesc, healthDesc, reasonDesc, probeAgeDesc, smartDesc, standbyDesc, temperatureDesc, wearDesc, spareDesc,
		warningDesc, mediaDesc, linkDesc, wearOutDesc, kernelDesc, ioerrDesc, patrolDesc, patrolFinishDesc,
		firmwareDesc, powerOnDesc, requestsDesc, bytesDesc, latencyDesc, depthDesc, probeLatencyDesc,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. It answers from memory.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	m.reg.mu.Lock()
	records := make([]*record, 0, len(m.reg.records))
	for _, r := range m.reg.records {
		if r.physical && r.holders > 0 {
			records = append(records, r)
		}
	}
	m.reg.mu.Unlock()
	for _, r := range records {
		m.reg.mu.Lock()
		metrics := r.metrics(time.Now())
		m.reg.mu.Unlock()
		for _, metric := range metrics {
			out <- metric
		}
	}
}

// verdict is that of the disk's best path.
func (r *record) verdict() (best Verdict, standby bool) {
	best = Verdict{State: Missing, Reasons: []Reason{{Code: policy.ReasonGone}}}
	for _, t := range r.targets {
		if !t.isDisk() || len(t.users) == 0 {
			continue
		}
		v := policy.VerdictOf(t.view.faults)
		if !t.view.probed && v.State == Healthy {
			v.State = Unknown
		}
		if policy.CompareStates(v.State, best.State) < 0 {
			best, standby = v, t.facts.Standby
		}
	}
	return best, standby
}

// series collects the metrics of one disk.
type series struct {
	disk    string
	metrics []prometheus.Metric
}

func (s *series) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{s.disk}, labels...)...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.metrics = append(s.metrics, metric)
}

func (s *series) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.add(desc, prometheus.GaugeValue, value, labels...)
}

func (s *series) flag(desc *prometheus.Desc, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	s.gauge(desc, value, labels...)
}

func (r *record) metrics(now time.Time) []prometheus.Metric {
	s, h := &series{disk: r.id.Key()}, r.history
	verdict, standby := r.verdict()
	s.gauge(infoDesc, 1, r.id.Model, r.id.Serial, r.name)
	for _, state := range policy.States() {
		s.flag(healthDesc, state == verdict.State, string(state))
	}
	for i, reason := range verdict.Reasons {
		if !slices.ContainsFunc(verdict.Reasons[:i], func(o Reason) bool { return o.Code == reason.Code }) {
			s.gauge(reasonDesc, 1, string(reason.Code))
		}
	}
	// A disk that has never answered ages from when it was first expected.
	s.gauge(probeAgeDesc, now.Sub(cmp.Or(r.goodRead, r.born)).Seconds(), "read")
	if len(r.smart.Members) > 0 {
		s.flag(standbyDesc, standby)
		s.flag(smartDesc, !r.smart.Unsupported())
		if !r.smart.Unsupported() {
			s.gauge(probeAgeDesc, now.Sub(cmp.Or(r.goodSMART, r.born)).Seconds(), "smart")
		}
	}
	if firmware := r.firmware(); firmware != "" {
		s.gauge(firmwareDesc, 1, "", r.id.Model, firmware)
	}
	s.addTraffic(r.meter)
	for _, m := range r.smart.Members {
		if m.Report != nil {
			s.addReport(strings.TrimPrefix(m.Scope, policy.MemberScope), m.Report)
		}
	}
	if days, ok := policy.DaysToWearOut(h.Wear, now); ok {
		s.gauge(wearOutDesc, days)
	}
	if r.loaded {
		s.add(kernelDesc, prometheus.CounterValue, float64(h.KernelErrors))
	}
	if r.counted {
		s.add(ioerrDesc, prometheus.CounterValue, float64(r.ioErrors))
	}
	if h.Patrol != (PatrolPosition{}) {
		s.gauge(patrolDesc, float64(h.Patrol.Offset))
	}
	if !h.Patrol.Finished.IsZero() {
		s.gauge(patrolFinishDesc, float64(h.Patrol.Finished.Unix()))
	}
	return s.metrics
}

func (s *series) addTraffic(m meter) {
	if m.probe > 0 {
		s.gauge(probeLatencyDesc, m.probe.Seconds())
	}
	if m.total.Completed() == 0 {
		return // the kernel keeps no diskstats for it, or it has not been probed twice
	}
	s.gauge(depthDesc, m.depth)
	for operation, r := range map[string]fact.Requests{"read": m.total.Reads, "write": m.total.Writes} {
		s.add(requestsDesc, prometheus.CounterValue, float64(r.Count), operation)
		s.add(bytesDesc, prometheus.CounterValue, float64(r.Bytes), operation)
		s.add(latencyDesc, prometheus.CounterValue, r.Time.Seconds(), operation)
	}
}

func (s *series) addReport(member string, r *fact.Report) {
	if member != "" && r.Firmware != "" {
		s.gauge(firmwareDesc, 1, member, r.Model, r.Firmware)
	}
	if r.PowerOnHours.Known {
		s.gauge(powerOnDesc, float64(r.PowerOnHours.Value)*time.Hour.Seconds(), member)
	}
	if r.Temperature.Known {
		s.gauge(temperatureDesc, float64(r.Temperature.Value), member)
	}
	if r.Wear.Known {
		s.gauge(wearDesc, float64(r.Wear.Value)/100, member)
	}
	if r.Spare.Known {
		s.gauge(spareDesc, float64(r.Spare.Value)/100, member)
	}
	if r.NVMe {
		s.gauge(warningDesc, float64(r.Warning), member)
	}
	for counter, value := range r.Counters {
		desc := mediaDesc
		if counter == fact.LinkErrors || counter == fact.CommandTimeouts {
			desc = linkDesc
		}
		s.gauge(desc, float64(value), member, string(counter))
	}
}
