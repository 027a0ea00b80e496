package move

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// versioned gives a store what a copy leans on: versions, UIDs, and the end of a claim with its last finalizer.
type versioned struct {
	clienttesting.ObjectTracker
	w *world
}

func (s versioned) Create(kind schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.CreateOptions) error {
	if len(options) > 0 && len(options[0].DryRun) > 0 {
		return apierrors.NewAlreadyExists(kind.GroupResource(), "the old claim")
	}
	object.(metav1.Object).SetUID(s.w.meta("", "").UID)
	return s.ObjectTracker.Create(kind, object, namespace)
}

func (s versioned) Update(kind schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.UpdateOptions) error {
	meta := object.(metav1.Object)
	if kind == claims && meta.GetDeletionTimestamp() != nil && len(meta.GetFinalizers()) == 0 {
		s.w.release(object.(*corev1.PersistentVolumeClaim))
		return nil
	}
	meta.SetResourceVersion(string(s.w.meta("", "").UID))
	return s.ObjectTracker.Update(kind, object, namespace)
}

func (s versioned) Patch(kind schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.PatchOptions) error {
	meta := object.(metav1.Object)
	stored, err := s.Get(kind, namespace, meta.GetName())
	if err != nil {
		return err
	}
	if stored.(metav1.Object).GetResourceVersion() != meta.GetResourceVersion() {
		return apierrors.NewConflict(kind.GroupResource(), meta.GetName(), errors.New("another version"))
	}
	// The fake reads the object back, so a claim's end waits for the next request.
	meta.SetResourceVersion(string(s.w.meta("", "").UID))
	return s.ObjectTracker.Update(kind, object, namespace)
}

// copyWorld is a world whose controllers honour finalizers and reservations, and which has agents.
// db-0 is copied. There is always an empty volume that its claim's name could get by mistake.
type copyWorld struct {
	*world
	// names are the claims that are copied, and sources the PVs that they begin on.
	names, sources []string
	// whole has the PVs that hold all of a claim's data.
	whole map[string]string
	// answer is what a spare's agent makes of a pass.
	answer     func(marks.CopyOrder) marks.CopyReport
	agentsDown bool
	// eager has the controllers act before every request, and not only between steps.
	eager  bool
	mishap func() error
}

func newCopyWorld(t *testing.T, s style, volumes int) *copyWorld {
	w := &copyWorld{world: newWorldOf(t, s, 3*volumes), names: []string{"data-db-0"}, sources: []string{"pv-0"}, mishap: func() error { return nil }}
	w.answer = func(marks.CopyOrder) marks.CopyReport { return marks.CopyReport{State: marks.CopyDone} }
	if volumes > 1 {
		w.withLog()
		w.names, w.sources = append(w.names, "log-db-0"), append(w.sources, "pv-3")
	}
	w.store = versioned{w.store, w.world}
	w.Mover, w.whole = w.newMover(), map[string]string{}
	for i, name := range w.names {
		w.whole[w.sources[i]] = name
		w.editClaim(name, func(c *corev1.PersistentVolumeClaim) {
			c.Labels, c.Finalizers, c.Status.Phase = map[string]string{"team": "blue"}, []string{claimProtection}, corev1.ClaimBound
		})
	}
	for i := range w.volumes {
		w.editPV(i, func(*corev1.PersistentVolume) {})
	}
	w.before = func() error {
		w.collect()
		if w.eager {
			w.control()
		}
		return w.mishap()
	}
	return w
}

func (w *copyWorld) named(name string) *corev1.PersistentVolume {
	return get[*corev1.PersistentVolume](w.world, pvs, "", name)
}

func (w *copyWorld) collect() {
	for _, name := range w.names {
		if claim := w.claim(name); claim != nil && deleted(claim) && len(claim.Finalizers) == 0 {
			w.release(claim)
		}
	}
}

func (w *copyWorld) dropFinalizer(name, finalizer string) {
	if claim := w.claim(name); claim != nil && slices.Contains(claim.Finalizers, finalizer) {
		w.editClaim(name, func(c *corev1.PersistentVolumeClaim) {
			c.Finalizers = slices.DeleteFunc(c.Finalizers, func(f string) bool { return f == finalizer })
		})
	}
}

// control runs the owner, Kubernetes and the agents once. The owner makes a missing claim at once.
func (w *copyWorld) control() {
	w.collect()
	pod := w.pod("db-0")
	startable := true
	for _, name := range w.names {
		if claim := w.claim(name); claim != nil && deleted(claim) && (pod == nil || pod.Spec.NodeName == "") {
			w.dropFinalizer(name, claimProtection)
		}
		if len(w.wanted) > 0 {
			w.addClaim(name)
		}
		startable = w.bindByName(name) && startable
	}
	switch {
	case pod == nil && len(w.wanted) > 0:
		w.addPod("db-0", w.db, w.names[1:]...)
	case pod != nil && pod.Spec.NodeName == "" && startable:
		w.editPod("db-0", func(pod *corev1.Pod) {
			pod.Spec.NodeName, pod.Status.Phase = "n", corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		})
	}
	for i := range w.volumes {
		if pv := w.pv(i); pv != nil {
			w.tend(pv)
		}
	}
}

// bindByName prefers a reservation, as the binder does, and reports whether a pod can use the claim.
func (w *copyWorld) bindByName(name string) bool {
	claim := w.claim(name)
	if deleted(claim) || claim.Status.Phase == corev1.ClaimBound {
		return !deleted(claim)
	}
	var chosen *corev1.PersistentVolume
	for i := range w.volumes {
		switch pv := w.pv(i); {
		case pv == nil, claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name:
		case pv.Spec.ClaimRef == nil && chosen == nil, pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Name == name && pv.Spec.ClaimRef.UID == "":
			chosen = pv
		}
	}
	if chosen == nil {
		return false
	}
	chosen.Spec.ClaimRef, chosen.Status.Phase = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: claim.UID}, corev1.VolumeBound
	w.must(w.store.Update(pvs, chosen, ""))
	w.editClaim(name, func(c *corev1.PersistentVolumeClaim) {
		c.Spec.VolumeName, c.Status.Phase = chosen.Name, corev1.ClaimBound
	})
	return true
}

// tend is the binder's and the agent's work on one PV.
func (w *copyWorld) tend(pv *corev1.PersistentVolume) {
	was, order := pv.DeepCopy(), marks.CopyOrderOf(pv)
	if marks.BindingOf(pv) == marks.Unbound {
		pv.Status.Phase = corev1.VolumeAvailable
	}
	switch {
	case w.agentsDown:
	case marks.BindingOf(pv) == marks.Bound:
		pv.Labels[marks.LabelState] = string(marks.StateBound)
	case marks.BindingOf(pv) == marks.Released:
		pv.Labels[marks.LabelState] = string(marks.StateRetained)
	case order != nil && order.Spare.Name == pv.Name:
		marks.SetTaints(pv, marks.Taints{marks.Copying})
		pv.Labels[marks.LabelState] = string(marks.StateTainted)
		w.fill(pv, *order)
	case marks.TaintsOf(pv).Has(marks.Copying):
		marks.SetTaints(pv, marks.Taints{marks.HoldsData})
	case marks.ReservationOf(pv) != nil:
		pv.Labels[marks.LabelState] = string(marks.StateReserved)
	}
	if !reflect.DeepEqual(was, pv) {
		w.must(w.store.Update(pvs, pv, ""))
	}
}

func (w *copyWorld) fill(spare *corev1.PersistentVolume, order marks.CopyOrder) {
	source := w.named(order.Source.Name)
	if source == nil || marks.CopyOrderOf(source) == nil || *marks.CopyOrderOf(source) != order {
		return
	}
	report := w.answer(order)
	report.ID, report.Pass = order.ID, order.Pass
	marks.SetJSON(spare, marks.AnnCopyReport, &report)
	if order.Pass != marks.FinalPass || report.State != marks.CopyDone || marks.BindingOf(source) != marks.Bound {
		return
	}
	if pod := w.pod("db-0"); pod != nil && pod.Spec.NodeName != "" {
		w.t.Fatal("the final pass is ordered while a pod has the source")
	}
	w.whole[spare.Name] = w.whole[source.Name]
}

func (w *copyWorld) copyOrder(allow ...Check) Order {
	o := Order{By: ByPlugin, Copy: true, Allow: allow}
	for _, name := range w.sources {
		o.PVs = append(o.PVs, w.named(name))
	}
	return o
}

// unfinished is the copy that a new run of the plugin would find.
func (w *copyWorld) unfinished() *Copier {
	for _, name := range w.sources {
		if pv := w.named(name); pv != nil && CopyOf(pv) != nil {
			return w.Copier(*MarkOf(pv))
		}
	}
	return nil
}

func (w *copyWorld) beginCopy(o Order) (*Copier, error) {
	mark, err := w.BeginCopy(w.t.Context(), o)
	return w.Copier(mark), err
}

// drive steps until the copy has ended, or is in the phase until.
func (w *copyWorld) drive(k *Copier, until Phase) (progress Progress, err error) {
	for range 60 {
		if k.Record().Phase == until {
			return progress, nil
		}
		if progress, err = k.Step(w.t.Context()); err != nil {
			return progress, err
		} else if progress.Final() {
			return progress, k.End(w.t.Context())
		}
		w.control()
	}
	return progress, fmt.Errorf("%w: %s", errStuck, progress.Status)
}

func (w *copyWorld) reach(phase Phase) *Copier {
	w.t.Helper()
	k, err := w.beginCopy(w.copyOrder())
	w.must(err)
	_, err = w.drive(k, phase)
	w.must(err)
	return k
}

// outcome says where the claims are, or what is wrong.
func (w *copyWorld) outcome() ending {
	var onSource int
	for i, name := range w.names {
		switch claim := w.claim(name); {
		case deleted(claim) || claim.Status.Phase != corev1.ClaimBound:
			return ending(name + " has no volume")
		case w.whole[claim.Spec.VolumeName] != name:
			return onEmpty
		case slices.Contains(claim.Finalizers, marks.CopyFinalizer):
			return ending(name + " is still held")
		case claim.Spec.VolumeName == w.sources[i]:
			onSource++
		}
	}
	for i := range w.volumes {
		if pv := w.pv(i); pv != nil && (pv.Annotations[marks.AnnMoving]+pv.Annotations[marks.AnnCopy] != "" || marks.ReservationOf(pv) != nil) {
			return ending(pv.Name + " is still marked or reserved")
		}
	}
	return map[int]ending{0: copied, len(w.names): onOld}[onSource]
}
