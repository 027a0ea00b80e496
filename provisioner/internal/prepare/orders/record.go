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
func (g *guard) put(record, edited ledger.Record) (ledger.Record, error) {
	if record.PV != (ledger.Link{}) {
		return record, fmt.Errorf("the PV %s is on its disks", record.PV.Name)
	}
	return g.with.Ledger.Put(tenancy.Settle(edited, false))
}

// following changes one record under an intent, and gives the intent as it is afterwards.
func (g *guard) following(intent layout.Intent, change func() (ledger.Record, error)) (next layout.Intent, err error) {
	err = g.under(intent, func() error {
		written, err := change()
		if err != nil {
			return err
		}
		next = rules.Followed(intent, written, g.with.Ledger.MembersOf(g.layout.Layout), g.with.Ledger.VolumesOf(g.layout.Layout))
		return nil
	})
	return next, err
}

func (g *guard) Taking(intent layout.Intent) (_ layout.Intent, err error) {
	for _, id := range g.layout.Members {
		intent, err = g.following(intent, func() (ledger.Record, error) {
			member := g.with.Ledger.Lookup(id)
			return g.put(member, member.After(usage.UsedByHost))
		})
		if err != nil {
			break
		}
	}
	return intent, err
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
		_, err := g.put(record, made)
		return err
	})
}

// prove gives the zero Proof for no evidence.
func (g *guard) prove(blanked usage.Evidence, id discovery.Identity) (usage.Proof, error) {
	if blanked == nil {
		return usage.Proof{}, nil
	}
	return usage.Prove(blanked, id, false, g.with.Now())
}

func (g *guard) Freed(intent layout.Intent, member prepare.Freed) (_ layout.Intent, err error) {
	defer g.with.RetiredChanged()
	for _, volume := range g.with.Ledger.VolumesOf(g.layout.Layout) {
		if volume.Retired == nil {
			continue
		}
		if intent, err = g.following(intent, func() (ledger.Record, error) { return g.unretire(volume.ID) }); err != nil {
			return intent, err
		}
	}
	return g.following(intent, func() (ledger.Record, error) { return g.free(intent, member) })
}

func (g *guard) free(intent layout.Intent, member prepare.Freed) (ledger.Record, error) {
	end, record := intent.Ending, g.with.Ledger.Lookup(member.Member)
	how := usage.Abandoned
	switch {
	case end.Stage == layout.Planned && (member.Found == layout.Blank || member.Found == layout.Unsure):
		return record, nil // nothing was written, so its record stands, even if a build has taken it
	case end.Stage == layout.Planned && record.PV != ledger.Link{}:
		return record, nil // the layout gives way to that PV, whose passes keep the record
	case member.Found == layout.Blank && end.WipeOwed && record.Leftover.WipeOwed:
		return record, nil // an earlier try has erased the label, and noted that
	case member.Found == layout.Blank:
		how = usage.FoundBlank
	case member.Found == layout.Whole:
		how = usage.Blanked
	}
	proof, err := g.prove(member.Blanked, member.Member)
	if err != nil {
		return record, err
	}
	freed := record.Reshaped(layout.Volume{}, intent, how, proof)
	// Without our label, it may hold someone else's data, and inherits no wipe.
	freed.Leftover = ledger.Leftover{StripeOf: end.StripeOf, WipeOwed: end.WipeOwed && member.Found == layout.Whole, Noise: end.Noise && freed.Usage.Clean()}
	// What a key protected does not count, once that key is destroyed.
	servedInTheClear := end.Stage == layout.Built && !g.layout.Encrypt
	freed.HeldData = !g.layout.Pristine || servedInTheClear || freed.Usage.HoldsData()
	return g.put(record, freed)
}

// unretire is for a volume that no longer exists. A retired one would keep its disks
// from their next stripe.
func (g *guard) unretire(id ledger.ID) (ledger.Record, error) {
	return g.with.Ledger.Change(id, func(volume ledger.Record) (ledger.Record, error) {
		volume.Retired = nil
		return volume, nil
	})
}
