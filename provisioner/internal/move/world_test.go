package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	namespace = "team"
	replicas  = 3
)

var (
	nodes  = corev1.SchemeGroupVersion.WithResource("nodes")
	pods   = corev1.SchemeGroupVersion.WithResource("pods")
	claims = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	pvs    = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	sets   = appsv1.SchemeGroupVersion.WithResource("statefulsets")

	errKilled = errors.New("killed")
	errStuck  = errors.New("the move is stuck")
)

// style is how an owner makes pods and claims again.
type style string

const (
	// byStatefulSet is as before Kubernetes 1.27: a claim is made only along with a pod.
	byStatefulSet style = "StatefulSet"
	// byStrimzi makes a missing claim for a pod that exists.
	byStrimzi style = "StrimziPodSet"
	// byCloudNativePG gives a replica that has lost both a new name.
	byCloudNativePG style = "Cluster"
)

// world is the workload db, whose replica db-N is Ready on the PV pv-N. The
// tests in e2e have Kubernetes' real controllers. Here they act only in step, so
// a test chooses what comes between any two requests.
type world struct {
	Mover
	t     *testing.T
	store clienttesting.ObjectTracker
	uids  int

	style style
	db    metav1.OwnerReference
	// wanted are the pods that db keeps.
	wanted          []string
	owners          []*unstructured.Unstructured
	ownersForbidden bool
	volumes         int

	requests int
	// writes lists what the mover has changed.
	writes []string
	// deny answers an eviction, real or rehearsed.
	deny func(dryRun bool) *apierrors.StatusError
	// before runs ahead of each request, and can fail it.
	before func() error
}

func newWorld(t *testing.T, spares int) *world { return newWorldOf(t, byStatefulSet, spares) }

func newWorldOf(t *testing.T, s style, spares int) *world {
	w := &world{t: t, style: s, wanted: []string{"db-0", "db-1", "db-2"}, deny: func(bool) *apierrors.StatusError { return nil }, before: func() error { return nil }}
	w.store = clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	w.Mover = w.newMover()
	w.must(w.store.Add(&corev1.Node{ObjectMeta: w.meta("", "n")}))
	switch s {
	case byStatefulSet:
		w.db = w.addSet("db", replicas)
	case byStrimzi:
		w.db = w.addOwner(customKinds[0], "db", nil)
		w.must(unstructured.SetNestedStringSlice(w.owners[0].Object, w.wanted, "spec", "pods"))
	case byCloudNativePG:
		w.db = w.addOwner(customKinds[1], "db", nil)
		w.must(unstructured.SetNestedField(w.owners[0].Object, int64(replicas), "spec", "instances"))
	}
	for range replicas + spares {
		w.addPV("n")
	}
	w.step()
	return w
}

func (w *world) addSet(name string, count int32) metav1.OwnerReference {
	set := &appsv1.StatefulSet{ObjectMeta: w.meta(namespace, name)}
	set.Spec.Replicas, set.Spec.VolumeClaimTemplates = &count, []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
	set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests = sized("1Gi")
	w.must(w.store.Add(set))
	return *lineageOfSet(set).owner
}

func (w *world) addOwner(kind schema.GroupVersionKind, name string, above []metav1.OwnerReference) metav1.OwnerReference {
	o := &unstructured.Unstructured{}
	o.SetGroupVersionKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	o.SetUID(w.meta("", "").UID)
	o.SetOwnerReferences(above)
	w.owners = append(w.owners, o)
	return *metav1.NewControllerRef(o, kind)
}

func (w *world) addPV(node string) {
	pv := &corev1.PersistentVolume{ObjectMeta: w.meta("", fmt.Sprint("pv-", w.volumes))}
	pv.Labels = map[string]string{marks.LabelNode: node, marks.LabelHealth: string(marks.Healthy), marks.LabelState: string(marks.StateOffered)}
	pv.Spec.Local, pv.Spec.Capacity, pv.Spec.PersistentVolumeReclaimPolicy = &corev1.LocalVolumeSource{}, sized("1Gi"), corev1.PersistentVolumeReclaimDelete
	pv.Status.Phase = corev1.VolumeAvailable
	w.must(w.store.Add(pv))
	w.volumes++
}

// addPod makes a Pending pod with the claims data-NAME and those in more.
func (w *world) addPod(name string, owner metav1.OwnerReference, more ...string) {
	pod := &corev1.Pod{ObjectMeta: w.meta(namespace, name), Status: corev1.PodStatus{Phase: corev1.PodPending}}
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	for _, claim := range append(more, "data-"+name) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
	}
	w.must(w.store.Add(pod))
}

// addClaim does nothing if it exists.
func (w *world) addClaim(name string) {
	if w.claim(name) == nil {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: w.meta(namespace, name)}
		claim.Spec.Resources.Requests = sized("1Gi")
		w.must(w.store.Add(claim))
	}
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
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(fmt.Sprint("uid-", w.uids)), CreationTimestamp: metav1.Now()}
}

// get gives nil for an object that does not exist, and edit and remove ignore one.
func get[O runtime.Object](w *world, resource schema.GroupVersionResource, namespace, name string) O {
	object, _ := w.store.Get(resource, namespace, name)
	typed, _ := object.(O)
	return typed
}

func editObject[O runtime.Object](w *world, resource schema.GroupVersionResource, namespace, name string, change func(O)) {
	if object, err := w.store.Get(resource, namespace, name); err == nil {
		change(object.(O))
		w.must(w.store.Update(resource, object, namespace))
	}
}

func (w *world) remove(resource schema.GroupVersionResource, namespace, name string) {
	if err := w.store.Delete(resource, namespace, name); !apierrors.IsNotFound(err) {
		w.must(err)
	}
}

func (w *world) pv(i int) *corev1.PersistentVolume {
	return get[*corev1.PersistentVolume](w, pvs, "", fmt.Sprint("pv-", i))
}

func (w *world) pod(name string) *corev1.Pod { return get[*corev1.Pod](w, pods, namespace, name) }

func (w *world) claim(name string) *corev1.PersistentVolumeClaim {
	return get[*corev1.PersistentVolumeClaim](w, claims, namespace, name)
}

func (w *world) editPV(i int, change func(*corev1.PersistentVolume)) {
	editObject(w, pvs, "", fmt.Sprint("pv-", i), change)
}

func (w *world) editPod(name string, change func(*corev1.Pod)) {
	editObject(w, pods, namespace, name, change)
}

func (w *world) editClaim(name string, change func(*corev1.PersistentVolumeClaim)) {
	editObject(w, claims, namespace, name, change)
}

func (w *world) editSet(name string, change func(*appsv1.StatefulSet)) {
	editObject(w, sets, namespace, name, change)
}

func (w *world) deleteClaim(name string) {
	w.editClaim(name, func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = new(metav1.Now()) })
}

func (w *world) annotate(i int, key, value string) {
	w.editPV(i, func(pv *corev1.PersistentVolume) { marks.SetAnnotation(pv, key, value) })
}

func (w *world) setHealth(i int, health marks.Health) {
	w.editPV(i, func(pv *corev1.PersistentVolume) { pv.Labels[marks.LabelHealth] = string(health) })
}

func (w *world) setUnready(name string) {
	w.editPod(name, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
}

func (w *world) setDown(node string, taints ...corev1.Taint) {
	editObject(w, nodes, "", node, func(n *corev1.Node) {
		n.Spec.Taints, n.Status.Conditions = taints, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	})
}

// step runs the owner and Kubernetes' controllers once. A new pod comes before the old claim has gone.
func (w *world) step() {
	for i, name := range w.wanted {
		lost := w.pod(name) == nil && w.claim("data-"+name) == nil
		if lost && w.style == byCloudNativePG && w.requests > 0 {
			name += "-next"
			w.wanted[i] = name
		}
		if lost || w.style == byStrimzi {
			w.addClaim("data-" + name)
		}
		if w.pod(name) == nil {
			w.addPod(name, w.db)
		}
	}
	listed, err := w.store.List(claims, corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), namespace)
	w.must(err)
	all := listed.(*corev1.PersistentVolumeClaimList).Items
	slices.SortFunc(all, func(a, b corev1.PersistentVolumeClaim) int { return strings.Compare(a.Name, b.Name) })
	for _, claim := range all {
		switch pod := w.pod(strings.TrimPrefix(claim.Name, "data-")); {
		case pod != nil && pod.Spec.NodeName != "":
		case claim.DeletionTimestamp != nil:
			w.release(&claim)
		case claim.Spec.VolumeName != "" || w.bind(&claim):
			w.editPod(strings.TrimPrefix(claim.Name, "data-"), func(pod *corev1.Pod) {
				pod.Spec.NodeName, pod.Status.Phase = "n", corev1.PodRunning
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			})
		}
	}
}

func (w *world) release(claim *corev1.PersistentVolumeClaim) {
	w.remove(claims, namespace, claim.Name)
	editObject(w, pvs, "", claim.Spec.VolumeName, func(pv *corev1.PersistentVolume) {
		if kube.TenantOf(pv) == claim.UID {
			pv.Status.Phase = corev1.VolumeReleased
		}
	})
}

func (w *world) bind(claim *corev1.PersistentVolumeClaim) bool {
	for i := range w.volumes {
		if pv := w.pv(i); pv != nil && pv.Spec.ClaimRef == nil {
			w.editPV(i, func(pv *corev1.PersistentVolume) {
				pv.Spec.ClaimRef, pv.Status.Phase = &corev1.ObjectReference{Namespace: namespace, Name: claim.Name, UID: claim.UID}, corev1.VolumeBound
				pv.Labels[marks.LabelState] = string(marks.StateBound)
			})
			w.editClaim(claim.Name, func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = pv.Name })
			return true
		}
	}
	return false
}

func (w *world) order(i int, allow ...Check) Order {
	return Order{PVs: []*corev1.PersistentVolume{w.pv(i)}, By: ByPlugin, Allow: allow}
}

func (w *world) unattended(i int) Order {
	o := w.order(i)
	o.By = ByController
	return o
}

func (w *world) check(orders ...Order) []*Plan {
	w.t.Helper()
	plans, err := w.Check(w.t.Context(), orders...)
	w.must(err)
	return plans
}

// run carries out an order as a caller does that knows only what the objects show.
func (w *world) run(o Order) (progress Progress, err error) {
	var move Move
	if pv := get[*corev1.PersistentVolume](w, pvs, "", o.PVs[0].Name); pv != nil && MarkOf(pv) != nil {
		move = Move{pv.Name, *MarkOf(pv)}
		if progress, err = w.Finish(w.t.Context(), move); err != nil {
			return progress, err
		}
	}
	if progress.Stage == Marked {
		plan, err := w.Begin(w.t.Context(), o)
		if err != nil {
			return progress, err
		}
		move = plan.Move(plan.Volumes[0])
	}
	for range 6 {
		w.step()
		if progress, err = w.Finish(w.t.Context(), move); err != nil {
			return progress, err
		} else if progress.Ends(move) {
			return progress, w.End(w.t.Context(), move, progress)
		}
	}
	return progress, errStuck
}

func (w *world) wantMoved(o Order) {
	w.t.Helper()
	if progress, err := w.run(o); err != nil || progress.Stage != Replaced {
		w.t.Fatalf("the move ends with %q and %v", progress.Status, err)
	}
}

// wantRefusal checks a text, and the checks that would have to be waived.
func (w *world) wantRefusal(o Order, text string, allow ...Check) {
	w.t.Helper()
	_, err := w.Begin(w.t.Context(), o)
	refusal, refused := errors.AsType[*Refusal](err)
	if !refused || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("got %v, want a refusal that says %q", err, text)
	}
	if got := slices.Compact(slices.Sorted(slices.Values(refusal.Allow))); !slices.Equal(got, allow) {
		w.t.Fatalf("%v names the waivers %v, want %v", err, got, allow)
	}
}

func (w *world) deleted() (names []string) {
	for _, write := range w.writes {
		if name, ok := strings.CutPrefix(write, "delete "); ok {
			names = append(names, name)
		}
	}
	return names
}

func (w *world) wantDeleted(names ...string) {
	w.t.Helper()
	if !slices.Equal(w.deleted(), names) {
		w.t.Fatalf("the claims %v were deleted, want %v", w.deleted(), names)
	}
}

func (w *world) wantNoWrite() {
	w.t.Helper()
	if len(w.writes) > 0 {
		w.t.Fatalf("it wrote %v", w.writes)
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
