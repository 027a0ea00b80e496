package decide

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the rows that turn clean disks into a layout, and that take a layout
// apart again. In between, its volumes are handled like any others.

// Raw is a disk whose class wants it prepared. It gets a PV only while it is not
// fit for that, so that it can be held, wiped or retired like any other.
type Raw struct {
	Wanted bool
	// Awaits is what keeps it from being prepared now. Settling says that this
	// passes by itself within seconds.
	Awaits   string
	Settling bool
	// Becomes says what would be built.
	Becomes string
}

// Prepared is a volume of a layout. Its Volume is zero for any other.
type Prepared struct {
	layout.Volume
	Status  layout.Status
	Key     layout.Key
	KeyFile string
	// Wants is the shape that its class now asks for.
	Wants layout.Shape
	// The rest is filled in for a volume that has no PV. Records has those of the
	// layout's volumes, in order, with a zero one where the ledger has none.
	Records []ledger.Record
	// PV names any PV on the layout's disks, and Rival one that is not the layout's.
	PV, Rival string
	// Successor says that a clean disk of the class waits for a stripe.
	Successor bool
	// ToErase says that an admin wants one of the layout's disks erased as a whole.
	ToErase bool
}

func (s *situation) prepared() bool { return !s.Prepared.IsZero() }

func (s *situation) outdated() bool {
	return s.prepared() && s.Prepared.Wants != s.Prepared.Status.Shape
}

// unprepared holds for a plain disk in a class that says prepare, and for an
// unencrypted volume in one that says encrypt. Data that an admin hands back to its
// claim is left as it is.
func (s *situation) unprepared() bool {
	less := s.Raw.Wanted || s.prepared() && s.Prepared.Wants.Encrypt && !s.Prepared.Status.Encrypt
	return less && s.Record.Usage.Bindable() && !s.Record.Usage.Is(usage.Accepted)
}

func (s *situation) readyToPrepare() bool {
	proven := s.Record.Usage.Clean() && !s.Record.BurnIn.Owed && s.Content.Error == ""
	return s.Raw.Wanted && proven && slices.Equal(s.outwardTaints(), marks.Taints{marks.Unprepared})
}

// readForPreparing holds for the PV that showed a new disk's first read, once that has found it clean.
func (s *situation) readForPreparing() bool {
	unwanted := s.binding == marks.Unbound && s.intent == nil && s.reservation() == ""
	return unwanted && s.Record.Usage.NeverOffered() && s.readyToPrepare()
}

func removeUnused(s *situation) Decision { return s.remove(s.warrant(NeverUsed), Event{}) }

// awaitsOtherDisks holds for a clean disk that cannot be prepared yet. It may wait for
// weeks, so it is not sampled or searched for meanwhile.
func (s *situation) awaitsOtherDisks() bool {
	return s.readyToPrepare() && s.stored.Stored() && s.Raw.Awaits != "" && !s.Raw.Settling
}

// noteForgottenKey is for an encrypted volume that the ledger has no record of. The
// agent notes each one that it makes, so this one may have had a tenant.
func (s *situation) noteForgottenKey() {
	if s.encrypted() && s.PV == nil && s.Record.Usage.NeverOffered() {
		s.note(usage.WasClaimed)
	}
}

// unreached says where old data may remain that no wipe of a prepared volume reaches, or gives "".
func (s *situation) unreached() string {
	if l := s.Prepared.Status; l.PriorContents == layout.Residue && (l.Stripe || l.Partitions > 0) {
		return "its disks were not clean when they were prepared, and a few MiB of them belong to no volume"
	}
	return ""
}

func prepare(s *situation) Decision {
	d := idle(s).because(BeingPrepared)
	d.Action, d.Pausable, d.Ready, d.Checking = Prepare, true, true, true
	if s.Raw.Awaits != "" {
		d = d.because(NotPreparedYet)
		d.Action, d.Pausable, d.Checking = Keep, false, s.Raw.Settling
	}
	if s.Raw.Settling {
		d.Again = time.Second
	}
	return d
}

// eachVolume reports whether something holds for every volume of the layout.
func (s *situation) eachVolume(holds func(ledger.Record, layout.Key) bool) bool {
	for i, record := range s.Prepared.Records {
		if !holds(record, s.Prepared.Status.Keys[i]) {
			return false
		}
	}
	return true
}

func empty(r ledger.Record, key layout.Key) bool {
	return key == layout.KeyDestroyed || r.Stored() && r.Usage.Clean()
}

func inService(r ledger.Record, _ layout.Key) bool { return r.Retired == nil }

// outOfService also holds for a closed volume that a lost ledger had as retired.
func outOfService(r ledger.Record, _ layout.Key) bool { return r.Retired != nil || !r.Stored() }

// Leftover is what a layout leaves on its disks.
type Leftover struct {
	// Empty says that none of its volumes holds data.
	Empty bool
	ledger.Leftover
}

// Erase reports whether the layout's keys and labels may be destroyed.
func (l Leftover) Erase() bool { return l.Empty || l.WipeOwed }

func (s *situation) leftover() Leftover {
	l := s.Prepared.Status
	var leftover Leftover
	// The ledger cannot know what someone else has put on the disks or on their array, and
	// nothing has watched the volumes of a half-built layout.
	if l.Condition != layout.Foreign && l.Stage != layout.Building {
		leftover.Empty = l.Stage == layout.Planned || s.eachVolume(empty)
		leftover.WipeOwed = !leftover.Empty && s.eachVolume(func(r ledger.Record, key layout.Key) bool { return empty(r, key) || r.Leftover.WipeOwed })
	}
	zeroed := func(r ledger.Record, _ layout.Key) bool { return r.Usage.Is(usage.Clean) }
	leftover.Noise = leftover.Empty && l.PriorContents != layout.Residue && (l.Encrypt || l.Stage != layout.Built || s.eachVolume(zeroed))
	if l.Stripe && l.Stage == layout.Built && l.Condition != layout.Whole {
		leftover.StripeOf = len(l.Members)
	}
	return leftover
}

// toBeRebuilt holds for a layout that its class would now make otherwise, once
// nothing is lost by that.
func (s *situation) toBeRebuilt() bool {
	l := s.Prepared.Status
	free := func(r ledger.Record, key layout.Key) bool { return empty(r, key) && r.Retired == nil && !r.Cordoned }
	return s.outdated() && l.Condition == layout.Whole && (l.Stage != layout.Built || s.eachVolume(free))
}

// brokenIn is how long until a layout that can no longer be put together is given up.
// A retired stripe stays until a disk comes to take the place of the one that was
// pulled, as an admin may be decommissioning its node.
func (s *situation) brokenIn() (left time.Duration, broken bool) {
	switch l := s.Prepared.Status; {
	case l.Condition == layout.Whole || l.Condition == layout.Unsure || !l.OnNode():
		return 0, false
	case !s.eachVolume(inService):
		return 0, l.Stripe && s.Prepared.Successor
	case l.Condition == layout.Incomplete && !s.leftover().Erase():
		return l.Since.Add(s.AbsenceGrace).Sub(s.Now), true
	default:
		return 0, true
	}
}

// leadsLayout holds for the first volume, whose passes build the whole layout and take it apart.
func (s *situation) leadsLayout() bool { return s.prepared() && s.Prepared.Number == 1 }

func (s *situation) layoutSpent() bool {
	if !s.leadsLayout() {
		return false
	}
	if s.Prepared.PV != "" {
		return s.Prepared.Status.Stage == layout.Planned
	}
	left, broken := s.brokenIn()
	toErase := s.Prepared.ToErase && s.eachVolume(outOfService)
	return broken && left <= 0 || s.toBeRebuilt() || toErase
}

func (s *situation) layoutUnfinished() bool {
	p := s.Prepared
	switch {
	case !s.prepared() || p.Status.Condition != layout.Whole || s.toBeRebuilt():
		return false
	case p.Status.Stage != layout.Built:
		return s.leadsLayout() && p.PV == ""
	default:
		own := p.Records[p.Number-1]
		return p.Key == layout.KeyDestroyed && own.Retired == nil && own.PV == ledger.Link{} && p.Rival == ""
	}
}

// onLayout has the guards of a wipe: a ledger that takes the result, a search for
// other people's PVs, and the pause.
func onLayout(action Action) func(*situation) Decision {
	return func(s *situation) Decision {
		d := idle(s)
		switch {
		case s.LedgerFault != "":
			return awaitLedger(s)
		case s.Prepared.Status.Busy:
		case s.unsearched():
			return search(s)
		default:
			d.Action, d.Pausable, d.Leftover = action, true, s.leftover()
		}
		d.Again = pollTick
		return d
	}
}

func awaitResume(s *situation) Decision {
	d := idle(s).because(PreparingPaused)
	if d.Marks.Paused = s.Pause.Why; !s.Pause.Watched {
		d.Again = pollTick
	}
	return d
}

func awaitRebuild(s *situation) Decision {
	return idle(s).because(NoPVUntilRebuilt)
}

// watchLayout makes the leading volume poll a layout that is broken, unfinished or
// outdated, and each volume poll a PV that is in the way. No event tells when these change.
func (s *situation) watchLayout(d *Decision) {
	if l := s.Prepared.Status; s.leadsLayout() && l.OnNode() && (l.Condition != layout.Whole || l.Stage != layout.Built || s.outdated()) {
		d.within(pollTick)
	}
	if s.Prepared.Rival != "" {
		d.within(ForeignTick)
		alone := *s
		if alone.Prepared.PV, alone.Prepared.Rival = "", ""; !s.layoutSpent() && (alone.layoutUnfinished() || alone.layoutSpent()) {
			d.Rival = s.Prepared.Rival
		}
	}
}

// leftoverToWipe holds for a disk of a broken stripe, until it has had the wipe
// that the stripe was owed.
func (s *situation) leftoverToWipe() bool {
	owed := s.Record.Leftover.WipeOwed && s.Record.Prepared.IsZero() && s.Record.Usage.HoldsData()
	held := s.obstacle() != "" || s.cordoned() || s.inDoubt()
	return owed && !held && s.binding == marks.Unbound && s.intent == nil
}

// hasSurvivors holds for a volume that is gone with one disk of its stripe, while others remain.
func (s *situation) hasSurvivors() bool {
	return s.prepared() && s.Prepared.Status.Condition == layout.Incomplete && s.Prepared.Status.OnNode()
}

func (s *situation) closed() bool {
	return s.prepared() && s.Prepared.Status.Condition == layout.Whole && (s.Volume.PathState == Nothing || s.keyMissing())
}
