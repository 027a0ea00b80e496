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

// Stamp stands for one state of a volume's record. Package tenancy draws and compares them.
type Stamp int64

// Lineage is a PV's place in the history of its volume.
type Lineage struct {
	// UID is that of the PV on which the agent wrote this. A copy has another.
	// It is empty at first, since the API server chooses it.
	UID   types.UID `json:"uid,omitempty"`
	Stamp Stamp     `json:"generation"`
	Doubt Doubt     `json:"dispute,omitzero"`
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

// Doubt says that a PV has taken a step which its volume's record cannot account for.
// While it lasts, the PV's release is no order to wipe.
type Doubt struct {
	Why Why `json:"reason"`
	// Claim is the one that was on the PV when the doubt arose.
	Claim types.UID `json:"staleClaim,omitempty"`
	// Entitled says that the node knows of no other tenant's data on the volume.
	Entitled bool `json:"entitled,omitempty"`
}

// Set is false for the zero Doubt.
func (d Doubt) Set() bool { return d.Why != "" }

// ShutsOut reports whether the claim must be kept from the volume.
func (d Doubt) ShutsOut(claim types.UID) bool {
	return claim != "" && d.Claim == claim && !d.Entitled
}

// Why is for the status, and no rule depends on it. Earlier formats have other values.
type Why string

// The ways in which a doubt arises.
const (
	OtherPV    Why = "OtherPV"
	OtherStamp Why = "OtherStamp"
	OtherClaim Why = "OtherClaim"
	PauseLost  Why = "PauseLost"
)
