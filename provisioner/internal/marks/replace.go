package marks

import (
	"slices"
	"time"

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
	// AnnMoving is a Move, as JSON, on the PV that a replica leaves, until the move has ended.
	AnnMoving = "diskwarden.io/moving"
	// AnnMovedIn is when a replica that had been moved became Ready on this PV, in RFC 3339.
	AnnMovedIn = "diskwarden.io/moved-in"
)

// LabelMoving goes with AnnMoving, so that moves can be listed. Its value is the Mover.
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

// Mover is who moves a replica.
type Mover string

// The movers.
const (
	MoverPlugin     Mover = "replace"
	MoverController Mover = "controller"
)

// Move says that a replica is giving up one claim. It holds all that is needed
// to see that through after a crash.
type Move struct {
	By        Mover     `json:"by"`
	Namespace string    `json:"namespace"`
	Claim     string    `json:"claim"`
	ClaimUID  types.UID `json:"claimUID"`
	Replica   Replica   `json:"replica,omitzero"`
	// At is when the mover last wrote the mark.
	At time.Time `json:"at,omitzero"`
	// Spare is the free PV that the move counts on, so that no other does. The
	// scheduler may choose another. It is empty if there was none.
	Spare string `json:"spare,omitempty"`
	// HandOff says that the replica's owner, or a person, is to delete the claim.
	HandOff bool `json:"handOff,omitempty"`
	// WholeNode says that the replica leaves its node, with all of its local claims.
	WholeNode bool `json:"wholeNode,omitempty"`
}

// Replica is a pod, and the workload that owns it. Where no workload would make
// another pod, Kind is empty.
type Replica struct {
	Pod        string    `json:"pod,omitempty"`
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       string    `json:"kind,omitempty"`
	Workload   string    `json:"workload,omitempty"`
	UID        types.UID `json:"uid,omitempty"`
	// Peers are the workload's other pods, where the successor may get a new name.
	Peers []string `json:"peers,omitempty"`
}

// MoveOf gives the move that is under way for pv's present claim, or nil.
func MoveOf(pv *corev1.PersistentVolume) *Move {
	move := JSON[*Move](pv, AnnMoving)
	if move == nil || BindingOf(pv) == Unbound || move.ClaimUID != pv.Spec.ClaimRef.UID {
		return nil
	}
	return move
}

// ForgetMove takes a move's mark off pv.
func ForgetMove(pv *corev1.PersistentVolume) {
	delete(pv.Annotations, AnnMoving)
	delete(pv.Labels, LabelMoving)
}

// DiskKeys names the disks below pv, uniquely in the cluster. A volume with no
// known disk stands for itself.
func DiskKeys(pv *corev1.PersistentVolume) (keys []string) {
	for _, disk := range JSON[[]Disk](pv, AnnDisks) {
		keys = append(keys, pv.Labels[LabelNode]+"/"+disk.ID)
	}
	if len(keys) == 0 {
		return []string{pv.Name}
	}
	return keys
}

// ShareDisk reports whether both lie, at least in part, on one disk.
func ShareDisk(a, b *corev1.PersistentVolume) bool {
	return a.Labels[LabelNode] == b.Labels[LabelNode] &&
		slices.ContainsFunc(DiskKeys(a), func(key string) bool { return slices.Contains(DiskKeys(b), key) })
}

// Moving reports whether the PV has the record of an unfinished move of its claim.
func Moving(pv *corev1.PersistentVolume) bool { return MoveOf(pv) != nil }
