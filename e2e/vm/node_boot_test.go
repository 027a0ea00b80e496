//go:build vm

package vm_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

const bootValues = agentValues + `
classes:
  - {name: linked, hostDir: /mnt/linked, volumeMode: Block, storageClass: true}
  - {name: mounted, hostDir: /mnt/mounted, existingData: Publish, storageClass: true}
`

// podWithClaim takes a name, a class, a volume mode, a PV, and how the container gets the volume.
const podWithClaim = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {storageClassName: %[2]s, volumeMode: %[3]s, volumeName: %[4]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  automountServiceAccountToken: false
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
  containers: [{name: tenant, image: ` + guest.BusyboxImage + `, imagePullPolicy: Never, %[5]s}]
`

// bootTenant is a pod that has written its own name to its volume.
type bootTenant struct {
	*storageNode
	name, file string
}

func (n *storageNode) bootTenant(t *testing.T, d *guest.Disk) bootTenant {
	t.Helper()
	pv := n.volume(t, d, "is offered", func(pv *corev1.PersistentVolume) bool { return pv.Spec.ClaimRef == nil })
	x, use := bootTenant{n, strings.ToLower(d.Serial), "/data/name"}, "volumeMounts: [{name: data, mountPath: /data}]"
	if *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		x.file, use = "/dev/data", "volumeDevices: [{name: data, devicePath: /dev/data}]"
	}
	n.Cluster.Apply(t, fmt.Sprintf(podWithClaim, x.name, pv.Spec.StorageClassName, *pv.Spec.VolumeMode, pv.Name, use))
	return x
}

func (x bootTenant) sh(t *testing.T, script string) string {
	t.Helper()
	return x.Cluster.Kubectl(t, "exec", x.name, "--", "sh", "-c", script)
}

func (x bootTenant) restarts(t *testing.T) int32 {
	t.Helper()
	pod, err := x.Cluster.Client.CoreV1().Pods("default").Get(t.Context(), x.name, metav1.GetOptions{})
	scope.Must(t, err)
	return pod.Status.ContainerStatuses[0].RestartCount
}

// runsAgain does not go by the pod's status, which may be from the last boot.
func (x bootTenant) runsAgain(t *testing.T) {
	t.Helper()
	scope.Within(t, guest.Patience, x.name+" answers", func() bool {
		return x.Cluster.Command(t, tools.Kubectl, "exec", x.name, "--", "true").Run() == nil
	})
}

func (x bootTenant) findsItsOwnData(t *testing.T) {
	t.Helper()
	x.runsAgain(t)
	if got := x.sh(t, "head -n 1 "+x.file); got != x.name {
		t.Errorf("%s reads the data of %q", x.name, got)
	}
}

// cannotStart waits until kubelet has tried, since the events were last cleared.
func (x bootTenant) cannotStart(t *testing.T) {
	t.Helper()
	scope.Within(t, guest.Patience, "kubelet refuses the volume of "+x.name, func() bool {
		events := x.Cluster.Kubectl(t, "get", "events", "--field-selector=reason=FailedMount,involvedObject.name="+x.name, "-o", "jsonpath={..message}")
		return strings.Contains(events, "does not exist")
	})
	if restarts := x.restarts(t); restarts > 0 {
		t.Errorf("%s was started again %d times", x.name, restarts)
	}
}

// Kubelet opens whatever is at a PV's path, so the paths themselves must be right, or fail.
func TestNodeBootsWithoutItsAgent(t *testing.T) {
	rawA, rawB := small(guest.SCSI("RAWA")), small(guest.SCSI("RAWB"))
	doorA, doorB, plain := small(guest.NVMe("DOORA")), small(guest.NVMe("DOORB")), small(guest.NVMe("PLAIN"))
	n := joinedNode(t, bootValues, rawA, rawB, doorA, doorB, plain)
	fstab := func(a, b *guest.Disk) string {
		return fmt.Sprintf("cd /mnt/mounted; mount %s a; mount %s b; mount %s plain", a.Path(), b.Path(), plain.Path())
	}
	nameOfA := n.Device(t, rawA)
	n.Run(t, fmt.Sprintf(`mkdir -p /mnt/linked /mnt/mounted/{a,b,plain}; ln -s %s /mnt/linked/a; ln -s %s /mnt/linked/b
		for disk in %s %s %s; do mkfs.ext4 -q $disk; done; %s; touch plain/found`,
		nameOfA, n.Device(t, rawB), doorA.Path(), doorB.Path(), plain.Path(), fstab(doorA, doorB)))
	n.WriteFile(t, "/etc/mounts", "true")
	n.AtBoot(t, ". /etc/mounts")
	n.install(t)
	tenants := map[*guest.Disk]bootTenant{}
	for _, d := range []*guest.Disk{rawA, rawB, doorA, doorB, plain} {
		tenants[d] = n.bootTenant(t, d)
	}
	for d, x := range tenants {
		n.WaitPodReady(t, "default", x.name)
		x.sh(t, fmt.Sprintf("echo %s | dd of=%s conv=fsync", x.name, x.file))
		n.volume(t, d, "is Bound", func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == "Bound" })
	}
	n.Cluster.Kubectl(t, "delete", "daemonset", "diskwarden", "--namespace", agentNamespace, "--cascade=foreground")

	t.Log("a boot with no mounts")
	n.Reboot(t, rawA, rawB, doorA, doorB, plain)
	tenants[doorA].cannotStart(t)
	tenants[doorB].cannotStart(t)
	tenants[plain].runsAgain(t)
	if said := tenants[plain].sh(t, "touch /data/stray 2>&1; true"); !strings.Contains(said, "not permitted") {
		t.Errorf("a write below the missing mount said %q", said)
	}

	t.Log("a boot with two kernel names and two mounts swapped")
	n.WriteFile(t, "/etc/mounts", fstab(doorB, doorA))
	// The kernel names disks as they answer, which is nearly always in the order of their slots.
	for try := 0; try == 0 || n.Device(t, rawB) != nameOfA; try++ {
		if try == 3 {
			t.Fatalf("%s keeps its name", nameOfA)
		}
		n.Reboot(t, rawB, rawA, doorA, doorB, plain)
	}
	n.Cluster.Kubectl(t, "delete", "events", "--all")
	for _, d := range []*guest.Disk{rawA, rawB, plain} {
		tenants[d].findsItsOwnData(t)
	}
	tenants[doorA].cannotStart(t)
	tenants[doorB].cannotStart(t)

	t.Log("the mounts are mended")
	n.Run(t, fmt.Sprintf("cd /mnt/mounted; umount a b; mount %s a; mount %s b", doorA.Path(), doorB.Path()))
	tenants[doorA].findsItsOwnData(t)
	tenants[doorB].findsItsOwnData(t)
}
