package decide

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file says why a PV must not be bound.

func isTainted(s *situation) bool { return len(taintsOf(s)) > 0 }

// taintsOf is every reason why the PV must not be bound.
func taintsOf(s *situation) marks.Taints {
	taints := s.outwardTaints()
	unproven := s.keepsRecord() && (!s.Record.Usage.Bindable() || s.Record.BurnIn.Owed)
	if s.intent != nil || s.Wipe.Running || unproven {
		taints = taints.With(marks.HoldsData)
	}
	if onUnzeroedPool(s) {
		taints = taints.With(marks.UnzeroedPool)
	}
	return taints
}

// outwardTaints are the reasons that have nothing to do with the contents.
func (s *situation) outwardTaints() marks.Taints {
	var taints marks.Taints
	add := func(holds bool, reason marks.Taint) {
		if holds {
			taints = taints.With(reason)
		}
	}
	diskFailed := s.failed() || failedOutOfReach(s)
	anothersToo := s.outranked() || s.foreign()
	add(presenceOf(s).missing(), marks.DiskMissing)
	add(cannotBeUsed(s), marks.Unreachable)
	add(diskFailed && !isRescued(s), marks.DiskFailed)
	add(s.inUse() || anothersToo || s.jobUnfinished(), marks.InUse)
	add(s.retired(), marks.RetiredDisk)
	add(takenAsSpare(s) || s.Copy.Job.Writing, marks.Copying)
	// An outward taint puts off the check of the contents, which a new volume still needs.
	add(isWithheld(s) && s.Record.Usage.Bindable() && !s.Raw.Wanted, marks.DiskDegraded)
	add(unprepared(s), marks.Unprepared)
	add(s.Volume.Share.exhausted() && s.Record.Usage.Clean(), marks.NoRoom)
	add(s.cordoned() && !isRescued(s), marks.Cordoned)
	return taints
}

// heldAnyway reports whether the volume would stay tainted whatever its contents.
func heldAnyway(s *situation) bool {
	return slices.ContainsFunc(s.outwardTaints(), func(t marks.Taint) bool { return t != marks.Unprepared })
}

func cannotBeUsed(s *situation) bool {
	switch {
	case presenceOf(s).unreachable(), isAbandoned(s), falselyWritable(s):
		return true
	default:
		return s.keyMissing() && s.here()
	}
}

// isAbandoned holds for a PV that the agent has looked after, and can no longer see.
func isAbandoned(s *situation) bool {
	return s.PV != nil && s.Class == nil && !s.Record.Identity.IsZero()
}

// falselyWritable holds for a volume whose PV promises write access, though neither a
// claim nor a wipe could write to it. Data that is offered on purpose stays on offer.
func falselyWritable(s *situation) bool {
	if s.Volume.Unwritable == "" || s.Class == nil || s.failed() {
		return false
	}
	modes := []corev1.PersistentVolumeAccessMode{s.Class.AccessMode}
	if s.PV != nil {
		modes = s.PV.Spec.AccessModes
	}
	return !slices.Contains(modes, corev1.ReadOnlyMany) && s.Record.Usage.Clean()
}

// isRescued holds for a volume whose data is kept for the one claim that its PV names. Neither a
// failed disk nor a cordon keeps that claim out, so that it can save what still reads.
func isRescued(s *situation) bool {
	claim := s.reservation()
	return claim != "" && claim == s.Record.PV.ReservedFor && s.Record.Usage.Is(usage.Accepted)
}
