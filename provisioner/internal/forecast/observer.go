package forecast

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// Observer keeps each PV as the metrics of an agent that only observes are to show it. A
// volume with no PV gets a stand-in. The zero Observer is ready, and safe for concurrent use.
type Observer struct {
	mu    sync.Mutex
	shown map[reconcile.Path][]*corev1.PersistentVolume
}

// Observe brings what is shown of a path up to date.
func (o *Observer) Observe(ctx context.Context, node *reconcile.Reconciler, path reconcile.Path) {
	var shown []*corev1.PersistentVolume
	for _, p := range node.Glance(ctx, path) {
		if p.Seen.PV != nil {
			shown = append(shown, observed(p, p.Seen.PV.DeepCopy()))
		} else if probed(p) && !decide.Outranked(*p.Seen) {
			shown = append(shown, observed(p, standIn(p)))
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shown == nil {
		o.shown = map[reconcile.Path][]*corev1.PersistentVolume{}
	}
	o.shown[path] = shown
	if shown == nil {
		delete(o.shown, path)
	}
}

// PVs lists each name once, since two paths can hash to one.
func (o *Observer) PVs() []*corev1.PersistentVolume {
	o.mu.Lock()
	defer o.mu.Unlock()
	byName := map[string]*corev1.PersistentVolume{}
	for _, pv := range slices.Concat(slices.Collect(maps.Values(o.shown))...) {
		if byName[pv.Name] == nil || pv.UID != "" {
			byName[pv.Name] = pv
		}
	}
	return slices.Collect(maps.Values(byName))
}

// Settled keeps the probes on every entry, and reports whether each has answered and has its first verdict.
func Settled(ctx context.Context, node *reconcile.Reconciler) bool {
	settled := true
	for path, place := range node.View().Places {
		awaitsProbe := slices.ContainsFunc(node.Glance(ctx, path), func(p reconcile.Preview) bool { return probed(p) && !p.Seen.Verdict.Probed })
		settled = settled && !awaitsProbe && !errors.Is(place.Err, discovery.ErrPending)
	}
	return settled
}

// probed holds for a volume that the probes watch: it is at its path, and has a class.
func probed(p reconcile.Preview) bool {
	return p.Seen.Class != nil && p.Seen.Volume.PathState == decide.Here
}

func standIn(p reconcile.Preview) *corev1.PersistentVolume {
	pv, class := &corev1.PersistentVolume{}, p.Seen.Class
	pv.Name, pv.Spec.StorageClassName = p.PVName(), class.Name
	pv.Spec.VolumeMode, pv.Spec.Capacity = &class.VolumeMode, corev1.ResourceList{corev1.ResourceStorage: *marks.Capacity(p.Place.Volume.Size)}
	return pv
}

func observed(p reconcile.Preview, pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	state := marks.StateObserved
	if marks.BindingOf(pv) == marks.Bound {
		state = marks.StateBound
	}
	d := decide.Decide(*p.Seen)
	pv.Labels = map[string]string{marks.LabelState: string(state), marks.LabelHealth: d.Marks.Health}
	marks.SetAnnotation(pv, marks.AnnFailure, string(failure(p, d)))
	if p.Seen.Volume.PathState == decide.Here {
		marks.SetJSON(pv, marks.AnnDisks, p.View.DescribeDisks(p.Place.Volume))
	}
	return pv
}

// failure is what an agent would write. The PV's own may be an earlier agent's forecast of a disk that has died since.
func failure(p reconcile.Preview, d decide.Decision) marks.Failure {
	if marks.Health(d.Marks.Health) != marks.Failed || !probed(p) {
		return ""
	}
	pv, err := p.NewPV(&storagev1.StorageClass{}, d)
	if err != nil {
		return ""
	}
	return marks.FailureOf(pv)
}
