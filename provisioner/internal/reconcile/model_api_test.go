package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

type pv = corev1.PersistentVolume

// api models the API server and the PV controllers: versions, preconditions,
// finalizers, phases and a watch that lags.
type api struct {
	*world
	pvs    map[string]*pv
	claims map[string]*corev1.PersistentVolumeClaim
	policy corev1.PersistentVolumeReclaimPolicy
	// version goes back with a restore, which begins a new timeline.
	version, timeline, uids int
	// noPhaseTime is an API server before Kubernetes 1.29.
	noPhaseTime bool
	// history holds every change to a labelled PV, the first restored of them
	// from a snapshot. While it is watching, the agent has seen delivered of them.
	history             []change
	restored, delivered int
	watching            bool
	// lastRead is when the agent last got each PV live.
	lastRead map[string]time.Time
	writes   int
}

type change struct {
	pv      *pv
	deleted bool
}

var (
	pvResource = corev1.Resource("persistentvolumes")
	errTimeout = errors.New("the request timed out")
)

func (a *api) newUID() types.UID {
	a.uids++
	return types.UID(fmt.Sprintf("%08d-uid", a.uids))
}

func (a *api) phaseTime() *metav1.Time {
	if a.noPhaseTime {
		return nil
	}
	return &metav1.Time{Time: a.now}
}

// admit gives a new PV what the API server does.
func (a *api) admit(p *pv) {
	p.UID, p.CreationTimestamp = a.newUID(), metav1.Time{Time: a.now}
	if !slices.Contains(p.Finalizers, marks.ProtectFinalizer) {
		p.Finalizers = append(p.Finalizers, marks.ProtectFinalizer)
	}
	p.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: a.phaseTime()}
}

// managed holds for all but a hand-made PV.
func (a *api) managed(p *pv) bool { return p.Annotations[marks.AnnProvisionedBy] != "" }

func (a *api) all() []*pv {
	var pvs []*pv
	for _, name := range slices.Sorted(maps.Keys(a.pvs)) {
		pvs = append(pvs, a.pvs[name])
	}
	return pvs
}

// commit stores a new version, or ends a deleted PV that has no finalizer left.
func (a *api) commit(p *pv) *pv {
	a.version++
	p.ResourceVersion = strconv.Itoa(a.version*1000 + a.timeline)
	old, deleted := a.pvs[p.Name], p.DeletionTimestamp != nil && len(p.Finalizers) == 0
	if a.pvs[p.Name] = p; deleted {
		delete(a.pvs, p.Name)
		a.judge.pvEnded(p)
	}
	a.announce(old, p, deleted)
	return p.DeepCopy()
}

// announce tells the watch, which sees only PVs with the node's label.
func (a *api) announce(old, p *pv, deleted bool) {
	if p.Labels[marks.LabelNode] != "" {
		a.history = append(a.history, change{p, deleted})
	} else if old != nil && old.Labels[marks.LabelNode] != "" {
		a.history = append(a.history, change{old, true})
	}
}

// listAt is what a server says that has seen only so much of the history.
func (a *api) listAt(changes int) (pvs []*pv) {
	for _, c := range a.history[:changes] {
		if pvs = slices.DeleteFunc(pvs, func(p *pv) bool { return p.Name == c.pv.Name }); !c.deleted {
			pvs = append(pvs, c.pv.DeepCopy())
		}
	}
	return pvs
}

// edit is a write by anyone but the agent.
func (a *api) edit(p *pv, how func(*pv)) {
	edited := p.DeepCopy()
	how(edited)
	a.judge.noteEdit(p, edited)
	a.commit(edited)
}

func (a *api) markDeleted(p *pv) {
	if p.DeletionTimestamp == nil {
		p.DeletionTimestamp = &metav1.Time{Time: a.now}
	}
}

// forceDelete takes a person a moment.
func (a *api) forceDelete(p *pv) {
	a.advance(30)
	a.markDeleted(p)
	p.Finalizers = nil
}

// syncControllers is one round of the binder and of PV protection.
func (a *api) syncControllers() {
	for _, p := range a.all() {
		phase := corev1.VolumeAvailable
		if ref := p.Spec.ClaimRef; ref != nil && ref.UID != "" {
			if phase = corev1.VolumeReleased; a.claims[ref.Name] != nil && a.claims[ref.Name].UID == ref.UID {
				phase = corev1.VolumeBound
			}
		}
		switch {
		case phase != p.Status.Phase:
			a.advance(1)
			a.edit(p, func(p *pv) { p.Status.Phase, p.Status.LastPhaseTransitionTime = phase, a.phaseTime() })
			if phase == corev1.VolumeBound {
				a.judge.binderConfirms(p)
			}
		case p.DeletionTimestamp != nil && phase != corev1.VolumeBound && slices.Contains(p.Finalizers, marks.ProtectFinalizer):
			a.edit(p, func(p *pv) {
				p.Finalizers = slices.DeleteFunc(p.Finalizers, func(f string) bool { return f == marks.ProtectFinalizer })
			})
		}
	}
}

// read and write wrap each of the agent's calls in whatever may go wrong.
func (a *api) read() error {
	a.interfere()
	if a.chance("read fails", 40) {
		return apierrors.NewServiceUnavailable("away")
	}
	return nil
}

func (a *api) write(apply func() (*pv, error)) (*pv, error) {
	a.interfere()
	a.mayCrash()
	if a.chance("write fails", 30) {
		return nil, apierrors.NewTooManyRequests("busy", 1)
	}
	a.writes++
	result, err := apply()
	a.mayCrash()
	if a.chance("reply lost", 25) {
		a.tally.lostReplies++
		return nil, errTimeout
	}
	return result, err
}

func (a *api) GetPV(_ context.Context, name string) (*pv, error) {
	if err := a.read(); err != nil {
		return nil, err
	}
	a.lastRead[name] = a.now
	return a.pvs[name].DeepCopy(), nil
}

func (a *api) EachUnlabelledPV(_ context.Context, visit func(*pv)) error {
	if err := a.read(); err != nil {
		return err
	}
	for _, p := range a.all() {
		if p.Labels[marks.LabelNode] == "" {
			visit(p.DeepCopy())
		}
	}
	return nil
}

func (a *api) GetClaim(_ context.Context, _, name string) (*corev1.PersistentVolumeClaim, error) {
	if err := a.read(); err != nil {
		return nil, err
	}
	return a.claims[name].DeepCopy(), nil
}

func (a *api) GetClass(context.Context, string) (*storagev1.StorageClass, error) {
	return &storagev1.StorageClass{ReclaimPolicy: &a.policy}, a.read()
}

func (a *api) ClassPolicy(string) corev1.PersistentVolumeReclaimPolicy { return a.policy }

func (a *api) Event(*pv, decide.Event) {}

func (a *api) CreatePV(_ context.Context, p *pv) (*pv, error) {
	return a.write(func() (*pv, error) {
		if a.pvs[p.Name] != nil {
			return nil, apierrors.NewAlreadyExists(pvResource, p.Name)
		}
		p = p.DeepCopy()
		a.admit(p)
		a.judge.agentCreates(p)
		return a.commit(p), nil
	})
}

// current applies the preconditions that the caller gave, and only those.
func (a *api) current(name string, uid types.UID, version string) (*pv, error) {
	switch old := a.pvs[name]; {
	case old == nil:
		return nil, apierrors.NewNotFound(pvResource, name)
	case uid != "" && old.UID != uid, version != "" && old.ResourceVersion != version:
		return nil, apierrors.NewConflict(pvResource, name, errors.New("precondition failed"))
	default:
		return old, nil
	}
}

func (a *api) UpdatePV(_ context.Context, p *pv) (*pv, error) {
	return a.write(func() (*pv, error) {
		old, err := a.current(p.Name, p.UID, p.ResourceVersion)
		if err != nil {
			return nil, err
		}
		if old.DeletionTimestamp != nil && len(p.Finalizers) > len(old.Finalizers) {
			a.t.Fatalf("the agent added a finalizer to the deleted PV %s, which the API server refuses", p.Name)
		}
		p = p.DeepCopy()
		p.Status, p.DeletionTimestamp, p.UID = old.Status, old.DeletionTimestamp, old.UID
		a.judge.agentUpdates(old, p)
		return a.commit(p), nil
	})
}

func (a *api) DeletePV(_ context.Context, warrant decide.Warrant) error {
	_, err := a.write(func() (*pv, error) {
		old, err := a.current(warrant.Target())
		if err != nil {
			return nil, err
		}
		a.judge.agentDeletes(old)
		p := old.DeepCopy()
		a.markDeleted(p)
		return a.commit(p), nil
	})
	return err
}
