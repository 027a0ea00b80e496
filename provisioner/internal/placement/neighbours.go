package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Neighbours are the pods of one namespace, some of which another may have to keep away from.
type Neighbours struct {
	Namespace string
	Pods      []*Pod
	// Node gives nil for one that does not exist.
	Node func(name string) *corev1.Node

	// byLabel and byTerm keep a search for every pod of a fleet from being quadratic.
	byLabel map[string]map[string][]*Pod
	byTerm  map[term]map[string][]string
}

// term is one of required anti-affinity.
type term struct{ selector, topologyKey string }

// rivals are the pods that one term keeps a pod away from.
type rivals struct {
	self, topologyKey string
	byDomain          map[string][]string
}

// near names a rival in the node's domain, or gives "".
func (r rivals) near(node *corev1.Node) string {
	domain, inDomain := node.Labels[r.topologyKey]
	for _, name := range r.byDomain[domain] {
		if inDomain && name != r.self {
			return name
		}
	}
	return ""
}

func (n *Neighbours) rivalsOf(pod string, affinity *corev1.Affinity) (all []rivals) {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return nil
	}
	for _, t := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(t.LabelSelector)
		elsewhere := len(t.Namespaces) > 0 && !slices.Contains(t.Namespaces, n.Namespace)
		if err == nil && t.LabelSelector != nil && !elsewhere {
			all = append(all, rivals{pod, t.TopologyKey, n.domains(selector, t.TopologyKey)})
		}
	}
	return all
}

// domains names the pods that match, by the value that their node has for a label.
func (n *Neighbours) domains(selector labels.Selector, topologyKey string) map[string][]string {
	key := term{selector.String(), topologyKey}
	if known, ok := n.byTerm[key]; ok {
		return known
	}
	byDomain := map[string][]string{}
	for _, pod := range n.candidates(selector) {
		if pod.Finished || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if node := n.Node(pod.Node); node != nil {
			if domain, inDomain := node.Labels[topologyKey]; inDomain {
				byDomain[domain] = append(byDomain[domain], pod.Name)
			}
		}
	}
	if n.byTerm == nil {
		n.byTerm = map[term]map[string][]string{}
	}
	n.byTerm[key] = byDomain
	return byDomain
}

// candidates has at least the pods that match.
func (n *Neighbours) candidates(selector labels.Selector) []*Pod {
	fewest := n.Pods
	requirements, _ := selector.Requirements() // one that selects nothing has none
	for _, r := range requirements {
		value, exact := selector.RequiresExactMatch(r.Key())
		if !exact {
			continue
		}
		if having := n.labelled(r.Key())[value]; len(having) < len(fewest) {
			fewest = having
		}
	}
	return fewest
}

func (n *Neighbours) labelled(key string) map[string][]*Pod {
	if known, ok := n.byLabel[key]; ok {
		return known
	}
	byValue := map[string][]*Pod{}
	for _, pod := range n.Pods {
		if value, has := pod.Labels[key]; has {
			byValue[value] = append(byValue[value], pod)
		}
	}
	if n.byLabel == nil {
		n.byLabel = map[string]map[string][]*Pod{}
	}
	n.byLabel[key] = byValue
	return byValue
}
