package reconcile

import (
	"context"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// lookalike finds a volume that cannot be found, and that this one may be.
func (s *step) lookalike() (found decide.Lookalike) {
	o := &s.seen
	isNew := o.PV == nil && o.Record.NewestPV == 0 || o.Record.Usage.NeverOffered()
	// A known volume may be back after a time under other identifiers, as when
	// firmware is rolled back. One that is clean has not been away.
	if isNew || o.PV == nil && !o.Record.Usage.Clean() {
		found = s.lostPVLike(s.identity)
	}
	if !isNew || found.PV != "" {
		return found
	}
	for _, record := range s.Ledger.Lookalikes(s.identity) {
		switch {
		case !s.view.Lost(record.Identity):
		case record.Retired != nil:
			return decide.Lookalike{Identity: record.Identity, Retired: record.ID}
		case !record.Usage.NeverOffered():
			found.Identity = record.Identity
		}
	}
	return found
}

// lostPVLike finds a PV whose volume cannot be found, and may be the one with that identity.
func (s *step) lostPVLike(id discovery.Identity) decide.Lookalike {
	for _, other := range s.PVs.Lookalikes(id) {
		if s.view.Lost(other.Identity) {
			return decide.Lookalike{Identity: other.Identity, PV: other.PV.Name}
		}
	}
	return decide.Lookalike{}
}

// relinkTarget is the volume at the PV's path. A selector's link may have gone
// with the old identifiers, and then it is the one disk that may be the PV's.
func (s *step) relinkTarget() decide.RelinkTarget {
	var id discovery.Identity
	switch sight := s.seen.Volume.PathState; {
	case sight == decide.Other:
		id = s.place.Volume.Identity
	case sight == decide.Nothing && s.seen.Volume.Presence == discovery.Doubtful && discovery.IsSelectorLink(string(s.path)):
		if found := s.view.Hardware.Lookalikes(s.identity); len(found) == 1 {
			id = found[0]
		}
	}
	if id.IsZero() {
		return decide.RelinkTarget{}
	}
	target := decide.RelinkTarget{Record: s.Ledger.Lookup(id)}
	if !id.MayOverlap(s.identity) {
		target.Resembles = s.lostPVLike(id).PV
	}
	for _, other := range s.PVs.Overlapping(id) {
		if other.PV.Name != s.seen.PV.Name {
			target.PV = other.PV.Name
		}
	}
	if foreign := s.Foreign.At(s.view, s.path, id); len(foreign) > 0 {
		target.PV = foreign[0]
	}
	return target
}

// relink follows the write of the new identity's record. The old record lets go
// of the PV last, so that after a crash the approval can be carried out again.
func (s *step) relink(ctx context.Context, d decide.Decision) error {
	if !s.View().Places[s.path].Same(s.place) {
		return ledger.ErrChanged
	}
	s.identity = d.Record.Identity
	if err := s.mark(ctx, d); err != nil {
		return err
	}
	s.Rescan() // a selector's link follows the PV
	if old := s.seen.Record; old.Stored() {
		old = old.Vanished()
		// These identifiers may come back over a later claim's data.
		old.Tenant, old.Owner = ledger.Tenant{}, ""
		_, err := s.Ledger.Put(old)
		return err
	}
	return nil
}
