package reconcile

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// notes is what this process alone knows of one PV. A restart forgets it, which
// only ever makes the agent wait longer or look again.
type notes struct {
	// absentSince is the start of an unbroken absence of its hardware.
	absentSince time.Time
	// phaseSince is when phase last changed.
	phase      phaseKey
	phaseSince time.Time
	sampled    bool
	// changed is the ctime of its top directory that sampled applies to.
	changed time.Time
	// exposed is the other volume that its path led to while it was Released.
	exposed discovery.Identity
	reverts reverts
	// firstSeen is the volume of a PV that an observer cannot annotate.
	firstSeen discovery.Identity
	// wipeConfirmed is when a live read last showed that its wipe is due, if it still is.
	wipeConfirmed time.Time
}

type phaseKey struct {
	binding marks.Binding
	phase   corev1.PersistentVolumePhase
	tainted bool
}

func phaseKeyOf(pv *corev1.PersistentVolume) phaseKey {
	return phaseKey{marks.BindingOf(pv), pv.Status.Phase, len(marks.TaintsOf(pv)) > 0}
}

// memory is a map that is safe for concurrent use. A missing entry is zero.
type memory[K ~string, V notes | attempt | doors | guarding | string] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (m *memory[K, V]) get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key]
}

func (m *memory[K, V]) edit(key K, change func(*V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	value := m.entries[key]
	change(&value)
	m.entries[key] = value
}

func (m *memory[K, V]) set(key K, value V) { m.edit(key, func(v *V) { *v = value }) }

func (m *memory[K, V]) forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

func (m *memory[K, V]) keep(wanted map[K]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(key K, _ V) bool { return !wanted[key] })
}

// timeAbsence starts or ends the clock of a PV's absence.
func (r *Reconciler) timeAbsence(uid types.UID, presence discovery.Presence) {
	r.notes.edit(uid, func(n *notes) {
		if presence != discovery.Absent {
			n.absentSince = time.Time{}
		} else if n.absentSince.IsZero() {
			n.absentSince = r.Now()
		}
	})
}
