package controller

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// dueMove is a broken volume whose claim has opted in, and whose time has come.
type dueMove struct {
	*replacer
	move.Volume
	node *corev1.Node
}

func newDueMove(change func(*dueMove)) *dueMove {
	pv := volumeOn("a", "d", marks.Failed, marks.FailureObserved)
	pv.Spec.Local, pv.Spec.ClaimRef = &corev1.LocalVolumeSource{}, &corev1.ObjectReference{Namespace: "team", Name: "data", UID: "claim"}
	pv.Labels[marks.LabelNode], pv.Labels[marks.LabelAttention] = "n", string(marks.NeedsNewDisk)
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "data", UID: "claim", Annotations: map[string]string{annAutoReplace: "true"}}}
	c := &controller{recorder: &record.FakeRecorder{}}
	c.Log, c.AutoReplace = slog.New(slog.DiscardHandler), AutoReplace{After: time.Hour, MaxFailures: 2}
	d := &dueMove{
		replacer: &replacer{controller: c, failures: failuresAt(new(time.Now().Add(-2 * time.Hour))), cases: map[types.UID]*replaceCase{pv.UID: {}}},
		Volume:   move.Volume{PV: pv, Claim: claim},
		node:     &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}},
	}
	d.failures.OnAdd(inCache(pv), true)
	change(d)
	c.client = fake.NewSimpleClientset(d.Claim, d.node)
	return d
}

// The sweep's check goes by the cache, and the last one by live reads. Each must
// hold alone, since the cluster can change between them.
func TestBothChecksOfSelfHealingHoldAlone(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*dueMove)
		due     bool
		refusal string
	}{
		"all is well": {func(*dueMove) {}, true, ""},
		"too early":   {func(d *dueMove) { d.AutoReplace.After = 3 * time.Hour }, false, ""},
		"no opt-in":   {func(d *dueMove) { d.Claim.Annotations[annAutoReplace] = "false" }, false, "is not annotated"},
		"many failures": {func(d *dueMove) {
			for i := range 2 {
				d.failures.OnAdd(inCache(volumeOn(fmt.Sprint(i), fmt.Sprint(i), marks.Missing, "")), false)
			}
		}, false, "failed together"},
		"a person's move": {func(d *dueMove) {
			marks.SetAnnotation(d.PV, marks.AnnMoving, move.Mark{By: move.ByPlugin, ClaimUID: "claim", At: time.Now()}.JSON())
		}, false, "a person is moving it"},
		"a person's move that is left lying": {func(d *dueMove) {
			marks.SetAnnotation(d.PV, marks.AnnMoving, move.Mark{By: move.ByPlugin, ClaimUID: "claim", At: time.Now().Add(-time.Minute)}.JSON())
		}, true, ""},
		"a copy, however old": {func(d *dueMove) {
			record := &move.Copy{Phase: move.Warming, Parts: []move.Part{{Order: marks.CopyOrder{ID: "copy"}}}}
			marks.SetAnnotation(d.PV, marks.AnnMoving, move.Mark{By: move.ByPlugin, ClaimUID: "claim", Copy: record}.JSON())
		}, false, "a person is moving it"},
		"now only a prediction": {func(d *dueMove) { d.PV.Annotations[marks.AnnFailure] = string(marks.FailurePredicted) }, true, "no longer seen to have failed"},
		"a lost path":           {func(d *dueMove) { d.PV.Labels[marks.LabelAttention] = string(marks.NeedsPath) }, true, "other than a new disk"},
		"a paused Node":         {func(d *dueMove) { d.node.Annotations = map[string]string{marks.AnnPause: ""} }, true, "is paused"},
		"a silent agent": {func(d *dueMove) {
			d.PV.Labels[marks.LabelState] = string(marks.StateOffered)
			d.PV.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound, LastPhaseTransitionTime: new(metav1.NewTime(time.Now().Add(-time.Hour)))}
		}, true, "may be stale"},
	} {
		d := newDueMove(c.change)
		if due, err := d.consider(t.Context(), d.PV); due != c.due || err != nil {
			t.Errorf("%s: the move is due: %t (%v)", name, due, err)
		}
		err := d.permit(t.Context(), &move.Plan{Volumes: []move.Volume{d.Volume}})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: the last check gives %v, want %q", name, err, c.refusal)
		}
	}
}

func TestSelfHealingLooksOnlyAtTheClassesThatItIsGiven(t *testing.T) {
	for class, considered := range map[string]bool{"fast": true, "other": false} {
		d := newDueMove(func(d *dueMove) {
			d.PV.Spec.StorageClassName, d.PV.Status.Phase = class, corev1.VolumeBound
			d.AutoReplace.Classes, d.AutoReplace.After = []string{"fast"}, 3*time.Hour
		})
		d.metrics, d.pvs = newMetrics(), coreinformers.NewPersistentVolumeInformer(d.client, 0, nil)
		if err := d.pvs.GetStore().Add(inCache(d.PV)); err != nil {
			t.Fatal(err)
		}
		d.sweep(t.Context())
		if c := d.cases[d.PV.UID]; (c != nil && c.state == stateWaiting) != considered {
			t.Errorf("a broken volume of the class %s stands at %+v", class, c)
		}
	}
}
