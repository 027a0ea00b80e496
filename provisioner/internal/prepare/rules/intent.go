package rules

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// factsOf gives what an intent keeps of records.
func factsOf(records ...ledger.Record) (facts []layout.Fact) {
	for _, r := range records {
		var fact layout.Fact
		if r.Stored() {
			fact = layout.Fact{
				Record: string(r.ID), Stamp: int64(r.Stamp), Usage: string(r.Usage.State()), PV: r.PV.Name,
				WipeOwed: r.Leftover.WipeOwed, Retired: r.Retired != nil, Cordoned: r.Cordoned,
			}
		}
		facts = append(facts, fact)
	}
	return facts
}

// basisOf picks what an intent rests on from the records of a layout's disks and volumes.
func basisOf(intent layout.Intent, members, volumes []ledger.Record) []ledger.Record {
	switch intent.Work {
	case layout.Build:
		return members
	case layout.Rekey:
		return volumes[intent.Volume-1 : intent.Volume]
	default:
		return slices.Concat(members, volumes)
	}
}

// Holds reports whether the records of a layout's disks and volumes are as an intent needs them.
func Holds(intent layout.Intent, members, volumes []ledger.Record) bool {
	// A build writes its volumes' records itself, as clean. Any other usage shows that
	// the layout has been in service, and that its file came from a backup.
	served := func(r ledger.Record) bool { return r.Stored() && !r.Usage.Clean() }
	if intent.Work == layout.Build && slices.ContainsFunc(volumes, served) {
		return false
	}
	return slices.Equal(intent.Facts, factsOf(basisOf(intent, members, volumes)...))
}

// Building is the intent that a layout on these disks is stored with. It is never made
// again: a build that has lost it is abandoned.
func (g Gathering) Building() layout.Intent {
	intent := layout.Intent{Work: layout.Build, Cause: layout.CauseClass, Contents: string(usage.Clean)}
	for _, d := range g.Disks {
		intent.Facts = append(intent.Facts, factsOf(d.Record)...)
		if d.Record.Usage.Is(usage.Residue) {
			intent.Contents = string(usage.Residue)
		}
	}
	return intent
}

// Followed is an intent that held, once its own work has written one record. What anyone else
// has written meanwhile still voids it.
func Followed(intent layout.Intent, written ledger.Record, members, volumes []ledger.Record) layout.Intent {
	intent.Facts = slices.Clone(intent.Facts)
	for i, record := range basisOf(intent, members, volumes) {
		if record.ID == written.ID {
			intent.Facts[i] = factsOf(written)[0]
		}
	}
	return intent
}

// mayBuild holds while the layout's file has the intent that it was planned with, and that still holds.
func (p Prepared) mayBuild() bool {
	intent := p.Status.Intent
	return intent != nil && intent.Work == layout.Build && Holds(*intent, p.Members, p.Records)
}

// Finishing is the intent for a volume that is Unfinished.
func (p Prepared) Finishing() layout.Intent {
	if !p.built() {
		return *p.Status.Intent
	}
	return layout.Intent{
		Work: layout.Rekey, Cause: layout.CauseKeyDestroyed, Volume: p.Number, Contents: string(usage.Clean), Facts: factsOf(p.Records[p.Number-1]),
	}
}

// TakingApart is the intent for a layout that is spent.
func (p Prepared) TakingApart(cause layout.Cause, left Leftover) layout.Intent {
	contents, l := usage.Used, p.Status
	if left.Empty {
		contents = usage.Clean
	}
	return layout.Intent{
		Work: layout.TakeApart, Cause: cause, Contents: string(contents), Facts: factsOf(slices.Concat(p.Members, p.Records)...),
		Ending: layout.Ending{
			Stage: l.Stage, Condition: l.Condition, Keys: l.Keys,
			Erase: left.Erase() && l.Stage != layout.Planned, WipeOwed: left.WipeOwed, Noise: left.Noise, StripeOf: left.StripeOf,
		},
	}
}
