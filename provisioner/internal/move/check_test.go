package move

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func (w *world) leaveOneReplica() {
	w.editSet("db", func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
	w.remove(pods, namespace, "db-1")
	w.remove(pods, namespace, "db-2")
	w.wanted = w.wanted[:1]
}

func TestEachCheckRefusesWithoutAWriteUnlessItIsWaived(t *testing.T) {
	spare := func(change func(*corev1.PersistentVolume)) func(*world) {
		return func(w *world) { w.editPV(3, change) }
	}
	for name, c := range map[string]struct {
		harm  func(*world)
		says  string
		check Check
	}{
		"an unready sibling":    {func(w *world) { w.setUnready("db-1") }, "db-1 is not Ready", Siblings},
		"a sibling with no pod": {func(w *world) { w.remove(pods, namespace, "db-2") }, "db-2 has no running pod", Siblings},
		"no pod of its own, and an unready sibling": {func(w *world) {
			w.remove(pods, namespace, "db-0")
			w.setUnready("db-1")
		}, "db-1 is not Ready", Siblings},
		"a sibling on a failed disk":  {func(w *world) { w.setHealth(1, marks.Failed) }, "db-1 is on a disk that is Failed", Siblings},
		"a sibling on a missing disk": {func(w *world) { w.setHealth(1, marks.Missing) }, "db-1 is on a disk that is Missing", Siblings},
		"a sibling of unknown health": {func(w *world) {
			w.setHealth(1, marks.Unknown)
			w.annotate(1, marks.AnnEvidence, `["cannot read SMART data"]`)
		}, "pv-1 is Unknown (cannot read SMART data)", Siblings},
		"a sibling whose PV is gone":   {func(w *world) { w.remove(pvs, "", "pv-2") }, "db-2 has lost its volume", Siblings},
		"a sibling whose Node is gone": {func(w *world) { w.annotate(1, marks.AnnNodeName, "gone") }, "the Node gone is gone", Siblings},
		"a sibling whose Node is down": {func(w *world) {
			w.addNode("other")
			w.setDown("other")
			w.annotate(1, marks.AnnNodeName, "other")
		}, "the Node other is NotReady", Siblings},
		"a sibling that loses its claim": {func(w *world) { w.deleteClaim("data-db-1") }, "db-1 is losing its claim", Siblings},
		"the only replica":               {(*world).leaveOneReplica, "the only replica", Siblings},
		"a replica that is scaled away": {func(w *world) {
			w.editSet("db", func(set *appsv1.StatefulSet) {
				set.Spec.Replicas, set.Spec.Ordinals = new(int32(2)), &appsv1.StatefulSetOrdinals{Start: 1}
			})
		}, "has no replica db-0", Owner},
		"a second pod on the claim": {func(w *world) {
			w.must(w.store.Add(&corev1.Pod{ObjectMeta: w.meta(namespace, "backup"), Spec: w.pod("db-0").Spec}))
		}, "the pod backup uses a claim of db-0", Owner},
		"a template that names the old volume": {func(w *world) {
			w.editSet("db", func(set *appsv1.StatefulSet) { set.Spec.VolumeClaimTemplates[0].Spec.VolumeName = "pv-0" })
		}, "no spare", NoSpare},
		"a degraded spare": {func(w *world) { w.setHealth(3, marks.Degraded) }, "no spare", NoSpare},
		"a cordoned spare": {func(w *world) { w.annotate(3, marks.AnnCordon, "why") }, "no spare", NoSpare},
		"a small spare":    {spare(func(pv *corev1.PersistentVolume) { pv.Spec.Capacity = sized("1Mi") }), "no spare", NoSpare},
		"another class":    {spare(func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "slow" }), "no spare", NoSpare},
		"a spare on the same disk": {func(w *world) {
			w.annotate(0, marks.AnnDisks, `[{"id":"d"}]`)
			w.annotate(3, marks.AnnDisks, `[{"id":"d"}]`)
		}, "no spare", NoSpare},
		"a spare on a Node that is down": {func(w *world) {
			w.addNode("other")
			w.setDown("other")
			w.editPV(3, func(pv *corev1.PersistentVolume) { pv.Labels[marks.LabelNode] = "other" })
		}, "the Node other is NotReady", NoSpare},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			c.harm(w)
			w.wantRefusal(w.order(0, slices.DeleteFunc(Checks(), func(other Check) bool { return other == c.check })...), c.says, c.check)
			w.wantNoWrite()
			_, err := w.Begin(t.Context(), w.check(w.order(0, c.check))[0].Agreed())
			w.must(err)
			w.wantDeleted("data-db-0")
		})
	}
}

func (w *world) addNode(name string, taints ...corev1.Taint) {
	w.must(w.store.Add(&corev1.Node{ObjectMeta: w.meta("", name), Spec: corev1.NodeSpec{Taints: taints}}))
}

func TestNothingWaivesAVeto(t *testing.T) {
	for says, harm := range map[string]func(*world, *Order){
		"the budget is spent": func(w *world, _ *Order) { w.deny = spentBudget },
		"db-0 cannot end":     func(w *world, _ *Order) { w.setDown("n") },
		"which takes a spare": func(w *world, o *Order) { o.ThenErase = true; w.remove(pvs, "", "pv-3") },
	} {
		w := newWorld(t, 1)
		order := w.order(0, Checks()...)
		harm(w, &order)
		w.wantRefusal(order, says)
		w.wantNoWrite()
	}
}

func TestAPodOnANodeThatIsOutOfServiceIsMoved(t *testing.T) {
	w := newWorld(t, 1)
	w.addNode("dead")
	w.setDown("dead", corev1.Taint{Key: corev1.TaintNodeOutOfService})
	w.editPod("db-0", func(pod *corev1.Pod) { pod.Spec.NodeName = "dead" })
	w.wantMoved(w.order(0))
}

func TestADegradedSiblingStillHasItsData(t *testing.T) {
	w := newWorld(t, 1)
	w.setHealth(1, marks.Degraded)
	w.wantMoved(w.order(0))
}

func TestALoneReplicaThatHasOptedInHeals(t *testing.T) {
	w := newWorld(t, 1)
	w.leaveOneReplica()
	w.wantMoved(w.unattended(0))
}

func TestAWaiverCoversOnlyWhatWasShown(t *testing.T) {
	w := newWorld(t, 1)
	w.setHealth(1, marks.Failed)
	order := w.check(w.order(0, Siblings))[0].Agreed()
	w.setUnready("db-1")
	w.setHealth(2, marks.Missing)
	if err := w.check(order)[0].Refusal(); err == nil || err.Error() != "the replica db-2 is on a disk that is Missing (pv-2)" {
		t.Errorf("the refusal is: %v", err)
	}

	w = newWorld(t, 1)
	w.setUnready("db-1")
	order = w.check(w.order(0, Siblings))[0].Agreed()
	w.setHealth(1, marks.Missing)
	w.wantRefusal(order, "db-1 is on a disk that is Missing", Siblings)

	w = newWorldOf(t, byStrimzi, 1)
	w.remove(pods, namespace, "db-1")
	order = w.check(w.order(0, Siblings))[0].Agreed()
	w.remove(pods, namespace, "db-2")
	w.wantRefusal(order, "only 1 of its 3", Siblings)
}

func TestPlansTellWhatTheMovesBeforeThemCost(t *testing.T) {
	for spares, want := range map[int][]string{
		0: {"db-0 is moved before db-2", "db-1 is moved before db-2", "no spare for db-2"},
		1: {"db-1 is moved before db-2", "no spare for db-2"},
		3: nil,
	} {
		w := newWorld(t, spares)
		plans := w.check(w.order(0), w.order(1), w.order(2))
		if got := plans[2].Objections; !slices.EqualFunc(got, want, func(o Objection, text string) bool { return strings.Contains(o.Text, text) }) {
			t.Errorf("with %d spares the objections are %v, want %q", spares, got, want)
		}
	}
}

func TestTheLastCopyThatIsKnownToBeWholeIsNotErased(t *testing.T) {
	w := newWorld(t, 3)
	last := w.order(2)
	last.ThenErase = true
	if err := w.check(w.order(0), w.order(1), last)[2].Refusal(); err == nil {
		t.Error("one run may erase every copy")
	}
	w.wantMoved(w.order(0))
	if plan := w.check(last)[0]; plan.Refusal() != nil || plan.Application.Siblings[0].Moved.IsZero() || !plan.Application.Siblings[1].Moved.IsZero() {
		t.Errorf("after one move, the plan is %+v", plan)
	}
	w.wantMoved(w.order(1))
	w.wantRefusal(last, "may still be empty", Siblings)
	w.wantRefusal(w.unattended(2), "may still be empty", Siblings)
	w.annotate(3, marks.AnnMovedIn, time.Now().Add(-catchUp).Format(time.RFC3339))
	w.wantMoved(last)
}

func TestASiblingThatSomeoneElseMovedShowsAsMoved(t *testing.T) {
	w := newWorld(t, 1)
	for _, name := range []string{"data-db-0", "data-db-1"} {
		w.editClaim(name, func(c *corev1.PersistentVolumeClaim) {
			c.CreationTimestamp = metav1.NewTime(time.Now().Add(-2 * catchUp))
		})
	}
	if siblings := w.check(w.order(0))[0].Application.Siblings; !siblings[0].Moved.IsZero() || siblings[1].Moved.IsZero() {
		t.Errorf("the siblings are %+v", siblings)
	}
}

func (w *world) own(set string, owner metav1.OwnerReference) {
	w.editSet(set, func(set *appsv1.StatefulSet) { set.OwnerReferences = []metav1.OwnerReference{owner} })
}

func (w *world) label(pod string, labels map[string]string) {
	w.editPod(pod, func(pod *corev1.Pod) { pod.Labels = labels })
}

func (w *world) addBudget(name string, labels map[string]string, status policyv1.PodDisruptionBudgetStatus) {
	w.must(w.store.Add(&policyv1.PodDisruptionBudget{
		ObjectMeta: w.meta(namespace, name), Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}}, Status: status,
	}))
}

func foreign(group, kind string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: group + "/v1", Kind: kind, Name: "top", UID: "top"}
}

func TestTheApplicationReachesPastTheStatefulSet(t *testing.T) {
	spilo := map[string]string{"application": "spilo", "cluster-name": "pg"}
	for name, c := range map[string]struct {
		join   func(*world)
		joined bool
	}{
		"a stranger": {func(*world) {}, false},
		"one owner": {func(w *world) {
			w.own("db", foreign("elasticsearch.k8s.elastic.co", "Elasticsearch"))
			w.own("rack", foreign("elasticsearch.k8s.elastic.co", "Elasticsearch"))
		}, true},
		"one owner of two owners": {func(w *world) {
			for _, set := range []string{"db", "rack"} {
				w.own(set, w.addOwner(customKinds[2], set, []metav1.OwnerReference{foreign("example.com", "Database")}))
			}
		}, true},
		"owners in a circle": {func(w *world) {
			shard := w.addOwner(customKinds[2], "a", []metav1.OwnerReference{w.db})
			w.own("db", shard)
		}, false},
		"a sibling's budget": {func(w *world) {
			w.addBudget("b", map[string]string{"app": "x"}, policyv1.PodDisruptionBudgetStatus{})
			w.label("db-2", map[string]string{"app": "x"})
			w.label("rack-0", map[string]string{"app": "x"})
		}, true},
		"an operator's label": {func(w *world) {
			w.label("db-0", spilo)
			w.label("rack-0", spilo)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2)
			w.addPod("rack-0", w.addSet("rack", 2))
			w.addClaim("data-rack-0")
			w.step()
			w.setHealth(3, marks.Missing)
			c.join(w)
			refusal := fmt.Sprint(w.check(w.order(0))[0].Refusal())
			for _, text := range []string{"rack-0 is on a disk that is Missing", "rack-1 has no running pod"} {
				if strings.Contains(refusal, text) != c.joined {
					t.Errorf("the refusal is: %s", refusal)
				}
			}
			if siblings := w.check(w.order(0, Checks()...))[0].Application.Siblings; (len(siblings) == 4) != c.joined {
				t.Errorf("with every check waived, the siblings are %+v", siblings)
			}
		})
	}
}

func TestAnOperatorsMissingPodCounts(t *testing.T) {
	for _, style := range []style{byStrimzi, byCloudNativePG} {
		w := newWorldOf(t, style, 1)
		w.ownersForbidden = true
		w.wantRefusal(w.order(0), "takes the permission to list", Siblings)
		w.ownersForbidden = false
		w.remove(pods, namespace, "db-2")
		w.wantRefusal(w.order(0), "has only 2 of its 3 pods", Siblings)
	}
}

func TestTheSearchForASpareTakesNoMoreRequestsAmongMoreNodes(t *testing.T) {
	for name, c := range map[string]struct {
		taints []corev1.Taint
		found  bool
	}{"any will do": {nil, true}, "all are tainted": {[]corev1.Taint{{Key: "other", Effect: corev1.TaintEffectNoSchedule}}, false}} {
		var requests []int
		for _, count := range []int{10, 1000} {
			w := newWorld(t, 0)
			for i := range count {
				w.addNode(fmt.Sprint("node-", i), c.taints...)
				w.addPV(fmt.Sprint("node-", i))
			}
			if found := w.check(w.order(0))[0].Volumes[0].Spare != nil; found != c.found {
				t.Errorf("%s: among %d nodes, a spare is found: %t", name, count, found)
			}
			requests = append(requests, w.requests)
		}
		if requests[0] != requests[1] {
			t.Errorf("%s: it takes %v requests", name, requests)
		}
	}
}

func TestAClaimWhosePodIsAwayStillHasItsApplication(t *testing.T) {
	w := newWorldOf(t, byCloudNativePG, 1)
	w.editClaim("data-db-0", func(c *corev1.PersistentVolumeClaim) { c.OwnerReferences = []metav1.OwnerReference{w.db} })
	w.remove(pods, namespace, "db-0")
	w.setHealth(1, marks.Failed)
	w.wantRefusal(w.order(0, Owner), "db-1 is on a disk that is Failed", Siblings)
}

func TestErasureGoesByTheClusterAsItIsNow(t *testing.T) {
	for name, c := range map[string]struct {
		harm func(*world)
		says string
	}{
		"all is well":              {func(*world) {}, ""},
		"the new pod is not Ready": {func(w *world) { w.setUnready("db-0") }, "no new pod is Ready"},
		"its disk has failed":      {func(w *world) { w.setHealth(3, marks.Failed) }, "no new pod is Ready"},
		"its claim is going":       {func(w *world) { w.deleteClaim("data-db-0") }, "no new pod is Ready"},
		"the workload is gone":     {func(w *world) { _ = w.loseOwner(); w.remove(pods, namespace, "db-0") }, "no new pod is Ready"},
		"a sibling has failed":     {func(w *world) { w.setHealth(2, marks.Failed) }, "db-2 is on a disk that is Failed"},
		"the siblings are new too": {func(w *world) {
			w.annotate(1, marks.AnnMovedIn, time.Now().Format(time.RFC3339))
			w.annotate(2, marks.AnnMovedIn, time.Now().Format(time.RFC3339))
		}, "may still be empty"},
	} {
		w := newWorld(t, 1)
		shown := w.check(w.order(0, Checks()...))
		w.wantMoved(shown[0].Agreed())
		c.harm(w)
		plans, err := w.CheckErasure(t.Context(), []Vacated{{PV: w.pv(0), Moved: true}}, Checks(), shown)
		w.must(err)
		if err := plans[0].Refusal(); (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: the refusal is %v", name, err)
		}
	}
}
