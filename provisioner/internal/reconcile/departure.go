package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// settleDeparture writes a volume's DiskRecord into the ledger ahead of the end
// of its PV, and takes it back if the volume stays after all. Deliver sends it
// only once the PV is gone.
func (s *step) settleDeparture(d decide.Decision) error {
	pv := s.seen.PV
	if pv == nil {
		return nil
	}
	if s.postedTooGood(d) {
		if err := s.Ledger.Unpost(pv.UID); err != nil {
			return err
		}
	}
	switch ending := d.Action == decide.Remove || d.Action == decide.LetGo; {
	case d.Departure != decide.Departure{}:
	case ending || pv.DeletionTimestamp == nil && s.seen.Volume.PathState != decide.NotYetSeen:
		return s.Ledger.Unpost(pv.UID)
	default:
		return nil // too early to tell, as just after a restart
	}
	if posted, kept := s.Ledger.Posted(pv.UID); kept && posted.Reason == d.Departure.Reason {
		return nil
	}
	record := s.diskRecord(d)
	if err := s.Ledger.Post(record); err != nil {
		return err
	}
	s.Log.Info("disk record", "record", record)
	s.Metrics.Departed(record.Outcome)
	if record.Outcome == diskrecord.Unwiped {
		s.event(pv, decide.Event{Warning: true, Reason: decide.DataLeftUnwiped, Message: "The volume leaves service without an erasure of its device, so its disk may still hold data."})
	}
	return nil
}

// postedTooGood holds if the volume has gained data since its record was written, as when a
// claim binds a PV that is being deleted.
func (s *step) postedTooGood(d decide.Decision) bool {
	posted, kept := s.Ledger.Posted(s.seen.PV.UID)
	holdsData := d.Record.Usage.HoldsData() && !d.Record.Wipe.Done()
	return kept && posted.Outcome != diskrecord.Unwiped && holdsData
}

func (s *step) diskRecord(d decide.Decision) diskrecord.Spec {
	r := diskrecord.Describe(s.seen.PV, s.node.Load().Name, s.seen.Now)
	r.Reason, r.Approval, r.Health.State = d.Departure.Reason, d.Departure.Approval, d.Marks.Health
	r.Writer = diskrecord.Writer{Component: diskrecord.Agent, Version: s.Version}
	record, tenant := d.Record.Wiped(), claimNamed(d.Record.Tenant.Name, d.Record.Tenant.UID)
	switch {
	case !d.Departure.Clean:
	case d.Record.Wipe.Done():
		r.Wipe = d.Record.Wipe.Account()
	case record.Erased:
		if wipe, kept := s.Ledger.LastWipe(record.Identity); kept {
			r.Wipe, tenant = wipe.Account(), cmp.Or(claimNamed(wipe.Claim, wipe.ClaimUID), tenant)
		}
	}
	r.Wipe.WholeDisk = r.Wipe.Sanitized() && s.Retired.CoversDisks(d.Record, marks.JSON[[]marks.Disk](s.seen.PV, marks.AnnDisks))
	r.Outcome = diskrecord.Contents{Clean: d.Departure.Clean, Residue: record.Residue(), HeldData: record.HeldData, Wipe: r.Wipe}.Outcome()
	r.Claim = cmp.Or(r.Claim, tenant)
	// The other disks of a broken stripe stay on the node, and get PVs and wipes of their own.
	if gone := slices.DeleteFunc(slices.Clone(r.Disks), func(disk diskrecord.Disk) bool { return !s.memberAbsent(disk.ID) }); len(gone) > 0 && r.Outcome == diskrecord.Unwiped {
		r.Disks = gone
	}
	return r
}

// claimNamed takes namespace/name, and gives no claim for "".
func claimNamed(name string, uid types.UID) diskrecord.Claim {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return diskrecord.Claim{Namespace: namespace, Name: name, UID: uid}
	}
	return diskrecord.Claim{}
}

// Deliver hands store each DiskRecord whose PV has ended, and forgets it once
// store succeeds. A crash between the two repeats it, so store must take a twin
// for a success. With nothing to deliver it makes no request.
func (r *Reconciler) Deliver(ctx context.Context, store func(context.Context, diskrecord.Spec) error) error {
	var errs []error
	for _, record := range r.Ledger.Outbox() {
		pv := record.Volume
		if known, _ := r.PVs.Get(pv.Name); known.PV != nil && known.PV.UID == pv.UID && slices.Contains(known.PV.Finalizers, marks.Finalizer) {
			continue
		}
		live, err := r.Cluster.GetPV(ctx, pv.Name)
		if err != nil {
			return fmt.Errorf("cannot read the PV %s: %w", pv.Name, err)
		}
		exists := live != nil && live.UID == pv.UID
		if exists && (live.DeletionTimestamp == nil || slices.Contains(live.Finalizers, marks.Finalizer)) {
			continue
		}
		// The last pass over the PV may have changed the record, or taken it back.
		if record, kept := r.Ledger.Posted(pv.UID); kept {
			if err = store(ctx, record); err == nil {
				err = r.Ledger.Unpost(pv.UID)
			}
		}
		if errors.Is(err, diskrecord.ErrUnavailable) {
			return err // as it would be for every other
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
