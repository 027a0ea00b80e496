package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func TestTenantsBrokenFilesystemFailsItsPVButRetiresNoDisk(t *testing.T) {
	n := newNode(t, lab.Retain)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	d.Format("ext4")
	point := sandbox.Mount(t, d.Path(), sandbox.Dir(t, "pod"), "ext4", 0, "errors=remount-ro")
	scope.Must(t, os.WriteFile("/sys/fs/ext4/"+filepath.Base(d.Device())+"/trigger_fs_error", []byte("test"), 0))
	pv.WaitHealth("Failed")
	claim.WaitEvent("unmount and repair it")

	sandbox.Unmount(t, point)
	n.Restart()
	n.WaitReady()
	n.Holds(lab.Settle, "it stays Failed", func() bool { return pv.Health() == "Failed" })

	claim.Release()
	pv.WaitStatus("approve wipe")
	pv.Approve(lab.Wipe)
	pv.WaitRecycled().WaitHealth("Healthy")
	wantClean(t, d)
}

func TestVolumeThatCannotBeReachedIsFailed(t *testing.T) {
	needsNewDisk := func(status string, pv *lab.PV) {
		pv.WaitStatus(status)
		pv.Wait("is Failed, and asks for a new disk", func(pv *corev1.PersistentVolume) bool {
			return pv.Labels["diskwarden.io/health"] == "Failed" && pv.Labels["diskwarden.io/attention"] == "ReplaceDisk" &&
				pv.Annotations["diskwarden.io/failure"] == "Observed"
		})
	}

	t.Run("if its disk has lost its size", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, _ := tenant(n, d)
		n.Stop()
		size := d.Size()
		d.Resize(0)
		n.Start()
		needsNewDisk("reports a size of zero", pv)
		d.Resize(size)
		pv.WaitHealth("Healthy")
	})

	t.Run("if it was Failed before", func(t *testing.T) {
		n := newNode(t)
		d := n.FaultyDisk("a")
		pv, _ := tenant(n, d.Disk)
		d.Fail()
		pv.WaitHealth("Failed")
		n.Unlink("a")
		needsNewDisk("there is nothing at", pv)
	})
}
