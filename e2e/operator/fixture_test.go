package operator

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// Loop devices have no SMART, so the agent gets these reports through smartctl.
const (
	soundReport   = `{"smart_status": {"passed": true}}`
	failingReport = `{"smart_status": {"passed": false}}`
	wornReport    = `{"firmware_version": "FW1", "nvme_smart_health_information_log": {"critical_warning": 0, "temperature": 41,
		"available_spare": 80, "available_spare_threshold": 10, "percentage_used": 104, "media_errors": 0}}`
	sataReport = `{"smart_status": {"passed": true}, "temperature": {"current": 35},
		"ata_smart_attributes": {"table": [{"id": 199, "name": "UDMA_CRC_Error_Count", "value": 200, "thresh": 0, "raw": {"value": 2}}]}}`
)

// smartctl stands in for that program on one node.
type smartctl struct {
	t   *testing.T
	dir string
}

func withSmartctl(t *testing.T, n *lab.Node, moreHealth string) smartctl {
	program := filepath.Join(n.Scratch, "smartctl")
	script := fmt.Sprintf("for device; do :; done\ncat \"%s/${device##*/}\" 2>/dev/null || echo '%s'\n", n.Scratch, soundReport)
	scope.Must(t, os.WriteFile(program, []byte("#!/bin/sh\n"+script), 0o755))
	n.Configure("health", lab.FastHealth+moreHealth+"smartInterval: 1s\nsmartctl: {path: "+program+", disks: [{match: '*'}]}\n")
	return smartctl{t, n.Scratch}
}

// report sets what the disk says of itself. forget must come before the disk is
// pulled, since the next disk may get its kernel name.
func (s smartctl) report(d *disk.Disk, report string) (forget func()) {
	file := filepath.Join(s.dir, filepath.Base(d.Device()))
	scope.Must(s.t, errors.Join(os.WriteFile(file+".new", []byte(report), 0o644), os.Rename(file+".new", file)))
	return func() { scope.Must(s.t, os.Remove(file)) }
}

// held starts a node whose one disk holds data, and so waits for an approval.
func held(t *testing.T, options ...lab.Option) (*lab.Node, *disk.Disk, *lab.PV) {
	n := lab.NewNode(t, options...)
	d := n.Disk("a")
	d.Fill()
	n.Start()
	return n, d, settled(n.WaitTainted("a", "HoldsData"))
}

// settled waits for the binder, whose first write would count as a change.
func settled(pv *lab.PV) *lab.PV {
	pv.WaitPhase(corev1.VolumeAvailable)
	return pv
}

func waitState(pv *lab.PV, state string) {
	pv.Wait("is "+state, func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == state })
}

// createPod makes a pod in the node's namespace. With no kubelet to confirm its
// end, it has no grace period.
func createPod(t *testing.T, n *lab.Node, pod *corev1.Pod, ports ...corev1.ContainerPort) *corev1.Pod {
	core := n.Cluster.Client.CoreV1()
	n.Until("the namespace has its service account", func() bool {
		_, err := core.ServiceAccounts(n.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
	pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = n.Name, new(int64(0))
	pod.Spec.Containers = []corev1.Container{{Name: "main", Image: "localhost/none", Ports: ports}}
	pod, err := core.Pods(n.Name).Create(t.Context(), pod, metav1.CreateOptions{})
	scope.Must(t, err)
	return pod
}

func podOn(claim *lab.Claim, name string) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}}}
}

func expectNoApproval(t *testing.T, pv *lab.PV) {
	t.Helper()
	for key := range pv.Get().Annotations {
		if strings.Contains(key, "/approve-") || key == "diskwarden.io/wiping" {
			t.Errorf("the PV has the annotation %s", key)
		}
	}
}

func expectCanaries(t *testing.T, d *disk.Disk, want int64) {
	t.Helper()
	if got := d.Canaries(); got != want {
		t.Errorf("the disk holds %d bytes of the tenant's data, want %d", got, want)
	}
}

func checkoutPath(t scope.T, path string) string { return filepath.Join(tools.Checkout(t), path) }

func checkoutFile(t scope.T, path string) string {
	text, err := os.ReadFile(checkoutPath(t, path))
	scope.Must(t, err)
	return string(text)
}
