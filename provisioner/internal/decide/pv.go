package decide

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// pvFacts is what the PV alone says, decoded once for each decision. It is zero for a
// volume that has no PV.
type pvFacts struct {
	pv      *corev1.PersistentVolume
	binding marks.Binding
	// shown is the taints that the PV has now.
	shown   marks.Taints
	lineage marks.Lineage
	// shownIntent and progress are nil if the PV has none.
	shownIntent *marks.Intent
	progress    *marks.Progress
	// approvals lists those on the PV, whatever their value, and given those that name its UID.
	approvals, given []marks.Approval
	reservedFor      string
	namedDoor        discovery.Door
	// moving says that the PV has the only record of a replica's unfinished move.
	moving bool
	// copyOrder is nil if the PV is no end of a copy.
	copyOrder *marks.CopyOrder
}

func readPV(pv *corev1.PersistentVolume, claim Claim) pvFacts {
	if pv == nil {
		return pvFacts{}
	}
	p := pvFacts{
		pv: pv, binding: marks.BindingOf(pv), shown: marks.TaintsOf(pv), lineage: marks.LineageOf(pv),
		shownIntent: marks.JSON[*marks.Intent](pv, marks.AnnWiping), progress: marks.JSON[*marks.Progress](pv, marks.AnnProgress),
		namedDoor: marks.DoorOf(pv), moving: marks.Moving(pv), reservedFor: marks.KeptFor(pv), copyOrder: marks.CopyOrderOf(pv),
	}
	if p.binding == marks.Released && claim == ClaimHolds {
		p.binding = marks.Bound
	}
	for _, a := range marks.Approvals() {
		if _, ok := pv.Annotations[string(a)]; ok {
			p.approvals = append(p.approvals, a)
		}
	}
	if p.hasApproval() {
		p.given = marks.Given(pv)
	}
	return p
}

func (p *pvFacts) bound() bool       { return p.binding == marks.Bound }
func (p *pvFacts) released() bool    { return p.binding == marks.Released }
func (p *pvFacts) unbound() bool     { return p.binding == marks.Unbound }
func (p *pvFacts) labelled() bool    { return p.pv.Labels[marks.LabelNode] != "" }
func (p *pvFacts) deleted() bool     { return p.pv.DeletionTimestamp != nil }
func (p *pvFacts) showsTaint() bool  { return len(p.shown) > 0 }
func (p *pvFacts) hasApproval() bool { return len(p.approvals) > 0 }

func (p *pvFacts) retiresOnRelease() bool { return marks.RetiresOnRelease(p.pv) }

func (p *pvFacts) policy() corev1.PersistentVolumeReclaimPolicy {
	return p.pv.Spec.PersistentVolumeReclaimPolicy
}

func (p *pvFacts) policyDeletes() bool { return p.policy() == corev1.PersistentVolumeReclaimDelete }

// reservation names the claim that the PV is kept for, also behind a taint.
func (p *pvFacts) reservation() string { return p.reservedFor }

// door is the directory that the PV names, or "" if it names the volume itself.
func (p *pvFacts) door() discovery.Door { return p.namedDoor }

// namesUID reports whether the approval's value is this PV's UID.
func (p *pvFacts) namesUID(a marks.Approval) bool {
	return p.pv.Annotations[string(a)] == string(p.pv.UID)
}

// reuseIsForData tells whether approve-reuse would accept the data, or the disk's faults.
func (p *pvFacts) reuseIsForData() bool { return p.shown.ReuseIsForData(p.reservedFor != "") }

func (p *pvFacts) phaseSince() int64 {
	if t := p.pv.Status.LastPhaseTransitionTime; t != nil {
		return t.Unix()
	}
	return 0
}

// claim is the UID in the PV's claimRef, if it has one.
func (p *pvFacts) claim() types.UID {
	if p.unbound() {
		return ""
	}
	return p.pv.Spec.ClaimRef.UID
}

func (p *pvFacts) claimName() string {
	return p.pv.Spec.ClaimRef.Namespace + "/" + p.pv.Spec.ClaimRef.Name
}

// signed is an approval that a person gave, with the approver's name from the PV.
func (p *pvFacts) signed(cause marks.Cause) diskrecord.Approval {
	return diskrecord.Approval{Cause: cause, By: cmp.Or(discovery.Brief(p.pv.Annotations[marks.AnnApprovedBy]), diskrecord.Unnamed)}
}

// authority says who or what ordered a wipe with that cause.
func (p *pvFacts) authority(cause marks.Cause) diskrecord.Approval {
	switch {
	case cause == marks.CauseApproved || cause == marks.CauseRetire:
		return p.signed(cause)
	case p.retiresOnRelease():
		return p.signed(marks.CauseRetireOnRelease)
	default:
		return diskrecord.Approval{Cause: cause}
	}
}

// adopt says how the PV was adopted. One that is already Released when its volume is
// first identified is AdoptedLate, and so waits for an approval. The exception is one
// whose volume is found at the first look, under the Node object that made the PV.
func (p *pvFacts) adopt(link ledger.Link, olderNode bool, path PathState) marks.Adoption {
	known := marks.Adoption(p.pv.Annotations[marks.AnnAdopted])
	_, identified := p.pv.Annotations[marks.AnnIdentity]
	ledgerKnowsIt := link.UID == p.pv.UID && (link.Claim != "" || p.unbound())
	if !identified && ledgerKnowsIt {
		known, identified = link.Adoption, true // the annotations were taken off
	}
	switch {
	case identified && known == "":
		return ""
	case !p.released():
		return marks.Adopted
	case identified:
		return known
	case olderNode || p.labelled() || path != Here:
		return marks.AdoptedLate
	default:
		return marks.Adopted
	}
}
