package marks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AnnPause is written by an admin on a Node or a StorageClass. Its value is the
// reason, and an empty one counts too.
const AnnPause = "diskwarden.io/pause"

// PauseHolders identifies the Node and the StorageClass that have a pause. An object
// that is made anew under the same name is another.
type PauseHolders struct {
	Node  types.UID `json:"node,omitempty"`
	Class types.UID `json:"class,omitempty"`
}

// With adds other holders, each in place of any of its kind.
func (h PauseHolders) With(o PauseHolders) PauseHolders {
	return PauseHolders{cmp.Or(o.Node, h.Node), cmp.Or(o.Class, h.Class)}
}

// Among reports whether each holder is one of these objects.
func (h PauseHolders) Among(objects []types.UID) bool {
	found := func(uid types.UID) bool { return uid == "" || slices.Contains(objects, uid) }
	return found(h.Node) && found(h.Class)
}

// Annotations on a PV, by which the agent says what holds a wipe back.
const (
	// AnnPaused names the pause that the PV waits for. It is written only once
	// the PV's wipe has stopped.
	AnnPaused = "diskwarden.io/paused"
	// AnnWipeAt is the time, in RFC 3339, at which the class's wipe.delay ends.
	AnnWipeAt = "diskwarden.io/wipe-at"
	// AnnPartlyWiped says that a wipe which was stopped has destroyed data.
	AnnPartlyWiped = "diskwarden.io/partly-wiped"
)

// More states.
const (
	// StateReserved is unbound, and keeps its data for the one claim that it names.
	StateReserved State = "Reserved"
	// StateObserved is what an observer's metrics show for any volume that is not Bound.
	StateObserved State = "Observed"
)

// WipeAt is when the PV's delay ends, or zero if it shows none.
func WipeAt(pv *corev1.PersistentVolume) time.Time {
	at, _ := time.Parse(time.RFC3339, pv.Annotations[AnnWipeAt]) // zero on an error
	return at
}

// SetBrakes writes the three annotations, and removes those whose value is zero.
func SetBrakes(pv *corev1.PersistentVolume, paused string, wipeAt time.Time, partlyWiped bool) {
	var at, partly string
	if !wipeAt.IsZero() {
		at = wipeAt.Format(time.RFC3339)
	}
	if partlyWiped {
		partly = "true"
	}
	SetAnnotation(pv, AnnPaused, paused)
	SetAnnotation(pv, AnnWipeAt, at)
	SetAnnotation(pv, AnnPartlyWiped, partly)
}

// ReservationOf gives the claim that an admin has reserved an unbound PV for,
// also while a taint stands in its place. It is nil if there is none.
func ReservationOf(pv *corev1.PersistentVolume) *corev1.ObjectReference {
	ref := pv.Spec.ClaimRef
	if len(TaintsOf(pv)) > 0 {
		ref = JSON[*corev1.ObjectReference](pv, AnnSavedClaim)
	}
	if ref == nil || ref.UID != "" {
		return nil
	}
	return ref
}

// NamesTaint reports whether a claimRef's name is that of a taint.
func NamesTaint(name string) bool { return strings.HasPrefix(name, taintPrefix) }
