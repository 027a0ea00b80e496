package marks

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// More annotations on a PV that the agent writes.
const (
	// AnnLineage is a Lineage, as JSON.
	AnnLineage = "diskwarden.io/lineage"
	// AnnOfferedAt is written shortly after a PV becomes bindable. The write
	// itself is the point: it makes the scheduler look at the PV again.
	AnnOfferedAt = "diskwarden.io/offered-at"
)

// Generation rises each time that a volume may have gained data, or lost its
// PV. The ledger raises it, and the PV repeats the number, so that whichever was
// put back to an earlier day has the lower one.
type Generation int64

// Lineage is a PV's place in the history of its volume.
type Lineage struct {
	// UID is that of the PV on which the agent wrote this. A copy has another.
	// It is empty at first, since the API server chooses it.
	UID        types.UID  `json:"uid,omitempty"`
	Generation Generation `json:"generation"`
	Dispute    Dispute    `json:"dispute,omitzero"`
	// HeldData says that the volume was ever in use, and Residue that its wipes may have
	// left some of that data on its disks.
	HeldData bool `json:"heldData,omitempty"`
	Residue  bool `json:"residue,omitempty"`
	// OwesBurnIn keeps a lost ledger from sparing a disk its burn-in.
	OwesBurnIn bool `json:"owesBurnIn,omitempty"`
	// PausedBy is the ledger's, while the PV waits for a pause.
	PausedBy PauseHolders `json:"pausedBy,omitzero"`
}

// LineageOf gives the zero Lineage for a PV that has none.
func LineageOf(pv *corev1.PersistentVolume) Lineage {
	if lineage := JSON[*Lineage](pv, AnnLineage); lineage != nil {
		return *lineage
	}
	return Lineage{}
}

// Dispute is a disagreement between a PV and the ledger. While it lasts, the
// PV's release is no order to wipe.
type Dispute struct {
	Reason DisputeReason `json:"reason"`
	// StaleClaim is a claim that came back with the PV, though the volume has
	// moved on since. Any other claim ends the dispute by being Bound.
	StaleClaim types.UID `json:"staleClaim,omitempty"`
	// Entitled says that a claim of that one's name may have the data all the same.
	Entitled bool `json:"entitled,omitempty"`
}

// ShutsOut reports whether the volume has had a later tenancy than the claim's.
func (d Dispute) ShutsOut(claim types.UID) bool {
	return claim != "" && d.StaleClaim == claim && !d.Entitled
}

// DisputeReason is how a PV differs from what the ledger knows.
type DisputeReason string

// The reasons.
const (
	// Copied is a PV that was made from another's manifest.
	Copied DisputeReason = "Copied"
	// Superseded is a PV that the ledger has seen end.
	Superseded DisputeReason = "Superseded"
	// Rewound is the ledger's own PV, as it was on an earlier day.
	Rewound DisputeReason = "Rewound"
	// Unrecorded is a PV that has been through things that the ledger lacks.
	Unrecorded DisputeReason = "Unrecorded"
	// ClaimReplaced is a PV whose claimRef names a claim that was never seen to
	// have it, over the data of another.
	ClaimReplaced DisputeReason = "ClaimReplaced"
	// ClaimedWhileTainted is a PV whose taint was replaced with a claimRef.
	ClaimedWhileTainted DisputeReason = "ClaimedWhileTainted"
	// PauseLost is a PV that waited for a pause which nobody ended.
	PauseLost DisputeReason = "PauseLost"
)

// Explain completes "The PV ...".
func (r DisputeReason) Explain() string {
	switch r {
	case Copied:
		return "is a copy of another PV, as from a backup"
	case Superseded:
		return "had already ended and has come back, as after a restore of etcd"
	case Rewound:
		return "is older than what the node has recorded, as after a restore of etcd"
	case ClaimReplaced:
		return "names a claim that was never seen Bound to it, over data that was there before"
	case ClaimedWhileTainted:
		return "got its claimRef while it was tainted, and was never seen Bound"
	case PauseLost:
		return "waited for a pause that nobody ended, as its Node or StorageClass was deleted"
	default:
		return "has a history that the node's ledger lacks, as after the ledger was restored or lost"
	}
}
