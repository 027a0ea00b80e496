package rules

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Leftover is what a layout leaves on its disks.
type Leftover struct {
	// Empty says that none of its volumes holds data.
	Empty bool
	ledger.Leftover
}

// Erase reports whether the layout's keys and labels may be destroyed.
func (l Leftover) Erase() bool { return l.Empty || l.WipeOwed }

// Leftover says what the layout would leave if it were taken apart now.
func (p Prepared) Leftover() (left Leftover) {
	l := p.Status
	// The ledger cannot know what someone else has put on the disks or on their array, and
	// nothing has watched the volumes of a half-built layout.
	if l.Condition != layout.Foreign && l.Stage != layout.Building {
		left.Empty = l.Stage == layout.Planned || p.eachVolume(empty)
		left.WipeOwed = !left.Empty && p.eachVolume(emptyOrOwed)
	}
	unreadable := l.Encrypt || !p.built() || p.eachVolume(zeroed)
	left.Noise = left.Empty && l.PriorContents != layout.Residue && unreadable
	if l.Stripe && p.built() && l.Condition != layout.Whole {
		left.StripeOf = len(l.Members)
	}
	return left
}

func emptyOrOwed(r ledger.Record, key layout.Key) bool { return empty(r, key) || r.Leftover.WipeOwed }

func zeroed(r ledger.Record, _ layout.Key) bool { return r.Usage.Is(usage.Clean) }

// InheritsWipe holds for a disk of a broken stripe, until it has had the wipe that the stripe was owed.
func InheritsWipe(r ledger.Record) bool {
	return r.Leftover.WipeOwed && r.Prepared.IsZero() && r.Usage.HoldsData()
}
