//go:build vm

package vm_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// replicated is a database of three replicas under a budget, on a real kubelet.
type replicated struct {
	*storageNode
	db *lab.Database
	// The first three disks are the smallest, so the replicas start on them.
	disks []*guest.Disk
	pvs   []*lab.PV
}

// healsTwice has the database lose two disks. The plugin and the controller run
// on the host, where a proxy can stop them at each of their writes.
func (n *storageNode) healsTwice(t *testing.T) {
	r := &replicated{storageNode: n}
	for i := range int64(5) {
		d := guest.NVMe(fmt.Sprint("STORE", i))
		d.Size, r.disks = (8+i)*disk.MiB, append(r.disks, d)
		n.Plug(t, d)
	}
	n.install(t, "--reuse-values", "--set=autoReplace.storageClassNames={store}", "--set=autoReplace.after=1s", "--set=nodeCleanup.replicas=0")
	class := lab.NewClass(t, "store", "/var/lib/diskwarden/devices/store", lab.On(n.Cluster), lab.WaitForFirstConsumer)
	n.offered(t, nil, r.disks...)
	r.db = class.Database(lab.SelfHealing, func(set *appsv1.StatefulSet) {
		set.Spec.Template.Spec.Containers[0].Image, set.Spec.Template.Spec.TerminationGracePeriodSeconds = guest.BusyboxImage, new(int64(1))
	})
	r.settle(t)
	for _, d := range r.disks[:3] {
		d.Fill(t)
	}
	r.healsByCommand(t)
	r.healsUnasked(t)
	if left := r.disks[2].Canaries(t); left != r.disks[2].Size {
		t.Errorf("the replica that stayed has %d bytes of its data", left)
	}
}

func (r *replicated) settle(t *testing.T) {
	t.Helper()
	scope.Within(t, guest.Patience, "every replica is Ready", func() bool { r.pvs = r.db.Settled(); return r.pvs != nil })
}

// on gives the replica that runs on a disk, or -1.
func (r *replicated) on(d *guest.Disk) int {
	return slices.IndexFunc(r.pvs, func(pv *lab.PV) bool { return strings.Contains(pv.Get().Annotations["diskwarden.io/disks"], d.Serial) })
}

// starter gives a function that starts the program, and gives its kill.
func starter(t *testing.T, program string, args ...string) func() func() {
	return func() func() {
		log := filepath.Join(t.TempDir(), "log")
		process := proc.Start(t, log, exec.Command(program, args...))
		t.Cleanup(func() { t.Logf("%s:\n%s", filepath.Base(program), proc.Tail(log, 30)) })
		return func() { process.Kill() }
	}
}

func (r *replicated) healsByCommand(t *testing.T) {
	old := r.disks[0]
	pv := r.pvs[r.on(old)]
	r.CriticalWarning(t, old, guest.ReliabilityDegraded)
	r.volume(t, old, "is predicted to fail", func(pv *corev1.PersistentVolume) bool { return pv.Annotations["diskwarden.io/failure"] == "Predicted" })

	plugin := lab.PluginBinary(t)
	through := proxy.Start(t, r.Cluster.Config)
	flags := []string{"--kubeconfig=" + cluster.WriteKubeconfig(t, through.Config()), "--patience=" + guest.Patience.String()}
	args := append([]string{"replace", pv.Name, "--yes", "--keep-data=false"}, flags...)
	writes := append(lab.MoveWrites(), proxy.WriteTo("nodes/").Containing("locate"))
	lab.KillAtEach(t, 2*guest.Patience, through, writes, starter(t, plugin, args...))
	if said := proc.Run(t, plugin, args...); !strings.Contains(said, "safe to pull") || !strings.Contains(said, old.Serial) {
		t.Errorf("replace ends with: %s", said)
	}
	if r.settle(t); r.on(old) >= 0 || old.Canaries(t) > 0 {
		t.Error("the old disk still has its replica, or its data")
	}
	if wipes := strings.Count(r.inAgent(t, "/diskwarden records --serial "+old.Serial), `"pvUID"`); wipes != 1 {
		t.Errorf("%d wipes, want 1", wipes)
	}
	certificate := proc.Run(t, plugin, append([]string{"records", "--serial", old.Serial, "-o", "certificate"}, flags...)...)
	t.Log(certificate)
	for _, want := range []string{"serial " + old.Serial, "store/data-db-", "Failed", "Clear", "Approver:   admin", guest.AgentTag} {
		if !strings.Contains(certificate, want) {
			t.Errorf("the certificate lacks %q", want)
		}
	}
}

func (r *replicated) healsUnasked(t *testing.T) {
	old := r.disks[1]
	replica := r.on(old)
	pv := r.pvs[replica]
	deployment, err := r.Cluster.Client.AppsV1().Deployments(agentNamespace).Get(t.Context(), "diskwarden-node-cleanup", metav1.GetOptions{})
	scope.Must(t, err)
	pod := deployment.Spec.Template.Spec
	through := proxy.Start(t, r.Cluster.ServiceAccount(t, agentNamespace, pod.ServiceAccountName))
	args := append(pod.Containers[0].Args, "--leader-elect=false", "--listen-address=", "--kubeconfig="+cluster.WriteKubeconfig(t, through.Config()))

	r.Unplug(t, old)
	lab.KillAtEach(t, 2*guest.Patience, through, lab.MoveWrites(), starter(t, lab.AgentBinary(t), args...))
	if r.settle(t); r.pvs[replica].UID == pv.UID {
		t.Error("the replica has not moved")
	}
	if kept := pv.Get(); kept.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || old.Canaries(t) != old.Size {
		t.Error("the old volume is not retained with its data")
	}
}
