package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

const (
	namespace = "team"
	replicas  = 3
)

var (
	pods   = corev1.SchemeGroupVersion.WithResource("pods")
	claims = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	pvs    = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	sets   = appsv1.SchemeGroupVersion.WithResource("statefulsets")

	errKilled = errors.New("killed")
)

// world is the StatefulSet db, whose replica db-N is Ready on the PV pv-N. The
// tests in e2e have Kubernetes' real controllers. Here they act only in step, so
// a test chooses what comes between any two requests.
type world struct {
	Mover
	t     *testing.T
	store clienttesting.ObjectTracker
	uids  int

	// writes lists what the mover has changed.
	writes []string
	// closed says whether the budget forbids an eviction, real or rehearsed.
	closed func(dryRun bool) bool
	// before runs ahead of each request, and can fail it.
	before func() error
}

func newWorld(t *testing.T, spares int) *world {
	w := &world{t: t, closed: func(bool) bool { return false }, before: func() error { return nil }}
	w.store = clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	w.Mover = w.newMover()
	w.must(w.store.Add(&corev1.Node{ObjectMeta: w.meta("", "n")}))
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db", Namespace: namespace, UID: "db"}}
	set.Spec.Replicas, set.Spec.VolumeClaimTemplates = new(int32(replicas)), []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
	set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests = sized("1Gi")
	w.must(w.store.Add(set))
	for i := range replicas + spares {
		pv := &corev1.PersistentVolume{ObjectMeta: w.meta("", fmt.Sprint("pv-", i))}
		pv.Labels = map[string]string{pvmeta.LabelNode: "n", pvmeta.LabelHealth: string(pvmeta.Healthy)}
		pv.Spec.Local, pv.Spec.Capacity, pv.Spec.PersistentVolumeReclaimPolicy = &corev1.LocalVolumeSource{}, sized("1Gi"), corev1.PersistentVolumeReclaimDelete
		pv.Status.Phase = corev1.VolumeAvailable
		w.must(w.store.Add(pv))
	}
	w.step()
	return w
}

func sized(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) meta(namespace, name string) metav1.ObjectMeta {
	w.uids++
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(fmt.Sprint("uid-", w.uids))}
}

func (w *world) serve(action clienttesting.Action) (served bool, _ runtime.Object, _ error) {
	if err := w.before(); err != nil {
		return true, nil, err
	}
	switch a := action.(type) {
	case clienttesting.PatchActionImpl:
		if len(a.PatchOptions.DryRun) == 0 {
			w.writes = append(w.writes, "patch "+a.Name)
		}
		return len(a.PatchOptions.DryRun) > 0, nil, nil
	case clienttesting.DeleteActionImpl:
		if only := a.DeleteOptions.Preconditions; a.Resource != claims || !names(only, w.claim(a.Name)) || only.ResourceVersion == nil {
			w.t.Fatalf("a deletion of %s %s, or of whatever has that name", a.Resource.Resource, a.Name)
		}
		if len(a.DeleteOptions.DryRun) == 0 {
			w.writes = append(w.writes, "delete "+a.Name)
			w.editClaim(a.Name, func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = new(metav1.Now()) })
		}
		return true, nil, nil
	case clienttesting.CreateActionImpl:
		eviction := a.Object.(*policyv1.Eviction)
		dry := len(eviction.DeleteOptions.DryRun) > 0
		if pod := w.pod(eviction.Name); pod != nil && !names(eviction.DeleteOptions.Preconditions, pod) {
			w.t.Fatalf("an eviction of whatever has the name %s", pod.Name)
		}
		if w.closed(dry) {
			err := apierrors.NewTooManyRequests("no", 0)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "the budget is spent"}}
			return true, nil, err
		}
		if !dry {
			w.writes = append(w.writes, "evict "+eviction.Name)
			w.must(w.store.Delete(pods, namespace, eviction.Name))
		}
		return true, nil, nil
	}
	return false, nil, nil
}

func names(only *metav1.Preconditions, object metav1.Object) bool {
	return only != nil && only.UID != nil && *only.UID == object.GetUID()
}

// pv, pod and claim give nil for one that does not exist.
func (w *world) pv(i int) *corev1.PersistentVolume {
	object, _ := w.store.Get(pvs, "", fmt.Sprint("pv-", i))
	pv, _ := object.(*corev1.PersistentVolume)
	return pv
}

func (w *world) pod(name string) *corev1.Pod {
	object, _ := w.store.Get(pods, namespace, name)
	pod, _ := object.(*corev1.Pod)
	return pod
}

func (w *world) claim(name string) *corev1.PersistentVolumeClaim {
	object, _ := w.store.Get(claims, namespace, name)
	claim, _ := object.(*corev1.PersistentVolumeClaim)
	return claim
}

func (w *world) editPV(i int, change func(*corev1.PersistentVolume)) {
	pv := w.pv(i)
	change(pv)
	w.must(w.store.Update(pvs, pv, ""))
}

func (w *world) editPod(name string, change func(*corev1.Pod)) {
	pod := w.pod(name)
	change(pod)
	w.must(w.store.Update(pods, pod, namespace))
}

func (w *world) editClaim(name string, change func(*corev1.PersistentVolumeClaim)) {
	claim := w.claim(name)
	change(claim)
	w.must(w.store.Update(claims, claim, namespace))
}

func (w *world) editSet(change func(*appsv1.StatefulSet)) {
	set, err := w.store.Get(sets, namespace, "db")
	w.must(err)
	change(set.(*appsv1.StatefulSet))
	w.must(w.store.Update(sets, set, namespace))
}

func (w *world) annotate(i int, key, value string) {
	w.editPV(i, func(pv *corev1.PersistentVolume) { pvmeta.SetAnnotation(pv, key, value) })
}

func (w *world) setHealth(i int, health pvmeta.Health) {
	w.editPV(i, func(pv *corev1.PersistentVolume) { pv.Labels[pvmeta.LabelHealth] = string(health) })
}

func (w *world) setUnready(name string) {
	w.editPod(name, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
}

// step runs the controllers once. As before Kubernetes 1.27, a claim is made
// only along with a pod, and a new pod comes before the old claim has gone.
func (w *world) step() {
	for i := range replicas {
		name, claimName := fmt.Sprint("db-", i), fmt.Sprint("data-db-", i)
		if w.pod(name) == nil {
			if w.claim(claimName) == nil {
				w.must(w.store.Add(&corev1.PersistentVolumeClaim{ObjectMeta: w.meta(namespace, claimName)}))
			}
			pod := &corev1.Pod{ObjectMeta: w.meta(namespace, name), Status: corev1.PodStatus{Phase: corev1.PodPending}}
			pod.OwnerReferences = []metav1.OwnerReference{{UID: "db", Controller: new(true)}}
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName}}}}
			w.must(w.store.Add(pod))
		}
		switch claim := w.claim(claimName); {
		case claim == nil || w.pod(name).Spec.NodeName != "":
		case claim.DeletionTimestamp != nil:
			w.must(w.store.Delete(claims, namespace, claimName))
			for i := 0; w.pv(i) != nil; i++ {
				if w.pv(i).Name == claim.Spec.VolumeName {
					w.editPV(i, func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeReleased })
				}
			}
		case claim.Spec.VolumeName != "" || w.bind(claim):
			w.editPod(name, func(pod *corev1.Pod) {
				pod.Spec.NodeName, pod.Status.Phase = "n", corev1.PodRunning
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			})
		}
	}
}

func (w *world) bind(claim *corev1.PersistentVolumeClaim) bool {
	for i := 0; w.pv(i) != nil; i++ {
		if w.pv(i).Spec.ClaimRef == nil {
			w.editPV(i, func(pv *corev1.PersistentVolume) {
				pv.Spec.ClaimRef, pv.Status.Phase = &corev1.ObjectReference{Namespace: namespace, Name: claim.Name, UID: claim.UID}, corev1.VolumeBound
			})
			w.editClaim(claim.Name, func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = w.pv(i).Name })
			return true
		}
	}
	return false
}

func (w *world) order(i int) Order {
	return Order{PVs: []*corev1.PersistentVolume{w.pv(i)}, By: pvmeta.MoverPlugin, Approver: "bob"}
}

func (w *world) check(orders ...Order) []*Plan {
	w.t.Helper()
	plans, err := w.Check(w.t.Context(), orders...)
	w.must(err)
	return plans
}

// run carries out an order as a caller does that knows only what the objects show.
func (w *world) run(o Order, pv int) error {
	var move pvmeta.Move
	err := ErrNotBegun
	if marked := pvmeta.MoveOf(w.pv(pv)); marked != nil {
		move = *marked
		_, err = w.Finish(w.t.Context(), move)
	} else if old := w.vacated(); old != nil && old.UID == o.PVs[0].UID {
		move, err = *pvmeta.MoveOf(old), nil
	}
	if errors.Is(err, ErrNotBegun) {
		var moves []pvmeta.Move
		if moves, err = w.Begin(w.t.Context(), o); err == nil {
			move = moves[0]
		}
	}
	for range 10 {
		var progress Progress
		if err != nil {
			return err
		}
		w.step()
		if progress, err = w.Finish(w.t.Context(), move); err == nil && progress.Done {
			return w.Unmark(w.t.Context(), move)
		}
	}
	return errors.New("the move is stuck")
}

// vacated is the PV that the first spare tells of, or nil.
func (w *world) vacated() *corev1.PersistentVolume {
	if spare := w.pv(replicas); spare != nil {
		return pvmeta.Vacated(spare)
	}
	return nil
}

func (w *world) wantRefusal(err error, text string) {
	w.t.Helper()
	if !errors.As(err, new(*Refusal)) || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("got %v, want a refusal that says %q", err, text)
	}
}

func (w *world) wantDeleted(names ...string) {
	w.t.Helper()
	var deleted []string
	for _, write := range w.writes {
		if name, ok := strings.CutPrefix(write, "delete "); ok {
			deleted = append(deleted, name)
		}
	}
	if !slices.Equal(deleted, names) {
		w.t.Fatalf("the claims %v were deleted, want %v", deleted, names)
	}
}

// wantMarks compares retire-on-release and the approver's name, and wants no move.
func (w *world) wantMarks(i int, retires bool, by string) {
	w.t.Helper()
	if pv := w.pv(i); pvmeta.RetiresOnRelease(pv) != retires || pv.Annotations[pvmeta.AnnApprovedBy] != by || pv.Annotations[pvmeta.AnnMoving] != "" {
		w.t.Errorf("%s has %v, want retire-on-release to be %t, by %q", pv.Name, pv.Annotations, retires, by)
	}
	if old := w.vacated(); old != nil {
		w.t.Errorf("the spare still has the mark of %s", old.Name)
	}
}

func (w *world) dieOnceMarked(o Order) {
	w.t.Helper()
	w.before = func() error {
		if len(w.writes) > 0 {
			w.before = func() error { return nil }
			return errKilled
		}
		return nil
	}
	if _, err := w.Begin(w.t.Context(), o); !errors.Is(err, errKilled) {
		w.t.Fatalf("got %v, want its death", err)
	}
}

func (w *world) newMover() Mover {
	client := &fake.Clientset{}
	client.AddReactor("*", "*", w.serve)
	client.AddReactor("*", "*", clienttesting.ObjectReaction(w.store))
	return Mover{client}
}
