package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	copied  ending = "on the whole copy"
	onOld   ending = "on the old volume"
	onEmpty ending = "on a volume that lacks its data"
	// alarmed is a copy that has ended with a call for a person.
	alarmed ending = "said to be astray"
)

// copyMishaps may come between any two requests of a copy. The endings are those of a copy whose
// agents succeed; one whose final pass fails must end on the old volume instead.
var copyMishaps = map[string]struct {
	happen  func(*copyWorld) error
	endings []ending
}{
	"the mover dies":                  {func(*copyWorld) error { return errKilled }, []ending{copied}},
	"it dies and is given up":         {func(*copyWorld) error { return errGiveUp }, []ending{copied, onOld}},
	"another run gives it up":         {(*copyWorld).giveUpElsewhere, []ending{copied, onOld}},
	"the pod goes":                    {func(w *copyWorld) error { w.remove(pods, namespace, "db-0"); return nil }, []ending{copied}},
	"its mark goes":                   {func(w *copyWorld) error { w.annotate(0, marks.AnnMoving, ""); return nil }, []ending{copied, onOld}},
	"the spare goes":                  {(*copyWorld).loseOrderedSpare, []ending{copied, onOld}},
	"a claim takes the spare":         {(*copyWorld).claimSpare, []ending{copied, onOld}},
	"the owner goes":                  {func(w *copyWorld) error { return w.loseOwner() }, []ending{copied, onOld}},
	"a sibling's PV goes":             {func(w *copyWorld) error { w.remove(pvs, "", "pv-1"); return nil }, []ending{copied, onOld}},
	"the Node goes":                   {func(w *copyWorld) error { w.remove(nodes, "", "n"); return nil }, []ending{copied, onOld}},
	"a sibling goes":                  {func(w *copyWorld) error { w.remove(pods, namespace, "db-1"); return nil }, []ending{onOld, copied}},
	"the claim goes":                  {(*copyWorld).loseClaimLate, []ending{copied, alarmed, onOld}},
	"its claimRef goes":               {onceMarked((*world).clearClaimRef), []ending{copied, onOld}},
	"the old PV goes":                 {onceMarked(func(w *world) error { w.remove(pvs, "", "pv-0"); return nil }), []ending{copied, onOld, alarmed}},
	"the source's policy is reverted": {(*copyWorld).revertSource, []ending{copied}},
}

// loseClaimLate spares the first pass, in which a deletion is its owner's own wish.
func (w *copyWorld) loseClaimLate() error {
	if k := w.unfinished(); k == nil || k.Record().Phase == Warming || k.Record().Early {
		return nil
	}
	return onceMarked((*world).loseClaim)(w)
}

// onceMarked is for what would cost a claim its data with no copy at all.
func onceMarked(happen func(*world) error) func(*copyWorld) error {
	return func(w *copyWorld) error {
		if w.unfinished() == nil || w.pv(0).Spec.ClaimRef.UID != w.unfinished().Record().Parts[0].Order.ClaimUID {
			return nil
		}
		return happen(w.world)
	}
}

var errGiveUp = errors.New("killed, and then given up")

func (w *copyWorld) giveUpElsewhere() error {
	if k := w.unfinished(); k != nil {
		k.mover = w.newMover() // the fake client serves one request at a time
		if k.GiveUp(w.t.Context()) == nil {
			_, err := w.drive(k, "")
			w.must(err)
		}
	}
	return nil
}

func (w *copyWorld) loseOrderedSpare() error {
	for i := range w.volumes {
		if order := marks.CopyOrderOf(w.pv(i)); order != nil && order.Spare.Name == w.pv(i).Name {
			w.remove(pvs, "", order.Spare.Name)
			break
		}
	}
	return nil
}

func (w *copyWorld) claimSpare() error {
	w.addClaim("other")
	w.bindByName("other")
	return nil
}

// revertSource spares the moment before the claim's deletion, which no mover can guard.
func (w *copyWorld) revertSource() error {
	if k := w.unfinished(); k != nil && k.Record().Phase != Stopping {
		w.revertPolicy(0)
	}
	return nil
}

// runCopy does what a person would: run the command again after a death, and give up what is stuck.
func (w *copyWorld) runCopy() ending {
	o := w.copyOrder()
	k, err := w.beginCopy(o)
	var progress Progress
	if err == nil {
		progress, err = w.drive(k, "")
	}
	for range 3 {
		if err == nil || errors.As(err, new(*Refusal)) {
			break
		}
		w.control()
		giveUp := errors.Is(err, errGiveUp) || errors.Is(err, errStuck)
		if k = w.unfinished(); k == nil && !giveUp {
			k, err = w.beginCopy(o)
		} else if err = nil; k == nil {
			break
		}
		if giveUp {
			_ = k.GiveUp(w.t.Context()) // too late, it is finished instead
		}
		if err == nil {
			progress, err = w.drive(k, "")
		}
	}
	w.control()
	switch {
	case err != nil && !errors.As(err, new(*Refusal)):
		return ending(err.Error())
	case progress.Stage == Astray:
		return alarmed
	default:
		return w.outcome()
	}
}

func failFinalPass(order marks.CopyOrder) marks.CopyReport {
	if order.Pass == marks.FinalPass {
		return marks.CopyReport{State: marks.CopyFailed, Why: "a bad sector"}
	}
	return marks.CopyReport{State: marks.CopyDone}
}

// atEveryRequest gives the endings that a mishap leads to.
func atEveryRequest(t *testing.T, build func() *copyWorld, happen func(*copyWorld) error, allowed []ending) (seen []ending) {
	for at, happened := 1, true; happened; at++ {
		w := build()
		happened = false
		w.mishap = func() error {
			if happened || w.requests < at {
				return nil
			}
			happened = true
			return happen(w)
		}
		end := w.runCopy()
		if !slices.Contains(allowed, end) {
			t.Fatalf("before request %d, it ends %q; after %v", at, end, w.writes)
		}
		seen = append(seen, end)
	}
	return seen
}

func TestEveryStepOfACopyAndOfGoingBackAgainstEveryMishap(t *testing.T) {
	for name, mishap := range copyMishaps {
		cases := []struct {
			style        style
			volumes      int
			eager, fails bool
		}{
			{byStatefulSet, 1, false, false}, {byStatefulSet, 1, false, true},
			{byCloudNativePG, 1, true, true}, {byStrimzi, 2, true, false},
		}
		if !strings.Contains(name, "dies") {
			cases = cases[:2] // each takes hundreds of copies
		}
		for _, c := range cases {
			t.Run(fmt.Sprint(name, "/", c), func(t *testing.T) {
				t.Parallel()
				build, endings := func() *copyWorld {
					w := newCopyWorld(t, c.style, c.volumes)
					if w.eager = c.eager; c.fails {
						w.answer = failFinalPass
					}
					return w
				}, mishap.endings
				if c.fails {
					endings = append([]ending{onOld}, slices.DeleteFunc(slices.Clone(endings), func(e ending) bool { return e != alarmed })...)
					slices.Reverse(endings)
				}
				if seen := atEveryRequest(t, build, mishap.happen, endings); !slices.Contains(seen, endings[len(endings)-1]) {
					t.Errorf("it never ends %s", endings[len(endings)-1])
				}
			})
		}
	}
}

func (w *copyWorld) stripFinalizer() error {
	w.dropFinalizer("data-db-0", marks.CopyFinalizer)
	return nil
}

// With the finalizer gone, only speed keeps the name from an owner that makes its claim at once.
func TestWithoutItsFinalizerAClaimGetsItsDataOrAnAlarmIsRaised(t *testing.T) {
	for name, c := range map[string]struct {
		ownerless bool
		endings   []ending
	}{"nothing makes the claim again": {true, []ending{copied, onOld}}, "its owner does": {false, []ending{copied, onOld, alarmed}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			seen := atEveryRequest(t, func() *copyWorld {
				w := newCopyWorld(t, byStrimzi, 1)
				if c.ownerless {
					w.remove(pods, namespace, "db-0")
					w.wanted = nil
				}
				return w
			}, (*copyWorld).stripFinalizer, c.endings)
			if last := c.endings[len(c.endings)-1]; !slices.Contains(seen, last) {
				t.Errorf("it never ends %s", last)
			}
		})
	}
}

func (w *copyWorld) wantEnd(k *Copier, stage Stage, text string, end ending) {
	w.t.Helper()
	progress, err := w.drive(k, "")
	if err != nil || progress.Stage != stage || !strings.Contains(progress.Status, text) || w.outcome() != end {
		w.t.Fatalf("it ends %s, with %+v and %v; want %s and %q", w.outcome(), progress, err, end, text)
	}
}

func TestAClaimComesBackAsItWasWithItsPolicyAndItsLosses(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	w.must(w.Retain(t.Context(), w.pv(0)))
	w.answer = func(marks.CopyOrder) marks.CopyReport {
		return marks.CopyReport{State: marks.CopyDone, Outcome: marks.CopyOutcome{Lost: "1 sector"}}
	}
	k := w.reach(Stopping)
	w.editClaim("data-db-0", func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{"note": "late", "pv.kubernetes.io/bind-completed": "yes", "volume.kubernetes.io/selected-node": "n"}
		c.Spec.DataSource = &corev1.TypedLocalObjectReference{Name: "snapshot"}
	})
	w.wantEnd(k, Replaced, "db-0 is Ready", copied)
	claim := w.claim("data-db-0")
	if fmt.Sprint(claim.Labels, claim.Annotations) != "map[team:blue] map[note:late]" || claim.Spec.DataSource != nil {
		t.Errorf("the claim comes back as %v", claim)
	}
	if lost := k.Record().Parts[0].Lost; !retained(w.pv(3)) || lost != "1 sector" {
		t.Errorf("the spare is %v, and it has lost %q", w.pv(3).Spec, lost)
	}
}

func TestAFinalPassThatStandsStillGoesBackUnlessItIsPaused(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	k := w.reach(Completing)
	w.answer = func(marks.CopyOrder) marks.CopyReport {
		return marks.CopyReport{State: marks.CopyPaused, Why: "an incident"}
	}
	for range 2 {
		if _, err := w.drive(k, ""); !errors.Is(err, errStuck) || !strings.Contains(err.Error(), "an incident") {
			t.Fatalf("under a pause it gives %v", err)
		}
		k.moved = time.Now().Add(-2 * stallLimit)
	}
	w.answer = func(marks.CopyOrder) marks.CopyReport { return marks.CopyReport{State: marks.CopyRunning} }
	w.control()
	w.agentsDown = true
	if _, err := w.drive(k, ""); !errors.Is(err, errStuck) {
		t.Fatalf("just after the pause it gives %v", err)
	}
	k.moved = time.Now().Add(-2 * stallLimit)
	w.wantEnd(k, Returned, "no progress for 10m", onOld)
}

func TestAPassMayStartOverButNotForEver(t *testing.T) {
	k := Mover{}.Copier(Mark{})
	moves := func(bytes int64) bool {
		k.moved = time.Time{}
		k.noteWork(workStep{name: "copying"}, bytes)
		return !k.moved.IsZero()
	}
	if !moves(1000) || moves(1000) {
		t.Error("a first step is no progress, or standing still is")
	}
	for restart := 1; restart < 2*mostRestarts; restart++ {
		if moves(1); moves(7) != (restart <= mostRestarts) {
			t.Errorf("old ground is misjudged after %d restarts", restart)
		}
	}
}

func TestACommitThatItsAgentNeverConfirmsGoesBack(t *testing.T) {
	for why, end := range map[string]func(*copyWorld, *Copier){
		"given up":            func(w *copyWorld, k *Copier) { w.must(k.GiveUp(t.Context())) },
		"no progress for 10m": func(_ *copyWorld, k *Copier) { k.moved = time.Now().Add(-2 * stallLimit) },
	} {
		w := newCopyWorld(t, byStatefulSet, 1)
		k := w.reach(Completing)
		order := k.Record().Parts[0].Order
		order.Pass = marks.FinalPass
		w.mishap = func() error {
			w.agentsDown = w.agentsDown || marks.CopyReportOf(w.named(order.Spare.Name), order).State == marks.CopyDone
			return nil
		}
		if _, err := w.drive(k, ""); !errors.Is(err, errStuck) || !strings.Contains(err.Error(), "to confirm") {
			t.Fatalf("without its agent it gives %v", err)
		}
		end(w, k)
		w.wantEnd(k, Returned, why, onOld)
	}
}

func TestAClaimThatItsOwnerDeletesInTheFirstPassIsNotMadeAgain(t *testing.T) {
	for _, endedElsewhere := range []bool{false, true} {
		w := newCopyWorld(t, byStatefulSet, 1)
		k, err := w.beginCopy(w.copyOrder())
		w.must(err)
		w.wanted = nil
		w.must(w.loseClaim())
		if endedElsewhere {
			other := w.unfinished()
			_, err = w.drive(other, "")
			w.must(errors.Join(err, other.End(t.Context())))
		}
		progress, err := w.drive(k, "")
		w.must(err)
		if !strings.Contains(progress.Status, "keeps its data for a rescue") || !deleted(w.claim("data-db-0")) || marks.ReservationOf(w.pv(0)) != nil || !retained(w.pv(0)) {
			t.Errorf("it ends with %q, the claim %v and the PV %v", progress.Status, w.claim("data-db-0"), w.pv(0).Spec)
		}
	}
}

func TestARefusedEvictionSendsACopyBackWithItsClaimInPlace(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	k := w.reach(Stopping)
	w.deny = spentBudget
	w.wantEnd(k, Returned, "the budget is spent", onOld)
	w.wantDeleted()
}

func TestOneLostSpareSendsBackTheCommittedOneToo(t *testing.T) {
	w := newCopyWorld(t, byStrimzi, 2)
	k := w.reach(Completing)
	first, second := k.Record().Parts[0].Order, k.Record().Parts[1].Order
	w.mishap = func() error {
		if holdsCopyOf(w.named(first.Spare.Name), first.ClaimUID) {
			w.remove(pvs, "", second.Spare.Name)
		}
		return nil
	}
	w.wantEnd(k, Returned, "has been deleted", onOld)
	if !marks.TaintsOf(w.named(first.Spare.Name)).Has(marks.HoldsData) {
		t.Error("the spare that holds a copy is not tainted")
	}
}

func TestAClaimWhoseSourceIsGoneStaysHeld(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	k := w.reach(Completing)
	w.remove(pvs, "", "pv-0")
	w.wantEnd(k, Astray, "HAS NO VOLUME", "data-db-0 has no volume")
	if claim := w.claim("data-db-0"); !slices.Contains(claim.Finalizers, marks.CopyFinalizer) {
		t.Errorf("the name is free for an empty volume: %v", claim)
	}
}

func TestNoPlainMoveTakesACopyOver(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	k := w.reach(Warming)
	w.ageMark(0)
	w.wantRefusal(w.order(0, Checks()...), "a copy off pv-0 is unfinished")
	w.wantRefusal(w.unattended(0), "a copy off pv-0 is unfinished")
	w.wantEnd(k, Replaced, "with its data", copied)
}

func TestThePodIsNotStoppedWhileASiblingHasFailedSinceTheCheck(t *testing.T) {
	w := newCopyWorld(t, byStatefulSet, 1)
	w.setUnready("db-1")
	k, err := w.beginCopy(w.copyOrder(Siblings))
	w.must(err)
	w.setHealth(2, marks.Failed)
	if _, err := w.drive(k, ""); !errors.Is(err, errStuck) || !strings.Contains(err.Error(), "db-2 is on a disk that is Failed") {
		t.Fatalf("it gives %v", err)
	}
	w.wantDeleted()
	w.setHealth(2, marks.Healthy)
	w.wantEnd(w.unfinished(), Replaced, "with its data", copied)
}

func TestACopyIsRefusedWithNothingChanged(t *testing.T) {
	onSource := func(change func(*corev1.PersistentVolume)) func(*copyWorld) {
		return func(w *copyWorld) { w.editPV(0, change) }
	}
	for text, prepare := range map[string]func(*copyWorld){
		"its disk is Missing; replace without --copy": func(w *copyWorld) { w.setHealth(0, marks.Missing) },
		"is NotReady":         func(w *copyWorld) { w.setDown("n") },
		"is deleted already":  func(w *copyWorld) { w.deleteClaim("data-db-0") },
		"needs 2147483648":    func(w *copyWorld) { w.annotate(0, marks.AnnSize, "2147483648") },
		"lets nobody evict":   func(w *copyWorld) { w.deny = drainCleaner },
		"the budget is spent": func(w *copyWorld) { w.deny = func(bool) *apierrors.StatusError { return spentBudget(true) } },
		"has the fsType ext4": onSource(func(pv *corev1.PersistentVolume) { pv.Spec.Local.FSType = new("xfs") }),
		"is not encrypted": onSource(func(pv *corev1.PersistentVolume) {
			marks.SetJSON(pv, marks.AnnLayout, &layout.Layout{Shape: layout.Shape{Encrypt: true}})
		}),
		"is a mounted volume": onSource(func(pv *corev1.PersistentVolume) {
			marks.SetJSON(pv, marks.AnnIdentity, discovery.Identity{Filesystem: discovery.FilesystemID{UUID: "fs"}})
		}),
		"data-db-0 as it is now": func(w *copyWorld) {
			w.editClaim("data-db-0", func(c *corev1.PersistentVolumeClaim) { c.Spec.Resources.Requests = sized("2Gi") })
		},
		"is ephemeral": func(w *copyWorld) {
			w.addPod("data", w.db)
			w.editPod("data", func(pod *corev1.Pod) {
				template := &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{}}
				pod.Spec.Volumes = []corev1.Volume{{Name: "db-0", VolumeSource: corev1.VolumeSource{Ephemeral: template}}}
			})
		},
	} {
		w := newCopyWorld(t, byStatefulSet, 1)
		prepare(w)
		if _, err := w.beginCopy(w.copyOrder(Checks()...)); !errors.As(err, new(*Refusal)) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want a refusal that says %q", err, text)
		}
		w.wantNoWrite()
	}
}

func TestAPodThatNothingMakesAgainIsCopiedOnlyWithAWaiver(t *testing.T) {
	w := newCopyWorld(t, byStrimzi, 1)
	w.editPod("db-0", func(pod *corev1.Pod) { pod.OwnerReferences = nil })
	w.wanted = nil
	if _, err := w.beginCopy(w.copyOrder()); err == nil || !strings.Contains(err.Error(), "nothing would make the pod db-0 again") {
		t.Fatalf("got %v", err)
	}
	k, err := w.beginCopy(w.copyOrder(Owner))
	w.must(err)
	w.wantEnd(k, Unreplaced, "No pod is due", copied)
}
