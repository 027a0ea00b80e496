package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Clean means read. This file says when a volume's contents are checked and how deeply.

// contentCheck is the check that a volume's contents need, or have had.
type contentCheck struct {
	pv      *pvFacts
	record  *ledger.Record
	volume  *Volume
	content *Content
	class   *config.Class
	// offerable says that only its contents could keep the volume from being offered.
	offerable bool
	// sampled is Observation.Sampled, and checked says that a fresh result is in the record.
	sampled, checked bool
}

func checkOf(s *situation) contentCheck {
	unused := s.unbound() && s.intent == nil && s.here()
	held := heldAnyway(s) || heldUnprepared(s)
	return contentCheck{
		pv: &s.pvFacts, record: &s.Record, volume: &s.Volume, content: &s.Content, class: s.Class,
		offerable: unused && !held, sampled: s.Sampled, checked: s.checked,
	}
}

// sampleDecides holds for a directory, whose listing is complete, and for a device that
// is new to the node in a class that samples.
func (c contentCheck) sampleDecides() bool {
	if c.volume.Identity.IsFilesystem() {
		return true
	}
	return c.record.Usage.NeverOffered() && c.class != nil && c.class.Samples(c.volume.InstanceStore)
}

// depth says how the contents must be checked before the volume is offered. One
// that is clean is sampled before its last taint lifts, and after the agent was away.
func (c contentCheck) depth() (depth cleaner.Depth, wanted bool) {
	u := c.record.Usage
	switch {
	case !c.offerable:
		return cleaner.Sample, false
	case u.Is(usage.Unconfirmed) && !c.sampleDecides():
		return cleaner.Whole, true
	case u.Is(usage.Unconfirmed):
		return cleaner.Sample, true
	case u.Clean():
		return cleaner.Sample, c.pv.pv == nil || c.pv.showsTaint() || !c.sampled
	default:
		return cleaner.Sample, false
	}
}

// nextDepth puts a sample before a full read, so that a labelled disk is held at once.
func (c contentCheck) nextDepth() cleaner.Depth {
	if !c.content.Done && c.content.Depth == cleaner.Sample {
		return cleaner.Sample
	}
	depth, _ := c.depth()
	return depth
}

func (c contentCheck) due() bool {
	_, wanted := c.depth()
	return wanted && !c.checked
}

// holdsUpOffer holds for a check that has to pass before the PV becomes bindable.
func (c contentCheck) holdsUpOffer() bool { return c.due() && !c.onOffer() }

// onOffer holds for a PV that is bindable, and whose volume may stay so.
func (c contentCheck) onOffer() bool {
	untainted := c.pv.pv != nil && !c.pv.showsTaint()
	return untainted && c.record.Usage.Bindable() && !heldForPool(c.content, c.class, c.record.Usage)
}

// acceptedRootUnread holds for a directory that is offered as it was found. Its owner
// and mode are taken for the admin's until it has had a claim.
func (c contentCheck) acceptedRootUnread() bool {
	offeredAsFound := c.pv.unbound() && c.onOffer() && c.record.Usage.Is(usage.Accepted)
	neverClaimed := c.record.Tenant.UID == "" && !c.record.PV.Claimed
	unreadDirectory := c.volume.Identity.IsFilesystem() && !c.sampled
	return offeredAsFound && neverClaimed && unreadDirectory
}

// heldForPool holds for a thin volume whose tenant could read what others have left in its pool.
func heldForPool(c *Content, class *config.Class, u usage.Usage) bool {
	classMinds := class != nil && class.UnzeroedPools != config.Offer
	return c.UnzeroedPool && classMinds && !u.Is(usage.Accepted)
}

func onUnzeroedPool(s *situation) bool { return heldForPool(&s.Content, s.Class, s.Record.Usage) }

func needsCheck(s *situation) bool { return checkOf(s).holdsUpOffer() }

// needsRecheck asks for a sample of an offered volume. The sample looks for a tenant
// that neither the PV nor the ledger knows of: one that came and went while the agent
// was away, and that a restore of etcd then undid.
func needsRecheck(s *situation) bool {
	check := checkOf(s)
	rootDue := check.acceptedRootUnread() && !s.checked
	return check.due() || rootDue
}

// needsSample reports whether to check the contents before the PV is made. That is
// done only for a sample, which is quick. A volume that needs a full read, or cannot
// be read, is published tainted so that admins can see it. A disk that is to be
// prepared, and whose PV would not go by itself afterwards, is read with no PV.
func needsSample(s *situation) bool {
	check := checkOf(s)
	if !check.holdsUpOffer() || s.Content.Error != "" {
		return false
	}
	pvWouldStay := s.Raw.Wanted && !s.Record.Usage.NeverOffered()
	return check.nextDepth() == cleaner.Sample || pvWouldStay
}

// checkRetryIn is how long until a check that failed is made again.
func checkRetryIn(s *situation) time.Duration {
	if s.Content.UnzeroedPool && !onUnzeroedPool(s) {
		return 0
	}
	return s.Content.RetryAt.Sub(s.Now)
}

// isUncapped holds for a whole disk that is new to the node. The cap is there to protect
// tenants, and this disk has none.
func isUncapped(s *situation) bool { return s.Record.Usage.NeverOffered() && s.Volume.ReadTime.Own > 0 }

func readEstimate(s *situation) time.Duration {
	if isUncapped(s) {
		return s.Volume.ReadTime.Own
	}
	return s.Volume.ReadTime.Capped
}

func inspect(s *situation) Decision {
	d := hold(s).with(checkReason(s))
	d.Depth, d.Door, d.Checking = checkOf(s).nextDepth(), doorsOf(s).whenClean(), true
	d.ReadTime, d.Uncapped = readEstimate(s), isUncapped(s)
	retryIn := checkRetryIn(s)
	switch {
	case retryIn > 0:
		d.Again = retryIn
	case s.Content.Running:
		d.Marks.Progress = s.Content.Progress
		if d.Depth == cleaner.Whole {
			d.Again = pollTick
		}
	case s.Content.Queued != "" && d.Depth == cleaner.Whole:
		d.Queued, d.Again, d.Reason = true, slowTick, Reason{Code: CheckQueued, Takes: d.ReadTime}
	default:
		d.Action, d.Again = Inspect, pollTick
	}
	return d
}

// recheck leaves the PV on offer, so that a restart writes nothing.
func recheck(s *situation) Decision { return startCheck(s, offer(s), Recheck) }

// startCheck asks for the action, unless it runs already or has just failed.
func startCheck(s *situation, d Decision, action Action) Decision {
	d.Door, d.Checking = doorsOf(s).whenClean(), true
	retryIn := checkRetryIn(s)
	if retryIn > 0 {
		d.Again = retryIn
	} else if !s.Content.Running {
		d.Action = action
	}
	return d
}
