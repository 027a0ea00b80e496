package decide

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// announceDelay is how long after an offer the PV is written once more. The
// scheduler of Kubernetes 1.34 can retry a waiting pod before its own cache has
// the offer, and then sleeps for five minutes (kubernetes#133924).
const announceDelay = 2 * time.Second

// finish fills in what follows from the step, whichever row chose it.
func (s *situation) finish(d Decision) Decision {
	m := &d.Marks
	d.Record.Generation = s.dated(d.Record.Generation)
	m.Health, m.Adoption, m.Lineage, d.Checked = s.healthLabel(), s.adoption, s.nextLineage(d.Record), s.checked
	if m.Share = s.shareToShow(m.Taints); m.State == "" {
		m.State = s.state(*m)
	}
	if s.keepsRecord() && s.LedgerFault == "" {
		d.Record.Cordon = s.cordon()
		// A volume enters the ledger with its first PV, whoever made that.
		d.Store = d.Action == Publish || (s.PV != nil || s.foreign() || d.Ready) && !d.Record.Stored() || d.Record.Stored() && !d.Record.Equal(s.stored)
	}
	if s.foreign() || s.PV == nil && s.Record.PV.Stage == ledger.Creating {
		d.within(ForeignTick)
	}
	if s.keyMissing() {
		d.within(slowTick) // no scan tells of a key that went and came back since the last one
	}
	if s.PV == nil {
		s.watchLayout(&d)
		return d
	}
	// The write that brings the PV up to date must not make an old approval look new.
	if len(m.Spent) == 0 && s.hasApproval() && s.outdatedApprovals() {
		m.Spent, d.Event = s.refusals()
	}
	m.Policy = s.policyToFollow(d)
	d = s.showBrakes(s.announce(s.tellOfReverts(d)))
	d.Exposes = s.Volume.PathState == Other && s.binding != marks.Unbound
	if shown := d.Marks.Taints.Shown(); d.Event == (Event{}) && s.binding == marks.Unbound && shown != s.shown.Shown() {
		d.Event = Event{Warning: shown != marks.Cordoned, Reason: EventReason(shown), Message: d.Marks.Status}
		if shown == "" {
			d.Event = Event{Reason: TaintLifted, Message: d.Marks.Status}
		}
	}
	if s.absent() {
		d.within(s.absenceLeft())
	}
	// No watch tells when these change.
	if s.jobUnfinished() || s.whyNotExistingData() != "" || !s.labelled() || s.Overlay.Stays != "" {
		d.within(pollTick)
	}
	return d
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
func (s *situation) announceIn() time.Duration {
	switch {
	case s.PV.Status.Phase == corev1.VolumePending:
		return announceDelay
	case len(s.shown) > 0 || s.PV.Annotations[marks.AnnOfferedAt] != "":
		return 0
	default:
		return s.Since.Add(announceDelay).Sub(s.Now)
	}
}

func (s *situation) announce(d Decision) Decision {
	if s.binding != marks.Unbound || len(d.Marks.Taints) > 0 || len(s.shown) > 0 {
		return d
	}
	left := s.announceIn()
	if d.Marks.OfferedAt = s.PV.Annotations[marks.AnnOfferedAt]; d.Marks.OfferedAt == "" && left <= 0 {
		d.Marks.OfferedAt = s.Since.UTC().Format(time.RFC3339)
	} else if s.PV.Status.Phase != corev1.VolumePending {
		d.within(left)
	}
	return d
}

// tellOfReverts adds the conflict to the status, once.
func (s *situation) tellOfReverts(d Decision) Decision {
	const opening = " Something keeps removing or changing "
	status, _, _ := strings.Cut(d.Marks.Status, opening)
	if d.Marks.Status = status; len(s.Reverted.Keys) == 0 {
		return d
	}
	attention := d.Marks.Attention
	if attention == "" || slices.Contains(s.Reverted.Keys, marks.AnnWiping) {
		attention = marks.NeedsConfig
	}
	d.within(s.Reverted.Until.Sub(s.Now))
	return d.saying(attention, "%s%s%s on this PV; make that webhook or controller leave them alone.", status, opening, strings.Join(s.Reverted.Keys, ", "))
}

func (s *situation) healthLabel() string {
	switch {
	case s.missing():
		return string(health.Missing)
	case s.here() && s.Verdict.Probed:
		return string(s.Verdict.State)
	case s.unreachable():
		return string(s.unreachableHealth())
	case s.PV != nil && s.Class != nil && s.PV.Labels[marks.LabelHealth] != "":
		return s.PV.Labels[marks.LabelHealth] // until the first probe answers
	default:
		return string(health.Unknown)
	}
}

func (s *situation) state(m Marks) marks.State {
	switch {
	case s.bound():
		return marks.StateBound
	case m.Intent != nil && (s.here() || s.keyErasable()):
		return marks.StateWiping
	case s.released():
		return marks.StateWaiting
	case len(m.Taints) > 0:
		return marks.StateTainted
	case s.Record.Usage.Clean():
		return marks.StateOffered
	case s.Record.Usage.Is(usage.Accepted) && s.keptFor() != "":
		return marks.StateReserved
	default:
		return marks.StateUnverified
	}
}
