package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// announceDelay is how long after an offer the PV is written once more. The
// scheduler of Kubernetes 1.34 can retry a waiting pod before its own cache has
// the offer, and then sleeps for five minutes (kubernetes#133924).
const announceDelay = 2 * time.Second

// finish fills in what follows from the step, whichever row chose it.
func finish(s *situation, d *Decision) {
	m := &d.Marks
	if s.keepsRecord() && (s.PV != nil || d.Action == Publish) {
		d.Record = tenancy.Settle(d.Record, s.followed.Doubted)
	}
	d.Checked, d.Reason.Background = s.checked, backgroundOf(s)
	m.Health, m.Adoption, m.Lineage = healthLabel(s), s.adoption, nextLineage(s, &d.Record)
	m.Share = shareToShow(s, m.Taints)
	if m.State == "" {
		m.State = stateOf(s, m)
	}
	if s.keepsRecord() && s.LedgerFault == "" {
		d.Record.Cordon = cordonOf(s)
		d.Store = mustStore(s, d)
	}
	if s.LedgerFault != "" {
		d.within(wipeTick) // nothing tells of its end, and what this pass has learnt is not stored
	}
	pvMayYetCome := s.PV == nil && s.Record.PV.Stage == ledger.Creating
	if s.foreign() || pvMayYetCome {
		d.within(ForeignTick)
	}
	if s.keyMissing() {
		d.within(slowTick) // no scan tells of a key that went and came back since the last one
	}
	if s.PV == nil {
		watchLayout(s, d)
	} else {
		finishPV(s, d)
	}
}

func finishPV(s *situation, d *Decision) {
	// The write that brings the PV up to date must not make an old approval look new.
	if len(d.Marks.Spent) == 0 && approvalsOutdated(s) && approvalRefused(s) {
		spendRefused(s, d)
	}
	d.Marks.Policy = policyToFollow(s, d)
	if len(s.Reverted.Keys) > 0 {
		d.within(s.Reverted.Until.Sub(s.Now))
	}
	announce(s, d)
	showBrakes(s, d)
	showCopy(s, d)
	d.Exposes = s.Volume.PathState == Other && !s.unbound()
	if d.Event == (Event{}) && s.unbound() {
		d.Event = taintEvent(s.shown.Shown(), d.Marks.Taints.Shown())
	}
	presence := presenceOf(s)
	if presence.absent() {
		d.within(presence.graceLeft())
	}
	if awaitsUnwatched(s) {
		d.within(pollTick)
	}
}

func mustStore(s *situation, d *Decision) bool {
	switch {
	case d.Action == Publish:
		return true
	case d.Record.Stored():
		return !d.Record.Equal(s.stored)
	default:
		// A volume enters the ledger with its first PV, whoever made that.
		return s.PV != nil || s.foreign() || d.Ready
	}
}

func taintEvent(was, now marks.Taint) Event {
	switch now {
	case was:
		return Event{}
	case "":
		return Event{Reason: TaintLifted, Text: TellsWholeStatus}
	default:
		return Event{Warning: now != marks.Cordoned && now != marks.Copying, Reason: EventReason(now), Text: TellsWholeStatus}
	}
}

// awaitsUnwatched holds while the PV depends on something whose change no watch reports.
func awaitsUnwatched(s *situation) bool {
	switch {
	case s.jobUnfinished(), !s.labelled(), s.Overlay.Stays != "":
		return true
	default:
		return whyNotExistingData(s) != ""
	}
}

// within asks for another pass after a time, if that is in the future and
// nothing asks for one sooner.
func (d *Decision) within(after time.Duration) { d.Again = Sooner(d.Again, after) }

// Sooner is the shorter of two waits. A wait of 0 is never.
func Sooner(wait, other time.Duration) time.Duration {
	if other > 0 && (wait == 0 || other < wait) {
		return other
	}
	return wait
}

// announceIn is how long until a bindable PV is due its second write.
func announceIn(s *situation) time.Duration {
	switch {
	case s.PV.Status.Phase == corev1.VolumePending:
		return announceDelay
	case len(s.shown) > 0 || s.PV.Annotations[marks.AnnOfferedAt] != "":
		return 0
	default:
		return s.Since.Add(announceDelay).Sub(s.Now)
	}
}

func announce(s *situation, d *Decision) {
	if !s.unbound() || len(d.Marks.Taints) > 0 || s.showsTaint() {
		return
	}
	left := announceIn(s)
	d.Marks.OfferedAt = s.PV.Annotations[marks.AnnOfferedAt]
	if d.Marks.OfferedAt == "" && left <= 0 {
		d.Marks.OfferedAt = s.Since.UTC().Format(time.RFC3339)
	} else if s.PV.Status.Phase != corev1.VolumePending {
		d.within(left)
	}
}

func stateOf(s *situation, m *Marks) marks.State {
	switch {
	case s.bound():
		return marks.StateBound
	case m.Intent != nil && withinReachOfWipe(s):
		return marks.StateWiping
	case s.released():
		return marks.StateWaiting
	case len(m.Taints) > 0:
		return marks.StateTainted
	case s.Record.Usage.Clean():
		return marks.StateOffered
	case s.Record.Usage.Is(usage.Accepted) && s.Record.PV.ReservedFor != "":
		return marks.StateReserved
	default:
		return marks.StateUnverified
	}
}
