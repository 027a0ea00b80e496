// Package rules answers the decision table's questions about layouts: which disks make
// one, when one is built or taken apart, and what it leaves behind. It reads no clock,
// disk or API server.
package rules

import (
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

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
	// Members has the records of its disks.
	Members []ledger.Record
	// PV names any PV on the layout's disks, and Rival one that is not the layout's.
	PV, Rival string
	// Successor says that a clean disk of the class waits for a stripe.
	Successor bool
	// ToErase says that an admin wants one of the layout's disks erased as a whole.
	ToErase bool
}

// Whole reports whether the volume has a layout, and all of its disks are on the node.
func (p Prepared) Whole() bool { return !p.IsZero() && p.Status.Condition == layout.Whole }

// Outdated reports whether the class now asks for another shape.
func (p Prepared) Outdated() bool { return !p.IsZero() && p.Wants != p.Status.Shape }

// LacksEncryption holds for a plain volume in a class that now says encrypt.
func (p Prepared) LacksEncryption() bool { return !p.IsZero() && p.Wants.Encrypt && !p.Status.Encrypt }

// HasSurvivors holds for a volume that is gone with one disk of its stripe, while others remain.
func (p Prepared) HasSurvivors() bool {
	return !p.IsZero() && p.Status.Condition == layout.Incomplete && p.Status.OnNode()
}

// LeftDead holds if a disk that could not take a new key is still on the node, or may be.
func (p Prepared) LeftDead() bool {
	return p.Key == layout.KeyDestroyed && p.mayBeWhole()
}

// Unreached says where old data may remain that no wipe of the volume reaches, or gives "".
func (p Prepared) Unreached() string {
	divided := p.Status.Stripe || p.Status.Partitions > 0
	if divided && p.Status.PriorContents == layout.Residue {
		return "its disks were not clean when they were prepared, and a few MiB of them belong to no volume"
	}
	return ""
}

// ToBeRebuilt holds for a layout that its class would now make otherwise, once
// nothing is lost by that.
func (p Prepared) ToBeRebuilt() bool {
	nothingLost := !p.built() || p.eachVolume(spare)
	return p.Outdated() && p.Whole() && nothingLost
}

// Spent reports whether the volume's pass is to take the layout apart. grace is how long a
// disk may be away.
func (p Prepared) Spent(now time.Time, grace time.Duration) bool { return p.WhySpent(now, grace) != "" }

// WhySpent is the cause for which the layout is Spent, or "".
func (p Prepared) WhySpent(now time.Time, grace time.Duration) layout.Cause {
	switch {
	case !p.leads():
		return ""
	case p.PV != "" && p.Status.Stage == layout.Planned:
		return layout.CauseRival
	case p.PV != "":
		return ""
	case p.givenUp(now, grace):
		return layout.CauseBroken
	case p.ToBeRebuilt():
		return layout.CauseOutdated
	case p.inTheWayOfErasure():
		return layout.CauseErasure
	case !p.built() && !p.mayBuild():
		return layout.CauseVoidBuild
	default:
		return ""
	}
}

// Unfinished reports whether the volume's pass is to build the layout, or give the volume a new key.
func (p Prepared) Unfinished() bool {
	switch {
	case !p.Whole() || p.ToBeRebuilt():
		return false
	case !p.built():
		return p.leads() && p.PV == "" && p.mayBuild()
	default:
		return p.dueAKey() && p.Rival == ""
	}
}

// Unsettled holds for the leading volume of a layout that is broken or unfinished, and for each
// volume of one that is outdated: whether that gets a PV depends on its neighbours.
func (p Prepared) Unsettled() bool {
	sound := p.Whole() && p.built()
	waits := p.Outdated() || p.leads() && !sound
	return waits && p.Status.OnNode()
}

// HeldUpByRival reports whether work on the layout waits for a PV that is not the layout's.
func (p Prepared) HeldUpByRival(now time.Time, grace time.Duration) bool {
	if p.Rival == "" || p.Spent(now, grace) {
		return false
	}
	p.PV, p.Rival = "", ""
	return p.Unfinished() || p.Spent(now, grace)
}

// leads holds for the first volume, whose passes build the whole layout and take it apart.
func (p Prepared) leads() bool { return p.Number == 1 }

func (p Prepared) built() bool { return p.Status.Stage == layout.Built }

func (p Prepared) mayBeWhole() bool {
	return p.Status.Condition == layout.Whole || p.Status.Condition == layout.Unsure
}

func (p Prepared) dueAKey() bool {
	own := p.Records[p.Number-1]
	return p.Key == layout.KeyDestroyed && own.Retired == nil && own.PV == ledger.Link{}
}

func (p Prepared) inTheWayOfErasure() bool { return p.ToErase && p.eachVolume(outOfService) }

// givenUp holds for a layout that can no longer be put together. A retired stripe stays
// until a disk comes to take the place of the one that was pulled, as an admin may be
// decommissioning its node.
func (p Prepared) givenUp(now time.Time, grace time.Duration) bool {
	switch l := p.Status; {
	case p.mayBeWhole() || !l.OnNode():
		return false
	case !p.eachVolume(inService):
		return l.Stripe && p.Successor
	case l.Condition == layout.Incomplete && !p.Leftover().Erase():
		return !now.Before(l.Since.Add(grace))
	default:
		return true
	}
}

// eachVolume reports whether something holds for every volume of the layout.
func (p Prepared) eachVolume(holds func(ledger.Record, layout.Key) bool) bool {
	for i, record := range p.Records {
		if !holds(record, p.Status.Keys[i]) {
			return false
		}
	}
	return true
}

func empty(r ledger.Record, key layout.Key) bool {
	return key == layout.KeyDestroyed || r.Stored() && r.Usage.Clean()
}

func spare(r ledger.Record, key layout.Key) bool {
	return empty(r, key) && r.Retired == nil && !r.Cordoned
}

func inService(r ledger.Record, _ layout.Key) bool { return r.Retired == nil }

// outOfService also holds for a closed volume that a lost ledger had as retired.
func outOfService(r ledger.Record, _ layout.Key) bool { return r.Retired != nil || !r.Stored() }
