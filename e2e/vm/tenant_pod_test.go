//go:build vm

package vm_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const rawTenant = tenantSet + `
          volumeDevices: [{name: raw, devicePath: /dev/raw}]
  volumeClaimTemplates:
    - metadata: {name: raw}
      spec: {storageClassName: raw, volumeMode: Block, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`

func TestPodHeldUpByItsOwnStack(t *testing.T) {
	t.Parallel()
	d := small(guest.NVMe("RAW"))
	n := joinedNode(t, agentValues+"\nclasses: [{name: raw, volumeMode: Block, devices: [{byID: [\"*RAW*\"]}]}]\n", d)
	lab.NewClass(t, "raw", "/unused", lab.On(n.Cluster), lab.WaitForFirstConsumer)
	n.install(t, "--set=nodeCleanup.replicas=0")
	n.offered(t, nil, d)
	n.Cluster.Apply(t, fmt.Sprintf(rawTenant, "vm"))
	n.WaitPodReady(t, "default", "vm-0")

	r := rig{t: t, g: n.Guest}
	loop := "/dev/" + r.sh("grep -l volumeDevices /sys/block/loop*/loop/backing_file | cut -d/ -f4")
	r.tenant(`modprobe raid1; array vm $1; group vm /dev/md/vm; volume -n lv -L 4m vm; fill /dev/vm/lv; away vm; stop vm; arrive $1`, loop)
	r.wantLayers("md vm-lv")
	n.Cluster.Kubectl(t, "delete", "statefulset", "vm", "--wait=false")
	pv := n.volume(t, d, "asks to be freed", func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/attention"] == "FreeVolume" })
	status := pv.Annotations["diskwarden.io/status"]
	scope.Within(t, guest.Patience, "the claim has the warning", func() bool {
		const query = "--field-selector=reason=UnmapBlocked,involvedObject.kind=PersistentVolumeClaim"
		return strings.Contains(n.Cluster.Kubectl(t, "get", "events", query, "-o", "jsonpath={.items[*].message}"), status)
	})
	r.wantLayers("md vm-lv")
	if pods := n.Cluster.Kubectl(t, "get", "pods", "-o", "name"); pods != "pod/vm-0" {
		t.Errorf("the pods are %q, while the PV says: %s", pods, status)
	}

	t.Log(status)
	_, commands, _ := strings.Cut(status, "run: ")
	commands, _, _ = strings.Cut(commands, ". ")
	n.Run(t, commands)
	n.Cluster.Kubectl(t, "wait", "--for=delete", "pod/vm-0", "--timeout="+guest.Patience.String())
	if d.Canaries(t) == 0 {
		t.Fatal("the commands have not kept the data")
	}

	// On the disk itself, the stack is the agent's to take down, from its pod.
	r.tenant("arrive $1; rm -f /run/lvm/*_online/*; arrive /dev/md[0-9]*", d.Path())
	r.wantLayers("md vm-lv")
	n.Cluster.Kubectl(t, "delete", "pvc", "--all")
	n.offered(t, map[*guest.Disk]types.UID{d: pv.UID}, d)
	r.wantLayers("")
}
