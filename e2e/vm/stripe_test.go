//go:build vm

package vm_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestStripeAndPartition(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("A B C CLOUD X Y")
	d["SICK"], d["SPLIT"] = small(guest.NVMe("SICK")), small(guest.NVMe("SPLIT"))
	g := bootWith(t, append(disks, d["SICK"], d["SPLIT"])...)
	t.Run("a stripe outlives its disks, one at a time", func(t *testing.T) { replacesMembers(t, g, d) })
	t.Run("a cloud node returns with a blank disk", func(t *testing.T) { stripesBlankDisksAgain(t, g, d["CLOUD"]) })
	t.Run("partitions share a fate and no bytes", func(t *testing.T) { splitsADisk(t, g, d["SPLIT"]) })
	t.Run("a build is finished after a crash in each layer", func(t *testing.T) { finishesAfterCrashes(t, g, d.of("X", "Y")) })
}

func wantOn(t *testing.T, pv *lab.PV, serials ...string) {
	t.Helper()
	disks := pv.Get().Annotations["diskwarden.io/disks"]
	lacks := func(serial string) bool { return !strings.Contains(disks, `"serial":"`+serial+`"`) }
	if strings.Count(disks, `"id":`) != len(serials) || slices.ContainsFunc(serials, lacks) {
		t.Fatalf("the volume is on %s, want %v", disks, serials)
	}
}

func replacesMembers(t *testing.T, g *guest.Guest, d fleet) {
	r := preparing(t, g, "{stripe: true, minDisks: 2}", d.of("A"))
	r.Start()
	r.waitLog("the stripe has 1 of the 2 disks")
	r.linkDisks(d["SICK"])
	first := r.prepared(1)[0]
	wantOn(t, first, "A", "SICK")
	r.says("{stripe: true}")

	// A disk that still works is wiped with the rest, through the array.
	r.moveIn(first).Release()
	pv := first.WaitRecycled()
	wantCanaries(t, d["A"], 0)
	wantCanaries(t, d["SICK"], 0)
	g.FailReads(t, d["SICK"])
	pv.WaitTaint("DiskFailed")
	g.Heal(t, d["SICK"])
	said := r.plugin("replace", pv.Name, "--yes")
	if _, pull, _ := strings.Cut(said, "safe to pull: "); !strings.Contains(pull, "SICK") || strings.Count(said, "safe to pull: ") != 1 {
		t.Errorf("replace ends with: %s", said)
	}
	if got := r.departure(pv); got.Outcome != "Wiped" || len(got.Disks) != 2 {
		t.Errorf("the record is %+v", got)
	}
	g.Unplug(t, d["SICK"])
	r.linkDisks(d["B"])
	pv = r.prepared(1)[0]
	wantOn(t, pv, "A", "B")

	// A disk that is gone takes its part with it, and the other is wiped by itself.
	claim := r.moveIn(pv)
	g.Unplug(t, d["B"])
	pv.WaitHealth("Missing")
	claim.Release()
	pv.WaitStatus("approve-removal")
	if d["A"].Canaries(t) == 0 {
		t.Fatal("the survivor lost its data before anyone gave the stripe up")
	}
	pv.Approve(lab.Removal)
	if got := r.departure(pv); got.Outcome != "Unwiped" || len(got.Disks) != 1 || got.Disks[0].Serial != "B" {
		t.Errorf("the record is %+v", got)
	}
	r.waitLog("the stripe has 1 of the 2 disks that the last one had")
	wantCanaries(t, d["A"], 0)
	r.linkDisks(d["C"])
	wantOn(t, r.prepared(1)[0], "A", "C")
}

func stripesBlankDisksAgain(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{stripe: true}", []*guest.Disk{d}, lab.With("removeAbsent: Automatic"))
	r.Env = []string{"PATH=/nowhere"}
	r.Start()
	r.waitLog("needs the program mdadm")
	r.Stop()
	r.Env = nil
	r.Start()
	pv := r.prepared(1)[0]
	claim := r.moveIn(pv)
	r.Stop()
	r.powerCycle()
	r.sh("blkdiscard -f %s 2>&1", d.Path())
	r.Start()
	pv.WaitHealth("Missing")
	if r.sh("if test -e %s; then echo open; fi", r.Path(pv.Entry)) != "" || len(r.PVs()) != 1 {
		t.Fatal("the Bound PV was given an empty volume, or has a twin")
	}
	claim.Release()
	wantOn(t, r.prepared(1, pv)[0], d.Serial)
}

func splitsADisk(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{partitions: 3}", []*guest.Disk{d})
	dirs := " --config-dir=" + r.ConfigDir + " --state-dir=" + r.StateDir
	for _, command := range []string{"scan", "plan"} {
		if said, _ := r.Command(command + dirs); !strings.Contains(said, "3 equal partitions") {
			t.Errorf("%s says: %s", command, said)
		}
	}
	r.Configure("observeOnly", "true")
	r.Start()
	r.afterReads(3, d.Path())
	r.Stop()
	r.Configure("observeOnly", "false")
	g.Cluster.Kubectl(t, "annotate", "storageclass", r.Name, "diskwarden.io/pause=drill")
	r.Start()
	r.waitLog("It is not prepared for now")
	if got := r.bytesWritten(d); got != 0 {
		t.Fatalf("%d bytes were written by a plan, an observer or under a pause", got)
	}
	g.Cluster.Kubectl(t, "annotate", "storageclass", r.Name, "diskwarden.io/pause-")
	pvs := r.prepared(3)
	table := func() string { return r.sh("partx -go START,SECTORS %s | xargs", d.Path()) }
	const want = "2048 8192 10240 8192 18432 8192"
	if got := table(); got != want {
		t.Errorf("the partitions are %s, want %s", got, want)
	}
	claims := []*lab.Claim{r.moveIn(pvs[0]), r.moveIn(pvs[1]), r.moveIn(pvs[2])}

	// Neither a lost state directory nor another config may change what is under data.
	r.Stop()
	r.powerCycle()
	r.sh("rm -r %s/*", r.StateDir)
	r.says("{partitions: 2}")
	r.Start()
	pvs[0].WaitStatus("but its class now says {partitions: 2}")
	claims[1].Release()
	pvs[1] = pvs[1].WaitRecycled()
	for i, mebibytes := range []int{written, 0, written} {
		r.wantReadable(pvs[i], mebibytes)
	}
	if got := table(); got != want {
		t.Errorf("the partitions have become %s", got)
	}

	r.says("{partitions: 3}")
	pvs[0].WaitStatus("Bound; nothing to do")
	claims[0].Release()
	claims[2].Release()
	pvs[0], pvs[2] = pvs[0].WaitRecycled(), pvs[2].WaitRecycled()
	g.CriticalWarning(t, d, guest.ReliabilityDegraded)
	r.Configure("health", quickProbes)
	for _, pv := range pvs {
		pv.WaitTaint("DiskFailed")
	}
	if said := r.plugin("retire", pvs[0].Name, "--yes"); !strings.Contains(said, "Do not pull") {
		t.Errorf("with one of three retired, the plugin says: %s", said)
	}
	if said := r.plugin("replace", pvs[1].Name, "--yes"); !strings.Contains(said, "safe to pull: ") {
		t.Errorf("with all retired, the plugin says: %s", said)
	}
}

func finishesAfterCrashes(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := preparing(t, g, "{stripe: true, partitions: 1, encrypt: true}", disks)
	r.stalling()
	r.killAt(r.Start, "after-array", "after-sfdisk", "after-open")
	wantOn(t, r.prepared(1)[0], "X", "Y")
}
