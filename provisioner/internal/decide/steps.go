package decide

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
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
func (s *situation) hold() Decision {
	d := Decision{Action: Keep, Record: s.Record, Marks: Marks{Intent: s.intent}}
	if s.binding == marks.Unbound {
		d.Marks.Taints = s.taints().With(s.shown...)
	}
	return d
}

func idle(s *situation) Decision { return Decision{Action: Keep, Record: s.Record} }

func leaveRetired(s *situation) Decision {
	return idle(s).saying("", "Not offered: it is retired; pull it if kubectl diskwarden list says PullDisk, or take it back by annotating the Node %s=%s.", marks.AnnUnretire, s.Record.ID)
}

func leaveToRival(s *situation) Decision {
	if s.outrankedBy.kind == rivalTie {
		return idle(s).saying("", "Not offered: the ledger ties it to the PV %s at another path, so it may hold that PV's data; delete that PV once its data may go, and see its status if it stays.", s.outrankedBy.name)
	}
	return idle(s).saying("", "Not offered: it overlaps %s; remove one of the two entries.", s.outrankedBy)
}

func leaveToForeign(s *situation) Decision {
	return idle(s).saying("", "Not offered: the PV %s, which diskwarden did not make, leads to it; delete that PV to have the volume managed.", s.Neighbours.Foreign[0])
}

func search(s *situation) Decision {
	d := idle(s)
	if s.PV != nil {
		d = wait(s)
	}
	if s.Search.Error != "" {
		d = d.saying(marks.NeedsConfig, "Nothing is wiped or offered until the cluster has been searched for other PVs on this volume, which is tried again: %s.", s.Search.Error)
	}
	d.Search, d.Pausable, d.Again = true, s.PV != nil || s.Raw.Wanted || s.layoutSpent() || s.layoutUnfinished(), time.Second
	d.Checking = s.PV == nil && s.Content.Running // a full read can outlast the search that came before it
	return d
}

func lookAgain(s *situation) Decision {
	d := s.hold().saying("", "Released; it is wiped as soon as its last user has let go of it.")
	d.Rescan, d.Again = true, time.Second/2
	return d
}

func awaitDisowned(s *situation) Decision {
	d := idle(s).saying("", "Not offered: its PV %s still exists, but names another Node; delete that PV once its data may go.", s.Record.PV.Name)
	d.Again = slowTick
	return d
}

func awaitJob(s *situation) Decision {
	d := idle(s).saying("", "Not offered: %s.", s.obstacle())
	d.Again = pollTick
	return d
}

func awaitLedger(s *situation) Decision {
	d := s.hold().saying(marks.NeedsConfig, "Nothing is wiped or offered: %s.", s.LedgerFault)
	d.Again = wipeTick
	return d
}

func publish(s *situation) Decision {
	d := s.hold()
	if d.Checking = s.needsCheck(); !d.Checking {
		d = s.describeUnbound(d)
	} else if d = s.describeCheck(d); !s.onUnzeroedPool() {
		d.Marks.Taints = d.Marks.Taints.With(marks.HoldsData)
	}
	d.Action, d.Door = Publish, s.doorToPublish()
	return d
}

func report(s *situation) Decision {
	d := s.describeBound(Decision{Action: Keep, Record: s.Record})
	if spent, event := s.refusals(); len(spent) > 0 {
		// The tenant's warning, if one is due, follows in the next pass.
		d.Marks.Spent, d.Marks.Status, d.Event = spent, cmp.Or(s.PV.Annotations[marks.AnnStatus], d.Marks.Status), event
	}
	if s.intent != nil {
		d.Event = Event{Warning: true, Reason: WipeStopped, OnClaim: true, Message: "The PV was bound after a wipe had been ordered. The wipe is stopped, but it may have destroyed data."}
	}
	if s.Claim == ClaimHolds {
		d.Again = slowTick
	}
	return d
}

// withdraw leaves the intent on the PV until the last write has ended, since the
// admission policy lets the PV be bound again as soon as the intent is gone.
func withdraw(s *situation) Decision {
	d, stopped := s.hold(), "is being stopped"
	switch {
	case s.jobUnfinished():
		stopped = "in the Job " + s.CleanupJob + " " + stopped
	case !s.Wipe.Running:
		d.Marks.Intent, stopped = nil, "was stopped"
	}
	harm := "no data was destroyed"
	if s.Record.Usage.Is(usage.PartlyWiped) && !s.burningIn() {
		harm = "part of the data is destroyed"
	}
	d = d.saying("", "The wipe %s because %s; %s.", stopped, s.void, harm)
	d.Event = Event{Warning: true, Reason: WipeStopped, Message: d.Marks.Status}
	return d
}

// wait changes as little as it can, so that a restart writes nothing.
func wait(s *situation) Decision {
	d := s.hold()
	d.Marks.Status, d.Marks.State = s.PV.Annotations[marks.AnnStatus], marks.StateOf(s.PV)
	d.Marks.Attention, d.Marks.Paused = marks.Attention(s.PV.Labels[marks.LabelAttention]), s.PV.Annotations[marks.AnnPaused]
	d.Marks.Progress = marks.JSON[*marks.Progress](s.PV, marks.AnnProgress)
	if d.Marks.Status == "" || d.Marks.Taints.Shown() != s.shown.Shown() {
		d.Marks.State = ""
		return d.saying("", "The agent is waiting for the first scan and probe of its disk.")
	}
	return d
}

func refuse(s *situation) Decision {
	d := wait(s)
	if s.wipeRunning() {
		d = carryOn(s)
	}
	d.Marks.Spent, d.Event = s.refusals()
	return d
}

func carryOn(s *situation) Decision {
	d := s.describeWipe(s.hold())
	d.Action, d.Again, d.Marks.Progress = Wipe, wipeTick, s.Wipe.Progress
	return d
}

func wipe(s *situation) Decision {
	d := s.describeWipe(s.hold())
	switch {
	case s.Now.Before(s.Wipe.RetryAt):
		d.Again = s.Wipe.RetryAt.Sub(s.Now)
		d.Event = Event{Warning: true, Reason: VolumeFailedDelete, Message: d.Marks.Status}
	case s.Wipe.Queued != "":
		d.Queued, d.Again = true, pollTick
	default:
		d.Action, d.Again, d.Strength = Wipe, wipeTick, s.strength()
		d.Uncapped = s.burningIn() && s.uncapped()
	}
	return s.standingBy(d)
}

func intend(cause marks.Cause) func(*situation) Decision {
	return func(s *situation) Decision {
		// The binder is about to change the phase, which would void the intent.
		if s.binding == marks.Unbound && s.PV.Status.Phase != corev1.VolumeAvailable {
			return wait(s)
		}
		intent := s.newIntent(cause)
		s.Record.Wipe = ledger.Wipe{Intent: intent, Approval: s.authority(cause), Overlay: s.onlyOverlaid()}
		s.intent, s.Wipe, s.Record.PV.Stage = &intent, WipeJob{}, ledger.Live
		d := s.describeWipe(s.hold())
		if s.binding == marks.Unbound {
			d.Marks.Taints = s.taints() // an InUse that has passed would void the intent
		}
		d.Action, d.Marks.Spent, d.Strength = Intend, s.given(), s.strength()
		d.Event = Event{Reason: VolumeDelete, Message: d.Marks.Status}
		return d
	}
}

// keepWiped ends the wipe of a PV that stays. The ledger keeps the proof until
// the PV has dropped the intent, so a crash between the two writes repeats this.
func keepWiped(s *situation) Decision {
	s.Record, s.intent = s.Record.Wiped(), nil
	s.settleDispute()
	return s.hold().saying("", "Its contents are being checked; it is offered if they are clean.")
}

// remove leaves the PV's marks as they are, since the warrant is for this very
// version of it.
func (s *situation) remove(warrant Warrant, why Event) Decision {
	d := s.leave(warrant)
	d.Action, d.Event = Remove, why
	return d
}

func (s *situation) leave(warrant Warrant) Decision {
	d := s.hold().saying("", "It is being removed.")
	if others := slices.DeleteFunc(slices.Clone(s.PV.Finalizers), func(f string) bool { return f == marks.Finalizer }); len(others) > 0 {
		d = d.saying("", "It is being removed, and waits for the finalizers %s; check that their controllers run.", strings.Join(others, ", "))
	}
	d.Action, d.Marks.State, d.Again = LetGo, marks.StateRemoving, RemovalPatience
	if s.PV.DeletionTimestamp != nil && s.Now.Sub(s.PV.DeletionTimestamp.Time) >= RemovalPatience {
		d.Again = 0
	}
	if s.keepsRecord() {
		d.Record.PV.Stage = ledger.Leaving
	}
	d.Warrant, d.Departure = warrant, s.departure(warrant.RemovalReason(), false)
	return d
}

func removeWiped(s *situation) Decision {
	retire := s.Record.Wipe.Proof.Thorough() && (s.intent.Retire || s.failed() || s.leftDead())
	var event Event
	if retire {
		event = Event{Reason: VolumeRetired, Message: "Wiped, verified and retired; it is listed in the Node's annotation " + marks.AnnRetired + "."}
	}
	d := s.remove(s.warrantByProof(s.Record.Wipe.Proof), event)
	d.Retire, d.Departure = retire, s.departure(WipeVerified, retire)
	return d
}

func removeAbsent(s *situation) Decision {
	return s.remove(s.warrant(AbsenceConfirmed), Event{Reason: VolumeRemoved, Message: "Removed without a wipe, since its volume is gone from the node; if it returns with data, it is held."})
}

// letGo leaves a disk retired whose erasure an admin has given up, and gives it no further PV.
func letGo(s *situation) Decision {
	d := s.leave(s.warrant(NoWipeOwed))
	d.Retire = s.Record.ToErase
	return d
}

func leaveUnconfigured(s *situation) Decision {
	d := s.hold()
	if s.binding == marks.Unbound && !s.cordoned() && len(s.shown) == 1 && s.shown.Has(marks.Cordoned) {
		d.Marks.Taints = s.taints()
	}
	return d.saying(marks.NeedsConfig, "It is neither checked nor wiped, as no class in storageClassMap covers it; add class %q with hostDir for %s again.",
		s.PV.Spec.StorageClassName, s.path())
}

func awaitVolume(s *situation) Decision {
	d := s.hold()
	switch {
	case !s.here() || s.keyMissing():
		d = s.describeLoss(d)
	case s.inUse():
		d = d.saying(marks.NeedsFreeing, "Released, but not wiped while %s.", s.user())
	default:
		d = d.saying(marks.NeedsFreeing, "Released, but not wiped: %s.", s.obstacle())
	}
	d.Event = Event{Warning: true, Reason: VolumeFailedDelete, Message: d.Marks.Status}
	return d
}

func retain(s *situation) Decision {
	data := "its data is kept"
	if s.Record.Usage.Is(usage.PartlyWiped) {
		data = "a wipe was stopped part-way, and what is left of its data is kept"
	}
	policy := s.PV.Spec.PersistentVolumeReclaimPolicy
	d := s.hold().saying(marks.NeedsWipeApproval, "Released with policy %s, so %s; to erase it, %s.", policy, data, s.command(marks.ApproveWipe))
	d.Marks.State = marks.StateRetained
	if policy == corev1.PersistentVolumeReclaimRecycle {
		d.Event = Event{Warning: true, Reason: VolumeUnsupportedReclaimPolicy, Message: d.Marks.Status}
	} else if policy != corev1.PersistentVolumeReclaimRetain {
		d.Event = Event{Warning: true, Reason: VolumeUnknownReclaimPolicy, Message: d.Marks.Status}
	}
	return d
}

func awaitApproval(s *situation) Decision {
	d := s.hold().saying(marks.NeedsWipeApproval,
		"Not wiped: it was released before diskwarden first saw its disk, and the disk may hold other data by now; to erase it, %s.", s.command(marks.ApproveWipe))
	if s.inDoubt() {
		d = s.describeDisputedRelease(d)
	} else if s.behindAnotherDoor() {
		d = d.saying(marks.NeedsWipeApproval, "Not wiped: its volume has had a later tenancy, whose data is in %s; to give that back, use kubectl diskwarden rescue with --claim, or to erase it, %s.",
			s.Volume.Top.Door, s.command(marks.ApproveWipe))
	} else if ref := s.PV.Spec.ClaimRef; s.Claim == ClaimAsks {
		d = d.saying(marks.NeedsWipeApproval, "Not wiped: a new claim %s/%s asks for it by name; to hand it over, use kubectl diskwarden rescue or remove spec.claimRef.uid, or to erase it, %s.",
			ref.Namespace, ref.Name, s.command(marks.ApproveWipe))
		d.Again = slowTick
	}
	d.Event = Event{Warning: true, Reason: WipeWaiting, Message: d.Marks.Status}
	return d
}

// reuse accepts the volume's data, or forgets its disk's faults, but never both. The next
// pass then lifts that taint.
func reuse(s *situation) Decision {
	d := wait(s)
	d.Marks.Spent = s.given()
	if !s.reuseIsForData() {
		d.Action = Rebaseline
		d.Event = Event{Reason: ApprovalUsed, Message: "approve-reuse: the disk's present counters are its new baseline; a fault that still holds keeps the taint."}
		return d
	}
	d.Record = d.Record.After(usage.Accept)
	// On a reserved PV the approval completes a rescue, and a pause does not hold up
	// rescues.
	d.Record.PV.ReservedFor, d.Pausable = s.reservation(), s.reservation() == ""
	d.Event = Event{Reason: ApprovalUsed, Message: "approve-reuse: the volume is offered with whatever it holds."}
	return d
}

func taint(s *situation) Decision {
	d := s.hold()
	d.Marks.Taints = s.taints()
	if left, ok := s.retireIn(); ok && left > 0 {
		d.Again = left
	}
	return s.describeUnbound(d)
}

func offer(s *situation) Decision {
	d := s.describeUnbound(Decision{Action: Keep, Record: s.Record})
	d.Record = d.Record.After(usage.Offered)
	return d
}
