package decide

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file says what an intent to wipe holds, and when it is void.

func newIntent(s *situation, cause marks.Cause) marks.Intent {
	intent := marks.Intent{
		ID:    marks.WipeID(fmt.Sprintf("%.8s-%s", s.PV.UID, s.PV.ResourceVersion)),
		Cause: cause, Retire: wipeRetires(s, cause), PVUID: s.PV.UID, Policy: s.policy(), PhaseSince: s.phaseSince(),
	}
	if !s.unbound() {
		intent.Claim, intent.ClaimUID = s.claimName(), s.claim()
	}
	return intent
}

func wipeRetires(s *situation, cause marks.Cause) bool {
	switch {
	case cause == marks.CauseBurnIn:
		return false
	case cause == marks.CauseRetire, s.retiresOnRelease(), s.retired():
		return true
	default:
		// A fault that is not the drive's own may have passed by the end of the wipe.
		return s.failed() && (s.Verdict.Condemned || cause != marks.CauseReleased)
	}
}

// checkIntent drops the ledger's wipe unless the PV holds the same intent.
func checkIntent(s *situation) {
	if s.released() && s.Record.Wipe.Done() && s.inUse() {
		s.Record.PV.UsedAfterWipe = true
	}
	s.void = whyVoid(s)
	if s.intent == nil || intentVoid(s) {
		s.Record.Wipe = ledger.Wipe{}
	}
	dropWeakProof(&s.Record.Wipe, s.intent)
}

func intentVoid(s *situation) bool { return s.void != "" }

// whyVoid says which fact of the PV's intent is no longer true.
func whyVoid(s *situation) Obstacle {
	intent := s.intent
	if intent == nil {
		return ""
	}
	byRelease := intent.Cause == marks.CauseReleased
	inLedger := s.Record.Wipe.Intent.Continues(*intent)
	bindable := s.unbound() && !s.showsTaint()
	switch {
	case intent.ClaimUID != s.claim() || bindable:
		return ClaimChanged
	case intent.Policy != s.policy():
		return PolicyChanged
	case s.followed.Doubted, byRelease && s.inDoubt():
		return PVInDoubt
	case intent.PVUID != s.PV.UID || intent.PhaseSince != s.phaseSince():
		return PhaseChanged
	case s.inUse():
		return userOf(s.Volume.Holders, s.Overlay)
	case inLedger && s.Record.Wipe.Done():
		return ""
	case s.Volume.PathState == Other:
		return PathLeadsElsewhere
	case s.keyMissing() && !wipeApproved(s):
		return KeyLost
	case s.protected.exists():
		return OverlapsProtected
	case byRelease && s.Claim == ClaimAsks:
		return ClaimAsksForPV
	case intent.Cause == marks.CauseExistingData && s.Class != nil && s.existingData() != config.Wipe:
		return cmp.Or(whyNotExistingData(s), ExistingDataChanged)
	case isBurnIn(intent) && whyNoBurnIn(s) != "":
		return whyNoBurnIn(s)
	case !inLedger: // last, as it follows from each of the others
		return IntentUnrecorded
	default:
		return ""
	}
}

func intend(cause marks.Cause) func(*situation) Decision {
	return func(s *situation) Decision {
		// The binder is about to change the phase, which would void the intent.
		if s.unbound() && s.PV.Status.Phase != corev1.VolumeAvailable {
			return wait(s)
		}
		intent := newIntent(s, cause)
		s.Record.Wipe = ledger.Wipe{Intent: intent, Approval: s.authority(cause), Overlay: onlyOverlaid(s)}
		s.intent, s.Wipe, s.Record.PV.Stage = &intent, WipeJob{}, ledger.Live
		d := hold(s).with(wipeReason(s))
		if s.unbound() {
			d.Marks.Taints = taintsOf(s) // an InUse that has passed would void the intent
		}
		d.Action, d.Marks.Spent, d.Strength = Intend, s.approvals, strengthOf(s)
		d.Event = Event{Reason: VolumeDelete}
		return d
	}
}

// withdraw leaves the intent on the PV until the last write has ended, since the
// admission policy lets the PV be bound again as soon as the intent is gone.
func withdraw(s *situation) Decision {
	destroyed := partlyWiped(s) && !isBurnIn(s.intent)
	d := hold(s).with(Reason{Obstacle: s.void, Destroyed: destroyed})
	d.Marks.Intent = new(s.intent.Stopping())
	switch {
	case s.jobUnfinished():
		d.Reason.Code = WipeJobEnding
	case s.Wipe.Running:
		d.Reason.Code = WipeEnding
	default:
		d.Reason.Code, d.Marks.Intent = WipeEnded, nil
	}
	d.Event = Event{Warning: true, Reason: WipeStopped}
	return d
}
