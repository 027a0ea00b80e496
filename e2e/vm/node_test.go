//go:build vm

package vm_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The whole product, as it is installed: the image of the Dockerfile, run by
// kubelet from the chart, under its own service account and policies. Each part
// begins where the last one ended.
func TestNode(t *testing.T) {
	t.Parallel()
	n := newStorageNode(t)
	var current *tenant
	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the chart starts the agent", n.startsUnderPolicies},
		{"a StatefulSet's volumes are recycled clean", func(t *testing.T) {
			current = n.moveIn(t, "one", n.first)
			current.moveOut(t)
			n.offered(t, current.pvs, current.disks...)
		}},
		{"a disk fails and the next pod lands on a healthy one", func(t *testing.T) {
			n.CriticalWarning(t, n.first, guest.ReliabilityDegraded)
			n.volume(t, n.first, "is tainted", func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/taint"] == "DiskFailed" })
			current = n.moveIn(t, "two", n.second)
		}},
		{"a force-deleted pod keeps its data while it runs", func(t *testing.T) { current.isForceDeleted(t) }},
		{"the node reboots with its disks in another order", func(t *testing.T) {
			current = n.moveIn(t, "three", n.second)
			// The reboot also spares the wait for kubelet to refresh the ConfigMap.
			n.install(t, "--set=useJobForCleaning=true")
			current.survivesReboot(t)
		}},
		{"kubelet runs a cleanup Job", func(t *testing.T) { current.isCleanedByJob(t) }},
		{"a database heals by one command and then unasked", n.healsTwice},
		{"uninstall stops the agent and releases the PVs", n.uninstalls},
	} {
		// A part that -run leaves out does not stop those after it.
		stopped := false
		t.Run(part.name, func(t *testing.T) {
			stopped = true
			part.run(t)
			stopped = false
		})
		if stopped {
			return
		}
	}
}

func (n *storageNode) startsUnderPolicies(t *testing.T) {
	n.install(t)
	n.waitComponent(t, "agent")
	n.offered(t, nil, n.first, n.second, n.formatted, n.mounted)
	n.waitComponent(t, "node-cleanup")
	scope.Within(t, guest.Patience, "node-cleanup holds its Lease", func() bool {
		_, err := n.Cluster.Client.CoordinationV1().Leases(agentNamespace).Get(t.Context(), "diskwarden-node-cleanup", metav1.GetOptions{})
		return err == nil
	})
	if policies := strings.Fields(n.Cluster.Kubectl(t, "get", "validatingadmissionpolicybindings", "-o", "name")); len(policies) != 9 {
		t.Errorf("the policies in force are %v, want nine", policies)
	}
	// Bay LEDs need a writable /sys, and kubelet's files must not be.
	got := n.inAgent(t, `for path in /sys/block /host/kubelet/pods; do if test -w $path; then echo writable; else echo read-only; fi; done
		for script in blkdiscard dd_zero fsclean quick_reset shred; do test /scripts/$script.sh -ef /diskwarden || echo no $script; done
		mkdir /tmp/fs; mount -t tmpfs fs /tmp/fs; mkdir -p /tmp/fs/a/.b
		LOCAL_PV_FILESYSTEM=/tmp/fs /scripts/fsclean.sh 2>&1 >/dev/null || true; ls -A /tmp/fs; umount /tmp/fs`)
	if want := "writable\nread-only"; got != want {
		t.Errorf("the agent's container says %q, want %q", got, want)
	}
	// Custom cleaners need these programs, and upstream's manifests this path.
	if version := n.inAgent(t, "{ blkdiscard -V; mkfs.ext4 -V; smartctl -V; } &>/dev/null; /local-provisioner version"); !strings.Contains(version, guest.AgentTag) {
		t.Errorf("the agent reports %q, want version %s", version, guest.AgentTag)
	}
	if notices := n.inAgent(t, "grep '^========' /usr/share/doc/diskwarden/THIRD_PARTY_NOTICES"); !strings.Contains(notices, "k8s.io/client-go") {
		t.Errorf("the image's notices cover only:\n%s", notices)
	}
	if events := n.Cluster.Kubectl(t, "get", "events", "-A", "--field-selector=reason=StateDirectoryNotDurable", "-o", "name"); events != "" {
		t.Errorf("the agent doubts its state directory: %s", events)
	}
}

// kubelet is out of touch, so the pod outlives its objects.
func (x *tenant) isForceDeleted(t *testing.T) {
	thaw := x.FreezeKubelet(t)
	x.moveOut(t)
	x.Cluster.Kubectl(t, "delete", "pod", x.name+"-0", "--force", "--grace-period=0", "--wait=false")
	waiting := func(pv *corev1.PersistentVolume) bool {
		return pv.Status.Phase == corev1.VolumeReleased && strings.Contains(pv.Annotations["diskwarden.io/status"], "wait for kubelet to stop that pod")
	}
	for _, d := range x.disks {
		x.volume(t, d, "waits for the pod", waiting)
	}
	scope.Holds(t, 6*time.Second, "the data is there", func() bool {
		return !slices.ContainsFunc(x.disks, func(d *guest.Disk) bool { return d.Canaries(t) < tenantBytes })
	})
	x.Run(t, "test -s /mnt/mounted/a/diskwarden.*/data")
	thaw()
	x.offered(t, x.pvs, x.disks...)
}

func (x *tenant) survivesReboot(t *testing.T) {
	// The annotation names the disk's slot.
	before := map[*guest.Disk]string{}
	for _, d := range x.disks {
		before[d] = x.volume(t, d, "exists", func(*corev1.PersistentVolume) bool { return true }).Annotations["diskwarden.io/disks"]
	}
	x.Reboot(t, x.second, x.first, x.mounted, x.formatted)
	scope.Within(t, guest.Patience, "the pods have restarted", func() bool {
		return x.WaitPodReady(t, "default", x.name+"-0").Status.ContainerStatuses[0].RestartCount > 0 &&
			x.waitComponent(t, "agent").Status.ContainerStatuses[0].RestartCount > 0
	})
	x.wantData(t)
	for _, d := range x.disks {
		x.volume(t, d, "is the same, Bound and healthy, in another slot", func(pv *corev1.PersistentVolume) bool {
			return pv.UID == x.pvs[d] && pv.Status.Phase == corev1.VolumeBound && pv.Labels["diskwarden.io/health"] == "Healthy" &&
				pv.Annotations["diskwarden.io/disks"] != before[d]
		})
	}
	if pvs := strings.Fields(x.Cluster.Kubectl(t, "get", "pv", "-o", "name")); len(pvs) != 4 {
		t.Errorf("four disks have the PVs %v", pvs)
	}
}

func (x *tenant) isCleanedByJob(t *testing.T) {
	x.moveOut(t)
	x.offered(t, x.pvs, x.disks...)
	var records []struct {
		PVUID  types.UID
		Method string
	}
	scope.Must(t, json.Unmarshal([]byte(x.inAgent(t, "/diskwarden records")), &records))
	methods := map[types.UID]string{}
	for _, record := range records {
		methods[record.PVUID] = record.Method
	}
	// A native method beside the Job's name would mean that the Job left data, except on the
	// SCSI disk: that promises no zeros after a discard, so there the native wipe always follows.
	for d, want := range map[*guest.Disk]string{x.second: "Job bash", x.formatted: "Job /scripts/quick_reset.sh+Unmap"} {
		if got := methods[x.pvs[d]]; got != want {
			t.Errorf("%s was wiped by %q, want %q", d.Serial, got, want)
		}
	}
	if jobs := x.Cluster.Kubectl(t, "get", "jobs", "-A", "-o", "name"); jobs != "" {
		t.Errorf("Jobs are left: %s", jobs)
	}
}

func (n *storageNode) uninstalls(t *testing.T) {
	const agentRuns = "grep -q /var/lib/diskwarden <(ls -l /proc/[0-9]*/fd/ 2>&1)" // it holds the ledger's lock
	n.Run(t, agentRuns)
	t.Log(n.diskwarden(t, "uninstall"))
	if finalizers := n.Cluster.Kubectl(t, "get", "pv", "-o", "jsonpath={..finalizers}"); strings.Contains(finalizers, "diskwarden") {
		t.Errorf("finalizers are left: %s", finalizers)
	}
	n.Run(t, "! "+agentRuns)
}
