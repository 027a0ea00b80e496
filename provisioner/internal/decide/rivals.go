package decide

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Neighbours is whatever else may have a hold on a volume's bytes.
type Neighbours struct {
	// PVs are the agent's other PVs that overlap the volume.
	PVs []*corev1.PersistentVolume
	// Foreign names the PVs that someone else made, and whose path leads there.
	Foreign []string
	// Records and Entries overlap a volume that has no PV. Entries has its own too.
	Records []ledger.Record
	Entries []Entry
	// OnFilesystem are the other volumes on the filesystem of one to be wiped.
	OnFilesystem []ledger.Record
	// UnseenPV names a claimed PV whose disk was never seen, and DamagedFile a
	// record whose volume is unknown. Either may be this volume's.
	UnseenPV, DamagedFile string
	// MissingPV names a claimed PV that has lost a disk of the size of one of this volume's.
	MissingPV string
	// Lookalike is looked for while the volume is new to the node, or back on it with no PV.
	Lookalike Lookalike
}

// Entry is an entry of a discovery directory that could get a PV.
type Entry struct {
	Path marks.Path
	// Free says that nothing uses it, and Recorded that the ledger knows it.
	Free, Recorded bool
}

// BestEntry picks, among entries that overlap, the one that gets the PV: a free
// one before one that is held, a recorded one before a stranger, then by name.
func BestEntry(entries []Entry) (best Entry) {
	for _, e := range entries {
		if best.Path == "" || cmp.Or(compare(e.Free, best.Free), compare(e.Recorded, best.Recorded), cmp.Compare(best.Path, e.Path)) > 0 {
			best = e
		}
	}
	return best
}

func compare(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

// rival is something else that has a hold on the volume's bytes.
type rival struct {
	kind rivalKind
	name string
}

type rivalKind string

const (
	rivalPV      rivalKind = "the PV"
	rivalEntry   rivalKind = "the entry"
	rivalRetired rivalKind = "the retired volume"
	// rivalTie is a PV that only the ledger ties to this very volume.
	rivalTie rivalKind = "the recorded PV"
)

func (r rival) exists() bool   { return r.kind != "" }
func (r rival) String() string { return string(r.kind) + " " + r.name }

// Outranked reports whether one of the agent's other PVs or entries has a
// better right to the volume.
func Outranked(o Observation) bool { return betterRight(o).exists() }

func betterRight(o Observation) rival {
	for _, other := range o.Neighbours.PVs {
		if o.PV == nil || outranks(other, o.PV) {
			return rival{rivalPV, other.Name}
		}
	}
	// A retired volume is never offered, so it yields only to a PV.
	retired := o.Record.Retired != nil
	// The ledger knows of a PV before the API server does.
	for _, record := range o.Neighbours.Records {
		own := record.Identity.Matches(o.Record.Identity)
		switch {
		case record.PV.Path != "" && !own:
			return rival{rivalPV, record.PV.Name}
		case record.PV.Path != "" && marks.Path(record.PV.Path) != o.Path:
			return rival{rivalTie, record.PV.Name}
		case record.Retired != nil && !own && !retired:
			return rival{rivalRetired, string(record.ID)}
		}
	}
	if best := BestEntry(o.Neighbours.Entries); best.Path != "" && best.Path != o.Path && !retired {
		return rival{rivalEntry, string(best.Path)}
	}
	return rival{}
}

// protectedData finds an overlapping PV whose data a wipe would destroy.
func protectedData(n Neighbours) rival {
	if len(n.Foreign) > 0 {
		return rival{rivalPV, n.Foreign[0]}
	}
	for _, pv := range n.PVs {
		binding := marks.BindingOf(pv)
		bindable := binding == marks.Unbound && len(marks.TaintsOf(pv)) == 0
		notAdoptedYet := pv.Labels[marks.LabelNode] == ""
		if binding == marks.Bound || keepsData(pv) || bindable || notAdoptedYet {
			return rival{rivalPV, pv.Name}
		}
	}
	return rival{}
}

// keepsData holds for a Released PV that is not wiped unless an admin says so.
func keepsData(pv *corev1.PersistentVolume) bool {
	lineage := marks.LineageOf(pv)
	inDoubt := lineage.Dispute.Reason != "" || lineage.UID != "" && lineage.UID != pv.UID || pv.Annotations[marks.AnnAdopted] == string(marks.AdoptedLate)
	return marks.BindingOf(pv) == marks.Released && (pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || inDoubt)
}

// outranks orders two PVs that share bytes: by binding, then kept data, then age.
func outranks(a, b *corev1.PersistentVolume) bool {
	return cmp.Or(
		cmp.Compare(marks.BindingOf(a), marks.BindingOf(b)),
		compare(keepsData(a), keepsData(b)),
		b.CreationTimestamp.Compare(a.CreationTimestamp.Time),
		cmp.Compare(b.Name, a.Name),
	) > 0
}

// whyNotExistingData says why a volume that was never offered may still be
// somebody's, and so is not the class's to wipe or publish unasked.
func (s *situation) whyNotExistingData() string {
	switch n := s.Neighbours; {
	case s.Class == nil || s.Class.ExistingData == config.Hold || !s.stored.Usage.NeverOffered():
		return ""
	case s.Volume.Unadmitted:
		return "its class no longer admits this entry"
	case !n.Lookalike.Identity.IsZero():
		return "it may be " + n.Lookalike.Identity.String() + " under new identifiers"
	case n.DamagedFile != "":
		return "the damaged file " + n.DamagedFile + " may be its record"
	case n.UnseenPV != "":
		return "the disk of the PV " + n.UnseenPV + " was never seen, and may be this one"
	case n.MissingPV != "":
		return "the PV " + n.MissingPV + " has lost a disk of this size, which may be this one under new identifiers"
	default:
		return ""
	}
}
