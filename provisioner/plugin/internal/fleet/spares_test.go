package fleet

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// pool has the nodes n1 and n2, and volumes of 10 bytes.
type pool struct{ Facts }

func newPool() *pool {
	p := &pool{Facts{
		Tenants: Tenants{map[types.NamespacedName]*corev1.PersistentVolumeClaimSpec{}, map[string][]*placement.Pod{}},
		Offers:  volume.Stock{PVs: map[string]*corev1.PersistentVolume{}, Nodes: map[string]*corev1.Node{}},
	}}
	for _, name := range []string{"n1", "n2"} {
		p.Offers.Nodes[name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"host": name}}}
	}
	return p
}

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}

func (p *pool) claim(name, disk string, request int64) {
	v := pv("pv-"+name, marks.StateBound, volume.Healthy, volume.Disk{ID: disk})
	v.Claim = &volume.Claim{Namespace: "team", Name: name}
	p.Volumes = append(p.Volumes, v)
	p.Tenants.Claims[types.NamespacedName{Namespace: "team", Name: name}] = &corev1.PersistentVolumeClaimSpec{
		StorageClassName: &v.Class, Resources: corev1.VolumeResourceRequirements{Requests: storage(request)},
	}
}

func (p *pool) spare(node, disk string, bytes int64) *volume.Volume {
	v := pv("spare-"+disk, marks.StateOffered, volume.Healthy, volume.Disk{ID: disk})
	v.Node, v.CapacityBytes = node, bytes
	p.Offers.Volumes, p.Offers.PVs[v.Name] = append(p.Offers.Volumes, v), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable},
		Spec: corev1.PersistentVolumeSpec{StorageClassName: v.Class, Capacity: storage(bytes)},
	}
	return &p.Offers.Volumes[len(p.Offers.Volumes)-1]
}

func (p *pool) pod(name, node string, claims ...string) *placement.Pod {
	pod := &placement.Pod{Namespace: "team", Name: name, Node: node, Claims: claims}
	p.Tenants.Pods["team"] = append(p.Tenants.Pods["team"], pod)
	return pod
}

func TestClaimsWithNoSpareAreNamed(t *testing.T) {
	apart := &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: "host", LabelSelector: &metav1.LabelSelector{}},
	}}}
	for name, c := range map[string]struct {
		arrange func(*pool)
		want    string
	}{
		"none":              {func(*pool) {}, "a"},
		"on its own node":   {func(p *pool) { p.spare("n1", "y", 5) }, ""},
		"on another node":   {func(p *pool) { p.spare("n2", "y", 5) }, ""},
		"too small":         {func(p *pool) { p.spare("n2", "y", 4) }, "a"},
		"on the same disk":  {func(p *pool) { p.spare("n1", "x", 5) }, "a"},
		"Degraded":          {func(p *pool) { p.spare("n1", "y", 5).Health = volume.Degraded }, "a"},
		"of a silent agent": {func(p *pool) { p.spare("n2", "y", 5).Stale = "silent" }, "a"},
		"where the pod cannot run": {func(p *pool) {
			p.spare("n2", "y", 5)
			p.pod("db-0", "n1", "a").Rules.NodeSelector = map[string]string{"host": "n1"}
		}, "a"},
		"beside a rival": {func(p *pool) {
			p.spare("n2", "y", 5)
			p.pod("db-1", "n2")
			p.pod("db-0", "n1", "a").Rules.Affinity = apart
		}, "a"},
		"away from the pod's other claim": {func(p *pool) {
			p.spare("n2", "y", 5)
			p.claim("b", "z", 5)
			p.pod("db-0", "n1", "a", "b")
		}, "a b"},
		"one for two disks":            {func(p *pool) { p.spare("n2", "y", 5); p.claim("b", "z", 5) }, ""},
		"one for two claims of a disk": {func(p *pool) { p.spare("n2", "y", 5); p.claim("b", "x", 5) }, "b"},
	} {
		p := newPool()
		p.claim("a", "x", 5)
		c.arrange(p)
		var got []string
		for _, e := range Summarise(p.Facts, now).NoSpare {
			got = append(got, e.Claim)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: %v have no spare, want %q", name, got, c.want)
		}
	}
}

func TestClaimStrandsWhatItDidNotAskFor(t *testing.T) {
	p := newPool()
	p.claim("half", "x", 5)
	p.claim("some", "y", 4)
	p.claim("least", "z", 1)
	s := Summarise(p.Facts, now)
	if len(s.Stranded) != 2 || s.Stranded[0].Claim != "least" || s.Classes[0].Stranded != (Amount{2, 15}) {
		t.Errorf("got %+v in %+v", s.Stranded, s.Classes)
	}
}
