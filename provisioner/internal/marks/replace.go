package marks

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations on a PV that serve the replacement of its disk.
const (
	// AnnRetireOnRelease holds the PV's UID, and may be put on a Bound PV. It
	// orders no wipe, but makes the next one the retiring one.
	AnnRetireOnRelease = "diskwarden.io/retire-on-release"
	// AnnApprovedBy names who gave the approval, or AnnRetireOnRelease, that is
	// on the PV. The admission policy holds it to the requester's name.
	AnnApprovedBy = "diskwarden.io/approved-by"
	// AnnCordonScope is NodeWide beside an AnnCordon that was put on a whole node.
	AnnCordonScope = "diskwarden.io/cordon-scope"
	// AnnMoving is a move.Mark, as JSON, on the PV that a replica leaves, until the move has ended.
	AnnMoving = "diskwarden.io/moving"
	// AnnMovedIn is when a replica that had been moved became Ready on this PV, in RFC 3339.
	AnnMovedIn = "diskwarden.io/moved-in"
)

// LabelMoving goes with AnnMoving, so that moves can be listed. Its value says who moves.
const LabelMoving = "diskwarden.io/moving"

// NodeWide is the one value of AnnCordonScope.
const NodeWide = "node"

// RetiresOnRelease reports whether pv's next wipe is to retire its volume.
func RetiresOnRelease(pv *corev1.PersistentVolume) bool {
	return pv.UID != "" && pv.Annotations[AnnRetireOnRelease] == string(pv.UID)
}

// WithdrawApprovals takes off pv all that an approver has given, and the name.
func WithdrawApprovals(pv *corev1.PersistentVolume) {
	for _, approval := range Approvals() {
		delete(pv.Annotations, string(approval))
	}
	delete(pv.Annotations, AnnRetireOnRelease)
	delete(pv.Annotations, AnnApprovedBy)
}

// Move is all that the agent reads of AnnMoving. Package move owns the rest.
type Move struct {
	ClaimUID types.UID `json:"claimUID"`
}

// Moving reports whether the PV has the record of an unfinished move of its present claim.
func Moving(pv *corev1.PersistentVolume) bool {
	move := JSON[*Move](pv, AnnMoving)
	return move != nil && BindingOf(pv) != Unbound && move.ClaimUID == pv.Spec.ClaimRef.UID
}

// ForgetMove takes a move's mark off pv.
func ForgetMove(pv *corev1.PersistentVolume) {
	delete(pv.Annotations, AnnMoving)
	delete(pv.Labels, LabelMoving)
}
