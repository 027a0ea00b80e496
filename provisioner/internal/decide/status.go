package decide

import (
	"fmt"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// maxStatus keeps the status, which quotes errors, within an event's message.
const maxStatus = 1000

// saying sets the status sentence, and what a person has to do about it.
func (d Decision) saying(attention marks.Attention, format string, args ...any) Decision {
	status := discovery.Printable(strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	if len(status) > maxStatus {
		status = strings.ToValidUTF8(status[:maxStatus-3], "") + "..."
	}
	d.Marks.Attention, d.Marks.Status = attention, status
	return d
}

func (s *situation) command(a marks.Approval) string {
	return "annotate it " + string(a) + "=<its UID>"
}

func (s *situation) path() string { return s.PV.Spec.Local.Path }

func (s *situation) evidence() string {
	if len(s.Verdict.Reasons) == 0 {
		return "no reason given"
	}
	return s.Verdict.Reasons[0].Text
}

// caveats are remarks on the disk that belong in the status, but do not block the
// volume.
func (s *situation) caveats() string {
	var notes []string
	if s.here() && s.Verdict.State == health.Degraded {
		notes = append(notes, "its disk is degraded: "+s.evidence())
	}
	if s.outdated() {
		notes = append(notes, s.contradiction()+", which takes effect once its disks hold no data and have no PV")
	}
	if s.Record.Identity.Weak() {
		notes = append(notes, "its identity is weak")
	}
	if s.Volume.Unguarded != "" {
		notes = append(notes, s.Volume.Unguarded)
	}
	if len(notes) == 0 {
		return ""
	}
	return " (" + strings.Join(notes, "; ") + ")"
}

func (s *situation) describeBound(d Decision) Decision {
	move := "move the workload with kubectl diskwarden replace " + s.PV.Name
	warn := func(reason EventReason) Decision {
		d.Event = Event{Warning: true, Reason: reason, Message: d.Marks.Status, OnClaim: true}
		return d
	}
	loop, stuck := s.stuckLoop()
	switch {
	case s.Class == nil:
		return d.saying(marks.NeedsConfig, "Bound, but not checked, as no class in storageClassMap covers it; add class %q again.", s.PV.Spec.StorageClassName)
	case s.claimIsStale() && (s.Volume.Closed || s.doorless()):
		d = d.saying(marks.NeedsPath, "Bound, but the PV %s, and the volume may have been given to another claim since, so its path leads nowhere; delete the claim, and the volume is held.",
			s.whyInDoubt())
		return warn(HistoryDisputed)
	case s.claimIsStale():
		d = d.saying("", "Bound, but the PV %s, and the volume may have been wiped or given to another claim since; check its data before you trust it.", s.whyInDoubt())
		return warn(HistoryDisputed)
	case s.firstLookPending() && marks.StateOf(s.PV) == marks.StateBound:
		return wait(s)
	case s.needsReplacing():
		d = d.saying(marks.NeedsNewDisk, "Bound, but its disk has failed and cannot be reached (%s); mend that, or %s.", s.whyOutOfReach(), move)
		return warn(EventReason(marks.DiskFailed))
	case s.closed():
		d = s.describeClosed(d, "Bound, but it is not open:")
		return warn(EventReason(marks.Unreachable))
	case s.relinkLikely():
		d = s.describeLookalike(d)
		return warn(EventReason(marks.DiskMissing))
	case s.missing():
		d = d.saying(marks.NeedsNewDisk, "Bound, but its disk is missing (%s); put the disk back, or %s.", s.Volume.Problem, move)
		return warn(EventReason(marks.DiskMissing))
	case s.Volume.PathState == Nothing:
		d = d.saying(marks.NeedsPath, "Bound, but unreachable (%s); restore %s.", s.Volume.Problem, s.path())
		return warn(EventReason(marks.Unreachable))
	case s.doorless() && !s.failed():
		d = s.describeDoorless(d)
		return warn(EventReason(marks.Unreachable))
	case s.failed():
		d = d.saying(marks.NeedsNewDisk, "Bound, but its disk has failed (%s); %s. If you just delete the claim instead, %s.", s.evidence(), move, s.afterRelease())
		return warn(EventReason(marks.DiskFailed))
	case stuck:
		d = describeStuckLoop(d, loop)
		return warn(UnmapBlocked)
	case s.here() && s.Verdict.State == health.Degraded:
		d = d.saying("", "Bound%s; plan to replace the disk.", s.caveats())
		return warn(DiskDegraded)
	case s.retiresOnRelease():
		return d.saying("", "Bound%s; the wipe that follows its release retires it.", s.caveats())
	case s.cordoned():
		return d.saying("", "Bound%s; it is cordoned, and will not be offered again after its release.", s.caveats())
	default:
		return d.saying("", "Bound%s; nothing to do.", s.caveats())
	}
}

func (s *situation) describeUnbound(d Decision) Decision {
	switch d.Marks.Taints.Shown() {
	case marks.DiskMissing, marks.Unreachable:
		return s.describeLoss(d)
	case marks.DiskFailed:
		if !s.here() {
			return s.describeLoss(d)
		}
		next := "to wipe and retire it"
		if left, ok := s.retireIn(); ok {
			next = "it is wiped and retired at " + s.Now.Add(left).UTC().Format(time.RFC3339) + ", or to do that now"
		}
		return d.saying(marks.NeedsNewDisk, "Its disk has failed (%s); %s, %s.", s.evidence(), next, s.command(marks.ApproveRetire))
	case marks.InUse:
		if s.outranked() {
			return d.saying(marks.NeedsFreeing, "Held, as it overlaps %s; remove one of the two entries and delete its PV.", s.outrankedBy)
		}
		if s.awaitsOnlyApproval() {
			return s.describeOverlaid(d)
		}
		return d.saying(marks.NeedsFreeing, "Held, as %s.", s.obstacle())
	case marks.RetiredDisk:
		if s.Record.ToErase {
			return d.saying(marks.NeedsWipeApproval, "It stands for the whole of a disk whose volumes are retired; to erase all of that disk, %s. To leave it as it is, delete this PV.",
				s.command(marks.ApproveRetire))
		}
		return d.saying("", "Its disk is retired; pull it if kubectl diskwarden list says PullDisk, or take it back by annotating the Node %s=%s.", marks.AnnUnretire, s.Record.ID)
	case marks.HoldsData:
		return d.saying(marks.NeedsWipeApproval, "Held, as %s; to erase it, %s, or to offer it as it is, use %s.",
			s.whyHeld(), s.command(marks.ApproveWipe), marks.ApproveReuse)
	case marks.UnzeroedPool:
		return s.describeCheck(d)
	case marks.NoRoom:
		return describeNoRoom(d)
	case marks.Unprepared:
		return s.describeUnprepared(d)
	case marks.DiskDegraded:
		return s.describeWithheld(d)
	case marks.Cordoned:
		return d.saying("", "Cordoned; remove the annotation %s to offer it again.", marks.AnnCordon)
	}
	if claim := s.reservation(); claim != "" && s.Record.Usage.Clean() {
		return d.saying("", "Clean, and reserved for the claim %s%s%s; create that claim, or remove spec.claimRef to offer it to any.", claim, s.caveats(), s.copiesBelow())
	}
	switch s.Record.Usage.State() {
	case usage.Clean:
		if s.encrypted() {
			return d.saying("", "Encrypted with a new key and offered%s; nothing to do.", s.caveats())
		}
		if copies := s.copiesBelow(); copies != "" {
			return d.saying("", "Wiped and offered%s%s; nothing to do.", s.caveats(), copies)
		}
		if s.Record.Proven || s.Record.Identity.IsFilesystem() {
			return d.saying("", "Proven clean and offered%s; nothing to do.", s.caveats())
		}
		if s.Record.OnlySampled() {
			return d.saying("", "Offered as clean, since a sample of it is blank%s; nothing to do.", s.caveats())
		}
		fallthrough
	case usage.Residue:
		return d.saying("", "Wiped as its class asks, and offered%s; nothing to do.", s.caveats())
	default:
		if s.rescued() && s.failed() {
			return d.saying(marks.NeedsNewDisk, "Reserved with its data for the claim %s, though its disk has failed (%s); create that claim to save what still reads.", s.reservation(), s.evidence())
		}
		if claim := s.keptFor(); claim != "" {
			return d.saying("", "Reserved with its data for the claim %s, as an admin chose%s; create that claim to use it.", claim, s.caveats())
		}
		return d.saying("", "Offered with whatever it holds, as an admin chose%s; nothing to do.", s.caveats())
	}
}

// copiesBelow is a clause on what the last wipe could not reach.
func (s *situation) copiesBelow() string {
	if s.Record.Remains == "" {
		return ""
	}
	return ", though copies may remain below it (" + s.Record.Remains + ")"
}

func (s *situation) whyHeld() string {
	switch u := s.Record.Usage; {
	case u.Is(usage.PartlyWiped):
		return "a wipe was stopped part-way"
	case !u.HoldsData():
		return "it is not yet proven clean"
	case s.owner() != "":
		return "it was used by the claim " + s.owner() + " and has not been wiped since" + s.laterWriter()
	case s.inDoubt():
		return "it may hold data, and the PV " + s.whyInDoubt()
	case s.whyNotExistingData() != "":
		return "it holds data, and existingData is not applied because " + s.whyNotExistingData()
	case u.Found() != "":
		return "it holds data (found " + u.Found() + ")"
	default:
		return "it was used and has not been wiped since"
	}
}

// laterWriter is a clause to follow the tenant's name. Even on a PV that went back in
// time, the other claim may have come after the restore.
func (s *situation) laterWriter() string {
	if !s.Record.Tenant.Contested {
		return ""
	}
	return ", and another claim may have written to it"
}

func (s *situation) describeDisputedRelease(d Decision) Decision {
	whose := ""
	if name := s.owner(); name != "" {
		whose = " It holds the data of the claim " + name + s.laterWriter() + "."
	}
	return d.saying(marks.NeedsWipeApproval, "Not wiped: the PV %s, so its release does not start a wipe.%s To give the data back, use kubectl diskwarden rescue, or make spec.claimRef name that claim with no uid; to erase it, %s.",
		s.whyInDoubt(), whose, s.command(marks.ApproveWipe))
}

// describeLoss is for a PV that is not Bound and whose volume is not at its path.
func (s *situation) describeLoss(d Decision) Decision {
	problem := s.Volume.Problem
	unused := s.binding == marks.Unbound && s.Record.Usage.Clean() && !s.Record.Identity.Weak()
	held := s.pauseLost() || s.moving()
	unasked := !held && (s.Class.RemoveAbsent == config.Automatic || unused)
	switch {
	case s.needsReplacing() && !s.removable():
		return d.saying(marks.NeedsNewDisk, "Its disk has failed and cannot be reached (%s), so it cannot be wiped; mend that, or pull the disk.", s.whyOutOfReach())
	case s.closed():
		return s.describeClosed(d, "Held, as")
	case s.here():
		return d.saying(marks.NeedsPath, "Held, as %s.", s.Volume.Unwritable)
	case s.relinkLikely() && !s.approves(marks.ApproveRemoval):
		return s.describeLookalike(d)
	case s.Record.Identity.IsZero():
		return d.saying(marks.NeedsRemovalApproval, "Its disk was never seen (%s); restore %s, or if the disk is gone for good, %s.", problem, s.path(), s.command(marks.ApproveRemoval))
	case s.absent() && (unasked || s.approves(marks.ApproveRemoval)):
		return d.saying("", "Its disk is not on the node (%s); the PV is removed once it has been gone for %s.", problem, s.AbsenceGrace)
	case s.absent() || s.removable():
		return d.saying(marks.NeedsRemovalApproval, "Its volume is gone (%s); bring it back, or if it is gone for good, %s.", problem, s.command(marks.ApproveRemoval))
	case s.Volume.Presence == discovery.Present:
		return d.saying(marks.NeedsPath, "Its disk is on the node, but not at its path (%s); make %s lead to %s again.", problem, s.path(), s.Record.Identity)
	default:
		return d.saying(marks.NeedsPath, "Its volume cannot be reached (%s); the agent carries on once that is mended.", problem)
	}
}

func (s *situation) describeWipe(d Decision) Decision {
	why := map[marks.Cause]string{
		marks.CauseReleased:     "it was released with policy Delete",
		marks.CauseApproved:     "an admin approved it",
		marks.CauseRetire:       "an admin retired it",
		marks.CauseExistingData: "its class says existingData: Wipe",
		marks.CauseStripe:       "it was part of a stripe that was owed a wipe",
		marks.CauseCondemned:    "its disk is failing and unused",
	}[s.intent.Cause]
	switch w := s.wipeToShow(); {
	case w.OverlayStands:
		return d.saying(marks.NeedsFreeing, "Not wiped yet: %s; the agent keeps trying.", w.Error)
	case w.Error != "" && s.encrypted():
		return d.saying(marks.NeedsWipeRepair, "The wipe failed and is repeated (%s); mend the cause, or pull the disk, since destroying its key does not need it.", w.Error)
	case w.Error != "":
		return d.saying(marks.NeedsWipeRepair, "The wipe failed and is repeated (%s); mend the cause, or pull and destroy the disk and then %s.", w.Error, s.command(marks.ApproveRemoval))
	case s.burningIn():
		return s.describeBurnIn(d)
	case w.Queued != "" && !w.Running:
		return d.saying("", "It is to be wiped, as %s, and waits for %s.", why, w.Queued)
	default:
		return d.saying("", "It is being wiped, as %s; once that is verified it is %s.", why, s.afterWipe())
	}
}
