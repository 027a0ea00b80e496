package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file says what a Released PV waits for before its volume is wiped.

func (s *situation) retained() bool { return s.released() && s.intent == nil && !s.policyDeletes() }

func (s *situation) releasedInDoubt() bool {
	if !s.released() {
		return false
	}
	mayBeAnothers := s.adoption == marks.AdoptedLate || s.inDoubt() || s.behindAnotherDoor()
	return mayBeAnothers || s.Claim == ClaimAsks
}

// releaseOwesWipe holds for a Released PV whose policy, or intent, is to have it wiped.
func releaseOwesWipe(s *situation) bool { return s.released() && !s.retained() }

// releaseWaits holds for a Released PV whose wipe needs an approval, or the end of a delay.
func releaseWaits(s *situation) bool { return s.retained() || s.releasedInDoubt() || isDelayed(s) }

func wipeAwaitsUsers(s *situation) bool { return releaseOwesWipe(s) && usersMayBeLeaving(s) }

func approvalAwaitsUsers(s *situation) bool {
	return s.hasApproval() && s.intent == nil && usersMayBeLeaving(s)
}

// usersMayBeLeaving gives kubelet a moment after a release. It removes some of
// its mounts where the agent gets no notice of it.
func usersMayBeLeaving(s *situation) bool {
	if !s.released() || !s.inUse() {
		return false
	}
	warned := s.PV.Labels[marks.LabelAttention] == string(marks.NeedsFreeing)
	return !warned && s.Volume.ScannedAt.Before(s.Since.Add(unmountPatience))
}

// releasedBlocked reports whether something keeps a Released volume from being wiped.
// A retained one is due no wipe, so it counts only if it is not at its path.
func releasedBlocked(s *situation) bool {
	if !s.released() || s.obstacle() == "" {
		return false
	}
	return !s.retained() || !s.here()
}

func lookAgain(s *situation) Decision {
	d := hold(s).because(ReleasedUsersLeaving)
	d.Rescan, d.Again = true, time.Second/2
	return d
}

func awaitVolume(s *situation) Decision {
	d := hold(s)
	lost := !s.here() || s.keyMissing()
	switch {
	case lost && !keyToBeDestroyed(s): // that wipe needs no disk, so something else is in its way
		d.Reason.Code = lossCode(s)
	case s.inUse():
		d.Reason = Reason{Code: ReleasedInUse, Obstacle: userOf(s.Volume.Holders, s.Overlay)}
	default:
		d.Reason = Reason{Code: ReleasedObstructed, Obstacle: s.obstacle()}
	}
	d.Event = Event{Warning: true, Reason: VolumeFailedDelete}
	return d
}

func retain(s *situation) Decision {
	d := hold(s).because(ReleasedRetained)
	if partlyWiped(s) {
		d.Reason.Code = ReleasedPartlyWiped
	}
	d.Marks.State = marks.StateRetained
	switch s.policy() {
	case corev1.PersistentVolumeReclaimRetain:
	case corev1.PersistentVolumeReclaimRecycle:
		d.Event = Event{Warning: true, Reason: VolumeUnsupportedReclaimPolicy}
	default:
		d.Event = Event{Warning: true, Reason: VolumeUnknownReclaimPolicy}
	}
	return d
}

func awaitApproval(s *situation) Decision {
	d := hold(s)
	switch {
	case s.inDoubt():
		d.Reason = aboutOwner(s, ReleasedInDoubt)
	case s.behindAnotherDoor():
		d.Reason.Code = ReleasedBehindAnotherDoor
	case s.Claim == ClaimAsks:
		d.Reason.Code, d.Again = ReleasedAndAskedFor, slowTick
	default:
		d.Reason.Code = ReleasedBeforeAdoption
	}
	d.Event = Event{Warning: true, Reason: WipeWaiting}
	return d
}
