package orders

import (
	"fmt"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file is the guard's part in the ledger: it records what the work has done.

// put draws any stamp that is due, so that no earlier intent holds for the new record.
func (g *guard) put(record, edited ledger.Record) error {
	if record.PV != (ledger.Link{}) {
		return fmt.Errorf("the PV %s is on its disks", record.PV.Name)
	}
	_, err := g.with.Ledger.Put(tenancy.Settle(edited, false))
	return err
}

// following runs a change of the ledger under an intent, and gives the intent as it is afterwards.
func (g *guard) following(intent layout.Intent, change func() error) (next layout.Intent, err error) {
	err = g.under(intent, func() error {
		if err := change(); err != nil {
			return err
		}
		next = rules.Followed(intent, g.with.Ledger.MembersOf(g.layout.Layout), g.with.Ledger.VolumesOf(g.layout.Layout))
		return nil
	})
	return next, err
}

func (g *guard) Taking(intent layout.Intent) (layout.Intent, error) {
	return g.following(intent, func() error {
		for _, member := range g.with.Ledger.MembersOf(g.layout.Layout) {
			if err := g.put(member, member.After(usage.UsedByHost)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (g *guard) Made(intent layout.Intent, v layout.Volume, id discovery.Identity, blanked usage.Evidence) error {
	proof, err := g.prove(blanked, id)
	if err != nil {
		return err
	}
	how := usage.Carved
	if g.layout.Encrypt {
		how = usage.Keyed
	} else if proof.Valid() {
		how = usage.Blanked
	}
	return g.under(intent, func() error {
		record := g.with.Ledger.Lookup(id)
		made := record.Reshaped(v, intent, how, proof)
		// Like any clean volume it is sampled before it is offered, and read if that is too little.
		if g.proven && how == usage.Carved {
			made = made.After(usage.ReadInFull)
		}
		return g.put(record, made)
	})
}

// prove gives the zero Proof for no evidence.
func (g *guard) prove(blanked usage.Evidence, id discovery.Identity) (usage.Proof, error) {
	if blanked == nil {
		return usage.Proof{}, nil
	}
	return usage.Prove(blanked, id, false, g.with.Now())
}

func (g *guard) Freed(intent layout.Intent, member prepare.Freed) (layout.Intent, error) {
	defer g.with.RetiredChanged()
	return g.following(intent, func() error {
		if err := g.unretireVolumes(); err != nil {
			return err
		}
		return g.free(intent, member)
	})
}

func (g *guard) free(intent layout.Intent, member prepare.Freed) error {
	end, record := intent.Ending, g.with.Ledger.Lookup(member.Member)
	how := usage.Abandoned
	switch {
	case end.Stage == layout.Planned && (member.Found == layout.Blank || member.Found == layout.Unsure):
		return nil // nothing was written, so its record stands, even if a build has taken it
	case end.Stage == layout.Planned && record.PV != ledger.Link{}:
		return nil // the layout gives way to that PV, whose passes keep the record
	case member.Found == layout.Blank && end.WipeOwed && record.Leftover.WipeOwed:
		return nil // an earlier try has erased the label, and noted that
	case member.Found == layout.Blank:
		how = usage.FoundBlank
	case member.Found == layout.Whole:
		how = usage.Blanked
	}
	proof, err := g.prove(member.Blanked, member.Member)
	if err != nil {
		return err
	}
	freed := record.Reshaped(layout.Volume{}, intent, how, proof)
	// Without our label, it may hold someone else's data, and inherits no wipe.
	freed.Leftover = ledger.Leftover{StripeOf: end.StripeOf, WipeOwed: end.WipeOwed && member.Found == layout.Whole, Noise: end.Noise && freed.Usage.Clean()}
	// What a key protected does not count, once that key is destroyed.
	servedInTheClear := end.Stage == layout.Built && !g.layout.Encrypt
	freed.HeldData = !g.layout.Pristine || servedInTheClear || freed.Usage.HoldsData()
	return g.put(record, freed)
}

// unretireVolumes is for volumes that no longer exist. A retired one would keep its disks
// from their next stripe.
func (g *guard) unretireVolumes() error {
	for _, volume := range g.with.Ledger.VolumesOf(g.layout.Layout) {
		if volume.Retired == nil {
			continue
		}
		volume.Retired = nil
		if _, err := g.with.Ledger.Put(volume); err != nil {
			return err
		}
	}
	return nil
}
