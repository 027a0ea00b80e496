package placement

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// TrimNode keeps what says whether a pod can run on a Node.
func TrimNode(n *corev1.Node) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels}, Spec: n.Spec, Status: corev1.NodeStatus{Conditions: n.Status.Conditions}}
}

// Rules are where a pod asks to run.
type Rules struct {
	NodeSelector map[string]string
	Affinity     *corev1.Affinity
	Tolerations  []corev1.Toleration
}

// RulesOf reads a pod, or a template of one.
func RulesOf(pod *corev1.PodSpec) Rules {
	return Rules{pod.NodeSelector, pod.Affinity, pod.Tolerations}
}

// RulesOn stands in for a pod that is not there to be read: it tolerates the taints of its
// present node, which may be nil.
func RulesOn(node *corev1.Node) (r Rules) {
	if node == nil {
		return r
	}
	for _, taint := range node.Spec.Taints {
		r.Tolerations = append(r.Tolerations, corev1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	return r
}

// Seeker is one pod's search for a node.
type Seeker struct {
	tolerations []corev1.Toleration
	affinity    nodeaffinity.RequiredNodeAffinity
	rivals      []rivals
}

// Seek is for the pod of that name among its neighbours, or for its successor.
func (n *Neighbours) Seek(pod string, r Rules) Seeker {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: r.NodeSelector, Affinity: r.Affinity}})
	return Seeker{r.Tolerations, required, n.rivalsOf(pod, r.Affinity)}
}

// Barred says why the pod could not run on a node, or "". A Node that does not exist is nil.
func (s Seeker) Barred(node *corev1.Node) string {
	if node == nil {
		return "its Node is gone"
	}
	hard := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	taint, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, s.tolerations, hard, true)
	selected, _ := s.affinity.Match(node) // a broken selector matches nothing
	switch {
	case node.Spec.Unschedulable:
		return node.Name + " is cordoned"
	case tainted:
		return node.Name + " has the taint " + taint.Key
	case !selected:
		return node.Name + " does not match its node selector or affinity"
	}
	for _, r := range s.rivals {
		if rival := r.near(node); rival != "" {
			return "its anti-affinity to " + rival + " keeps it off " + node.Name
		}
	}
	return ""
}
