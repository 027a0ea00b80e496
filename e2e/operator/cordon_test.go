package operator

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

// withoutAgents gives n's class that many PVs, each on a node where no agent runs.
func withoutAgents(n *lab.Node, count int) {
	for i := range count {
		node := fmt.Sprint(n.Name, "-", i)
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: node, Labels: map[string]string{"diskwarden.io/node": node}}}
		pv.Spec = corev1.PersistentVolumeSpec{
			StorageClassName: n.Name, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: n.Path(node)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}}},
		}
		n.CreatePV(pv)
	}
}

func TestCordonWaitsForSilentAgentsAtOnce(t *testing.T) {
	t.Parallel()
	const silent = 3
	n := lab.NewNode(t)
	withoutAgents(n, silent)
	api := proxy.Start(t, n.Cluster.Config)
	newShell(t, api.Config()).start("kubectl diskwarden cordon --patience=1h --class " + n.Name)
	n.Until("every PV is watched, though no wait has ended", func() bool {
		watched := map[string]bool{}
		for _, r := range api.Requests() {
			if r.Query.Get("watch") == "true" {
				watched[r.Query.Get("fieldSelector")] = true
			}
		}
		return len(watched) == silent
	})
}

func TestDryRunSendsOnlyItsFirstWrites(t *testing.T) {
	t.Parallel()
	const volumes = 120
	n := lab.NewNode(t)
	withoutAgents(n, volumes)
	n.Until("the binder has seen every PV", func() bool {
		return !slices.ContainsFunc(n.PVs(), func(pv corev1.PersistentVolume) bool { return pv.Status.Phase != corev1.VolumeAvailable })
	})
	api := proxy.Start(t, n.Cluster.Config)
	said := newShell(t, api.Config()).ok("cordon --dry-run --class "+n.Name, "is not asked about the rest")
	sent := api.Count(func(r proxy.Request) bool { return r.Method == http.MethodPatch })
	if shown := strings.Count(said, " cordoned (dry run"); shown != volumes || sent < 100 || sent >= volumes {
		t.Errorf("%d volumes are shown and %d writes were sent, want %d and about 100", shown, sent, volumes)
	}
}
