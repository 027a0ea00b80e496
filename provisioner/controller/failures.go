package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// failureWindow is how close in time failures are if they are "together".
const failureWindow = time.Hour

// failures knows since when each volume has been broken without a break. It
// hears of every change, since a recovery may not last until the next sweep. A
// new leader starts each clock afresh, and so takes all failures to be together.
type failures struct {
	classes []string
	now     func() time.Time

	mu     sync.Mutex
	broken map[types.UID]failure
}

type failure struct {
	since time.Time
	disks []string
	// tenants says that only a tenant's filesystem has failed.
	tenants bool
	// removed is the name of a PV that was removed while broken, as the free PVs of
	// lost disks are. Its failure goes on counting against those near it in time.
	removed string
}

// OnAdd leaves out the volumes that were Released before this leader began: they
// wait for a person, and would hold up every later move.
func (f *failures) OnAdd(object any, initial bool) {
	if v, ok := object.(*volume); ok && (!initial || marks.BindingOf(v.pv()) != marks.Released) {
		f.note(v.pv())
	}
}

func (f *failures) OnUpdate(old, object any) {
	before, _ := old.(*volume)
	now, ok := object.(*volume)
	if !ok || before == nil {
		return
	}
	was, pv := before.pv(), now.pv()
	if was.UID != pv.UID { // a fresh list found its successor
		f.OnDelete(before)
	}
	if !marks.Broken(was) || !marks.Broken(pv) || marks.BindingOf(pv) != marks.Released {
		f.note(pv)
	}
}

func (f *failures) OnDelete(object any) {
	if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = unknown.Obj
	}
	if pv, ok := object.(*volume); ok {
		f.mu.Lock()
		defer f.mu.Unlock()
		if was, known := f.broken[pv.UID]; known {
			was.removed = pv.Name
			f.broken[pv.UID] = was
		}
		f.forgetRemoved()
	}
}

// forgetRemoved drops the removed PVs that no present or later failure can be together with.
func (f *failures) forgetRemoved() {
	oldest := f.now()
	for _, other := range f.broken {
		if other.removed == "" && other.since.Before(oldest) {
			oldest = other.since
		}
	}
	maps.DeleteFunc(f.broken, func(_ types.UID, other failure) bool { return oldest.Sub(other.since) > failureWindow })
}

func (f *failures) note(pv *corev1.PersistentVolume) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// A PV of the same name means that the disk is back, or has been swapped.
	maps.DeleteFunc(f.broken, func(_ types.UID, other failure) bool { return other.removed == pv.Name })
	if !marks.Broken(pv) || !slices.Contains(f.classes, pv.Spec.StorageClassName) {
		delete(f.broken, pv.UID)
		return
	}
	own, known := f.broken[pv.UID]
	if !known {
		own = failure{since: f.now(), disks: move.DiskKeys(pv)}
	}
	own.tenants = marks.FailureOf(pv) == marks.FailureOfTenant
	f.broken[pv.UID] = own
}

// of gives the time since which pv is broken, or zero, and how many failures
// began close to it, its own included. The volumes of one disk are one failure,
// and so are the disks of one volume. Tenants' filesystems do not count against a disk,
// or one tenant could keep every other from being healed.
func (f *failures) of(pv *corev1.PersistentVolume) (since time.Time, together int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	own := f.broken[pv.UID]
	seen := map[string]bool{}
	for _, other := range f.broken {
		if other.since.Sub(own.since).Abs() <= failureWindow && (own.tenants || !other.tenants) {
			seen[slices.Min(other.disks)] = true
		}
	}
	return own.since, len(seen)
}
