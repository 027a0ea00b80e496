//go:build vm

package vm_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// roomy is as small as mkfs.xfs accepts.
func roomy(d *guest.Disk) *guest.Disk {
	d.Size = 320 * disk.MiB
	return d
}

// stopExt4 makes the ext4 on a device meet an error.
func stopExt4(device string) string {
	return fmt.Sprintf("echo test >/sys/fs/ext4/$(basename $(readlink -e %s))/trigger_fs_error", device)
}

// asTenant runs a script in a mount namespace that lasts until leave is called.
func (r rig) asTenant(script string) (leave func()) {
	r.t.Helper()
	job := r.g.Start(r.t, "exec unshare --mount bash -ec "+guest.Quote("cd $(mktemp -d); mkdir fs; "+script+"; echo done; exec sleep infinity"))
	r.Until("the tenant has done its work", func() bool {
		if !job.Running() {
			r.t.Fatalf("the tenant has failed: %s", job.Output())
		}
		return strings.HasSuffix(job.Stdout(), "done")
	})
	return func() {
		job.Signal(syscall.SIGKILL)
		job.Wait(r.t)
	}
}

func TestFilesystemsOfBlockTenants(t *testing.T) {
	t.Parallel()
	xfs, btrfs := roomy(guest.NVMe("XFS")), roomy(guest.NVMe("BTRFS"))
	g := bootWith(t, xfs, btrfs)
	g.Run(t, "modprobe -a xfs btrfs")

	t.Run("faults are seen, outlast the log, and leave with the tenant", func(t *testing.T) {
		r := newRig(t, g, quickProbes, lab.Retain)
		d := r.plug("EXT4", "READER")
		pvs := r.offer(links{"ext4": d[0].Path(), "reader": d[1].Path(), "xfs": xfs.Path(), "btrfs": btrfs.Path()})
		claims := map[string]*lab.Claim{}
		for entry, pv := range pvs {
			claims[entry] = r.moveIn(pv)
		}
		r.asTenant(fmt.Sprintf("mkfs.ext4 -q %[1]s; mount -o ro %[1]s fs", d[1].Path()))
		leaveExt4 := r.asTenant(fmt.Sprintf("mkfs.ext4 -q %[1]s; mount -o errors=remount-ro %[1]s fs; %s", d[0].Path(), stopExt4(d[0].Path())))
		r.asTenant(fmt.Sprintf("mkfs.xfs -q %[1]s; mount %[1]s fs; xfs_io -x -c shutdown fs", xfs.Path()))
		// The tenant's own map fails the writes, so the disk sees no error.
		r.asTenant(fmt.Sprintf(`sectors=$(blockdev --getsz %[1]s); dmsetup create own --table "0 $sectors linear %[1]s 0"; udevadm settle
			mkfs.btrfs -q /dev/mapper/own; mount /dev/mapper/own fs; touch fs/file
			printf '0 8 linear %[1]s 0\n8 %%d error\n' $((sectors - 8)) | dmsetup load own
			dmsetup resume --nolockfs own; sync -f fs || true`, btrfs.Path()))
		stillFailed := func() {
			waitEvidence(pvs["ext4"], "Failed", "has gone read-only")
			waitEvidence(pvs["xfs"], "Failed", "has shut down")
			waitEvidence(pvs["btrfs"], "Failed", "has gone read-only")
			if got := pvs["reader"].Health(); got != "Healthy" {
				t.Errorf("a filesystem that was mounted read-only makes its PV %s", got)
			}
		}
		stillFailed()

		r.Stop()
		r.sh(`echo on >/proc/sys/kernel/printk_devkmsg
			while dmesg | grep -E 'XFS|BTRFS|EXT4' >/dev/null; do for line in {1..200}; do printf '<7>%%0900d\n' 0 >/dev/kmsg; done; done`)
		r.Start()
		r.waitReady()
		r.afterReads(3, d[0].Path(), xfs.Path(), btrfs.Path())
		stillFailed()

		// An approved wipe retires a disk that is Failed.
		leaveExt4()
		claims["ext4"].Release()
		pvs["ext4"].WaitStatus("approve wipe")
		pvs["ext4"].Approve(lab.Wipe)
		pvs["ext4"].WaitRecycled().WaitHealth("Healthy")
	})

	t.Run("a fault is seen through a stripe, a partition and encryption", func(t *testing.T) {
		d, disks := scsiFleet("ONE TWO")
		for _, member := range disks {
			g.Plug(t, member)
		}
		r := preparing(t, g, "{stripe: true, partitions: 2, encrypt: true}", d.of("ONE", "TWO"))
		r.Start()
		pvs := r.prepared(2)
		claim, device := r.moveIn(pvs[0]), r.Path(pvs[0].Entry)
		leave := r.asTenant(fmt.Sprintf("mkfs.ext4 -q %[1]s; mount -o errors=remount-ro %[1]s fs; %s", device, stopExt4(device)))
		waitEvidence(pvs[0], "Failed", "has gone read-only")
		if !pvs[1].Offered() {
			t.Errorf("its neighbour says: %s", pvs[1].Status())
		}
		leave()
		claim.Release()
		for _, pv := range r.prepared(2, pvs[0]) {
			pv.WaitHealth("Healthy")
		}
	})
}

const formattedValues = agentValues + `
classes:
  - {name: ext4, fsType: ext4, devices: [{byID: ["*EXT4*"]}]}
  - {name: xfs, fsType: xfs, devices: [{byID: ["*XFS*"]}]}
`

const formattedTenant = tenantSet + `
          volumeMounts: [{name: ext4, mountPath: /ext4}, {name: xfs, mountPath: /xfs}]
  volumeClaimTemplates:
    - {metadata: {name: ext4}, spec: {storageClassName: ext4, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
    - {metadata: {name: xfs}, spec: {storageClassName: xfs, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
`

// The agent runs from the chart, and kubelet formats and mounts its devices.
func TestFilesystemsStopUnderAPod(t *testing.T) {
	t.Parallel()
	ext4, xfs := small(guest.NVMe("EXT4")), roomy(guest.NVMe("XFS"))
	n := joinedNode(t, formattedValues, ext4, xfs)
	n.Run(t, "modprobe xfs")
	for _, class := range []string{"ext4", "xfs"} {
		lab.NewClass(t, class, "/unused", lab.On(n.Cluster), lab.WaitForFirstConsumer)
	}
	n.install(t, "--set=nodeCleanup.replicas=0")
	n.offered(t, nil, ext4, xfs)
	is := func(d *guest.Disk, state, health, status string) types.UID {
		t.Helper()
		return n.volume(t, d, fmt.Sprintf("is %s and %s, and says %q", state, health, status), func(pv *corev1.PersistentVolume) bool {
			return pv.Labels["diskwarden.io/state"] == state && pv.Labels["diskwarden.io/health"] == health &&
				strings.Contains(pv.Annotations["diskwarden.io/status"], status)
		}).UID
	}

	x := &tenant{storageNode: n, name: "one"}
	n.Cluster.Apply(t, fmt.Sprintf(formattedTenant, x.name))
	n.WaitPodReady(t, "default", "one-0")
	x.sh(t, fmt.Sprintf("echo %s | tee /ext4/data /xfs/data; sync", disk.Canary))
	old := map[*guest.Disk]types.UID{ext4: is(ext4, "Bound", "Healthy", "nothing to do"), xfs: is(xfs, "Bound", "Healthy", "nothing to do")}

	n.Run(t, fmt.Sprintf(`point() { findmnt --first-only --noheadings --output TARGET $(readlink -e $1); }
		mount -o remount,errors=remount-ro $(point %s); %s; xfs_io -x -c shutdown $(point %s)`, ext4.Path(), stopExt4(ext4.Path()), xfs.Path()))
	x.sh(t, "if touch /ext4/more || touch /xfs/more; then exit 1; fi")
	is(ext4, "Bound", "Failed", "has gone read-only")
	is(xfs, "Bound", "Failed", "has shut down")

	x.moveOut(t)
	n.Cluster.Kubectl(t, "wait", "--for=delete", "pod/one-0", "--timeout="+guest.Patience.String())
	n.offered(t, old, ext4, xfs)
	is(ext4, "Offered", "Healthy", "nothing to do")
	is(xfs, "Offered", "Healthy", "nothing to do")
}
