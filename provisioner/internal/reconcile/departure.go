package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// settleDeparture writes a volume's DiskRecord into the ledger ahead of the end
// of its PV, and takes it back if the volume stays after all. Deliver sends it
// only once the PV is gone.
func (s *step) settleDeparture(d decide.Decision) error {
	pv := s.seen.PV
	switch ending := d.Action == decide.Remove || d.Action == decide.LetGo; {
	case pv == nil:
		return nil
	case d.Departure != decide.Departure{}:
	case ending || pv.DeletionTimestamp == nil && s.seen.Volume.Sight != decide.NotYetSeen:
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
		s.event(pv, decide.Event{Warning: true, Reason: decide.DataLeftUnwiped, Message: "The volume leaves service without an erasure, so its disk may still hold data."})
	}
	return nil
}

func (s *step) diskRecord(d decide.Decision) diskrecord.Spec {
	r := diskrecord.Describe(s.seen.PV, s.node.Load().Name, s.seen.Now)
	r.Reason, r.Approval, r.Health.State = d.Departure.Reason, d.Departure.Approval, d.Marks.Health
	r.Writer = diskrecord.Writer{Component: diskrecord.Agent, Version: s.Version}
	tenant := claimNamed(d.Record.Tenant.Name, d.Record.Tenant.UID)
	if r.Outcome = diskrecord.Unwiped; d.Departure.Clean {
		r.Outcome = diskrecord.Unused
		if wipe, found := s.lastWipe(d.Record); found {
			r.Wipe = diskrecord.Wipe{
				ID: wipe.ID, Method: wipe.Method, Level: string(wipe.Level), Verify: string(wipe.Verify), Remains: wipe.Remains, Unchecked: wipe.Unchecked,
				BytesWiped: wipe.BytesWiped, BytesVerified: wipe.BytesVerified, Files: wipe.Files, Began: wipe.Began, Finished: wipe.Finished,
			}
			tenant = cmp.Or(claimNamed(wipe.Claim, wipe.ClaimUID), tenant)
			// The method Signatures leaves the data on the disk, so the outcome is Unwiped.
			if r.Outcome = diskrecord.Wiped; wipe.Level == cleaner.LevelSignatures {
				r.Outcome = diskrecord.Unwiped
			}
		}
	}
	r.Claim = cmp.Or(r.Claim, tenant)
	// The other disks of a broken stripe stay on the node, and get PVs and wipes of their own.
	if gone := slices.DeleteFunc(slices.Clone(r.Disks), func(disk diskrecord.Disk) bool { return !s.memberAbsent(disk.ID) }); len(gone) > 0 && r.Outcome == diskrecord.Unwiped {
		r.Disks = gone
	}
	return r
}

// lastWipe is the one that has just finished, or else the one that left the
// volume clean for this PV.
func (s *step) lastWipe(record ledger.Record) (ledger.WipeRecord, bool) {
	if w := record.Wipe; w.Done() {
		return ledger.WipeRecord{ID: w.Intent.ID, Report: w.Proof.Report(), Remains: w.Proof.Remains(), Unchecked: w.Proof.Unchecked(), Began: w.Began, Finished: w.Proof.Finished()}, true
	}
	return s.Ledger.LastWipe(record.Identity)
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
		if known, _ := r.PVs.Get(pv.Name); known.PV != nil && known.PV.UID == pv.UID && slices.Contains(known.PV.Finalizers, pvmeta.Finalizer) {
			continue
		}
		live, err := r.Cluster.GetPV(ctx, pv.Name)
		if err != nil {
			return fmt.Errorf("cannot read the PV %s: %w", pv.Name, err)
		}
		if live != nil && live.UID == pv.UID && (live.DeletionTimestamp == nil || slices.Contains(live.Finalizers, pvmeta.Finalizer)) {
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
