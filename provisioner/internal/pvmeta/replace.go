package pvmeta

import (
	"slices"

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
	// AnnMoving is a Move, as JSON, until the replica is Ready on another volume.
	// The move's spare has a copy, since the PV of a lost disk may be removed first.
	AnnMoving = "diskwarden.io/moving"
	// AnnKeptAt is when a person last asked to keep the volume's data. A replacement
	// that sees it change wipes nothing more.
	AnnKeptAt = "diskwarden.io/kept-at"
)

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
	From      Origin    `json:"from,omitzero"`
	// Spare is the free PV that the move counts on, so that no other does. The
	// scheduler may choose another. It is empty if the move was forced with none.
	Spare string `json:"spare,omitempty"`
	// Retires and Signs say that the move itself wrote AnnRetireOnRelease and
	// AnnApprovedBy. A move that is called off removes only what it wrote.
	Retires bool `json:"retires,omitempty"`
	Signs   bool `json:"signs,omitempty"`
}

// Origin is the PV that a move leaves.
type Origin struct {
	Name  string    `json:"name"`
	UID   types.UID `json:"uid"`
	Node  string    `json:"node,omitempty"`
	Class string    `json:"class,omitempty"`
}

// Replica is a pod, and the workload that will replace it and its claim. Where
// there is no such workload, Kind is empty.
type Replica struct {
	Pod      string    `json:"pod,omitempty"`
	Kind     string    `json:"kind,omitempty"`
	Workload string    `json:"workload,omitempty"`
	UID      types.UID `json:"uid,omitempty"`
}

// MoveOf gives the move that is under way for pv's present claim, or nil.
func MoveOf(pv *corev1.PersistentVolume) *Move {
	move := JSON[*Move](pv, AnnMoving)
	if move == nil || BindingOf(pv) == Unbound || move.ClaimUID != pv.Spec.ClaimRef.UID {
		return nil
	}
	return move
}

// Vacated rebuilds the PV that a move is leaving, with its mark, from the copy
// on the move's spare. It gives nil if spare has no such copy.
func Vacated(spare *corev1.PersistentVolume) *corev1.PersistentVolume {
	move := JSON[*Move](spare, AnnMoving)
	if move == nil || move.Spare != spare.Name || move.ClaimUID == "" {
		return nil
	}
	pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased}}
	pv.Name, pv.UID, pv.Spec.StorageClassName, pv.Spec.Local = move.From.Name, move.From.UID, move.From.Class, &corev1.LocalVolumeSource{}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: move.Namespace, Name: move.Claim, UID: move.ClaimUID}
	SetLabel(pv, LabelNode, move.From.Node)
	SetJSON(pv, AnnMoving, move)
	return pv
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
