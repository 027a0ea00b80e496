package reconcile

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/backoff"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// patience is how often in a row a mark is put back before the agent backs off.
const patience = 2

// reverts tells a mark that was taken off a PV once from one that something
// keeps taking off. Its maps are replaced, never changed.
type reverts struct {
	// wrote is the agent's marks as it last sent them.
	wrote fingerprints
	// strikes counts how often each has been put back.
	strikes map[string]int
	until   time.Time
}

// fingerprints holds a digest of each of the agent's labels and annotations on a PV,
// and of its finalizer.
type fingerprints map[string]uint64

var markSeed = maphash.MakeSeed()

func marksOf(pv *corev1.PersistentVolume) fingerprints {
	m := fingerprints{}
	for _, entries := range []map[string]string{pv.Labels, pv.Annotations} {
		for key, value := range entries {
			if strings.HasPrefix(key, marks.Prefix) || key == marks.AnnProvisionedBy {
				m[key] = maphash.String(markSeed, value)
			}
		}
	}
	if slices.Contains(pv.Finalizers, marks.Finalizer) {
		m[marks.Finalizer] = 1
	}
	return m
}

// after is the state once the agent has written sent over old.
func (r reverts) after(old, sent *corev1.PersistentVolume, now time.Time) reverts {
	found, next := marksOf(old), reverts{wrote: marksOf(sent), strikes: map[string]int{}, until: r.until}
	if now.Before(r.until.Add(time.Minute)) {
		maps.Copy(next.strikes, r.strikes)
	}
	held := r.current(now).Keys
	for key, value := range next.wrote {
		before, ours := r.wrote[key]
		reverted := ours && found[key] != before && found[key] != value
		if reverted && !slices.Contains(held, key) {
			next.strikes[key]++
			until := now.Add(revertPause(next.strikes[key]))
			if until.After(next.until) {
				next.until = until
			}
		}
	}
	return next
}

// revertPause starts at about half a minute.
func revertPause(strikes int) time.Duration {
	if strikes < patience {
		return 0
	}
	return backoff.After(strikes + 3)
}

func (r reverts) current(now time.Time) (reverted decide.Reverted) {
	for key, strikes := range r.strikes {
		if strikes >= patience && now.Before(r.until) {
			reverted.Keys, reverted.Until = append(reverted.Keys, key), r.until
		}
	}
	slices.Sort(reverted.Keys)
	return reverted
}

// sameMarks ignores the marks that the agent has stopped putting back.
func sameMarks(a, b *corev1.PersistentVolume, reverted decide.Reverted) bool {
	these, those := marksOf(a), marksOf(b)
	for _, key := range reverted.Keys {
		if _, wanted := these[key]; wanted {
			delete(these, key)
			delete(those, key)
		}
	}
	return maps.Equal(these, those)
}
