package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

func TestEachCheckRefusesWithoutAWrite(t *testing.T) {
	spare := func(change func(*corev1.PersistentVolume)) func(*world) {
		return func(w *world) { w.editPV(3, change) }
	}
	for name, c := range map[string]struct {
		harm func(*world)
		says string
		veto bool
	}{
		"an unready sibling":    {harm: func(w *world) { w.setUnready("db-1") }, says: "db-1 is not Ready"},
		"a sibling with no pod": {harm: func(w *world) { w.must(w.store.Delete(pods, namespace, "db-2")) }, says: "db-2 has no running pod"},
		"no pod of its own, and an unready sibling": {harm: func(w *world) {
			w.must(w.store.Delete(pods, namespace, "db-0"))
			w.setUnready("db-1")
		}, says: "db-1 is not Ready"},
		"a sibling on a failed disk":  {harm: func(w *world) { w.setHealth(1, pvmeta.Failed) }, says: "db-1 is on a disk that is Failed"},
		"a sibling on a missing disk": {harm: func(w *world) { w.setHealth(1, pvmeta.Missing) }, says: "db-1 is on a disk that is Missing"},
		"a sibling of unknown health": {harm: func(w *world) {
			w.setHealth(1, pvmeta.Unknown)
			w.annotate(1, pvmeta.AnnEvidence, `["cannot read SMART data"]`)
		}, says: "pv-1 is Unknown (cannot read SMART data)"},
		"a template that names the old volume": {harm: func(w *world) {
			w.editSet(func(set *appsv1.StatefulSet) { set.Spec.VolumeClaimTemplates[0].Spec.VolumeName = "pv-0" })
		}, says: "no spare"},
		"a sibling whose PV is gone":   {harm: func(w *world) { w.must(w.store.Delete(pvs, "", "pv-2")) }, says: "db-2 has lost its volume"},
		"a sibling whose Node is gone": {harm: func(w *world) { w.annotate(1, pvmeta.AnnNodeName, "gone") }, says: "the Node gone is gone"},
		"a sibling that loses its claim": {harm: func(w *world) {
			w.editClaim("data-db-1", func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = new(metav1.Now()) })
		}, says: "db-1 is losing its claim"},
		"the only replica": {harm: func(w *world) {
			w.editSet(func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
			w.must(errors.Join(w.store.Delete(pods, namespace, "db-1"), w.store.Delete(pods, namespace, "db-2")))
		}, says: "the only replica"},
		"a replica that is scaled away": {harm: func(w *world) {
			w.editSet(func(set *appsv1.StatefulSet) { set.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 1} })
		}, says: "has no replica db-0"},
		"a second pod on the claim": {harm: func(w *world) {
			w.must(w.store.Add(&corev1.Pod{ObjectMeta: w.meta(namespace, "backup"), Spec: w.pod("db-0").Spec}))
		}, says: "the pod backup uses a claim of db-0"},
		"a degraded spare": {harm: func(w *world) { w.setHealth(3, pvmeta.Degraded) }, says: "no spare"},
		"a cordoned spare": {harm: func(w *world) { w.annotate(3, pvmeta.AnnCordon, "why") }, says: "no spare"},
		"a small spare":    {harm: spare(func(pv *corev1.PersistentVolume) { pv.Spec.Capacity = sized("1Mi") }), says: "no spare"},
		"another class":    {harm: spare(func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "slow" }), says: "no spare"},
		"a spare on the same disk": {harm: func(w *world) {
			w.annotate(0, pvmeta.AnnDisks, `[{"id":"d"}]`)
			w.annotate(3, pvmeta.AnnDisks, `[{"id":"d"}]`)
		}, says: "no spare"},
		"a closed budget": {harm: func(w *world) { w.closed = func(bool) bool { return true } }, says: "the budget is spent", veto: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			c.harm(w)
			w.wantRefusal(w.run(w.order(0), 0), c.says)
			if len(w.writes) > 0 {
				t.Fatalf("the refusal came after %v", w.writes)
			}
			if _, err := w.Begin(t.Context(), w.check(w.order(0))[0].Force()); c.veto {
				w.wantRefusal(err, c.says)
				w.wantDeleted()
			} else {
				w.must(err)
				w.wantDeleted("data-db-0")
			}
		})
	}
}

func TestADegradedSiblingStillHasItsData(t *testing.T) {
	w := newWorld(t, 1)
	w.setHealth(1, pvmeta.Degraded)
	w.must(w.run(w.order(0), 0))
}

func TestAMoveGoesOnAfterADeathAtAnyRequest(t *testing.T) {
	for _, keep := range []bool{false, true} {
		for last, killed := 0, true; killed; last++ {
			w, requests := newWorld(t, 1), 0
			order := w.order(0)
			order.KeepData = keep
			w.before = func() error {
				if requests++; requests > last {
					return errKilled
				}
				return nil
			}
			err := w.run(order, 0)
			if killed = errors.Is(err, errKilled); killed {
				w.before = func() error { return nil }
				w.step()
				err = w.run(order, 0)
			}
			if err != nil || w.claim("data-db-0").Spec.VolumeName != "pv-3" {
				t.Fatalf("killed after %d requests, it ends with %v after %v", last, err, w.writes)
			}
			w.wantDeleted("data-db-0")
			if retained := w.pv(0).Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain; retained != keep {
				t.Fatalf("killed after %d requests, the volume is retained: %t", last, retained)
			} else if keep {
				w.wantMarks(0, false, "")
			} else {
				w.wantMarks(0, true, "bob")
			}
		}
	}
}

func TestTheSpareTellsOfAMoveWhoseOldPVIsRemoved(t *testing.T) {
	w := newWorld(t, 1)
	_, err := w.Begin(t.Context(), w.order(0))
	w.must(err)
	w.step() // the new pod is now stuck, with no claim
	old := w.pv(0)
	w.must(w.store.Delete(pvs, "", old.Name))
	vacated := pvmeta.Vacated(w.pv(3))
	if vacated == nil || vacated.UID != old.UID || pvmeta.NodeOf(vacated) != "n" {
		t.Fatalf("the spare tells of %+v", vacated)
	}
	if _, err = w.Finish(t.Context(), *pvmeta.MoveOf(vacated)); err != nil || w.pod("db-0") != nil {
		t.Errorf("the stuck pod is not evicted (%v)", err)
	}
}

func TestASpareStaysPromisedToAMoveWhoseOldPVIsRemoved(t *testing.T) {
	w := newWorld(t, 1)
	_, err := w.Begin(t.Context(), w.order(0))
	w.must(errors.Join(err, w.store.Delete(pvs, "", "pv-0")))
	w.wantRefusal(w.check(w.order(1))[0].Refusal(), "pv-3 is kept for the move off pv-0")

	w.setHealth(3, pvmeta.Degraded)
	if refusal := w.check(w.order(1))[0].Refusal(); refusal == nil || strings.Contains(refusal.Error(), "pv-3") {
		t.Errorf("with a promised spare that is Degraded, the refusal is: %v", refusal)
	}

	w.setHealth(3, pvmeta.Healthy)
	unfit := w.pv(3)
	unfit.Spec.StorageClassName = "another"
	w.must(w.store.Update(pvs, unfit, ""))
	if refusal := w.check(w.order(1))[0].Refusal(); refusal == nil || strings.Contains(refusal.Error(), "pv-3") {
		t.Errorf("with a promised spare that would not fit anyway, the refusal is: %v", refusal)
	}
}

func TestAPromisedSpareIsNamedHoweverManyNodesAreBarred(t *testing.T) {
	w := newWorld(t, 1+namedNodes)
	_, err := w.Begin(t.Context(), w.order(0))
	w.must(errors.Join(err, w.store.Delete(pvs, "", "pv-0")))
	for i := range namedNodes {
		node := fmt.Sprint("barred-", i)
		w.must(w.store.Add(&corev1.Node{ObjectMeta: w.meta("", node), Spec: corev1.NodeSpec{Unschedulable: true}}))
		w.editPV(4+i, func(pv *corev1.PersistentVolume) { pv.Labels[pvmeta.LabelNode] = node })
	}
	w.wantRefusal(w.check(w.order(1))[0].Refusal(), "pv-3 is kept for the move off pv-0")
}

func TestATryWithAnotherSpareClearsTheFirst(t *testing.T) {
	w := newWorld(t, 2)
	w.before = func() error {
		if w.vacated() != nil {
			return errKilled
		}
		return nil
	}
	if _, err := w.Begin(t.Context(), w.order(0)); !errors.Is(err, errKilled) {
		t.Fatalf("the first try gives %v", err)
	}
	w.before = func() error { return nil }
	w.annotate(3, pvmeta.AnnCordon, "why")
	if _, err := w.Begin(t.Context(), w.order(0)); err != nil || w.vacated() != nil || pvmeta.Vacated(w.pv(4)) == nil {
		t.Errorf("the second try gives %v, after %v", err, w.writes)
	}
}

func TestOfTwoMoversInOneWorkloadAtMostOneGoesAhead(t *testing.T) {
	for turn, overlapped := 0, true; overlapped; turn++ {
		w, requests := newWorld(t, 2), 0
		// The fake client serves one request at a time, so the rival needs its own.
		rival := w.newMover()
		overlapped = false
		w.before = func() error {
			if requests++; requests == turn+1 {
				overlapped = true
				_, _ = rival.Begin(t.Context(), w.order(1)) // the claims tell how it went
			}
			return nil
		}
		_, _ = w.Begin(t.Context(), w.order(0))
		if gone := slices.DeleteFunc(w.writes, func(write string) bool { return !strings.HasPrefix(write, "delete") }); len(gone) != 1 {
			t.Fatalf("with the rival before request %d: %v", turn+1, gone)
		}
	}
}

func TestAnOrderIsNotForTheNextClaimOfItsPV(t *testing.T) {
	w := newWorld(t, 1)
	order := w.check(w.order(0))[0].Force()
	w.editPV(0, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "next" })
	w.editClaim("data-db-0", func(c *corev1.PersistentVolumeClaim) { c.UID = "next" })
	w.wantRefusal(w.run(order, 0), "no longer Bound")
	w.wantMarks(0, false, "")
	w.wantDeleted()
}

func TestForceCoversOnlyWhatWasShown(t *testing.T) {
	w := newWorld(t, 1)
	w.setHealth(1, pvmeta.Failed)
	order := w.check(w.order(0))[0].Force()
	w.setUnready("db-1")
	w.setHealth(2, pvmeta.Missing)
	err := w.run(order, 0)
	if w.wantRefusal(err, "db-2 is on a disk that is Missing"); strings.Contains(err.Error(), "db-1") {
		t.Errorf("it is refused for a replica that was given up: %v", err)
	}
	w.wantDeleted()
}

func TestPlansTellWhatTheMovesBeforeThemCost(t *testing.T) {
	for spares, want := range map[int][]string{
		0: {"no spare for db-2", "db-0 is moved before db-2", "db-1 is moved before db-2", "no replica of the StatefulSet db will be left with its data"},
		1: {"no spare for db-2", "db-1 is moved before db-2"},
		3: nil,
	} {
		w := newWorld(t, spares)
		plans := w.check(w.order(0), w.order(1), w.order(2))
		if got := plans[2].Objections; !slices.EqualFunc(got, want, func(o Objection, text string) bool { return strings.Contains(o.Text, text) }) {
			t.Errorf("with %d spares the objections are %v, want %q", spares, got, want)
		}
		for i, plan := range plans {
			w.must(w.run(plan.Force(), i))
		}
		w.wantDeleted("data-db-0", "data-db-1", "data-db-2")
	}
}

func TestARefusalTakesBackOnlyItsOwnMarks(t *testing.T) {
	for name, c := range map[string]struct {
		retires bool
		by      string
	}{"none before": {}, "another's retirement": {true, "alice"}, "a retirement with no name": {true, ""}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			if w.annotate(0, pvmeta.AnnApprovedBy, c.by); c.retires {
				w.annotate(0, pvmeta.AnnRetireOnRelease, string(w.pv(0).UID))
			}
			w.dieOnceMarked(w.order(0))
			w.closed = func(dryRun bool) bool { return !dryRun }
			w.wantRefusal(w.run(w.order(0), 0), "the budget is spent")
			w.wantMarks(0, c.retires, c.by)
			w.wantDeleted()
		})
	}
}

func TestKeepingTheDataAfterAllTakesBackTheRetirement(t *testing.T) {
	w := newWorld(t, 1)
	order := w.order(0)
	w.dieOnceMarked(order)
	order.KeepData = true
	w.must(w.run(order, 0))
	w.wantMarks(0, false, "")
}

func TestDataToKeepIsNotGivenUpIfRetainDoesNotStay(t *testing.T) {
	w := newWorld(t, 1)
	w.before = func() error {
		w.editPV(0, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		return nil
	}
	order := w.order(0)
	order.KeepData = true
	w.wantRefusal(w.run(order, 0), "changed it back")
	w.wantDeleted()
}

func TestAPodThatDoesNotEndIsCalledOverdue(t *testing.T) {
	w := newWorld(t, 1)
	w.editPod("db-0", func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(-time.Hour)} })
	moves, err := w.Begin(t.Context(), w.order(0))
	w.must(err)
	if progress, err := w.Finish(t.Context(), moves[0]); err != nil || progress.Done || !strings.Contains(progress.Status, "kubelet runs on n") {
		t.Errorf("got %+v and %v", progress, err)
	}
}
