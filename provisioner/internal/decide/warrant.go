package decide

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// RemovalReason is why a PV may end.
type RemovalReason string

// The reasons.
const (
	WipeVerified     RemovalReason = "WipeVerified"
	AbsenceConfirmed RemovalReason = "AbsenceConfirmed"
	// NeverUsed ends the PV of a clean disk that no claim could ever bind.
	NeverUsed RemovalReason = "NeverUsed"
	// NoWipeOwed lets go of a PV that an admin deleted. It never deletes one.
	NoWipeOwed RemovalReason = "NoWipeOwed"
)

// Warrant permits the end of one version of one PV. Only this package makes
// one, and the zero Warrant permits nothing.
type Warrant struct {
	pv     *corev1.PersistentVolume
	reason RemovalReason
	// onNode and outranked are as the volume was when the warrant was made.
	onNode, outranked bool
	// wipeOwed says that the PV leaves a broken stripe without the wipe that it was owed.
	wipeOwed bool
}

func warrantByProof(s *situation, proof usage.Proof) Warrant {
	if !proof.Valid() {
		return Warrant{}
	}
	return s.warrant(WipeVerified)
}

func (s *situation) warrant(reason RemovalReason) Warrant {
	// While some of a stripe's disks are here, nobody can have used it elsewhere.
	w := Warrant{pv: s.PV, reason: reason, onNode: s.Volume.Presence == discovery.Present || s.Prepared.HasSurvivors(), outranked: s.outranked()}
	releaseOrders := s.released() && !releaseWaits(s)
	ordered := s.intent != nil || releaseOrders
	leavesStripe := reason == AbsenceConfirmed && s.Prepared.HasSurvivors()
	w.wipeOwed = leavesStripe && ordered && !s.outranked()
	return w
}

// Ended is the PV's record once the warrant has been carried out.
func (w Warrant) Ended(record ledger.Record) ledger.Record {
	if w.outranked {
		record = record.After(usage.UsedByHost) // another PV has had its bytes
	}
	record = record.Removed(w.onNode)
	record.Leftover.WipeOwed = record.Leftover.WipeOwed || w.wipeOwed
	return record
}

// RemovalReason is why the PV may end, or "" if it may not.
func (w Warrant) RemovalReason() RemovalReason { return w.reason }

// Target gives the name and the preconditions of the PV's deletion.
func (w Warrant) Target() (name string, uid types.UID, resourceVersion string) {
	if w.reason == "" || w.reason == NoWipeOwed {
		return "", "", ""
	}
	return w.pv.Name, w.pv.UID, w.pv.ResourceVersion
}

// WithoutFinalizer gives the write that ends a deleted PV.
func (w Warrant) WithoutFinalizer() *corev1.PersistentVolume {
	pv := w.pv.DeepCopy()
	pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == marks.Finalizer })
	return pv
}
