package decide

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the rows of a copy. The source is read only for its own claim, and the spare
// is written only if it was clean, once both the ledger and its PV say that it no longer is.

// copyTick is how often each end of a copy reads the other's PV, which it does not watch.
const copyTick = time.Second

// Copy is what is known of the order on the PV. Only a live read fills in its first part.
type Copy struct {
	// Agreed says that the other PV has the same order. Peer is that agent's report.
	Agreed bool
	Peer   marks.CopyReport
	// SameNode says that this agent has both ends. Otherwise Fingerprint is that of its key.
	SameNode    bool
	Fingerprint string
	// ClaimEnding says that the source's claim is deleted, so that no pod can start on it.
	ClaimEnding bool

	Job schedule.CopyJob
}

// CopyStanding is how this end of a copy stands. One that waits has an Obstacle, unless its part is done.
type CopyStanding struct {
	State    marks.CopyState
	Obstacle Obstacle
}

func copyWaits(why Obstacle) CopyStanding { return CopyStanding{marks.CopyWaiting, why} }
func copyFails(why Obstacle) CopyStanding { return CopyStanding{marks.CopyFailed, why} }

var copyMayRun = CopyStanding{State: marks.CopyRunning}

func (p *pvFacts) isSource() bool { return p.copyOrder != nil && p.copyOrder.Source.UID == p.pv.UID }
func (p *pvFacts) isSpare() bool  { return p.copyOrder != nil && !p.isSource() }

func sourceStanding(s *situation) CopyStanding {
	order, c := s.copyOrder, &s.Copy
	final := order.Pass == marks.FinalPass
	switch {
	case !s.bound() || s.claim() != order.ClaimUID || s.claimName() != order.Claim:
		return copyFails(ClaimChanged)
	case s.inDoubt():
		return copyFails(PVInDoubt)
	case s.Class == nil:
		return copyFails(NoClass)
	case s.outranked():
		return copyFails(VolumeIsAnothers)
	case doorsOf(s).lacking():
		return copyFails(DoorGone)
	case s.Pause.Set():
		return CopyStanding{marks.CopyPaused, CopyPaused}
	case s.Volume.PathState == NotYetSeen:
		return copyWaits(Unscanned)
	case !s.here():
		return copyWaits(NotAtPath)
	case !c.Agreed:
		return copyWaits(PeerLacksOrder)
	case c.Peer.State == marks.CopyDone, c.Peer.State == marks.CopyFailed:
		return copyWaits("")
	case final && !c.ClaimEnding:
		return copyWaits(ClaimNotDeleted)
	case final && len(s.Volume.Holders) > 0:
		return copyWaits(UsedByHolder)
	case !c.SameNode && c.Peer.Address == "":
		return copyWaits(PeerNotReady)
	default:
		return copyMayRun
	}
}

func spareStanding(s *situation) CopyStanding {
	order, in := s.copyOrder, s.Record.Incoming
	switch {
	case !s.unbound():
		return copyFails(ClaimChanged)
	case firstLookPending(s):
		return copyWaits(Unscanned)
	case !takenAsSpare(s), !fitForCopy(s):
		return copyFails(SpareUnfit)
	case in.Failure != "":
		return copyFails(CopyBroke)
	case s.LedgerFault != "":
		return copyWaits(LedgerFails)
	case in.Done == order.Pass:
		return CopyStanding{State: marks.CopyDone}
	case in.Done == marks.FinalPass:
		return copyFails(SpareUnfit)
	case s.Pause.Set():
		return CopyStanding{marks.CopyPaused, CopyPaused}
	case !s.Copy.Agreed:
		return copyWaits(PeerLacksOrder)
	case !s.Copy.SameNode && s.Copy.Peer.Fingerprint == "":
		return copyWaits(PeerNotReady)
	case s.hasApproval(), !s.shown.Has(marks.Copying), !s.stored.Incoming.Follows(*order):
		return copyWaits(SpareBeingTaken)
	default:
		return copyMayRun
	}
}

func takenAsSpare(s *situation) bool {
	return s.isSpare() && s.keepsRecord() && s.Record.Incoming.Follows(*s.copyOrder)
}

// fitForCopy holds for an unclaimed volume against which nothing speaks but its contents.
func fitForCopy(s *situation) bool {
	otherTaint := slices.ContainsFunc(s.outwardTaints(), func(t marks.Taint) bool { return t != marks.Copying })
	spokenFor := s.reservation() != "" || s.intent != nil || s.Wipe.Running || s.deleted()
	return s.unbound() && s.here() && s.Class != nil && !otherTaint && !spokenFor
}

// noteCopy ends a copy whose order has gone, and takes a clean volume for a new one.
func noteCopy(s *situation) {
	r := &s.Record
	if !takenAsSpare(s) || s.intent != nil || r.Usage.Is(usage.Unconfirmed, usage.Accepted) {
		r.Incoming = ledger.Incoming{}
	}
	proven := r.Usage.Clean() && !r.BurnIn.Owed && !onUnzeroedPool(s)
	if r.Incoming.ID == "" && s.isSpare() && proven && fitForCopy(s) {
		order := s.copyOrder
		r.Incoming = ledger.Incoming{ID: order.ID, Claim: order.Claim, ClaimUID: order.ClaimUID, Zeros: r.Proven && !s.encrypted()}
	}
}

func sendDue(s *situation) bool     { return s.isSource() && sourceStanding(s) == copyMayRun }
func receiveDue(s *situation) bool  { return s.isSpare() && spareStanding(s) == copyMayRun }
func copyRunning(s *situation) bool { return s.Copy.Job.Running }

func send(s *situation) Decision { return runCopy(s, report(s), Send) }

// receive writes nothing until the PV repeats the stamp of a record that counts the spare
// as used. The warm pass of a device writes nothing at all, so it leaves the spare clean.
func receive(s *situation) Decision {
	writes := s.copyOrder.Pass == marks.FinalPass || s.Record.Identity.IsFilesystem()
	if writes {
		s.note(usage.CopyBegun)
	}
	d := taint(s)
	if !tenancy.Current(s.Record, sightingOf(s)) {
		d.Pausable = true
		return d
	}
	d.Marks.Progress = s.Copy.Job.Progress
	return runCopy(s, d, Receive)
}

func runCopy(s *situation, d Decision, action Action) Decision {
	d.Pausable, d.Door = true, s.door()
	if s.Copy.Job.Running || !s.Now.Before(s.Copy.Job.RetryAt) {
		d.Action = action
	}
	return d
}

// awaitCopyEnd keeps every later row from a volume that a copy may still read or write.
func awaitCopyEnd(s *situation) Decision { return hold(s).because(CopyEnding) }

// showCopy answers the order, whichever row has decided.
func showCopy(s *situation, d *Decision) {
	if s.copyOrder == nil {
		return
	}
	standing := spareStanding
	if s.isSource() {
		standing = sourceStanding
	}
	d.Copy = standing(s)
	job := s.Copy.Job
	switch {
	case d.Copy != copyMayRun:
	case job.Error != "":
		d.Copy = copyWaits(CopyRetries)
	case !job.Running:
		d.Copy = copyWaits(CopyStarts)
	}
	report := marks.CopyReport{ID: s.copyOrder.ID, Pass: s.copyOrder.Pass, State: d.Copy.State, Fingerprint: s.Copy.Fingerprint}
	if d.Action == Receive {
		report.Address = job.Address
	}
	ended := report.State == marks.CopyDone || report.State == marks.CopyFailed
	if ended {
		report.Outcome = d.Record.Incoming.Outcome
	}
	d.Marks.CopyReport = &report
	if !ended && d.Copy != copyWaits("") {
		d.within(copyTick)
	}
}
