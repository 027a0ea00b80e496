package move

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// ending is how a move came out, once it had been tried again after each error.
type ending string

const (
	moved     ending = "moved"
	refused   ending = "refused, with the claim in place"
	notWanted ending = "ended with no successor"
	givenUp   ending = "given up"
	pending   ending = "waiting for a volume"
)

// mishaps are what may come between any two requests of a move, with the endings that each
// must lead to at some request, and no other.
var mishaps = map[string]struct {
	happen  func(*world) error
	endings []ending
}{
	"the mover dies":      {func(*world) error { return errKilled }, []ending{moved}},
	"the pod goes":        {func(w *world) error { w.remove(pods, namespace, "db-0"); return nil }, []ending{moved}},
	"the claim goes":      {(*world).loseClaim, []ending{moved}},
	"the old PV goes":     {func(w *world) error { w.remove(pvs, "", "pv-0"); return nil }, []ending{moved, refused}},
	"its claimRef goes":   {(*world).clearClaimRef, []ending{moved, refused, notWanted}},
	"its mark goes":       {func(w *world) error { w.annotate(0, marks.AnnMoving, ""); return nil }, []ending{moved, givenUp}},
	"the spare goes":      {(*world).loseSpare, []ending{moved, refused, pending}},
	"the Node goes":       {func(w *world) error { w.remove(nodes, "", "n"); return nil }, []ending{moved, refused}},
	"the owner goes":      {(*world).loseOwner, []ending{moved, refused, notWanted}},
	"a sibling goes":      {func(w *world) error { w.remove(pods, namespace, "db-1"); return nil }, []ending{moved}},
	"a sibling's PV goes": {func(w *world) error { w.remove(pvs, "", "pv-1"); return nil }, []ending{moved, refused}},
}

// loseClaim is someone else's deletion of the old claim.
func (w *world) loseClaim() error {
	if claim := w.claim("data-db-0"); claim != nil && claim.Spec.VolumeName == "pv-0" {
		w.deleteClaim(claim.Name)
	}
	return nil
}

func (w *world) clearClaimRef() error {
	w.editPV(0, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef, pv.Status.Phase = nil, corev1.VolumeAvailable })
	return nil
}

func (w *world) loseSpare() error {
	if w.pv(3).Spec.ClaimRef == nil {
		w.remove(pvs, "", "pv-3")
	}
	return nil
}

func (w *world) loseOwner() error {
	w.remove(sets, namespace, "db")
	w.owners, w.wanted = nil, nil
	return nil
}

// settle runs the order until it ends, or until another try would change nothing.
func (w *world) settle(o Order) ending {
	var progress Progress
	var err error
	for range 3 {
		if progress, err = w.run(o); err == nil {
			return map[Stage]ending{Replaced: moved, Unreplaced: notWanted, GivenUp: givenUp}[progress.Stage]
		}
		w.step()
	}
	switch {
	case errors.Is(err, errStuck) && progress.Stage == Starting:
		return pending
	case errors.As(err, new(*Refusal)) && len(w.deleted()) == 0:
		return refused
	default:
		return ending(err.Error())
	}
}

// The world's API server also fails the test if a claim is deleted under the policy Delete,
// or if anything is written that could order a wipe.
func TestEveryStepOfAMoveAgainstEveryMishap(t *testing.T) {
	for _, style := range []style{byStatefulSet, byStrimzi, byCloudNativePG} {
		for name, mishap := range mishaps {
			t.Run(string(style)+"/"+name, func(t *testing.T) {
				t.Parallel()
				seen := map[ending]bool{}
				for at, happened := 1, true; happened; at++ {
					w := newWorldOf(t, style, 1)
					w.before = func() error {
						if w.requests == at {
							return mishap.happen(w)
						}
						return nil
					}
					end := w.settle(w.order(0))
					seen[end], happened = true, w.requests >= at
					if !slices.Contains(mishap.endings, end) {
						t.Fatalf("before request %d, it ends as: %s; after %v", at, end, w.writes)
					}
					if deleted := w.deleted(); len(deleted) > 1 || len(deleted) == 1 && deleted[0] != "data-db-0" {
						t.Fatalf("before request %d, it deletes %v", at, deleted)
					}
					if pv := w.pv(0); end != pending && pv != nil && MarkOf(pv) != nil {
						t.Fatalf("before request %d, it ends as %s and leaves its mark", at, end)
					}
				}
				if len(seen) != len(mishap.endings) {
					t.Errorf("it ends only as %v", seen)
				}
			})
		}
	}
}

func TestOfTwoMoversInOneWorkloadExactlyOneGoesAhead(t *testing.T) {
	for turn, overlapped := 1, true; overlapped; turn++ {
		w := newWorld(t, 2)
		// The fake client serves one request at a time, so the rival needs its own.
		rival := w.newMover()
		overlapped = false
		w.before = func() error {
			if w.requests == turn {
				overlapped = true
				_, _ = rival.Begin(t.Context(), w.unattended(1)) // the claims tell how it went
			}
			return nil
		}
		_, _ = w.Begin(t.Context(), w.order(0))
		if gone := w.deleted(); len(gone) != 1 {
			t.Fatalf("with the rival before request %d: %v", turn, gone)
		}
	}
}

func (w *world) ageMark(i int) {
	w.editPV(i, func(pv *corev1.PersistentVolume) {
		mark := MarkOf(pv)
		mark.At = mark.At.Add(-markLease)
		marks.SetAnnotation(pv, marks.AnnMoving, mark.JSON())
	})
}

func TestAHalfDeletedReplicaIsCheckedAgainAndThenGoesOn(t *testing.T) {
	w := newWorldOf(t, byStrimzi, 3)
	w.withLog()
	both := w.order(0)
	both.PVs = append(both.PVs, w.pv(3))
	w.must(w.mark(t.Context(), w.check(both)[0], nil))
	w.ageMark(0)
	w.deleteClaim("log-db-0")
	w.setHealth(1, marks.Failed)
	w.wantRefusal(both, "db-1 is on a disk that is Failed", Siblings)
	if MarkOf(w.pv(3)) == nil {
		t.Error("the unfinished move no longer shows")
	}
	w.setHealth(1, marks.Healthy)
	_, err := w.Begin(t.Context(), w.unattended(0))
	w.must(err)
	w.wantDeleted("data-db-0")
}

func TestAPeerThatWasAwayIsNotTakenForTheSuccessor(t *testing.T) {
	w := newWorldOf(t, byCloudNativePG, 1)
	w.remove(pods, namespace, "db-1")
	plan, err := w.Begin(t.Context(), w.order(0, Siblings))
	w.must(err)
	w.wanted = w.wanted[1:]
	w.step()
	if progress, err := w.Finish(t.Context(), plan.Move(plan.Volumes[0])); err != nil || progress.Stage != Starting {
		t.Errorf("got %+v and %v", progress, err)
	}
}

func TestAPodThatOutlivesItsClaimIsEvicted(t *testing.T) {
	w := newWorld(t, 1)
	w.dieOnceMarked(w.order(0))
	w.release(w.claim("data-db-0"))
	w.wantMoved(w.order(0))
}

func TestAMarkLeftLyingHoldsUpNeitherItsSiblingsNorItsSpare(t *testing.T) {
	w := newWorld(t, 1)
	w.dieOnceMarked(w.order(0))
	w.wantRefusal(w.unattended(1), "db-0 is being moved", NoSpare, Siblings)
	w.ageMark(0)
	if !w.check(w.order(1))[0].Application.Siblings[0].Moving {
		t.Error("the preview does not show the unfinished move")
	}
	w.wantMoved(w.unattended(1))
}

func TestAnOrderIsNotForTheNextClaimOfItsPV(t *testing.T) {
	w := newWorld(t, 1)
	order := w.order(0, Checks()...)
	w.editPV(0, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "next" })
	w.editClaim("data-db-0", func(c *corev1.PersistentVolumeClaim) { c.UID = "next" })
	_, _ = w.run(order) // for that order, the claim is gone
	w.wantDeleted()
	if pv := w.pv(0); retained(pv) || pv.Annotations[marks.AnnMoving] != "" || w.pod("db-0") == nil {
		t.Errorf("the next tenant is touched: %v", w.writes)
	}
}

func TestALateRefusalTakesTheMarkOffAndLeavesRetain(t *testing.T) {
	w := newWorld(t, 1)
	w.deny = func(dryRun bool) *apierrors.StatusError {
		if dryRun {
			return nil
		}
		return spentBudget(dryRun)
	}
	w.wantRefusal(w.order(0), "the budget is spent")
	w.wantDeleted()
	if pv := w.pv(0); !retained(pv) || pv.Annotations[marks.AnnMoving]+pv.Labels[marks.LabelMoving] != "" {
		t.Errorf("it leaves %v", pv)
	}
}

func (w *world) revertPolicy(i int) {
	w.editPV(i, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	})
}

func TestNoClaimGoesIfRetainDoesNotStay(t *testing.T) {
	for _, handOff := range []bool{false, true} {
		w := newWorldOf(t, byStrimzi, 1)
		if handOff {
			w.deny = drainCleaner
		}
		w.before = func() error { w.revertPolicy(0); return nil }
		w.wantRefusal(w.order(0), "changed it back")
		w.wantDeleted()
	}
}

// Format 2 marked a move under the policy Delete, to have the volume wiped at its release.
func TestAMoveOfFormat2IsFinishedAndKeepsItsData(t *testing.T) {
	w := newWorld(t, 1)
	w.annotate(0, marks.AnnMoving, `{"by":"replace","namespace":"team","claim":"data-db-0","claimUID":"`+string(kube.TenantOf(w.pv(0)))+`",
		"replica":{"pod":"db-0","kind":"StatefulSet","workload":"db","uid":"`+string(w.db.UID)+`"},"from":{"name":"pv-0","uid":"x"},"spare":"pv-3","retires":true,"signs":true}`)
	w.deleteClaim("data-db-0")
	w.wantMoved(w.order(0))
	if !slices.Equal(w.writes[:2], []string{"patch pv-0", "evict db-0"}) || !retained(w.pv(0)) {
		t.Errorf("it writes %v", w.writes)
	}
}

func TestAWaitSaysWhyAPodDoesNotEnd(t *testing.T) {
	w := newWorld(t, 1)
	w.editPod("db-0", func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(-time.Hour)} })
	plan, err := w.Begin(t.Context(), w.order(0))
	w.must(err)
	for _, want := range []string{"kubelet runs on n", "out-of-service"} {
		if progress, err := w.Finish(t.Context(), plan.Move(plan.Volumes[0])); err != nil || progress.Stage != Leaving || !strings.Contains(progress.Status, want) {
			t.Errorf("got %+v and %v, want %q", progress, err, want)
		}
		w.setDown("n")
	}
}
