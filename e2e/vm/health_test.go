//go:build vm

package vm_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// Each subtest has an agent of its own. The kernel's log outlives it, so a disk
// that has had errors is not used again.
func TestHealth(t *testing.T) {
	t.Parallel()
	nvme, other := small(guest.NVMe("NVME0")), small(guest.NVMe("NVME1"))
	sata, scsi := small(guest.SATA("SATA0")), small(guest.SCSI("SCSI0"))
	sata.Model = "Example SATA Disk 2000 PRO" // Longer than the 16 bytes of a SCSI model.
	like := shelf()
	g := bootWith(t, append([]*guest.Disk{nvme, other, sata, scsi}, like...)...)

	t.Run("healthy disks stay offered and agree with smartctl", func(t *testing.T) {
		r := newRig(t, g, "interval: 40ms\nsmartInterval: 40ms\n")
		r.Args = append(r.Args, "--discovery-period=1h")
		disks := links{"nvme": nvme.Path(), "sata": sata.Path(), "scsi": scsi.Path(), "sas": g.SCSIDebug(t).Path()}
		pvs := r.offer(disks)
		versions := map[string]string{}
		for entry, pv := range pvs {
			pv.WaitSettled()
			versions[entry] = pv.Get().ResourceVersion
		}
		const probes = 200
		r.afterReads(probes, disks["nvme"], disks["sata"], disks["scsi"], disks["sas"])
		for entry, pv := range pvs {
			if pv.Get().ResourceVersion != versions[entry] {
				t.Errorf("the PV of %s was changed, and says %q", entry, pv.Status())
			}
		}
		metrics := r.scrape()
		if count := metrics.of(sata.Serial, "ioerr_total"); count < probes {
			t.Errorf("ioerr_cnt is %v: the trap that SMART polling raises it was not sprung", count)
		}
		r.Stop()
		r.compareWithSmartctl(metrics, disks)
	})

	t.Run("a drive's own warning taints its PV", func(t *testing.T) {
		r, debug := newRig(t, g, quickProbes), g.SCSIDebug(t)
		pvs := r.offer(links{"failing": nvme.Path(), "hot": other.Path(), "sas": debug.Path()})
		g.CriticalWarning(t, nvme, guest.ReliabilityDegraded)
		g.CriticalWarning(t, other, guest.Temperature)
		debug.PredictFailure(t, true)
		waitFailed(pvs["failing"], "NVMe critical warning 0x04")
		waitFailed(pvs["sas"], "predicts its own failure")
		waitDegraded(pvs["hot"], "NVMe critical warning 0x02")

		if table, status := r.Command("check " + other.Path()); status != 1 || !strings.Contains(table, other.Serial) {
			t.Errorf("check of the hot drive ended with %d:\n%s", status, table)
		}
		results, status := r.check("")
		want := map[string]string{nvme.Serial: "Failed", other.Serial: "Degraded", sata.Serial: "Healthy", scsi.Serial: "Healthy"}
		for _, result := range results {
			if want[result.Serial] == result.Health {
				delete(want, result.Serial)
			}
		}
		if status != 2 || len(want) > 0 {
			t.Errorf("check of all disks ended with %d, and lacks %v: %+v", status, want, results)
		}

		g.CriticalWarning(t, nvme, 0)
		g.CriticalWarning(t, other, 0)
		r.Until("the drive has stopped warning", func() bool { return r.scrape().of(nvme.Serial, "critical_warning") == 0 })
		waitFailed(pvs["failing"], "0x04")
		pvs["failing"].Approve(lab.Reuse)
		pvs["failing"].WaitOffered()
	})

	t.Run("smartctl can be the source", func(t *testing.T) {
		// The wrapper shows that the verdict came this way.
		g.WriteFile(t, "/tmp/smartctl", "#!/bin/sh\necho \"$@\" >>/tmp/smartctl.calls\nexec /usr/sbin/smartctl \"$@\"\n")
		g.Run(t, "chmod +x /tmp/smartctl")
		r := newRig(t, g, `interval: 1s
smartInterval: 3s
timeout: 2m
smartctl: {path: /tmp/smartctl, disks: [{match: SATA0, types: [sat]}, {match: "scsi_debug", types: [scsi]}]}`)
		debug := g.SCSIDebug(t)
		pvs := r.offer(links{"sata": sata.Path(), "sas": debug.Path()})
		if got := r.scrape().of(sata.Serial, "temperature_celsius"); got <= 0 {
			t.Errorf("the temperature from smartctl is %v", got)
		}
		debug.PredictFailure(t, true)
		waitFailed(pvs["sas"], "failure")
		pvs["sata"].WaitOffered()
		r.sh("grep -q 'device=sat %s' /tmp/smartctl.calls; grep -q 'device=scsi %s' /tmp/smartctl.calls", g.Device(t, sata), debug.Path())
		if results, status := r.check("--timeout=2m --smartctl-type=scsi " + debug.Path()); status != 2 {
			t.Errorf("check through smartctl ended with %d: %+v", status, results)
		}
	})

	t.Run("a throttled disk is slow, and a heavily loaded one is not", func(t *testing.T) { testSlowDisk(t, g, like) })

	t.Run("a hang taints until it has passed, and harms no other disk", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"timeout: 5s\nquietPeriod: 2s\n")
		pvs := r.offer(links{"nvme": nvme.Path(), "scsi": scsi.Path()})
		g.Hang(t, nvme)
		g.Hang(t, scsi)
		for _, pv := range pvs {
			waitFailed(pv, "no answer within 5s")
		}
		r.Link("new", other.Path())
		r.WaitOffered("new")
		if got := r.scrape().of(nvme.Serial, "health", `state="Failed"`); got != 1 {
			t.Errorf("the hung disk's Failed metric is %v", got)
		}
		g.Heal(t, nvme)
		g.Heal(t, scsi)
		for _, pv := range pvs {
			pv.WaitOffered()
		}
	})

	t.Run("a failing unused disk is wiped and retired for good", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"retireAfter: 1s\n")
		pv := r.offer(links{"failing": other.Path()})["failing"]
		other.Fill(t)
		g.CriticalWarning(t, other, guest.SpareLow)
		pv.WaitGone()
		wantCanaries(t, other, 0)
		r.wantRecords(wipeRecord{"Write", "Clear", "Full", "RetireAfter", other.Size, true})

		r.Kill()
		g.CriticalWarning(t, other, 0)
		r.offer(links{"witness": nvme.Path()})
		r.afterReads(3, nvme.Path())
		if again := r.Find("failing"); again != nil {
			t.Errorf("the retired disk is published again: %s", again.Status())
		}
	})

	t.Run("kernel errors are counted once over restarts", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"thresholds: {ioErrors: 0}\n")
		scsi := r.plug("COUNTED")[0]
		pv := r.offer(links{"a": scsi.Path()})["a"]
		// Failed writes, since the probe would add errors of its own to failed reads.
		g.FailWrites(t, scsi)
		failWrite := func() { r.sh("! dd if=/dev/zero oflag=direct count=1 of=%s", scsi.Path()) }
		expect := func(want float64) {
			t.Helper()
			r.Until("the errors are counted", func() bool { return r.scrape().of(scsi.Serial, "kernel_errors_total") >= want })
			r.afterReads(2, scsi.Path())
			logged := r.sh("dmesg | grep -c 'error, dev %s,'", strings.TrimPrefix(g.Device(t, scsi), "/dev/"))
			if got := r.scrape().of(scsi.Serial, "kernel_errors_total"); got != want || fmt.Sprint(got) != logged {
				t.Fatalf("the agent counts %v errors and the kernel logged %s, want %v", got, logged, want)
			}
		}
		failWrite()
		expect(1)
		waitDegraded(pv, "the kernel logged an IO error")
		r.Stop()
		failWrite()
		r.Start()
		expect(2)
		r.Kill()
		r.Start()
		expect(2)
	})

	t.Run("a bad sector taints, whether a tenant or the patrol meets it", func(t *testing.T) {
		r, debug := newRig(t, g, quickProbes), g.SCSIDebug(t)
		pvs := r.offer(links{"read": other.Path(), "nvme": nvme.Path(), "sata": sata.Path(), "scsi": scsi.Path(), "sas": debug.Path()})
		const sector = 20000
		for _, d := range []*guest.Disk{other, nvme, sata, scsi} {
			g.FailReads(t, d, sector)
		}
		debug.MediumError(t, true)
		r.sh("! dd if=%s of=/dev/null iflag=direct skip=%d count=1", other.Path(), sector)
		waitFailed(pvs["read"], fmt.Sprint("medium error at sector ", sector))

		r.Configure("health", quickProbes+eagerPatrol)
		waitFailed(pvs["nvme"], "medium")
		waitFailed(pvs["sas"], "medium")
		// QEMU's SATA and SCSI disks abort the command, and do not blame the medium.
		waitFailed(pvs["sata"], "3 times in a row")
		waitFailed(pvs["scsi"], "3 times in a row")
	})
}

type checkResult struct {
	Device, Model, Serial, Health string
	SizeBytes                     int64
	NoSMART                       bool
}

func (r rig) check(devices string) (results []checkResult, status int) {
	r.t.Helper()
	text, status := r.Command("check -o json " + devices)
	r.decode(text, &results)
	return results, status
}

type smartctlAttribute struct {
	ID  int
	Raw struct{ Value float64 }
}

type smartctlReport struct {
	Model       string                    `json:"model_name"`
	Product     string                    `json:"scsi_product"`
	Serial      string                    `json:"serial_number"`
	Firmware    string                    `json:"firmware_version"`
	Revision    string                    `json:"scsi_revision"`
	Capacity    struct{ Bytes int64 }     `json:"user_capacity"`
	Status      struct{ Passed bool }     `json:"smart_status"`
	Temperature struct{ Current float64 } `json:"temperature"`
	NVMe        map[string]float64        `json:"nvme_smart_health_information_log"`
	Attributes  struct {
		Table []smartctlAttribute
	} `json:"ata_smart_attributes"`
}

// compareWithSmartctl holds the agent's metrics and "diskwarden check" against
// smartctl's reading of the same disks.
func (r rig) compareWithSmartctl(metrics scrape, disks links) {
	r.t.Helper()
	results, status := r.check(disks["nvme"] + " " + disks["sata"] + " " + disks["sas"] + " " + disks["scsi"])
	if status != 0 || len(results) != 4 || !results[3].NoSMART {
		r.t.Fatalf("check ended with %d, want 0 and no SMART on the last disk: %+v", status, results)
	}
	for i, deviceType := range []string{"nvme", "sat", "scsi"} {
		var report smartctlReport
		got := results[i]
		r.decode(r.sh("smartctl --json=c -i -H -A -d %s %s", deviceType, got.Device), &report)
		if report.Product != "" {
			report.Model = report.Product // smartctl puts the vendor before it.
		}
		want := checkResult{got.Device, report.Model, report.Serial, "Healthy", report.Capacity.Bytes, false}
		if got != want || !report.Status.Passed {
			r.t.Errorf("check says %+v, and smartctl %+v with %+v", got, want, report.Status)
		}
		agree := func(want float64, name string, labels ...string) {
			if got := metrics.of(report.Serial, name, labels...); got != want {
				r.t.Errorf("%s%v of %s is %v, and smartctl says %v", name, labels, report.Serial, got, want)
			}
		}
		agree(report.Temperature.Current, "temperature_celsius")
		agree(1, "firmware_info", fmt.Sprintf("firmware=%q", cmp.Or(report.Firmware, report.Revision)))
		switch deviceType {
		case "nvme":
			agree(report.NVMe["power_on_hours"]*3600, "power_on_seconds")
			agree(report.NVMe["critical_warning"], "critical_warning")
			agree(report.NVMe["percentage_used"]/100, "wear_ratio")
			agree(report.NVMe["available_spare"]/100, "spare_ratio")
			agree(report.NVMe["media_errors"], "media_errors", `kind="uncorrectable"`)
		case "sat":
			table := report.Attributes.Table
			reallocated := table[slices.IndexFunc(table, func(a smartctlAttribute) bool { return a.ID == 5 })]
			agree(reallocated.Raw.Value, "media_errors", `kind="reallocated"`)
		}
	}
}
