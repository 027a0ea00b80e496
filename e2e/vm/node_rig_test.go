//go:build vm

package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

const (
	agentNamespace = "storage"
	// tenantBytes is what a tenant writes to each volume.
	tenantBytes = 256 << 10
)

const agentValues = `
image: ` + guest.AgentImage + `
imagePullPolicy: Never
health: {interval: 5s, smartInterval: 10s, timeout: 2m}
resources: {requests: {cpu: 1}}
livenessProbe: {timeoutSeconds: 30}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 30}`

// One class of each kind: selected raw disks, a linked disk that kubelet
// formats, and a mounted directory. The cleaner of the first is a custom one,
// which needs the image's scripts. The last class is for a database.
const nodeValues = agentValues + `
classes:
  - name: raw
    volumeMode: Block
    devices: [{byID: ["*RAW*"]}]
    blockCleanerCommand: [bash, -ec, ". /scripts/common.sh; validateBlockDevice; /scripts/dd_zero.sh"]
  - {name: formatted, hostDir: /mnt/formatted, fsType: ext4}
  - {name: mounted, hostDir: /mnt/mounted, mountDir: /discovery/mounted}
  - {name: store, volumeMode: Block, devices: [{byID: ["*STORE*"]}]}
`

// tenantSet begins a StatefulSet of one pod, whose name is its argument. The
// container's volumes come next.
const tenantSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: tenant
          image: ` + guest.BusyboxImage + `
          imagePullPolicy: Never`

const statefulSet = tenantSet + `
          volumeDevices: [{name: raw, devicePath: /dev/raw}]
          volumeMounts: [{name: formatted, mountPath: /formatted}, {name: mounted, mountPath: /mounted}]
  volumeClaimTemplates:
    - metadata: {name: raw}
      spec: {storageClassName: raw, volumeMode: Block, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
    - metadata: {name: formatted}
      spec: {storageClassName: formatted, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
    - metadata: {name: mounted}
      spec: {storageClassName: mounted, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`

// storageNode is a guest that has joined a cluster of its own.
type storageNode struct {
	*guest.Guest
	values string
	// first is smaller than second, so the scheduler prefers it.
	first, second, formatted, mounted *guest.Disk
	classes                           map[string]*lab.Class
}

func newStorageNode(t *testing.T) *storageNode {
	first, second, formatted, mounted := guest.NVMe("RAW1"), small(guest.NVMe("RAW2")), small(guest.SCSI("FORMATTED")), small(guest.SCSI("MOUNTED"))
	first.Size = 12 * disk.MiB
	n := joinedNode(t, nodeValues, first, second, formatted, mounted)
	n.first, n.second, n.formatted, n.mounted = first, second, formatted, mounted
	n.Run(t, fmt.Sprintf("mkdir -p /mnt/formatted /mnt/mounted/a; ln -s %s /mnt/formatted/a; mkfs.ext4 -q %s", n.formatted.Path(), n.mounted.Path()))
	n.AtBoot(t, "mount "+n.mounted.Path()+" /mnt/mounted/a")
	for name, dir := range map[string]string{"raw": "/var/lib/diskwarden/devices/raw", "formatted": "/mnt/formatted", "mounted": "/mnt/mounted"} {
		n.classes[name] = lab.NewClass(t, name, dir, lab.On(n.Cluster), lab.WaitForFirstConsumer)
	}
	return n
}

// joinedNode has the agent's image, and is ready for the chart with these values.
func joinedNode(t *testing.T, values string, disks ...*guest.Disk) *storageNode {
	c := cluster.Start(t)
	n := &storageNode{Guest: guest.Boot(t, guest.Config{Cluster: c, Disks: disks, CPUs: 2}), values: values, classes: map[string]*lab.Class{}}
	n.Join(t)
	n.ImportAgent(t)
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range []string{"get pods,pvc,jobs -A", "get events -A", "logs -n " + agentNamespace + " daemonset/diskwarden --tail=60"} {
				out, _ := c.Command(t, tools.Kubectl, strings.Fields(args+" --request-timeout=20s")...).CombinedOutput()
				t.Logf("kubectl %s:\n%s", args, out)
			}
		}
	})
	return n
}

func (n *storageNode) install(t *testing.T, args ...string) {
	t.Helper()
	n.installFrom(t, tools.Checkout(t), args...)
}

func (n *storageNode) installFrom(t *testing.T, checkout string, args ...string) {
	t.Helper()
	values := filepath.Join(t.TempDir(), "values.yaml")
	scope.Must(t, os.WriteFile(values, []byte(n.values), 0o644))
	n.Cluster.Helm(t, append([]string{
		"upgrade", "--install", "diskwarden", filepath.Join(checkout, "deploy/chart"),
		"--namespace", agentNamespace, "--create-namespace", "--values", values,
	}, args...)...)
}

// waitComponent waits for the chart's pod of that kind to be Ready.
func (n *storageNode) waitComponent(t *testing.T, component string) *corev1.Pod {
	t.Helper()
	var pods *corev1.PodList
	scope.Within(t, guest.Patience, "the "+component+" has a pod", func() bool {
		var err error
		pods, err = n.Cluster.Client.CoreV1().Pods(agentNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: "diskwarden.io/component=" + component})
		return err == nil && len(pods.Items) == 1
	})
	return n.WaitPodReady(t, agentNamespace, pods.Items[0].Name)
}

func (n *storageNode) inAgent(t *testing.T, script string) string {
	t.Helper()
	return n.Cluster.Kubectl(t, "exec", "--namespace", agentNamespace, "daemonset/diskwarden", "--", "bash", "-ec", script)
}

// volume waits until a disk has a PV that satisfies cond.
func (n *storageNode) volume(t *testing.T, d *guest.Disk, state string, cond func(*corev1.PersistentVolume) bool) (found corev1.PersistentVolume) {
	t.Helper()
	scope.Within(t, guest.Patience, "the PV of "+d.Serial+" "+state, func() bool {
		pvs, err := n.Cluster.Client.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{})
		scope.Must(t, err)
		for _, found = range pvs.Items {
			if strings.Contains(found.Annotations["diskwarden.io/disks"], `"serial":"`+d.Serial+`"`) && cond(&found) {
				return true
			}
		}
		return false
	})
	return found
}

// offered waits until the disks are offered as proven clean, by PVs not in old.
func (n *storageNode) offered(t *testing.T, old map[*guest.Disk]types.UID, disks ...*guest.Disk) {
	t.Helper()
	for _, d := range disks {
		n.volume(t, d, "is offered anew", func(pv *corev1.PersistentVolume) bool {
			return pv.UID != old[d] && pv.Spec.ClaimRef == nil && pv.Labels["diskwarden.io/state"] == "Offered"
		})
		if d == n.mounted {
			// A directory is emptied; its free blocks are not overwritten.
			if files := n.Run(t, "cd /mnt/mounted/a; find . -mindepth 1 ! -name lost+found ! -name 'diskwarden.*'"); files != "" {
				t.Errorf("the directory is offered with %q", files)
			}
		} else if left := d.Canaries(t); left != 0 {
			t.Errorf("%s is offered with %d bytes of the last tenant", d.Serial, left)
		}
	}
}

// tenant is a StatefulSet of one pod, with a volume of each class.
type tenant struct {
	*storageNode
	name  string
	disks []*guest.Disk
	pvs   map[*guest.Disk]types.UID
}

// moveIn starts a tenant, which must get that raw disk and find its volumes
// empty, and has it write to them.
func (n *storageNode) moveIn(t *testing.T, name string, raw *guest.Disk) *tenant {
	t.Helper()
	x := &tenant{n, name, []*guest.Disk{raw, n.formatted, n.mounted}, map[*guest.Disk]types.UID{}}
	n.Cluster.Apply(t, fmt.Sprintf(statefulSet, name))
	n.WaitPodReady(t, "default", name+"-0")
	if got := x.sh(t, `tr -d '\0' </dev/raw | wc -c; find /formatted /mounted -type f`); got != "0" {
		t.Fatalf("the new tenant found bytes and files: %s", got)
	}
	x.sh(t, fmt.Sprintf(`yes %s | tr -d '\n' | head -c %d >/tmp/data
		for to in /dev/raw /formatted/data /mounted/data; do dd if=/tmp/data of=$to bs=64k conv=fsync; done`, disk.Canary, tenantBytes))
	for _, d := range x.disks {
		if got := d.Canaries(t); got < tenantBytes {
			t.Fatalf("%s holds %d bytes of the tenant, want %d", d.Serial, got, tenantBytes)
		}
		x.pvs[d] = n.volume(t, d, "is Bound", func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == "Bound" }).UID
	}
	return x
}

func (x *tenant) sh(t *testing.T, script string) string {
	t.Helper()
	return x.Cluster.Kubectl(t, "exec", x.name+"-0", "--", "sh", "-ec", script)
}

func (x *tenant) wantData(t *testing.T) {
	t.Helper()
	x.sh(t, fmt.Sprintf(`yes %s | tr -d '\n' | head -c %d >/tmp/data
		for from in /dev/raw /formatted/data /mounted/data; do head -c %[2]d $from | cmp - /tmp/data; done`, disk.Canary, tenantBytes))
}

func (x *tenant) moveOut(t *testing.T) {
	t.Helper()
	x.Cluster.Kubectl(t, "delete", "statefulset,pvc", "--all", "--wait=false")
}

// diskwarden runs the program on the host, as the cluster's admin.
func (n *storageNode) diskwarden(t *testing.T, args ...string) string {
	t.Helper()
	return proc.Run(t, lab.AgentBinary(t), append(args, "--kubeconfig="+n.Cluster.Kubeconfig)...)
}

// waitRecord waits until the API server has the DiskRecord of a PV.
func (n *storageNode) waitRecord(t *testing.T, pv corev1.PersistentVolume) {
	t.Helper()
	scope.Within(t, guest.Patience, pv.Name+" has a DiskRecord", func() bool {
		return strings.Contains(n.Cluster.Kubectl(t, "get", "diskrecords", "-o", "json"), string(pv.UID))
	})
}
