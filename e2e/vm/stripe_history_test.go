//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// These stripes were left by another release, another kernel or a power cut.
func TestStripeHistory(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("CUT1 CUT2 OLD1 OLD2")
	unequal := []*guest.Disk{small(guest.NVMe("SMALL")), guest.NVMe("LARGE1"), guest.NVMe("LARGE2")}
	unequal[1].Size, unequal[2].Size = 24<<20, 24<<20
	g := bootWith(t, append(disks, unequal...)...)
	t.Run("a newer kernel's superblock, and unequal disks", func(t *testing.T) { stripesUnequalDisks(t, g, unequal) })
	t.Run("a build outlives a power cut inside sfdisk", func(t *testing.T) { resumesInsideSfdisk(t, g, d.of("CUT1", "CUT2")) })
	t.Run("an abandoned array needs only approvals", func(t *testing.T) { takesDownAnAbandonedArray(t, g, d.of("OLD1", "OLD2")) })
}

func pathsOf(disks []*guest.Disk) (paths []string) {
	for _, d := range disks {
		paths = append(paths, d.Path())
	}
	return paths
}

func stripesUnequalDisks(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := preparing(t, g, "{stripe: true}", disks, lab.With("wipe: {method: Discard}"))
	members := strings.Join(pathsOf(disks), " ")
	r.Start()
	pv := r.prepared(1)[0]
	if said := r.sh("mdadm --examine %s", disks[0].Path()); !strings.Contains(said, "Layout : alternate") || !strings.Contains(said, "Name : diskwarden:") {
		t.Errorf("the superblock says: %s", said)
	}
	r.moveIn(pv).Release()
	pv.WaitEvent("by Discard")
	pv = pv.WaitRecycled()
	claim := r.moveIn(pv)
	r.Stop()
	r.powerCycle()

	// Linux 6.19 uses the word at 224 of struct mdp_superblock_1. Its checksum is at 216.
	const add = `udevadm control --stop-exec-queue; for disk in %s; do for at in 4312 4320; do
			n=$(($(od -An -tu4 -j$at -N4 $disk) + %d))
			printf $(printf '\\x%%02x' $((n & 255)) $((n >> 8 & 255)) $((n >> 16 & 255)) $((n >> 24 & 255))) | dd of=$disk bs=1 seek=$at conv=fsync status=none
		done; done; udevadm control --start-exec-queue`
	r.sh(add, members, 512)
	r.Start()
	pv.WaitStatus("if Linux 6.19 or later made the stripe")
	t.Log(pv.Status())
	r.Stop()
	r.powerCycle()
	r.sh(add, members, -512)

	// The planted data lies before the smallest disk's end, where the two layouts agree.
	r.powerCycle()
	r.sh("mdadm -q --assemble /dev/md/old --update=layout-original %s", members)
	r.powerCycle()
	r.Start()
	pv.WaitStatus("nothing to do")
	r.wantReadable(pv, written)
	discards := func() string { return r.sh("read -a stat <%s/stat; echo ${stat[11]}", r.sys(disks[0].Path())) }
	before := discards()
	claim.Release()
	pv.WaitEvent("discard the wrong blocks")
	if r.wantReadable(pv.WaitRecycled(), 0); before == "0" || discards() != before {
		t.Errorf("the disk had served %s discards after the first wipe, and %s after the second", before, discards())
	}
}

func resumesInsideSfdisk(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := preparing(t, g, "{stripe: true, partitions: 2}", disks)
	// sfdisk writes the end of the device first, so this leaves what a cut after that would.
	shims := r.StateDir + "/../shims"
	g.WriteFile(t, shims+"/sfdisk", `#!/bin/bash
PATH=/usr/sbin:/usr/bin
udevadm control --stop-exec-queue
head -c 1M ${!#} >/tmp/head; sfdisk "$@"; dd if=/tmp/head of=${!#} conv=fsync
udevadm control --start-exec-queue
rm $0; exec sleep 600
`)
	r.sh("chmod +x %s/sfdisk", shims)
	r.Env = append(r.Env, "PATH="+shims+":/usr/sbin:/usr/bin")
	r.Start()
	g.Until(t, "test ! -e "+shims+"/sfdisk")
	r.Kill()
	r.powerCycle()
	r.tenant(`arrive "$@"`, pathsOf(disks)...)
	r.Start()
	for _, pv := range r.prepared(2) {
		wantOn(t, pv, "CUT1", "CUT2")
	}
}

func takesDownAnAbandonedArray(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := preparing(t, g, "{stripe: true}", disks, lab.With("existingData: Wipe"))
	r.tenant(`mdadm -q --create /dev/md/abandoned --run --level=0 --raid-devices=2 "$@"; fill /dev/md/abandoned; stop abandoned; arrive "$@"`, pathsOf(disks)...)
	r.Start()
	first, second := r.WaitTainted("OLD1", "InUse"), r.WaitTainted("OLD2", "InUse")
	first.WaitStatus("taken down and the volume erased")
	r.plugin("approve", "wipe", first.Name, "--yes")
	first.WaitStatus("also lies on the PV " + second.Name)
	if r.sh("ls %s/holders", r.sys(disks[0].Path())) == "" || disks[0].Canaries(t) == 0 {
		t.Fatal("one approval was enough")
	}
	second.Approve(lab.Wipe)
	wantOn(t, r.prepared(1)[0], "OLD1", "OLD2")
	wantCanaries(t, disks[0], 0)
	wantCanaries(t, disks[1], 0)
}
