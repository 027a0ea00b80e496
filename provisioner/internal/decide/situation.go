package decide

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// situation is an Observation with its record brought up to date. Its methods
// are the conditions of the table.
type situation struct {
	Observation
	// stored is the record as it was observed.
	stored  ledger.Record
	binding marks.Binding
	// shown is the taints that the PV has now.
	shown    marks.Taints
	adoption marks.Adoption
	lineage  marks.Lineage
	// contradicted says that the PV and the ledger were found to disagree just now.
	contradicted bool
	// outrankedBy has a better right to the bytes, and protected would lose
	// data to a wipe.
	outrankedBy, protected rival
	intent                 *marks.Intent
	// void is why intent no longer holds.
	void string
	// checked says that a fresh content check has been taken into the record.
	checked bool
	// heldByPause says that the rest of the table would do what the pause forbids.
	heldByPause bool
}

func newSituation(o Observation) *situation {
	s := &situation{Observation: o, stored: o.Record, outrankedBy: betterRight(o), protected: protectedData(o.Neighbours)}
	if o.PV != nil {
		s.binding, s.shown = marks.BindingOf(o.PV), marks.TaintsOf(o.PV)
		if s.binding == marks.Released && o.Claim == ClaimHolds {
			s.binding = marks.Bound
		}
		if s.intent = marks.JSON[*marks.Intent](o.PV, marks.AnnWiping); s.intent != nil {
			s.void = "another PV has the same volume, and takes precedence" // unless learn finds otherwise
		}
		s.lineage, s.adoption = marks.LineageOf(o.PV), s.adopt()
	}
	s.learn()
	return s
}

// adopt says how the PV was adopted. One that is already Released when its volume is
// first identified is AdoptedLate, and so waits for an approval. The exception is one
// whose volume is found at the first look, under the Node object that made the PV.
func (s *situation) adopt() marks.Adoption {
	known := marks.Adoption(s.PV.Annotations[marks.AnnAdopted])
	_, identified := s.PV.Annotations[marks.AnnIdentity]
	if link := s.Record.PV; !identified && link.UID == s.PV.UID && (link.Claim != "" || s.binding == marks.Unbound) {
		known, identified = link.Adoption, true // the annotations were taken off
	}
	switch {
	case identified && known == "":
		return ""
	case s.binding != marks.Released:
		return marks.Adopted
	case identified:
		return known
	case s.OlderNode || s.labelled() || s.Volume.PathState != Here:
		return marks.AdoptedLate
	default:
		return marks.Adopted
	}
}

// keepsRecord reports whether the ledger's record is this PV's to update. It is not if
// the volume is unknown, or another PV or entry has a better right to it.
func (s *situation) keepsRecord() bool { return !s.Record.Identity.IsZero() && !s.outranked() }

func (s *situation) labelled() bool { return s.PV.Labels[marks.LabelNode] != "" }

func (s *situation) phaseSince() int64 {
	if t := s.PV.Status.LastPhaseTransitionTime; t != nil {
		return t.Unix()
	}
	return 0
}

func (s *situation) availableSince() int64 {
	if s.PV.Status.Phase != corev1.VolumeAvailable {
		return 0
	}
	return s.phaseSince()
}

func (s *situation) bound() bool         { return s.binding == marks.Bound }
func (s *situation) released() bool      { return s.binding == marks.Released }
func (s *situation) here() bool          { return s.Volume.PathState == Here }
func (s *situation) unseen() bool        { return !s.here() || s.Class == nil }
func (s *situation) unconfigured() bool  { return s.Class == nil }
func (s *situation) retired() bool       { return s.Record.Retired != nil }
func (s *situation) outranked() bool     { return s.outrankedBy.exists() }
func (s *situation) foreign() bool       { return len(s.Neighbours.Foreign) > 0 }
func (s *situation) jobUnfinished() bool { return s.CleanupJob != "" }
func (s *situation) unprobed() bool      { return s.here() && !s.Verdict.Probed }
func (s *situation) failed() bool        { return s.here() && s.Verdict.State == health.Failed }
func (s *situation) intentVoid() bool    { return s.void != "" }
func (s *situation) tainted() bool       { return len(s.taints()) > 0 }

// leftRetired holds unless an admin has asked for the whole disk to be erased, which takes a PV.
func (s *situation) leftRetired() bool { return s.retired() && !s.Record.ToErase }

// disowned reports whether the volume's last PV still exists, though this agent may
// not manage it.
func (s *situation) disowned() bool { return s.Record.PV.UID != "" }

func (s *situation) inUse() bool {
	return s.here() && (len(s.Volume.Holders) > 0 || s.Content.Busy) && !s.overlayYields()
}

func (s *situation) unsearched() bool { return !s.Search.Done }

// wipeUnsearched holds before each wipe that is not a plain release's.
func (s *situation) wipeUnsearched() bool {
	asked := s.approves(marks.ApproveWipe) || s.approves(marks.ApproveRetire)
	unasked := s.existingDataToWipe() || s.leftoverToWipe() || s.condemned() || s.burnInDue()
	due := asked || unasked || s.releasedUnderOverlay()
	return due && s.intent == nil && !s.Search.Done
}

// usersMayBeLeaving gives kubelet a moment after a release. It removes some of
// its mounts where the agent gets no notice of it.
func (s *situation) usersMayBeLeaving() bool {
	warned := s.PV.Labels[marks.LabelAttention] == string(marks.NeedsFreeing)
	return s.released() && !s.retained() && s.inUse() && !warned && s.Volume.ScannedAt.Before(s.Since.Add(unmountPatience))
}

func (s *situation) firstLookPending() bool {
	return !s.wipeRunning() && (s.Class != nil && s.Volume.PathState == NotYetSeen || s.unprobed())
}

// ledgerBroken reports whether a ledger that cannot be written holds this volume up. A
// PV that is offered, and needs no change, stays on offer.
func (s *situation) ledgerBroken() bool {
	return s.LedgerFault != "" && (s.PV == nil || s.released() || len(s.shown) > 0 || s.tainted() || s.hasApproval() || s.PV.DeletionTimestamp != nil)
}

// wipeRunning is false while an approve-retire is pending, so that a later row can
// order the stricter wipe that retirement needs.
func (s *situation) wipeRunning() bool {
	return s.Wipe.Running && s.intent != nil && !s.approves(marks.ApproveRetire)
}

func (s *situation) wipeDue() bool {
	return s.intent != nil && !s.Record.Wipe.Done() && s.obstacle() == ""
}

func (s *situation) wipedToStay() bool {
	if !s.wipedToLeave() || s.binding != marks.Unbound {
		return false
	}
	toldToLeave := s.intent.Retire || s.PV.DeletionTimestamp != nil
	needsNewPV := s.Raw.Wanted || s.keyless() || s.owedNewDoor()
	return !toldToLeave && !needsNewPV
}

func (s *situation) wipedToLeave() bool {
	return s.intent != nil && s.Record.Wipe.Done() && !s.Wipe.Running && !s.approves(marks.ApproveRetire)
}

func (s *situation) retained() bool {
	return s.released() && s.intent == nil && s.PV.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete
}

func (s *situation) releasedInDoubt() bool {
	mayBeAnothers := s.adoption == marks.AdoptedLate || s.inDoubt() || s.behindAnotherDoor()
	return s.released() && (s.Claim == ClaimAsks || mayBeAnothers)
}

// releasedBlocked reports whether something keeps a Released volume from being wiped.
// A retained one is due no wipe, so it counts only if it is not at its path.
func (s *situation) releasedBlocked() bool {
	return s.released() && s.obstacle() != "" && (!s.retained() || !s.here())
}

// freeToGo reports whether a deleted PV may go without a wipe. A Released PV with
// policy Delete is owed a wipe, and so is any PV whose wipe was approved. One that
// lacks our finalizer is not ours to hold.
func (s *situation) freeToGo() bool {
	owed := s.released() && !s.retained() || s.intent != nil || s.approves(marks.ApproveWipe) || s.approves(marks.ApproveRetire)
	return s.PV.DeletionTimestamp != nil && !s.Wipe.Running && (!owed || !slices.Contains(s.PV.Finalizers, marks.Finalizer))
}

// absenceLeft is how much longer an absence must last to be confirmed.
func (s *situation) absenceLeft() time.Duration {
	return s.Volume.AbsentSince.Add(s.AbsenceGrace).Sub(s.Now)
}

func (s *situation) absent() bool { return !s.here() && s.Volume.Presence == discovery.Absent }

// removable reports whether the volume is gone as far as the node can tell, so that
// approve-removal can apply.
func (s *situation) removable() bool {
	switch v := s.Volume; {
	case s.here():
		return false
	case s.Record.Identity.IsZero():
		return true
	case s.absent():
		return s.absenceLeft() <= 0 || v.PathState == Other
	default:
		return v.Presence == discovery.Reshaped || v.Presence == discovery.Doubtful || v.Reformatted || v.SameHardware
	}
}

func (s *situation) absenceConfirmed() bool {
	if s.Wipe.Running || !s.removable() || s.keyToBeDestroyed() {
		return false
	}
	switch {
	case s.approves(marks.ApproveRemoval):
		return true
	case s.Class == nil, s.pauseLost(), s.moving():
		return false
	case s.Class.RemoveAbsent == config.Automatic:
		return s.absent() || s.madeAnew()
	default:
		unused := s.binding == marks.Unbound && s.Record.Usage.Clean() && !s.outranked()
		return unused && (s.absent() && s.absenceLeft() <= 0 && !s.Record.Identity.Weak() || s.madeAnew() && !s.cordoned())
	}
}

// moving holds while the PV has the only record of a replica's unfinished move.
func (s *situation) moving() bool { return s.PV != nil && marks.Moving(s.PV) }

// madeAnew holds where another filesystem has taken the volume's place, as after
// each boot of a node that formats its disks or uses tmpfs, and where the disks
// of a layout have come back blank.
func (s *situation) madeAnew() bool {
	hardwareless := s.Volume.Presence == discovery.Doubtful && len(s.Record.Identity.Hardware()) == 0
	return s.Volume.PathState == Other && (s.Volume.Reformatted || hardwareless) || s.Prepared.Status.Condition == layout.Blank
}

// existingData is the class's choice, unless the data may be somebody's.
func (s *situation) existingData() config.ExistingData {
	if s.Class == nil || s.whyNotExistingData() != "" {
		return config.Hold
	}
	return s.Class.ExistingData
}

func (s *situation) existingDataToWipe() bool {
	return s.existingData() == config.Wipe && s.Record.Usage.NeverOffered() && s.Record.Usage.Is(usage.Used) &&
		s.intent == nil && !s.failed() && s.obstacle() == "" && !s.cordoned()
}

// retireIn is how long a failed disk has until it is retired unasked; ok is
// false if it never will be.
func (s *situation) retireIn() (left time.Duration, ok bool) {
	ok = s.failed() && s.Verdict.Condemned && s.RetireAfter > 0 && s.Record.Usage.Clean() && s.intent == nil && !s.retired()
	return s.Verdict.Since.Add(s.RetireAfter).Sub(s.Now), ok
}

func (s *situation) condemned() bool {
	left, ok := s.retireIn()
	return ok && left <= 0 && s.obstacle() == ""
}

func (s *situation) cordoned() bool { return s.cordon().Cordoned }

func (s *situation) cordon() ledger.Cordon {
	if s.PV == nil {
		return s.Record.Cordon
	}
	return ledger.CordonOf(s.PV)
}

// outwardTaints are the reasons that have nothing to do with the contents.
func (s *situation) outwardTaints() marks.Taints {
	var taints marks.Taints
	add := func(holds bool, reason marks.Taint) {
		if holds {
			taints = taints.With(reason)
		}
	}
	add(s.missing(), marks.DiskMissing)
	add(s.Volume.PathState == Nothing && !s.missing() || s.abandoned() || s.falselyWritable() || s.keyMissing() && s.here(), marks.Unreachable)
	add((s.failed() || s.failedOutOfReach()) && !s.rescued(), marks.DiskFailed)
	add(s.inUse() || s.outranked() || s.foreign() || s.jobUnfinished(), marks.InUse)
	add(s.retired(), marks.RetiredDisk)
	// An outward taint puts off the check of the contents, which a new volume still needs.
	add(s.withheld() && s.Record.Usage.Bindable() && !s.Raw.Wanted, marks.DiskDegraded)
	add(s.unprepared(), marks.Unprepared)
	add(s.noRoom(), marks.NoRoom)
	add(s.cordoned() && !s.rescued(), marks.Cordoned)
	return taints
}

// abandoned holds for a PV that the agent has looked after, and can no longer see.
func (s *situation) abandoned() bool {
	return s.PV != nil && s.Class == nil && !s.Record.Identity.IsZero()
}

// falselyWritable holds for a volume whose PV promises write access, though neither a
// claim nor a wipe could write to it. Data that is offered on purpose stays on offer.
func (s *situation) falselyWritable() bool {
	if s.Volume.Unwritable == "" || s.Class == nil || s.failed() {
		return false
	}
	modes := []corev1.PersistentVolumeAccessMode{s.Class.AccessMode}
	if s.PV != nil {
		modes = s.PV.Spec.AccessModes
	}
	return !slices.Contains(modes, corev1.ReadOnlyMany) && s.Record.Usage.Clean()
}

func (s *situation) missing() bool {
	return s.Volume.PathState == Other || s.Volume.PathState == Nothing && (s.absent() || s.Volume.Reformatted || s.madeAnew())
}

// taints is every reason why the PV must not be bound.
func (s *situation) taints() marks.Taints {
	taints := s.outwardTaints()
	unproven := s.keepsRecord() && (!s.Record.Usage.Bindable() || s.Record.BurnIn.Owed)
	if s.intent != nil || s.Wipe.Running || unproven {
		taints = taints.With(marks.HoldsData)
	}
	if s.onUnzeroedPool() {
		taints = taints.With(marks.UnzeroedPool)
	}
	return taints
}
