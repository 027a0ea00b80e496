package health

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

const (
	interval = 10 * time.Second
	quiet    = 10 * time.Minute
	// poll is long enough for SMART to be asked again.
	poll = 5*time.Minute + interval
)

func TestNothingIsProbedBeforeRunButAVolumeWithoutADevice(t *testing.T) {
	n := newNode(t)
	n.disk("sda", "A")
	m := NewMonitor(Options{Host: n.host, Config: n.cfg})
	m.Track("disk", n.volumeOn("sda"), Idle)
	m.Track("tmpfs", discovery.Volume{Mount: &discovery.Mount{Type: "tmpfs"}}, Idle)
	if v := m.Verdict("disk"); v.Probed || v.State != Unknown {
		t.Errorf("got %+v, want Unknown and not probed", v)
	}
	if v := wantVerdict(t, m.Verdict("tmpfs"), Healthy); !v.NoSMART {
		t.Error("tmpfs has SMART")
	}
}

func TestIdleNodeTellsAndSavesNothing(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.disk("sdb", "B")
		n.fails("sdb", unix.EIO)
		heat := func(celsius int) {
			r := hardDisk(map[fact.Counter]int64{fact.Reallocated: 3})
			r.Temperature, r.TemperatureLimit = fact.Gauge{Value: celsius, Known: true}, fact.Gauge{Value: 60, Known: true}
			n.reports("sda", r)
		}
		heat(61)
		n.start(Idle, "sda", "sdb")
		n.logKernel("I/O error, dev sdb, sector 0 op 0x0:(READ)", "I/O error, dev sdb, sector 0 op 0x0:(READ)", "I/O error, dev sdb, sector 0 op 0x0:(READ)")
		n.pass(interval)
		n.want("sda", Degraded, policy.ReasonMediaCount, policy.ReasonTemperature)
		n.want("sdb", Failed, ReasonReadFailed, ReasonIOErrors)
		told, writes := n.timesTold(), n.ledger.count()
		for i := range 12 {
			heat(59 + (i+1)%2*3)
			for sector := range 3 {
				n.logKernel(fmt.Sprintf("I/O error, dev sdb, sector %d op 0x0:(READ)", i+sector))
			}
			n.Track("sda", n.volumeOn("sda"), Idle)
			n.pass(5 * time.Minute)
		}
		if n.timesTold() != told || n.ledger.count() != writes {
			t.Errorf("an hour brought %d changes and %d writes", n.timesTold()-told, n.ledger.count()-writes)
		}
	})
}

func TestManyVolumesOnOneDiskCostOneProbe(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		var names []string
		for i := 1; i <= 10; i++ {
			n.partition("sda", i, i*2048, 2048)
			names = append(names, fmt.Sprint("sda", i))
		}
		n.start(Idle, names...)
		n.pass(10 * interval)
		if s := n.seen("sda"); s.probes != 11 || s.reports != 1 {
			t.Errorf("%d reads and %d reports, want 11 and 1", s.probes, s.reports)
		}
		n.fails("sda", unix.EIO)
		n.pass(interval)
		for _, name := range names {
			n.want(name, Failed, ReasonReadFailed)
		}
	})
}

func TestFailedReadsClearOnlyAfterTheQuietPeriod(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.fails("sda", unix.EIO)
		n.start(Idle, "sda")
		first := n.want("sda", Failed, ReasonReadFailed)
		if first.Condemned || first.Since.IsZero() {
			t.Errorf("got %+v, want a time and no condemnation", first)
		}
		n.fails("sda", 0)
		n.pass(quiet / 2)
		n.start(Idle, "sda")
		n.pass(quiet - interval)
		if again := n.Verdict("sda"); !again.Equal(first) {
			t.Errorf("after a restart it is %+v, want %+v", again, first)
		}
		n.pass(2 * interval)
		n.want("sda", Healthy)
	})
}

func TestHungDiskFailsAloneAndGetsNoSecondProbe(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.disk("sdb", "B")
		gate, _ := n.gate()
		n.with("sda", func(s *script) { s.hang = gate })
		n.start(Idle, "sda", "sdb")
		n.want("sdb", Healthy)
		if n.pass(n.cfg.Timeout - 2*time.Second); n.Verdict("sda").Probed {
			t.Fatal("probed before the timeout")
		}
		n.pass(2 * time.Second)
		if n.want("sda", Failed, ReasonHung).Condemned {
			t.Error("a hang condemned the disk")
		}
		n.Lost("sda", n.volumeOn("sda").Identity)
		n.Track("sda", n.volumeOn("sda"), Idle)
		n.pass(2 * quiet)
		n.want("sda", Failed, ReasonHung)
		if probes := n.seen("sda").probes; probes != 1 {
			t.Errorf("%d probes are in flight", probes)
		}
		n.stop() // must return although the probe has not
	})
}
