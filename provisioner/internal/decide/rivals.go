package decide

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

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
	// FilesystemInService says that the filesystem of a volume to be wiped has another that StaysInService.
	FilesystemInService bool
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

// Rival is something else that has a hold on the volume's bytes. The zero value is none.
type Rival struct {
	Kind RivalKind
	Name string
}

// RivalKind is what a Rival's name names.
type RivalKind int

// The kinds of rival.
const (
	RivalPV RivalKind = iota + 1
	RivalEntry
	RivalRetired
	// RivalTie is a PV that only the ledger ties to this very volume.
	RivalTie
)

func (r Rival) exists() bool { return r.Kind != 0 }

// Outranked reports whether one of the agent's other PVs or entries has a
// better right to the volume.
func Outranked(o Observation) bool { return betterRight(&o).exists() }

func betterRight(o *Observation) Rival {
	for _, other := range o.Neighbours.PVs {
		if o.PV == nil || outranks(other, o.PV) {
			return Rival{RivalPV, other.Name}
		}
	}
	// A retired volume is never offered, so it yields only to a PV.
	retired := o.Record.Retired != nil
	// The ledger knows of a PV before the API server does.
	for _, record := range o.Neighbours.Records {
		own := record.Identity.Matches(o.Record.Identity)
		switch {
		case record.PV.Path != "" && !own:
			return Rival{RivalPV, record.PV.Name}
		case record.PV.Path != "" && marks.Path(record.PV.Path) != o.Path:
			return Rival{RivalTie, record.PV.Name}
		case record.Retired != nil && !own && !retired:
			return Rival{RivalRetired, string(record.ID)}
		}
	}
	best := BestEntry(o.Neighbours.Entries)
	if best.Path != "" && best.Path != o.Path && !retired {
		return Rival{RivalEntry, string(best.Path)}
	}
	return Rival{}
}

// protectedData finds an overlapping PV whose data a wipe would destroy.
func protectedData(n *Neighbours) Rival {
	if len(n.Foreign) > 0 {
		return Rival{RivalPV, n.Foreign[0]}
	}
	if i := slices.IndexFunc(n.PVs, mayHaveData); i >= 0 {
		return Rival{RivalPV, n.PVs[i].Name}
	}
	return Rival{}
}

// mayHaveData holds for a PV that has a claim's data, or may get a claim at any time.
func mayHaveData(pv *corev1.PersistentVolume) bool {
	if pv.Labels[marks.LabelNode] == "" {
		return true // it is not adopted yet
	}
	switch marks.BindingOf(pv) {
	case marks.Bound:
		return true
	case marks.Released:
		return keepsData(pv)
	default:
		return len(marks.TaintsOf(pv)) == 0
	}
}

// keepsData holds for a Released PV that is not wiped unless an admin says so.
func keepsData(pv *corev1.PersistentVolume) bool {
	switch {
	case marks.BindingOf(pv) != marks.Released:
		return false
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
		return true
	case pv.Annotations[marks.AnnAdopted] == string(marks.AdoptedLate):
		return true
	}
	lineage := marks.LineageOf(pv)
	copied := lineage.UID != "" && lineage.UID != pv.UID
	return copied || lineage.Doubt.Set()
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
