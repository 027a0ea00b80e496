package reconcile

import (
	"cmp"
	"context"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/orders"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Layouts is the part of prepare.Manager that is used here. Only Erase waits for a disk.
type Layouts interface {
	orders.Layouts
	Erase(context.Context, prepare.Erasure) (usage.Evidence, error)
}

func (s *step) site() orders.Site {
	return orders.Site{View: s.view, Path: s.path, Foreseeing: s.foreseeing}
}

// observePreparation comes after the wipe was observed, so that the key is as a
// finished wipe has left it.
func (s *step) observePreparation() {
	switch o := &s.seen; {
	case o.PV == nil && s.place.Raw() && s.place.Refusal == nil:
		o.Raw = s.Orders.Raw(s.site())
	case !s.place.Prepared.IsZero():
		o.Prepared = s.Orders.Observe(s.site(), o.PV != nil)
	case o.Class != nil && o.Volume.PathState == decide.Here:
		o.Raw.Wanted = !o.Class.Prepare.IsZero() && !layout.NamesVolume(s.place.Name)
	}
}

// awaitLayout fails while work on a layout keeps the volume from getting its PV. What the
// pass has learned is stored all the same, since it may void that work.
func (s *step) awaitLayout(learned ledger.Record) error {
	refusal := s.Orders.Yield(s.place)
	if refusal == nil || !learned.Stored() {
		return refusal
	}
	learned.PV = s.seen.Record.PV
	_, err := s.Ledger.Put(learned)
	return cmp.Or(err, refusal)
}

// enqueueRaw wakes the disks that may have waited for another.
func (r *Reconciler) enqueueRaw() {
	v := r.View()
	for _, class := range v.Config.Classes {
		if class.Prepare.Stripe {
			for _, path := range v.RawPaths(class) {
				r.Enqueue(path)
			}
		}
	}
}
