package placement

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEveryRefusalOfTheSchedulerHasWords(t *testing.T) {
	type spec = corev1.PersistentVolumeClaimSpec
	sized := func(size string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{Capacity: sized("1Gi")}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable}}
	for want, change := range map[string]func(*spec){
		"":                 func(s *spec) { s.Resources.Requests = sized("1Gi") },
		"too small":        func(s *spec) { s.Resources.Requests = sized("1025Mi") },
		`asks for "fast"`:  func(s *spec) { s.StorageClassName = new("fast") },
		`asks for "Block"`: func(s *spec) { s.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"ReadWriteMany":    func(s *spec) { s.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany} },
		`asks for "gold"`:  func(s *spec) { s.VolumeAttributesClassName = new("gold") },
		"selector a=b":     func(s *spec) { s.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}} },
	} {
		claim := &corev1.PersistentVolumeClaim{}
		change(&claim.Spec)
		said := strings.Join(Mismatches(claim, pv), "; ")
		if TooSmall(claim, pv) {
			said += "too small"
		}
		if binds := BestMatch(claim, []*corev1.PersistentVolume{pv}, &corev1.Node{}) != nil; binds != (said == "") || !strings.Contains(said, want) {
			t.Errorf("it binds: %t, and the words are %q, want %q", binds, said, want)
		}
	}
}

func TestAntiAffinityBarsTheDomainsOfOtherRunningPods(t *testing.T) {
	node := func(name string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": name[:1]}}}
	}
	db := map[string]string{"app": "db"}
	neighbours := &Neighbours{Namespace: "team", Node: node, Pods: []*Pod{
		{Name: "db-0", Labels: db, Node: "a1"}, {Name: "db-1", Labels: db, Node: "b1"},
		{Name: "done", Labels: db, Node: "c1", Finished: true}, {Name: "web", Node: "d1"},
	}}
	rules := Rules{Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: "zone", LabelSelector: &metav1.LabelSelector{MatchLabels: db}}, {TopologyKey: "zone"},
	}}}}
	for pod, want := range map[string]string{"db-0": "its anti-affinity to db-1 keeps it off b2", "db-1": "its anti-affinity to db-0 keeps it off a2"} {
		var said string
		for _, name := range []string{"a2", "b2", "c2", "d2"} {
			said += neighbours.Seek(pod, rules).Barred(node(name))
		}
		if said != want {
			t.Errorf("%s: got %q, want %q", pod, said, want)
		}
	}
}

func TestRosterKeepsLittleOfEachPod(t *testing.T) {
	const pods, mostBytesEach = 20000, 400
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var roster Roster
	before := heap()
	for i := range pods {
		roster.Add(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i), Labels: map[string]string{"app": fmt.Sprint(i % 100)}},
			Spec:       corev1.PodSpec{Containers: make([]corev1.Container, 2), Tolerations: make([]corev1.Toleration, 2)},
		})
	}
	if each, last := (heap()-before)/pods, roster.Pods[pods-1]; each > mostBytesEach || last.Labels["app"] != "99" {
		t.Errorf("each pod takes %d bytes, and the last is %+v", each, last)
	}
}
