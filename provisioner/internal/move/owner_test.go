package move

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// withLog gives db-0 a second claim, on pv-3.
func (w *world) withLog() {
	w.addClaim("log-db-0")
	w.remove(pods, namespace, "db-0")
	w.addPod("db-0", w.db, "log-db-0")
	w.step()
}

func TestEachOwnerIsMovedOrHandedOff(t *testing.T) {
	under := func(group, kind string) func(*world) { return func(w *world) { w.own("db", foreign(group, kind)) } }
	for name, c := range map[string]struct {
		style   style
		arrange func(*world)
		// handOff is part of the reason and the procedure. Empty means that it is moved.
		handOff string
	}{
		"Strimzi":       {byStrimzi, func(*world) {}, ""},
		"CloudNativePG": {byCloudNativePG, func(*world) {}, ""},
		"Zalando":       {byStatefulSet, under("acid.zalan.do", "postgresql"), ""},
		"ECK":           {byStatefulSet, under("elasticsearch.k8s.elastic.co", "Elasticsearch"), ""},
		"MinIO":         {byStatefulSet, under("minio.min.io", "Tenant"), ""},
		"Scylla":        {byStatefulSet, under("scylla.scylladb.com", "ScyllaCluster"), "label --namespace=team service db-0 scylla/replace="},
		"cass-operator": {byStatefulSet, under("cassandra.datastax.com", "CassandraDatacenter"), `{"name": "top", "namespace": "team"}`},
		"another":       {byStatefulSet, under("example.com", "Tenant"), "the Tenant top, whose way to rebuild a replica is not known"},

		"Strimzi with the Drain Cleaner": {byStrimzi, func(w *world) { w.deny = drainCleaner }, "pod db-0 strimzi.io/delete-pod-and-pvc=true"},
		"Strimzi with a budget of none": {byStrimzi, func(w *world) {
			w.deny = spentBudget
			w.addBudget("db", nil, policyv1.PodDisruptionBudgetStatus{ExpectedPods: 3, DesiredHealthy: 3})
		}, "strimzi.io/delete-pod-and-pvc=true"},
		"CloudNativePG with a WAL claim": {byCloudNativePG, (*world).withLog, "pvc/log-db-0 pvc/data-db-0 pod/db-0"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorldOf(t, c.style, 2)
			if c.arrange(w); c.handOff == "" {
				w.wantMoved(w.unattended(0))
				return
			}
			if w.check(w.unattended(0))[0].Refusal() == nil {
				t.Error("self-healing would go ahead")
			}
			plan, err := w.Begin(t.Context(), w.order(0))
			w.must(err)
			if got := fmt.Sprint(plan.HandOff); !strings.Contains(got, c.handOff) {
				t.Errorf("the hand-off is %s", got)
			}
			w.wantHandedOff(plan)
		})
	}
}

// wantHandedOff plays the owner.
func (w *world) wantHandedOff(plan *Plan) {
	w.t.Helper()
	move := plan.Move(plan.Volumes[0])
	for _, pv := range append(plan.Kept, plan.Volumes[0].PV) {
		if !retained(get[*corev1.PersistentVolume](w, pvs, "", pv.Name)) {
			w.t.Errorf("the owner's procedure would erase %s", pv.Name)
		}
	}
	w.wantRefusal(w.order(1, Owner, NoSpare), "db-0 is being moved", Siblings)
	for _, act := range []struct {
		do    func()
		stage Stage
	}{
		{func() {}, Marked},
		{func() { w.deleteClaim("data-db-0") }, Leaving},
		{func() { w.remove(pods, namespace, "db-0"); w.step() }, Starting},
	} {
		act.do()
		if progress, err := w.Finish(w.t.Context(), move); err != nil || progress.Stage != act.stage || progress.Ends(move) != (act.stage == Starting) {
			w.t.Errorf("at stage %d it gives %+v and %v", act.stage, progress, err)
		}
	}
	for _, write := range w.writes {
		if !strings.HasPrefix(write, "patch") {
			w.t.Errorf("a hand-off does this itself: %s", write)
		}
	}
}

func TestAllowingTheOwnerMovesWhatWouldBeHandedOff(t *testing.T) {
	w := newWorld(t, 1)
	w.own("db", foreign("example.com", "Tenant"))
	w.wantMoved(w.order(0, Owner))
}

func TestAHandOffThatWasAgreedToStaysOne(t *testing.T) {
	w := newWorldOf(t, byStrimzi, 1)
	evictable := w.deny
	w.deny = drainCleaner
	order := w.check(w.order(0))[0].Agreed()
	w.deny = evictable
	_, err := w.Begin(t.Context(), order)
	w.must(err)
	w.wantDeleted()
}

func TestABudgetThatIsSpentForNowIsNoReasonToHandOff(t *testing.T) {
	w := newWorldOf(t, byStrimzi, 1)
	w.deny = spentBudget
	w.addBudget("db", nil, policyv1.PodDisruptionBudgetStatus{ExpectedPods: 3, DesiredHealthy: 2})
	w.wantRefusal(w.order(0), "the budget is spent")
}

func TestAPrimaryIsSwitchedOverFirst(t *testing.T) {
	w := newWorldOf(t, byCloudNativePG, 1)
	w.label("db-0", map[string]string{"cnpg.io/instanceRole": "primary"})
	w.wantRefusal(w.order(0), "kubectl cnpg promote", Owner)
	w = newWorld(t, 1)
	w.label("db-0", map[string]string{"application": "spilo", "spilo-role": "master"})
	w.wantRefusal(w.order(0), "patronictl switchover", Owner)
}
