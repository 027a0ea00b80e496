package decide

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Clean means read. This file says when a volume's contents are checked and how
// deeply, and what follows from the result.

// classSamples holds where the class asks for no more than a sample of a new device.
func (s *situation) classSamples() bool { return s.Class.Samples(s.Volume.InstanceStore) }

// sampleDecides holds for a directory, whose listing is complete, and for a device that
// is new to the node in a class that samples.
func (s *situation) sampleDecides() bool {
	return s.Volume.Identity.IsFilesystem() || s.Record.Usage.NeverOffered() && s.Class != nil && s.classSamples()
}

// noteUnreadBytes takes the proof from a clean device that was written to or away, or that was
// only sampled where its class now asks for more.
func (s *situation) noteUnreadBytes() {
	r, now := &s.Record, s.Volume.Written
	if s.absent() && r.Usage.Clean() && !r.Identity.IsFilesystem() {
		r.Written.Left = true
	}
	if !s.here() || !r.Usage.Clean() || s.Class == nil {
		return
	}
	if r.Written == (discovery.Written{}) {
		r.Written = now
	}
	// An encrypted volume reads as noise. It is clean because its key is new.
	sampleTooLittle := r.OnlySampled() && !s.encrypted() && !s.classSamples()
	mayBeSwapped := r.Identity.Weak() && r.Written.Boot != now.Boot && !s.classSamples()
	if now.MovedSince(r.Written) || sampleTooLittle || mayBeSwapped {
		s.note(usage.Unwatched)
	}
}

// heldAnyway reports whether the volume would stay tainted whatever its contents.
func (s *situation) heldAnyway() bool {
	return len(slices.DeleteFunc(s.outwardTaints(), marks.Taints{marks.Unprepared}.Has)) > 0
}

// checkDepth says how the contents must be checked before the volume is offered. One
// that is clean is sampled before its last taint lifts, and after the agent was away.
func (s *situation) checkDepth() (depth cleaner.Depth, wanted bool) {
	switch u := s.Record.Usage; {
	case s.binding != marks.Unbound, s.intent != nil, s.heldAnyway(), s.heldUnprepared(), !s.here():
		return cleaner.Sample, false
	case u.Is(usage.Unconfirmed) && !s.sampleDecides():
		return cleaner.Whole, true
	case u.Is(usage.Unconfirmed):
		return cleaner.Sample, true
	case u.Clean():
		return cleaner.Sample, s.PV == nil || len(s.shown) > 0 || !s.Sampled
	default:
		return cleaner.Sample, false
	}
}

func (s *situation) noteContent() {
	depth, wanted := s.checkDepth()
	c := s.Content
	switch {
	case !wanted, !c.Done, s.Volume.Written.MovedSince(c.Written):
	case c.Depth == cleaner.Sample && !c.Fresh, depth == cleaner.Sample && !c.Fresh:
	case !c.Clean:
		s.noteFinding()
	case depth == cleaner.Sample:
		s.noteClean(usage.Sampled)
	case c.Depth == cleaner.Whole:
		s.noteClean(usage.ReadInFull)
	}
}

func (s *situation) noteFinding() {
	if s.checked = s.Content.Fresh; s.Content.Prepared {
		s.note(usage.Exposed) // it is a disk of that layout, under identifiers that nothing foretold
	}
	s.Record = s.Record.Finding(s.Content.Found)
}

func (s *situation) noteClean(how usage.Event) {
	r := &s.Record
	// Upstream leaves a top directory as its tenant did.
	s.noteRoot(s.adoption == "" || r.Erased)
	// An empty directory does not show whether the other provisioner's tenants have had it.
	r.HeldData = r.HeldData || s.adoption != "" && r.Identity.IsFilesystem()
	if s.checked = s.Content.Fresh; r.Usage.Is(usage.Unconfirmed) {
		s.note(how)
		r.Written = s.Content.Written
	}
}

// noteRoot records the top directory, for the next wipe to restore. Unless it is known to
// be the admin's, that leaves out extended attributes, which may be an earlier tenant's
// data, and an fscrypt policy, whose key may have left with that tenant.
func (s *situation) noteRoot(admins bool) {
	root := s.Content.Root
	if !admins {
		root.Xattrs = s.Record.Root.Xattrs
	}
	if admins || !root.Encrypted {
		s.Record.Root = root
	}
}

func (s *situation) noteAcceptedRoot() {
	if s.acceptedRootUnread() && s.Content.Done && s.Content.Fresh {
		s.noteRoot(false)
		s.checked = true
	}
}

// acceptedRootUnread holds for a directory that is offered as it was found. Its owner
// and mode are taken for the admin's until it has had a claim.
func (s *situation) acceptedRootUnread() bool {
	offeredAsFound := s.binding == marks.Unbound && s.onOffer() && s.Record.Usage.Is(usage.Accepted)
	neverClaimed := s.Record.Tenant.UID == "" && !s.Record.PV.Claimed
	return offeredAsFound && neverClaimed && s.Volume.Identity.IsFilesystem() && !s.Sampled
}

func (s *situation) checkDue() bool {
	_, wanted := s.checkDepth()
	return wanted && !s.checked
}

func (s *situation) needsCheck() bool { return s.checkDue() && !s.onOffer() }

// onOffer holds for a PV that is bindable, and whose volume may stay so.
func (s *situation) onOffer() bool {
	return s.PV != nil && len(s.shown) == 0 && s.Record.Usage.Bindable() && !s.onUnzeroedPool()
}

// needsRecheck asks for a sample of an offered volume. The sample looks for a tenant
// that neither the PV nor the ledger knows of: one that came and went while the agent
// was away, and that a restore of etcd then undid.
func (s *situation) needsRecheck() bool { return s.checkDue() || s.acceptedRootUnread() && !s.checked }

// nextDepth puts a sample before a full read, so that a labelled disk is held at once.
func (s *situation) nextDepth() cleaner.Depth {
	depth, _ := s.checkDepth()
	if c := s.Content; !c.Done && c.Depth == cleaner.Sample {
		return cleaner.Sample
	}
	return depth
}

// needsSample reports whether to check the contents before the PV is made. That is
// done only for a sample, which is quick. A volume that needs a full read, or cannot
// be read, is published tainted so that admins can see it. A disk that is to be
// prepared, and whose PV would not go by itself afterwards, is read with no PV.
func (s *situation) needsSample() bool {
	withoutPV := s.nextDepth() == cleaner.Sample || s.Raw.Wanted && !s.Record.Usage.NeverOffered()
	return s.needsCheck() && s.Content.Error == "" && withoutPV
}

func (s *situation) onUnzeroedPool() bool {
	return s.Content.UnzeroedPool && s.Class != nil && s.Class.UnzeroedPools != config.Offer && !s.Record.Usage.Is(usage.Accepted)
}

// checkRetryIn is how long until a check that failed is made again.
func (s *situation) checkRetryIn() time.Duration {
	if s.Content.UnzeroedPool && !s.onUnzeroedPool() {
		return 0
	}
	return s.Content.RetryAt.Sub(s.Now)
}

func inspect(s *situation) Decision {
	d := s.describeCheck(s.hold())
	d.Depth, d.Door, d.Checking = s.nextDepth(), s.doorWhenClean(), true
	d.ReadTime, d.Uncapped = s.estimate(), s.uncapped()
	switch c := s.Content; {
	case s.checkRetryIn() > 0:
		d.Again = s.checkRetryIn()
	case c.Running:
		if d.Marks.Progress = c.Progress; d.Depth == cleaner.Whole {
			d.Again = pollTick
		}
	case c.Queued != "" && d.Depth == cleaner.Whole:
		d.Queued, d.Again = true, pollTick
		return d.saying("", "It has to be read in full before it is offered, which takes %s, and waits for %s.", s.readTime(), c.Queued)
	default:
		d.Action, d.Again = Inspect, pollTick
	}
	return d
}

func (s *situation) describeCheck(d Decision) Decision {
	switch depth, _ := s.checkDepth(); {
	case s.onUnzeroedPool():
		return d.saying(marks.NeedsConfig, "Held, as its tenant could read what other volumes have left in its pool (%s); run lvchange -Zy on the pool, "+
			"or to accept that, give its class unzeroedPools: Offer.", s.Content.Error)
	case s.Content.Error != "":
		return d.saying(marks.NeedsWipeApproval, "Not proven clean, as its contents cannot be checked (%s); the check is repeated, or %s.", s.Content.Error, s.command(marks.ApproveWipe))
	case s.Record.BurnIn.Owed:
		return d.saying("", "It is to be burnt in, as its class says firstCheck: BurnIn; it is %s if it passes.", s.onceClean())
	case depth == cleaner.Whole:
		return d.saying("", "Its contents are being checked in full, which takes %s, as the node does not know all that was written to it; it is %s if they are clean.", s.readTime(), s.onceClean())
	default:
		return d.saying("", "Its contents are being checked; it is offered if they are clean.")
	}
}

func (s *situation) onceClean() string {
	switch {
	case s.Raw.Becomes != "":
		return "prepared, as " + s.Raw.Becomes + ","
	case s.Raw.Wanted:
		return "prepared"
	default:
		return "offered"
	}
}

// uncapped holds for a whole disk that is new to the node. The cap is there to protect
// tenants, and this disk has none.
func (s *situation) uncapped() bool {
	return s.Record.Usage.NeverOffered() && s.Volume.ReadTime.Own > 0
}

func (s *situation) estimate() time.Duration {
	if s.uncapped() {
		return s.Volume.ReadTime.Own
	}
	return s.Volume.ReadTime.Capped
}

// readTime words the estimate. The PV's progress has the time that is left at the real speed.
func (s *situation) readTime() string {
	return "about " + duration.HumanDuration(max(s.estimate(), time.Second))
}

// recheck leaves the PV on offer, so that a restart writes nothing.
func recheck(s *situation) Decision {
	return s.startCheck(offer(s), Recheck)
}

// startCheck asks for the action, unless it runs already or has just failed.
func (s *situation) startCheck(d Decision, action Action) Decision {
	d.Door, d.Checking = s.doorWhenClean(), true
	if left := s.checkRetryIn(); left > 0 {
		d.Again = left
	} else if !s.Content.Running {
		d.Action = action
	}
	return d
}
