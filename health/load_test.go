package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const slowFor = time.Minute

// shelf is four like disks, each of which serves a hundred reads in an interval.
type shelf struct {
	*node
	names        []string
	reads        int
	milliseconds [4]int
}

func onShelf(t *testing.T, test func(t *testing.T, s *shelf)) {
	t.Helper()
	onNode(t, func(t *testing.T, n *node) {
		s := &shelf{node: n, names: []string{"sda", "sdb", "sdc", "sdd"}}
		n.cfg.Thresholds.SlowFor = slowFor
		for _, name := range s.names {
			n.disk(name, name)
			n.with(name, func(s *script) { s.took = time.Millisecond })
		}
		test(t, s)
	})
}

// work lets time pass in which a read takes 1 ms, but on sda so many.
func (s *shelf) work(d time.Duration, sda int) {
	for range d / interval {
		s.reads += 100
		for i, latency := range []int{sda, 1, 1, 1} {
			s.milliseconds[i] += 100 * latency
			s.set(s.names[i], "stat", fmt.Sprintf("%d 0 %d %[3]d 0 0 0 0 0 %[3]d %[3]d", s.reads, 8*s.reads, s.milliseconds[i]))
		}
		s.pass(interval)
	}
}

func TestSlowDiskIsDegradedOverARestartAndClearsByItself(t *testing.T) {
	onShelf(t, func(t *testing.T, s *shelf) {
		s.start(Claimed, s.names...)
		s.work(slowFor, 20)
		s.want("sda", Healthy)
		s.work(3*interval, 20)
		first := s.want("sda", Degraded, ReasonSlow)
		if want := "it is slow: requests take 20 ms at 41.0 kB/s, against 1.01 ms on 3 like disks at a comparable load"; first.Reasons[0].Text != want {
			t.Errorf("the text is %q", first.Reasons[0].Text)
		}
		s.want("sdb", Healthy)

		s.start(Claimed, s.names...)
		writes := s.ledger.count()
		if s.work(5*slowFor, 30); !s.Verdict("sda").Equal(first) || s.ledger.count() != writes {
			t.Errorf("new numbers gave %+v, and %d writes", s.Verdict("sda"), s.ledger.count()-writes)
		}
		s.work(slowFor+interval, 1)
		s.want("sda", Healthy)
	})
}

func TestDiskIsNotBlamedForTheAgentsOwnWork(t *testing.T) {
	for name, prepare := range map[string]func(*shelf){
		"wiped": func(s *shelf) { s.Track("sda", s.volumeOn("sda"), Wiping) },
		"patrolled": func(s *shelf) {
			s.cfg.Patrol = PatrolConfig{Enabled: true, Rate: minPatrolRate, Parallel: 1}
			s.Configure(s.cfg)
			s.Track("sda", s.volumeOn("sda"), Idle)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onShelf(t, func(_ *testing.T, s *shelf) {
				s.start(Claimed, s.names...)
				prepare(s)
				s.work(5*slowFor, 20)
				s.want("sda", Healthy)
			})
		})
	}
}

func TestDiskIsNotBlamedForWaking(t *testing.T) {
	onShelf(t, func(_ *testing.T, s *shelf) {
		s.reports("sda", hardDisk(nil))
		s.start(Claimed, s.names...)
		for i := range 60 {
			s.with("sda", func(s *script) { s.standby = i%2 == 0 })
			s.work(interval, 20)
		}
		s.want("sda", Healthy)
	})
}

func TestTrafficIsExported(t *testing.T) {
	onShelf(t, func(t *testing.T, s *shelf) {
		s.set("sda", "device/rev", "A1B2")
		s.start(Claimed, "sda")
		s.work(4*interval, 20)
		want := strings.ReplaceAll(`
# HELP diskwarden_disk_firmware_info Always 1, for the disk and for each member of a hardware RAID volume.
# TYPE diskwarden_disk_firmware_info gauge
diskwarden_disk_firmware_info{DISK,firmware="A1B2",member="",model="Fixture"} 1
# HELP diskwarden_disk_io_bytes_total The bytes of those requests.
# TYPE diskwarden_disk_io_bytes_total counter
diskwarden_disk_io_bytes_total{DISK,operation="read"} 1228800
diskwarden_disk_io_bytes_total{DISK,operation="write"} 0
# HELP diskwarden_disk_io_latency_seconds_total The sum of their latencies, time in the kernel's queue included.
# TYPE diskwarden_disk_io_latency_seconds_total counter
diskwarden_disk_io_latency_seconds_total{DISK,operation="read"} 6
diskwarden_disk_io_latency_seconds_total{DISK,operation="write"} 0
# HELP diskwarden_disk_probe_latency_seconds How long the latest read probe that succeeded took.
# TYPE diskwarden_disk_probe_latency_seconds gauge
diskwarden_disk_probe_latency_seconds{DISK} 0.001
# HELP diskwarden_disk_queue_depth The mean number of reads and writes in flight, over the latest interval.
# TYPE diskwarden_disk_queue_depth gauge
diskwarden_disk_queue_depth{DISK} 0.2
`, "DISK", `disk="serial:Fixture/sda/0"`)
		wantMetrics(t, s.Monitor, want)
		// The kernel's times wrap at 32 bits, and a counter of ours must not fall with them.
		s.milliseconds[0] = 0
		s.work(interval, 20)
		wantMetrics(t, s.Monitor, want)
		if problems, err := testutil.CollectAndLint(s.Monitor); err != nil || len(problems) > 0 {
			t.Errorf("lint: %v, %v", problems, err)
		}
	})
}

func TestVitalsHoldTheDrivesNumbersAndItsPastFaults(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.set("sda", "device/rev", "1B6Q")
		n.reports("sda", &fact.Report{Firmware: "SVT01B6Q", PowerOnHours: gauge(900), Wear: gauge(0), Counters: counts{fact.Pending: 0}})
		n.fails("sda", unix.ENODATA)
		n.start(Idle, "sda")
		n.fails("sda", 0)
		n.start(Idle, "sda")
		must(t, n.Accept("sda"))
		n.start(Idle, "sda")
		v, ok := n.Vitals(n.volumeOn("sda").Identity.Disk)
		if !ok || v.Firmware != "SVT01B6Q" || len(v.Drives) != 1 || len(v.Faults) != 0 || len(v.Ended) != 1 || v.Ended[0].Code != ReasonMediumError {
			t.Fatalf("got %+v", v)
		}
		if d := v.Drives[0]; *d.PowerOnHours != 900 || *d.WearPercent != 0 || d.SparePercent != nil || len(d.Counters) != 1 {
			t.Errorf("got %+v", d)
		}
	})
}
