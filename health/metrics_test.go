package health

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func TestMetricsStayWhenTheDiskDies(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.set("sda", "device/ioerr_cnt", "0x1f", "device/iodone_cnt", "0x40")
		n.reports("sda", &fact.Report{Temperature: gauge(40), Wear: gauge(25), Counters: counts{fact.Uncorrectable: 7}})
		n.start(Idle, "sda")
		n.Lost("sda", n.volumeOn("sda").Identity)
		n.pass(time.Minute)
		want := strings.ReplaceAll(`
# HELP diskwarden_disk_health 1 for the state that the disk is in, 0 for the others.
# TYPE diskwarden_disk_health gauge
diskwarden_disk_health{DISK,state="Degraded"} 0
diskwarden_disk_health{DISK,state="Failed"} 0
diskwarden_disk_health{DISK,state="Healthy"} 0
diskwarden_disk_health{DISK,state="Missing"} 1
diskwarden_disk_health{DISK,state="Unknown"} 0
# HELP diskwarden_disk_info Always 1. The device is the disk's latest kernel name.
# TYPE diskwarden_disk_info gauge
diskwarden_disk_info{device="sda",DISK,model="Fixture",serial="A"} 1
# HELP diskwarden_disk_ioerr_total The SCSI layer's ioerr_cnt. SMART polling raises it, so it is no sign of failure.
# TYPE diskwarden_disk_ioerr_total counter
diskwarden_disk_ioerr_total{DISK} 31
# HELP diskwarden_disk_last_good_probe_age_seconds Time since a probe of this kind, read or smart, last succeeded.
# TYPE diskwarden_disk_last_good_probe_age_seconds gauge
diskwarden_disk_last_good_probe_age_seconds{DISK,probe="read"} 61
diskwarden_disk_last_good_probe_age_seconds{DISK,probe="smart"} 61
# HELP diskwarden_disk_media_errors The drive's own counts of media defects. Some can fall.
# TYPE diskwarden_disk_media_errors gauge
diskwarden_disk_media_errors{DISK,kind="uncorrectable",member=""} 7
# HELP diskwarden_disk_wear_ratio The share of the rated endurance that is used. It can pass 1.
# TYPE diskwarden_disk_wear_ratio gauge
diskwarden_disk_wear_ratio{DISK,member=""} 0.25
`, "DISK", `disk="serial:Fixture/A/0"`)
		wantMetrics(t, n.Monitor, want)
		if problems, err := testutil.CollectAndLint(n.Monitor); err != nil || len(problems) > 0 {
			t.Errorf("lint: %v, %v", problems, err)
		}

		n.Forget("sda")
		if left := testutil.CollectAndCount(n.Monitor); left != 0 {
			t.Errorf("%d series outlive their volume", left)
		}
		n.Lost("sda", n.volumeOn("sda").Identity)
		must(t, testutil.CollectAndCompare(n.Monitor, strings.NewReader(want[:strings.Index(want, "# HELP diskwarden_disk_info")]), "diskwarden_disk_health"))
	})
}

func TestLostDiskDoesNotHideTheOneThatHasItsIdentifier(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "NEW")
		n.set("sda", "device/wwid", "naa.1")
		n.start(Idle, "sda")
		old := n.volumeOn("sda").Identity
		old.Disk.Serial = "OLD"
		n.Lost("old", old)
		n.want("old", Missing, policy.ReasonGone)
		wantMetrics(t, n.Monitor, `
# HELP diskwarden_disk_info Always 1. The device is the disk's latest kernel name.
# TYPE diskwarden_disk_info gauge
diskwarden_disk_info{device="sda",disk="wwid:naa.1",model="Fixture",serial="NEW"} 1
`)
	})
}

// wantMetrics compares those metrics that want names.
func wantMetrics(t *testing.T, m *Monitor, want string) {
	t.Helper()
	var names []string
	for line := range strings.Lines(want) {
		if strings.HasPrefix(line, "# TYPE") {
			names = append(names, strings.Fields(line)[2])
		}
	}
	must(t, testutil.CollectAndCompare(m, strings.NewReader(want), names...))
}
