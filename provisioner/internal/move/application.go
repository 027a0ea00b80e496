package move

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// Application is every pod below one top-level owner, joined with those under the same
// disruption budget, or in the same cluster of a well-known operator.
type Application struct {
	// Owners are the replica's, the nearest first.
	Owners  []metav1.OwnerReference
	Budgets []string
	// Siblings are its other pods, and those that it lacks.
	Siblings []Sibling
}

// member is a pod or a workload. Members that share a tie are in one application.
type member struct {
	ties []tie
	// One of these is set.
	pod      *placement.Pod
	set      *appsv1.StatefulSet
	workload *ownerObject
}

// tie is a top-level owner, a budget, or the value of an operator's label.
type tie struct{ kind, name string }

const budgetTie = "PodDisruptionBudget"

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

func (c *cluster) budgetsOver(namespace string, podLabels map[string]string) (over []budget) {
	for _, b := range c.budgetsIn(namespace) {
		if b.selector.Matches(labels.Set(podLabels)) {
			over = append(over, b)
		}
	}
	return over
}

// neverEvicted reports whether a budget asks for all of its pods at all times.
func (c *cluster) neverEvicted(pod *placement.Pod) bool {
	return slices.ContainsFunc(c.budgetsOver(pod.Namespace, pod.Labels), func(b budget) bool {
		return b.Status.ExpectedPods > 0 && b.Status.DesiredHealthy >= b.Status.ExpectedPods
	})
}

func (c *cluster) tiesOf(namespace string, l lineage) (ties []tie) {
	if owners := c.ownersAbove(namespace, l.owner); len(owners) > 0 {
		top := owners[len(owners)-1]
		ties = append(ties, tie{top.Kind, string(top.UID)})
	}
	for _, b := range c.budgetsOver(namespace, l.labels) {
		ties = append(ties, tie{budgetTie, b.Name})
	}
	if op := c.operatorOf(namespace, l); op != nil && l.labels[op.cluster] != "" {
		ties = append(ties, tie{op.cluster, l.labels[op.cluster]})
	}
	return ties
}

// membersIn has the workloads too, since one that has no pod just now still wants some.
func (c *cluster) membersIn(namespace string) (members []member) {
	counted := map[string]metav1.OwnerReference{}
	for _, pod := range c.podsIn(namespace) {
		if pod.Finished {
			continue
		}
		owner := pod.Owner
		members = append(members, member{pod: pod, ties: c.tiesOf(namespace, lineage{owner, pod.Labels})})
		if owner != nil && replicaFields[kindOf(*owner)] != "" {
			counted[kindOf(*owner).String()] = *owner
		}
	}
	for _, set := range c.statefulSetsIn(namespace) {
		members = append(members, member{set: set, ties: c.tiesOf(namespace, lineageOfSet(set))})
	}
	for _, kind := range counted {
		for _, o := range c.ownersLike(namespace, kind).byUID {
			members = append(members, member{workload: &o, ties: c.tiesOf(namespace, lineage{&o.self, o.labels})})
		}
	}
	return members
}

// application gives the members that are tied to a replica, directly or through others.
func (c *cluster) application(namespace string, l lineage) (members []member, budgets []string) {
	all, holding := c.membersIn(namespace), map[tie][]int{}
	for i, m := range all {
		for _, t := range m.ties {
			holding[t] = append(holding[t], i)
		}
	}
	joined := make([]bool, len(all))
	for open := c.tiesOf(namespace, l); len(open) > 0; open = open[1:] {
		t := open[0]
		if t.kind == budgetTie && len(holding[t]) > 0 {
			budgets = append(budgets, t.name)
		}
		for _, i := range holding[t] {
			if !joined[i] {
				joined[i], members, open = true, append(members, all[i]), append(open, all[i].ties...)
			}
		}
		delete(holding, t)
	}
	slices.SortFunc(budgets, strings.Compare)
	return members, budgets
}
