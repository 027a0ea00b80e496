package reconcile

import (
	"context"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// attemptLife is how long after its own request the agent takes a missing PV
// for the result of that request. It is too short for a tenant to come and
// for an admin to delete the PV by force, all unseen by the watch.
const attemptLife = 30 * time.Second

// attempt is a request to create or to end a PV whose outcome is not known.
type attempt struct {
	at time.Time
	// record is the ledger's at the time. Only an ending has a warrant.
	record  ledger.Record
	warrant decide.Warrant
}

// settleVanished deals with records whose PV is not in the cache. Only a live
// read tells a PV that is gone from one that the watch has not brought yet.
func (r *Reconciler) settleVanished(ctx context.Context, path Path) error {
	for _, record := range r.Ledger.LinkedTo(string(path)) {
		link := record.PV
		isLinked := func(pv pvcache.Known) bool {
			switch {
			case pv.PV == nil:
				return false
			case link.UID == "": // it was being created
				return marks.PathOf(pv.PV) == path && pv.Identity.Matches(record.Identity)
			default:
				return pv.PV.UID == link.UID
			}
		}
		if pv, _ := r.PVs.Get(link.Name); isLinked(pv) {
			continue
		}
		named, pv, err := r.read(ctx, link.Name)
		if err != nil {
			return err
		}
		// One that was made under an earlier name of the Node may still have a claim.
		if isLinked(pv) || named != nil && named.UID == link.UID {
			continue
		}
		settled := record.Vanished()
		if tried := r.attempts.get(path); r.Now().Sub(tried.at) < attemptLife && tried.record.Equal(record) {
			if link.Stage == ledger.Creating {
				continue // it is created again
			}
			settled = tried.warrant.Ended(record)
			r.spareSearch(path, record.Identity, tried.warrant.RemovalReason())
		}
		if _, err := r.Ledger.Put(settled); err != nil {
			return err
		}
		r.attempts.forget(path)
		r.enqueueOverlapping(record.Identity)
		r.RetiredChanged()
	}
	return nil
}
