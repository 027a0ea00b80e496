//go:build vm

package vm_test

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// quickProbes has no absenceGrace, so a PV whose disk is gone stays to be looked at.
const quickProbes = "interval: 1s\nsmartInterval: 1s\n"

// eagerPatrol reads every unclaimed disk through, again and again.
const eagerPatrol = "patrol: {startDelay: 0s, period: 2s, rate: 1Gi, parallel: 4}\n"

// rig is one subtest's agent, in a guest that subtests use in turn.
type rig struct {
	*guest.Agent
	t *testing.T
	g *guest.Guest
}

func bootWith(t *testing.T, disks ...*guest.Disk) *guest.Guest {
	t.Helper()
	lab.AgentBinary(t) // No guest idles while it is built.
	return guest.Boot(t, guest.Config{Cluster: lab.Cluster(t), Disks: disks})
}

func newRig(t *testing.T, g *guest.Guest, health string, options ...lab.Option) rig {
	t.Helper()
	r := rig{g.NewAgent(t, options...), t, g}
	r.Configure("health", health)
	return r
}

func (r rig) sh(format string, args ...any) string {
	r.t.Helper()
	return r.g.Run(r.t, fmt.Sprintf(format, args...))
}

// sys is the sysfs directory of the whole device that a path leads to now.
func (r rig) sys(device string) string {
	r.t.Helper()
	return "/sys/block/" + path.Base(r.sh("readlink -e %s", device))
}

// links maps entries to the paths that they lead to.
type links map[string]string

func (r rig) link(entries links) {
	r.t.Helper()
	var script strings.Builder
	for entry, target := range entries {
		fmt.Fprintf(&script, "ln -sfn %s %s\n", target, r.Path(entry))
	}
	r.g.Run(r.t, script.String())
}

// offer links the entries, starts the agent, and waits until each is offered
// as Healthy.
func (r rig) offer(entries links) map[string]*lab.PV {
	r.t.Helper()
	r.link(entries)
	r.Start()
	pvs := map[string]*lab.PV{}
	for entry := range entries {
		pvs[entry] = r.WaitOffered(entry)
		pvs[entry].WaitHealth("Healthy")
	}
	return pvs
}

func (r rig) waitReady() {
	r.t.Helper()
	r.Until("the agent is ready", func() bool {
		_, ok := r.Get("/ready")
		return ok
	})
}

func (r rig) decode(text string, into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		r.t.Fatalf("%v in %q", err, text)
	}
}

// waitEvidence waits for a health label with that text among its reasons.
func waitEvidence(pv *lab.PV, health, text string) {
	pv.Wait(fmt.Sprintf("is %s because of %q", health, text), func(pv *corev1.PersistentVolume) bool {
		return pv.Labels["diskwarden.io/health"] == health && strings.Contains(pv.Annotations["diskwarden.io/evidence"], text)
	})
}

func waitFailed(pv *lab.PV, evidence string) {
	waitEvidence(pv, "Failed", evidence)
	pv.WaitTaint("DiskFailed")
}

func waitDegraded(pv *lab.PV, evidence string) {
	waitEvidence(pv, "Degraded", evidence)
	pv.WaitOffered()
}

// scrape is the agent's metrics at one moment.
type scrape string

func (r rig) scrape() scrape {
	r.t.Helper()
	text, _ := r.Get("/metrics")
	return scrape(text)
}

// of gives the first sample of diskwarden_disk_<name> for the disk with that
// serial number, or -1.
func (s scrape) of(serial, name string, labels ...string) float64 {
	find := func(name string, labels ...string) string {
		for line := range strings.Lines(string(s)) {
			lacks := func(label string) bool { return !strings.Contains(line, label) }
			if strings.HasPrefix(line, "diskwarden_disk_"+name+"{") && !slices.ContainsFunc(labels, lacks) {
				return strings.TrimSpace(line)
			}
		}
		return ""
	}
	_, rest, found := strings.Cut(find("info", fmt.Sprintf("serial=%q", serial)), `disk="`)
	disk, _, _ := strings.Cut(rest, `"`)
	line := find(name, append(labels, `disk="`+disk+`"`)...)
	value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
	if !found || err != nil {
		return -1
	}
	return value
}

// afterReads waits until each device has served that many more reads. On an
// otherwise idle device, those are rounds of the agent's probes.
func (r rig) afterReads(count int, devices ...string) {
	r.t.Helper()
	var before, wait strings.Builder
	for i, device := range devices {
		stat := r.sys(device) + "/stat"
		fmt.Fprintf(&before, "read was%d _ <%s\n", i, stat)
		fmt.Fprintf(&wait, "until read now _ <%s; ((now >= was%d + %d)); do sleep 0.5; done\n", stat, i, count)
	}
	job := r.g.Start(r.t, before.String()+wait.String())
	scope.Within(r.t, guest.Patience, fmt.Sprintf("%v have been read %d times", devices, count), func() bool { return !job.Running() || !r.Running() })
	if !r.Running() || job.Wait(r.t) != 0 {
		r.t.Fatalf("the agent or the count of its reads has failed")
	}
}

// wipeRecord is the part of "diskwarden records" that is compared.
type wipeRecord struct {
	Method, Level, Verify, Approval string
	BytesVerified                   int64
	Retire                          bool
}

func (r rig) wantRecords(want ...wipeRecord) {
	r.t.Helper()
	var got []wipeRecord
	text, _ := r.Command("records --state-dir=" + r.StateDir)
	if r.decode(text, &got); !slices.Equal(got, want) {
		r.t.Errorf("the wipe records are %+v, want %+v", got, want)
	}
}

func wantCanaries(t *testing.T, d *guest.Disk, want int64) {
	t.Helper()
	if got := d.Canaries(t); got != want {
		t.Errorf("%s holds %d bytes of planted data, want %d", d.Path(), got, want)
	}
}

// small keeps wipes and patrols short under emulation.
func small(d *guest.Disk) *guest.Disk {
	d.Size = 16 << 20
	return d
}
