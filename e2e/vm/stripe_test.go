//go:build vm

package vm_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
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

// One stripe goes through these steps in turn, so a failure in one ends the test.
func TestStripeUnderEncryption(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("KEPT DEAD PULLED LAST")
	g := bootWith(t, disks...)
	r := preparing(t, g, "{stripe: true, partitions: 1, encrypt: true}", d.of("KEPT", "DEAD"))
	pv := buildsOnceItSafelyCan(r, d["KEPT"], d["DEAD"])
	pv = opensByHand(r, pv, d["KEPT"], d["DEAD"])

	for _, loss := range []struct {
		lose                      func()
		health, reason, successor string
	}{
		{func() { g.FailReads(t, d["DEAD"]) }, "Failed", "Retired", "PULLED"},
		{func() { g.Unplug(t, d["PULLED"]) }, "Missing", "DiskGone", "LAST"},
	} {
		claim := r.moveIn(pv)
		r.sh("ln -f %s %s/../witness", r.keyFile(pv), r.StateDir)
		loss.lose()
		pv.WaitHealth(loss.health)
		claim.Release()
		if got := r.departure(pv); got.Outcome != "Wiped" || got.Reason != loss.reason || got.Wipe.Level != "KeyDestroyed" || got.Wipe.Unchecked == "" || got.Wipe.Remains != "" {
			t.Errorf("the record of a stripe with a %s disk is %+v", loss.health, got)
		}
		if size := r.sh("stat -c %%s %s/../witness", r.StateDir); size != "0" {
			t.Errorf("the key still has %s bytes", size)
		}
		if loss.health == "Failed" {
			g.Unplug(t, d["DEAD"])
		}
		r.linkDisks(d[loss.successor])
		pv = r.prepared(1, pv)[0]
		wantOn(t, pv, "KEPT", loss.successor)
		r.wantReadable(pv, 0)
	}

	// A change of the class waits for the tenant to leave.
	claim := r.moveIn(pv)
	r.says("{partitions: 2}")
	pv.WaitStatus("but its class now says {partitions: 2}")
	r.wantReadable(pv, written)
	claim.Release()
	for _, partition := range r.prepared(4, pv) {
		r.wantReadable(partition, 0)
	}
	if left := r.sh("ls %s/keys; { dmsetup ls --target crypt; cat /proc/mdstat; } | grep -e prepared- -e ^md || true", r.StateDir); left != "" {
		t.Errorf("the old layout has left: %s", left)
	}
}

// buildsOnceItSafelyCan needs a kernel that has loaded neither dm-crypt nor raid0.
func buildsOnceItSafelyCan(r rig, disks ...*guest.Disk) *lab.PV {
	for _, command := range []string{"scan", "plan"} {
		said, _ := r.Command(command + " --config-dir=" + r.ConfigDir + " --state-dir=" + r.StateDir)
		if !strings.Contains(said, "under encryption on a stripe of 2 disks") {
			r.t.Errorf("%s says: %s", command, said)
		}
	}
	without := func(module string) {
		r.g.WriteFile(r.t, "/etc/modprobe.d/absent.conf", "install "+module+" /bin/false\n")
	}
	// udev may put a disk into an array as soon as it has a superblock. Here it always does.
	shims := r.StateDir + "/../shims"
	r.g.WriteFile(r.t, shims+"/mdadm", `#!/bin/bash
PATH=/usr/sbin:/usr/bin
[ "$1" = --create ] || exec mdadm "$@"
mdadm "$@" || { mdadm --incremental "${!#}"; exit 1; }
`)
	r.sh("chmod +x %s/mdadm", shims)
	r.Env = append(r.Env, "PATH="+shims+":/usr/sbin:/usr/bin")
	without("dm-crypt")
	r.Start()
	r.waitLog("needs the module dm-crypt")
	without("raid0")
	r.waitLog("needs the module raid0")
	r.Stop()
	for _, d := range disks {
		r.sh("cmp -n %d %s /dev/zero", d.Size, d.Path())
	}

	// The build has begun, and meanwhile someone writes to a disk, past its first bytes.
	r.sh("rm /etc/modprobe.d/absent.conf; echo theirs | dd of=%s bs=64k seek=1 conv=fsync status=none", disks[0].Path())
	r.Start()
	held := r.WaitTainted(disks[0].Serial, "HoldsData")
	r.sh("grep -qa theirs %s", disks[0].Path())
	held.Approve(lab.Wipe)
	return r.prepared(1)[0]
}

// opensByHand runs the commands of docs/preparing.md, and gives the volume's next PV.
func opensByHand(r rig, pv *lab.PV, disks ...*guest.Disk) *lab.PV {
	page, err := os.ReadFile("../../docs/preparing.md")
	scope.Must(r.t, err)
	_, commands, _ := strings.Cut(string(page), "## Opening a volume by hand")
	_, commands, _ = strings.Cut(commands, "```sh\n")
	commands, _, _ = strings.Cut(commands, "```")
	var layout struct{ ID string }
	r.decode(pv.Get().Annotations["diskwarden.io/layout"], &layout)

	claim := r.moveIn(pv)
	r.Stop()
	r.powerCycle()
	const device = "/dev/md/by-hand1"
	r.sh("NAME=%s ID=%s DISKS='%s %s' DEVICE=%s\n%s", pv.Entry, layout.ID, disks[1].Path(), disks[0].Path(), device, strings.ReplaceAll(commands, "/var/lib/diskwarden", r.StateDir))
	r.wantReadable(pv, written)

	// A mapping under another name keeps the key in the kernel, so it blocks the wipe.
	r.sh("rm /dev/diskwarden/%[1]s; udevadm settle; cryptsetup close %[1]s; cryptsetup open --key-file %s %s mine", pv.Entry, r.keyFile(pv), device)
	claim.Release()
	r.Start()
	pv.WaitStatus("opened by hand")
	r.sh("test -s %s; cryptsetup close mine", r.keyFile(pv))
	pv = pv.WaitRecycled()
	r.wantReadable(pv, 0)
	return pv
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
	said := r.plugin("replace", pv.Name, "--yes", "--keep-data=false")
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
	pv.WaitStatus("approve removal")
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
	r.WaitPV(d.Serial).WaitStatus("is paused")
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
	if said := r.plugin("replace", pvs[1].Name, "--yes", "--keep-data=false"); !strings.Contains(said, "safe to pull: ") {
		t.Errorf("with all retired, the plugin says: %s", said)
	}
}

func finishesAfterCrashes(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := preparing(t, g, "{stripe: true, partitions: 1, encrypt: true}", disks)
	r.stalling()
	r.killAt(r.Start, "after-array", "after-sfdisk", "after-open")
	wantOn(t, r.prepared(1)[0], "X", "Y")
}
