package replay_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// perseusPeriod is the time between two samples of a drive.
const perseusPeriod = 15 * time.Second

// The traces have latency and throughput alone, so the rule's other guards, of
// request size, mix, queue depth and the probe, get no say here.
func TestPerseusReplay(t *testing.T) {
	dir := os.Getenv("DISKWARDEN_PERSEUS")
	if dir == "" {
		t.Skip("set DISKWARDEN_PERSEUS to a folder with data/cluster_*/host_*/DAY.csv and index/slow_drive_info.csv")
	}
	labelled := map[string]bool{}
	eachRow(t, dir+"/index/slow_drive_info.csv", func(r row) {
		labelled[filepath.Join(r.text("cluster"), r.text("host_name"), r.text("disk_id"))] = true
	})
	hosts, err := filepath.Glob(dir + "/data/cluster_*/host_[0-9]*")
	must(t, err)
	var slow, found, others, flagged int
	for _, host := range hosts {
		for disk, finding := range replayHost(t, host) {
			name := filepath.Join(filepath.Base(filepath.Dir(host)), filepath.Base(host), disk)
			switch {
			case labelled[name] && finding != "":
				slow, found = slow+1, found+1
				t.Logf("%s: %s", name, finding)
			case labelled[name]:
				slow++
				t.Errorf("%s is labelled slow, and was not found", name)
			case finding != "":
				others, flagged = others+1, flagged+1
				t.Errorf("%s is not labelled slow, but %s", name, finding)
			default:
				others++
			}
		}
	}
	t.Logf("found %d of %d slow drives, and flagged %d of the other %d, on %d hosts", found, slow, flagged, others, len(hosts))
	if slow == 0 || others == 0 {
		t.Errorf("%s lacks slow drives or sound ones", dir)
	}
}

// replayHost gives, for each drive, the reason's text if it was ever slow.
func replayHost(t *testing.T, dir string) map[string]string {
	days, err := filepath.Glob(dir + "/[0-9]*.csv")
	must(t, err)
	findings, paces := map[string]string{}, map[string]policy.Pace{}
	for _, day := range days {
		type moment struct {
			disks   []string
			samples []policy.Sample
		}
		moments := map[float64]moment{}
		eachRow(t, day, func(r row) {
			at, _ := r.number("ts")
			micros, hasLatency := r.number("latency")
			throughput, hasThroughput := r.number("throughput")
			load := policy.Load{Period: perseusPeriod, Latency: time.Duration(micros * float64(time.Microsecond)), Throughput: throughput}
			m := moments[at]
			moments[at] = moment{append(m.disks, r.text("disk_id")), append(m.samples, policy.Sample{Load: load, Excused: !hasLatency || !hasThroughput || throughput == 0})}
		})
		for _, at := range slices.Sorted(maps.Keys(moments)) {
			for i, c := range policy.Compare(moments[at].samples) {
				disk := moments[at].disks[i]
				pace := paces[disk].After(c, limits.Thresholds.SlowFor)
				finding := findings[disk]
				if pace.Slow() && finding == "" {
					past, _ := policy.Judge(policy.Facts{Pace: &pace}, policy.Past{}, limits, time.Unix(int64(at), 0))
					finding = past.Faults[0].Text
				}
				paces[disk], findings[disk] = pace, finding
			}
		}
	}
	return findings
}

var limits = policy.Limits{QuietPeriod: 10 * time.Minute, Thresholds: policy.DefaultThresholds()}
