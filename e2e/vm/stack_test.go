//go:build vm

package vm_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// plug adds new SCSI disks, which cost far less time than NVMe ones.
func (r rig) plug(serials ...string) (disks []*guest.Disk) {
	r.t.Helper()
	for _, serial := range serials {
		disks = append(disks, small(guest.SCSI(serial)))
		r.g.Plug(r.t, disks[len(disks)-1])
	}
	return disks
}

func TestStacks(t *testing.T) {
	t.Parallel()
	parted, dual := guest.NVMe("PARTED"), small(guest.NVMe("DUAL"))
	dual.DualPort = true
	namespaces := guest.NVMeNamespaces("MULTI", 2)
	g := bootWith(t, parted, dual, small(namespaces[0]), small(namespaces[1]))
	g.Run(t, "modprobe -a raid1 dm_multipath dm_round_robin; printf ',8M\\n,8M\\n,\\n' | sfdisk -q "+parted.Path()+"; udevadm settle")
	part := func(n int) string { return fmt.Sprintf("%s-part%d", parted.Path(), n) }

	t.Run("partitions and logical volumes share their disk's fate, not their bytes", func(t *testing.T) {
		r := newRig(t, g, quickProbes)
		r.sh("vgcreate -qy lab %s; lvcreate -qy -n one -L 8m lab; lvcreate -qy -n two -L 8m lab", part(3))
		pvs := r.offer(links{"part": part(1), "neighbour": part(2), "lv": "/dev/lab/one", "lv-neighbour": "/dev/lab/two"})
		r.link(links{"x-twin": g.Run(t, "readlink -e "+part(1)), "x-whole": parted.Path(), "x-below": part(3)})
		pvs["neighbour"].Bind()
		pvs["lv-neighbour"].Bind()
		claims := []*lab.Claim{pvs["part"].Bind(), pvs["lv"].Bind()}
		r.sh("for d in %s %s /dev/lab/one /dev/lab/two; do echo tenant | dd of=$d bs=4096 seek=9 conv=sync,fsync; done", part(1), part(2))
		for _, claim := range claims {
			claim.Release()
		}
		recycled := []*lab.PV{pvs["part"].WaitRecycled(), pvs["lv"].WaitRecycled()}
		if held := r.sh("grep -l tenant %s %s /dev/lab/one /dev/lab/two", part(1), part(2)); held != part(2)+"\n/dev/lab/two" {
			t.Errorf("the tenants' data is on %q, want the two neighbours", held)
		}
		if offered := r.Offered(); !slices.Equal(offered, []string{"lv", "part"}) {
			t.Errorf("%v are offered, overlapping entries among them", offered)
		}

		g.CriticalWarning(t, parted, guest.BackupFailed)
		for _, pv := range recycled {
			waitFailed(pv, "0x10")
		}
		waitEvidence(pvs["lv-neighbour"], "Failed", "0x10")
		pvs["lv-neighbour"].WaitPhase("Bound")
		g.CriticalWarning(t, parted, 0)
	})

	t.Run("md is Degraded while it is redundant, and a span fails with any disk", func(t *testing.T) {
		r := newRig(t, g, quickProbes)
		d := r.plug("MD0", "MD1", "MD2", "SPAN0", "SPAN1")
		// Without its udev rule, md misses a pulled member until it next uses it.
		r.sh(`mkdir -p /etc/udev/rules.d; : >/etc/udev/rules.d/64-md-raid-assembly.rules; udevadm control --reload
			mdadm --create /dev/md0 --run --level=1 --raid-devices=3 --assume-clean %s %s --write-mostly %s
			printf '0 32768 linear %s 0\n32768 8 linear %s 0\n' | dmsetup create span --uuid span`,
			d[0].Path(), d[1].Path(), d[2].Path(), d[3].Path(), d[4].Path())
		pvs := r.offer(links{"md": "/dev/md0", "span": "/dev/mapper/span"})
		g.Unplug(t, d[2])
		waitDegraded(pvs["md"], "lacks 1 of 3 members")
		r.sh("mdadm /dev/md0 --fail %s", g.Device(t, d[1]))
		waitDegraded(pvs["md"], "lacks 2 of 3 members")
		g.FailReads(t, d[0])
		waitFailed(pvs["md"], "failed")
		g.Heal(t, d[0])
		// No probe is likely to read the few sectors that were on this one.
		g.Unplug(t, d[4])
		waitFailed(pvs["span"], "gone")
	})

	t.Run("multipath is one disk, and Degraded with a path lost", func(t *testing.T) {
		r := newRig(t, g, quickProbes, lab.With(`devices: [{model: [scsi_debug]}, {byID: ["*_DUAL*"]}]`))
		paths := g.SCSIDebug(t, "add_host=3 vpd_use_hostno=0").Devices
		if said := r.scan()[paths[0]]; !strings.Contains(said, "no identifier of its own") {
			t.Errorf("of a path that is not in a map yet, scan says %q", said)
		}
		r.sh(`echo "0 131072 multipath 0 0 1 1 round-robin 0 3 1 %s 1 %s 1 %s 1" | dmsetup create mp --uuid mpath-lab; udevadm settle`, paths[0], paths[1], paths[2])
		r.Start()
		mapped, native := r.selected(r.sh("tail -c +5 %s/device/vpd_pg80", r.sys(paths[0]))), r.selected(dual.Serial)
		r.wantEntries(mapped, native)
		mapped.WaitHealth("Healthy")
		native.WaitHealth("Healthy")
		if target := r.sh("readlink -e %s", r.Path(mapped.Entry)); target != r.sh("readlink -e /dev/mapper/mp") {
			t.Errorf("the link leads to %s, not to the map", target)
		}

		r.sh("echo 1 >%s/device/delete", r.sys(paths[0]))
		waitDegraded(mapped, "2 of 3 paths are left")
		r.sh("echo offline >%s/device/state", r.sys(paths[1]))
		waitDegraded(mapped, "another path is left")
		r.sh("echo offline >%s/device/state", r.sys(paths[2]))
		mapped.WaitTaint("DiskFailed")

		r.Until("the traffic of the namespace's paths is counted", func() bool { return r.scrape().of(dual.Serial, "io_requests_total", `operation="read"`) > 0 })
		r.sh("set -- %s/device/nvme[0-9]; echo 1 >$1/device/remove", r.sys(dual.Path()))
		waitDegraded(native, "1 of 2 paths are left")
		r.sh("echo 1 >/sys/bus/pci/rescan")
		native.WaitHealth("Healthy")
		// Under multipath the kernel's log names the path, not the disk. The tenant
		// tries again, since that log is rate-limited and the dead map fills it too.
		g.FailReads(t, dual, 20000)
		g.Start(t, "until dd of=/dev/null iflag=direct skip=20000 count=1 if="+dual.Path()+"; do sleep 3; done")
		waitFailed(native, "medium error at sector 20000")
	})

	t.Run("a holder or swap blocks offer and wipe", func(t *testing.T) {
		r := newRig(t, g, quickProbes)
		d := r.plug("HELD", "SWAP", "HOSTS")
		held, swap := d[0], d[1]
		pvs := r.offer(links{"held": held.Path(), "swap": swap.Path()})
		claim := pvs["swap"].Bind()
		swap.Fill(t)
		r.sh(`printf '0 8 linear %s 0\n8 8 linear %s 0\n' | dmsetup create held; mkswap -q %[3]s; swapon %[3]s`, held.Path(), d[2].Path(), swap.Path())
		planted := swap.Canaries(t)
		claim.Release()
		pvs["held"].WaitTaint("InUse")
		pvs["held"].Approve(lab.Wipe)
		pvs["held"].WaitEvent("ApprovalRefused")
		pvs["held"].WaitStatus("which has no PV")
		pvs["swap"].WaitStatus("swapoff")
		held.Fill(t)
		r.afterReads(3, held.Path(), swap.Path())
		wantCanaries(t, held, held.Size)
		wantCanaries(t, swap, planted)

		r.sh("dmsetup remove --retry held; swapoff %s", swap.Path())
		pvs["swap"].WaitRecycled()
		wantCanaries(t, swap, 0)
		pvs["held"].WaitTaint("HoldsData")
		wantCanaries(t, held, held.Size)
	})

	t.Run("disks with no identifier or a shared one are weak", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"absenceGrace: 1s\n")
		const twins, bridge = 0x5000c50000000001, 0x5000c50000000002
		disks, entries := map[string]*guest.Disk{}, links{}
		for entry, pose := range map[string]guest.Pose{
			"nameless": {}, "twin1": {Serial: "TWIN", WWN: twins}, "twin2": {Serial: "TWIN", WWN: twins},
			"bridged1": {Serial: "ONE", WWN: bridge}, "bridged2": {Serial: "TWO", WWN: bridge},
		} {
			d := small(guest.SCSI(entry))
			d.Pose = &pose
			g.Plug(t, d)
			disks[entry], entries[entry] = d, d.Path()
		}
		r.link(entries)
		r.Start()
		for _, entry := range []string{"nameless", "twin1", "bridged1", "bridged2"} {
			r.WaitOffered(entry).WaitStatus("its identity is weak")
		}
		// The twins could be two paths to one disk.
		if slices.Contains(r.Offered(), "twin2") {
			t.Error("both twins are offered")
		}
		if metrics := r.scrape(); metrics.of("ONE", "info") != 1 || metrics.of("TWO", "info") != 1 {
			t.Error("the disks that share a WWN do not have metrics of their own")
		}

		pv, stranger := r.Find("nameless"), small(guest.SCSI("stranger"))
		claim := pv.Bind()
		stranger.Pose = new(guest.Pose)
		g.Swap(t, disks["nameless"], stranger)
		stranger.Fill(t)
		claim.Release()
		pv.WaitStatus("approve removal")
		r.afterReads(3, disks["bridged1"].Path())
		pv.WaitPhase("Released")
		wantCanaries(t, stranger, stranger.Size)
	})

	t.Run("a filesystem that has errors or has stopped is tainted", func(t *testing.T) {
		r := newRig(t, g, quickProbes, lab.Filesystem)
		xfs := guest.SCSI("xfs")
		xfs.Size = 320 << 20 // The least that mkfs.xfs accepts.
		g.Plug(t, xfs)
		d := r.plug("errors", "readonly", "shutdown", "pulled")
		r.sh(`modprobe xfs; cd %s; mkdir errors readonly shutdown pulled xfs
			ext4() { mkfs.ext4 -q $1; mount -o errors=$2 $1 $3; }
			ext4 %s continue errors; ext4 %s remount-ro readonly; ext4 %s continue shutdown; ext4 %s continue pulled
			mkfs.xfs -q %[6]s; mount %[6]s xfs`, r.Dir, d[0].Path(), d[1].Path(), d[2].Path(), d[3].Path(), xfs.Path())
		r.Start()
		pvs := map[string]*lab.PV{}
		for _, disk := range append(d, xfs) {
			pvs[disk.Serial] = r.WaitOffered(disk.Serial)
			pvs[disk.Serial].WaitHealth("Healthy")
		}
		r.sh(`for d in %s %s; do echo test >/sys/fs/ext4/$d/trigger_fs_error; done; cd %s; xfs_io -x -c shutdown shutdown; xfs_io -x -c shutdown xfs`,
			path.Base(g.Device(t, d[0])), path.Base(g.Device(t, d[1])), r.Dir)
		g.Unplug(t, d[3])
		waitFailed(pvs["errors"], "error count has risen")
		waitFailed(pvs["readonly"], "unmount and repair it")
		waitFailed(pvs["shutdown"], "has shut down")
		pvs["pulled"].WaitTaint("DiskMissing")
		waitFailed(pvs["xfs"], "has shut down")
		if results, status := r.check(r.Path("shutdown")); status != 2 {
			t.Errorf("check of the mount point ended with %d: %+v", status, results)
		}

		r.sh("cd %s; umount readonly; e2fsck -fy %s || test $? = 1; mount %[2]s readonly", r.Dir, d[1].Path())
		pvs["readonly"].WaitHealth("Healthy")
		pvs["readonly"].WaitOffered()
	})

	t.Run("NVMeFormat erases one namespace and nothing else", func(t *testing.T) { formatOneNamespace(t, g, namespaces, part(1)) })
}
