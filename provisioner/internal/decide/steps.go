package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

const (
	// wipeTick is how often a running wipe's PV is read live, so that a lagging
	// watch cannot hide a rescue for long.
	wipeTick = 2 * time.Second
	// pollTick is for waits that no watch ends.
	pollTick = 5 * time.Second
	// slowTick is for such waits that may last for days.
	slowTick = 30 * time.Second
	// ForeignTick is how often a PV that someone else made is read while it is in the way.
	ForeignTick = 15 * time.Second
	// unmountPatience is how long kubelet may take to let go of a released volume.
	unmountPatience = 3 * time.Second
	// RemovalPatience is how long a deleted PV may linger before it says why.
	RemovalPatience = 3 * time.Second
)

// hold is the decision to take no action. It keeps the intent and every taint, and
// adds the taints that now apply.
func hold(s *situation) Decision {
	d := Decision{Action: Keep, Record: s.Record, Marks: Marks{Intent: s.intent}}
	if s.unbound() {
		d.Marks.Taints = taintsOf(s).With(s.shown...)
	}
	return d
}

func idle(s *situation) Decision { return Decision{Action: Keep, Record: s.Record} }

// wait changes as little as it can, so that a restart writes nothing.
func wait(s *situation) Decision {
	d := hold(s)
	d.Marks.Paused, d.Marks.Progress = s.PV.Annotations[marks.AnnPaused], s.progress
	neverExplained := s.PV.Annotations[marks.AnnStatus] == ""
	if neverExplained || d.Marks.Taints.Shown() != s.shown.Shown() {
		return d.because(AwaitsFirstLook)
	}
	d.Marks.State = marks.StateOf(s.PV)
	return d.because(AsBefore)
}

func leaveRetired(s *situation) Decision { return idle(s).because(NoPVRetired) }

func leaveToRival(s *situation) Decision {
	if s.outrankedBy.Kind == RivalTie {
		return idle(s).because(NoPVTied)
	}
	return idle(s).because(NoPVOverlaps)
}

func leaveToForeign(s *situation) Decision { return idle(s).because(NoPVForeign) }

func search(s *situation) Decision {
	var d Decision
	if s.PV != nil {
		d = wait(s)
		d.Pausable = true
	} else {
		d = idle(s)
		d.Pausable = s.Raw.Wanted || layoutSpent(s) || layoutUnfinished(s)
		d.Checking = s.Content.Running // a full read can outlast the search that came before it
	}
	if s.Search.Error != "" {
		d = d.because(SearchFailed)
	}
	d.Search, d.Again = true, time.Second
	return d
}

func awaitDisowned(s *situation) Decision {
	d := idle(s).because(NoPVOtherNode)
	d.Again = slowTick
	return d
}

func awaitJob(s *situation) Decision {
	d := idle(s).with(Reason{Code: NoPVObstructed, Obstacle: s.obstacle()})
	d.Again = pollTick
	return d
}

func awaitLedger(s *situation) Decision { return hold(s).because(LedgerUnwritable) }

func publish(s *situation) Decision {
	d := hold(s)
	d.Action, d.Door, d.Checking = Publish, doorsOf(s).toPublish(s.Record.Usage), needsCheck(s)
	if !d.Checking {
		return d.with(unboundReason(s, d.Marks.Taints.Shown()))
	}
	if !onUnzeroedPool(s) {
		d.Marks.Taints = d.Marks.Taints.With(marks.HoldsData)
	}
	return d.with(checkReason(s))
}

func report(s *situation) Decision {
	var d Decision
	reason, warning := boundReason(s)
	if reason.Code == AsBefore {
		d = wait(s)
	} else {
		d = idle(s).with(reason)
	}
	if warning != "" {
		d.Event = Event{Warning: true, Reason: warning, OnClaim: true}
	}
	if approvalRefused(s) {
		// The tenant's warning, if one is due, follows in the next pass.
		spendRefused(s, &d)
		d.Reason.KeepStatus = true
	}
	if s.intent != nil {
		d.Event = Event{Warning: true, Reason: WipeStopped, OnClaim: true, Text: TellsBoundInMidWipe}
	}
	if s.Claim == ClaimHolds {
		d.Again = slowTick
	}
	return d
}

func leaveUnconfigured(s *situation) Decision {
	d := hold(s).because(ClassMissing)
	onlyCordonShown := len(s.shown) == 1 && s.shown.Has(marks.Cordoned)
	if s.unbound() && onlyCordonShown && !s.cordoned() {
		d.Marks.Taints = taintsOf(s)
	}
	return d
}

func taint(s *situation) Decision {
	d := hold(s)
	d.Marks.Taints = taintsOf(s)
	if left, ok := retireIn(s); ok && left > 0 {
		d.Again = left
	}
	return d.with(unboundReason(s, d.Marks.Taints.Shown()))
}

func offer(s *situation) Decision {
	d := idle(s).with(offerReason(s))
	d.Record = d.Record.After(usage.Offered)
	return d
}
