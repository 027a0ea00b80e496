//go:build vm

package vm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// A release runs from its own chart and image. Helm then rolls today's
// out under a pod that has a volume of each kind.
func TestHelmUpgradeUnderARunningPod(t *testing.T) {
	t.Parallel()
	t.Run("from format 1", func(t *testing.T) { upgradeFrom(t, lab.Format1) })
	t.Run("from format 2", func(t *testing.T) { upgradeFrom(t, lab.Format2) })
}

func upgradeFrom(t *testing.T, release lab.Release) {
	released := release.Checkout(t)
	n := newStorageNode(t)
	n.ImportReleased(t, release)
	n.installFrom(t, released, "--set=image="+guest.ReleasedImage)
	n.waitVersion(t, guest.ReleasedTag)
	n.offered(t, nil, n.first, n.second, n.formatted, n.mounted)
	x := n.moveIn(t, "one", n.first)
	pod := n.WaitPodReady(t, "default", "one-0")
	spare := n.volume(t, n.second, "exists", func(*corev1.PersistentVolume) bool { return true })

	n.looksFirst(t)

	// With --reuse-values the new templates get none of their own chart's defaults.
	n.install(t, "--reuse-values")
	n.waitVersion(t, guest.AgentTag)

	// Only the new agent, with the new CRD and role, can make a DiskRecord.
	n.Cluster.Kubectl(t, "annotate", "pv", spare.Name, "diskwarden.io/approve-retire="+string(spare.UID))
	n.waitRecord(t, spare)
	x.wantData(t)
	if now := n.WaitPodReady(t, "default", pod.Name); now.UID != pod.UID || now.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Errorf("the upgrade disturbed the pod: %+v", now.Status)
	}
	for _, d := range x.disks {
		n.volume(t, d, "is the same, Bound and healthy", func(pv *corev1.PersistentVolume) bool {
			return pv.UID == x.pvs[d] && pv.Status.Phase == corev1.VolumeBound && pv.Labels["diskwarden.io/health"] == "Healthy"
		})
	}

	x.moveOut(t)
	n.offered(t, x.pvs, x.disks...)
	n.moveIn(t, "two", n.first)
}

// looksFirst is the changelog's first step: today's agent as an observer, beside the release.
func (n *storageNode) looksFirst(t *testing.T) {
	t.Helper()
	values := filepath.Join(t.TempDir(), "values.yaml")
	scope.Must(t, os.WriteFile(values, []byte(n.values), 0o644))
	n.Cluster.Helm(t, "install", "observer", filepath.Join(tools.Checkout(t), "deploy/chart"), "--namespace", agentNamespace, "--values", values, "--set=observeOnly=true")
	observer := n.Cluster.Kubectl(t, "get", "daemonset", "--namespace", agentNamespace, "-l", "app.kubernetes.io/instance=observer", "-o", "name")
	n.Cluster.Kubectl(t, "rollout", "status", "--namespace", agentNamespace, observer)
	plan := n.Cluster.Kubectl(t, "exec", "--namespace", agentNamespace, observer, "--", "/diskwarden", "plan")
	if t.Log(plan); !strings.Contains(plan, n.second.Serial) {
		t.Error("the plan leaves out the spare")
	}
	n.Cluster.Helm(t, "uninstall", "observer", "--namespace", agentNamespace, "--wait")
}

// waitVersion waits until the only agent is Ready and reports that version.
func (n *storageNode) waitVersion(t *testing.T, tag string) {
	t.Helper()
	scope.Within(t, guest.Patience, "the agent's pod has the image "+tag, func() bool {
		pods, err := n.Cluster.Client.CoreV1().Pods(agentNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: "diskwarden.io/component=agent"})
		return err == nil && len(pods.Items) == 1 && strings.HasSuffix(pods.Items[0].Spec.Containers[0].Image, ":"+tag)
	})
	n.waitComponent(t, "agent")
	if version := n.inAgent(t, "/diskwarden version"); !strings.Contains(version, tag) {
		t.Fatalf("the agent reports %q, want version %s", version, tag)
	}
}
