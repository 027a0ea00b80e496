//go:build vm

package vm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const preparedValues = agentValues + `
classes:
  - {name: encrypted, volumeMode: Block, devices: [{byID: ["*CRYPT*"]}], prepare: {encrypt: true}}
  - {name: striped, volumeMode: Block, devices: [{byID: ["*STRIPE*"]}], prepare: {stripe: true, minDisks: 2}}
  - {name: split, fsType: ext4, devices: [{byID: ["*SPLIT*"]}], prepare: {partitions: 2}}
  - {name: combined, hostDir: /mnt/combined, fsType: ext4, prepare: {stripe: true, partitions: 2, encrypt: true}}
`

const preparedTenant = tenantSet + `
          volumeDevices: [{name: encrypted, devicePath: /dev/encrypted}, {name: striped, devicePath: /dev/striped}]
          volumeMounts: [{name: split, mountPath: /split}, {name: combined, mountPath: /combined}]
  volumeClaimTemplates:
`

// The agent runs from the chart and the image, and so do mdadm, sfdisk and cryptsetup.
func TestPodOnEncryptStripePartition(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("ALL1 ALL2")
	for _, serial := range strings.Fields("CRYPT STRIPE1 STRIPE2 SPLIT") {
		d[serial] = small(guest.NVMe(serial))
		disks = append(disks, d[serial])
	}
	n := joinedNode(t, preparedValues, disks...)
	n.Run(t, fmt.Sprintf("mkdir -p /mnt/combined; ln -s %s %s /mnt/combined", d["ALL1"].Path(), d["ALL2"].Path()))
	manifest := preparedTenant
	for class, mode := range map[string]string{"encrypted": "Block", "striped": "Block", "split": "Filesystem", "combined": "Filesystem"} {
		lab.NewClass(t, class, "/unused", lab.On(n.Cluster), lab.WaitForFirstConsumer)
		manifest += fmt.Sprintf("    - {metadata: {name: %[1]s}, spec: {storageClassName: %[1]s, volumeMode: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}\n", class, mode)
	}
	n.install(t, "--set=health.interval=30s,health.smartInterval=10m,nodeCleanup.replicas=0")
	volumes := func(state string) (uids []string) {
		pvs, err := n.Cluster.Client.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{LabelSelector: "diskwarden.io/state=" + state})
		scope.Must(t, err)
		for _, pv := range pvs.Items {
			uids = append(uids, string(pv.UID))
		}
		return uids
	}
	allOffered := func(notThese []string) {
		scope.Within(t, guest.Patience, "six volumes are offered", func() bool {
			offered := volumes("Offered")
			return len(offered) == 6 && !slices.ContainsFunc(offered, func(uid string) bool { return slices.Contains(notThese, uid) })
		})
	}
	const places = "/dev/encrypted /dev/striped /split/data /combined/data"
	data := fmt.Sprintf("yes %s | tr -d '\\n' | head -c %d >/tmp/data; ", disk.Canary, 1<<20)
	moveIn := func(name string) *tenant {
		x := &tenant{storageNode: n, name: name}
		n.Cluster.Apply(t, fmt.Sprintf(manifest, name))
		n.WaitPodReady(t, "default", name+"-0")
		if got := x.sh(t, "find /split /combined -type f; for device in /dev/encrypted /dev/striped; do head -c 4194304 $device | grep -c "+disk.Canary+" || true; done"); got != "0\n0" {
			t.Fatalf("the new tenant found files or data: %s", got)
		}
		return x
	}
	allOffered(nil)
	x := moveIn("one")
	x.sh(t, data+"for to in "+places+"; do dd if=/tmp/data of=$to bs=64k conv=fsync; done")
	for serial, plain := range map[string]bool{"CRYPT": false, "ALL1": false, "ALL2": false, "STRIPE1": true, "STRIPE2": true, "SPLIT": true} {
		if got := d[serial].Canaries(t); got > 0 != plain {
			t.Errorf("the raw disk %s shows %d bytes of plain text", serial, got)
		}
	}
	wantData := func() { x.sh(t, data+"for from in "+places+"; do head -c 1048576 $from | cmp - /tmp/data; done") }

	// With no agent the volumes stay open, and after a reboot the pod waits for one.
	n.Cluster.Kubectl(t, "patch", "daemonset/diskwarden", "--namespace", agentNamespace, "--patch", `{"spec":{"template":{"spec":{"nodeSelector":{"no":"node"}}}}}`)
	n.Cluster.Kubectl(t, "wait", "--for=delete", "pod", "--namespace", agentNamespace, "--selector=diskwarden.io/component=agent", "--timeout="+guest.Patience.String())
	wantData()
	bound := volumes("Bound")
	slices.Reverse(disks)
	n.Reboot(t, disks...)
	scope.Within(t, guest.Patience, "kubelet finds no volume for the pod", func() bool {
		events, err := n.Cluster.Client.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=one-0,type=Warning"})
		return err == nil && slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, "prepared-") })
	})
	n.Cluster.Kubectl(t, "patch", "daemonset/diskwarden", "--namespace", agentNamespace, "--patch", `{"spec":{"template":{"spec":{"nodeSelector":{"no":null}}}}}`)
	scope.Within(t, guest.Patience, "the pod has restarted", func() bool {
		return n.WaitPodReady(t, "default", "one-0").Status.ContainerStatuses[0].RestartCount > 0
	})
	wantData()
	if now := volumes("Bound"); len(now) != 4 || !slices.Equal(now, bound) {
		t.Errorf("the Bound PVs were %v, and are %v", bound, now)
	}

	x.moveOut(t)
	allOffered(bound)
	moveIn("two")
	if said := n.diskwarden(t, "uninstall", "--dry-run"); strings.Count(said, "will not come back after a reboot") != 6 {
		t.Errorf("uninstall says: %s", said)
	}
}
