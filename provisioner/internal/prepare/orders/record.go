package orders

import (
	"errors"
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

// maxRaces bounds the tries of one write to the ledger, since no PV is published meanwhile.
const maxRaces = 5

// following writes one record under an intent, and gives the intent as it is afterwards. The record
// is read before the intent is judged, so that the write fails if it has changed since. It is then
// tried again: the work on the disk is done by now, and a later job could not prove it.
func (g *guard) following(intent layout.Intent, read func() ledger.Record, write func(ledger.Record) (ledger.Record, error)) (layout.Intent, error) {
	g.with.Publishing.Lock()
	defer g.with.Publishing.Unlock()
	for range maxRaces {
		record := read()
		if !g.holds(intent) {
			return intent, layout.ErrVoid
		}
		switch written, err := write(record); {
		case err == nil:
			return rules.Followed(intent, written, g.with.Ledger.MembersOf(g.layout.Layout), g.with.Ledger.VolumesOf(g.layout.Layout)), nil
		case !errors.Is(err, ledger.ErrChanged):
			return intent, err
		}
	}
	return intent, ledger.ErrChanged
}

func (g *guard) recordOf(id discovery.Identity) func() ledger.Record {
	return func() ledger.Record { return g.with.Ledger.Lookup(id) }
}

func (g *guard) Taking(intent layout.Intent) (_ layout.Intent, err error) {
	take := func(member ledger.Record) (ledger.Record, error) {
		return g.put(member, member.After(usage.UsedByHost))
	}
	for _, id := range g.layout.Members {
		if intent, err = g.following(intent, g.recordOf(id), take); err != nil {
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
	_, err = g.following(intent, g.recordOf(id), func(record ledger.Record) (ledger.Record, error) {
		made := record.Reshaped(v, intent, how, proof)
		// Like any clean volume it is sampled before it is offered, and read if that is too little.
		if g.proven && how == usage.Carved {
			made = made.After(usage.ReadInFull)
		}
		return g.put(record, made)
	})
	return err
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
	for i, volume := range g.with.Ledger.VolumesOf(g.layout.Layout) {
		if volume.Retired == nil {
			continue
		}
		read := func() ledger.Record { return g.with.Ledger.VolumesOf(g.layout.Layout)[i] }
		if intent, err = g.following(intent, read, g.unretire); err != nil {
			return intent, err
		}
	}
	return g.following(intent, g.recordOf(member.Member), func(record ledger.Record) (ledger.Record, error) { return g.free(intent, member, record) })
}

func (g *guard) free(intent layout.Intent, member prepare.Freed, record ledger.Record) (ledger.Record, error) {
	end := intent.Ending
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
func (g *guard) unretire(volume ledger.Record) (ledger.Record, error) {
	volume.Retired = nil
	return g.with.Ledger.Put(volume)
}
