package reconcile

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/copier"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/transfer"
)

func (s *step) copyOrder() *marks.CopyOrder {
	if s.seen.PV == nil {
		return nil
	}
	return marks.CopyOrderOf(s.seen.PV)
}

// observeCopy reads the other end's PV, and the source's claim.
func (s *step) observeCopy(ctx context.Context) error {
	order, pv, c := s.copyOrder(), s.seen.PV, &s.seen.Copy
	if order == nil || !s.live() {
		return nil
	}
	other := order.Source
	if other.UID == pv.UID {
		other = order.Spare
	}
	peer, err := s.Cluster.GetPV(ctx, other.Name)
	if err != nil {
		return fmt.Errorf("cannot read the PV %s: %w", other.Name, err)
	}
	if peer == nil || peer.UID != other.UID {
		return nil
	}
	theirs := marks.CopyOrderOf(peer)
	c.Agreed, c.Peer, c.SameNode = theirs != nil && *theirs == *order, marks.CopyReportOf(peer, *order), s.Owns(peer)
	if !c.SameNode && s.seen.Volume.PathState == decide.Here {
		if c.Fingerprint, err = s.Copier.Fingerprint(pv.Name, order.ID); err != nil {
			return err
		}
	}
	if order.Pass != marks.FinalPass || marks.BindingOf(pv) != marks.Bound {
		return nil
	}
	ref := pv.Spec.ClaimRef
	claim, err := s.Cluster.GetClaim(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return fmt.Errorf("cannot read the claim %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	c.ClaimEnding = claim != nil && claim.UID == ref.UID && claim.DeletionTimestamp != nil
	return nil
}

// stopUnwantedCopy waits for the live read if the PV has an order, as only that can want a copy.
func (s *step) stopUnwantedCopy(d decide.Decision) {
	ordered, uid := s.copyOrder() != nil, s.seen.PV.UID
	wanted := d.Action == decide.Send || d.Action == decide.Receive
	away := s.seen.Volume.PathState == decide.Nothing || s.seen.Volume.PathState == decide.Other
	if wanted || ordered && !away && !s.live() {
		return
	}
	s.Schedule.StopCopy(s.path, func(pv types.UID) bool { return pv == uid })
	answered := s.seen.PV.Annotations[marks.AnnCopyReport] != ""
	if answered && (!ordered || away) {
		s.Copier.Forget(s.seen.PV.Name)
	}
}

// copy starts this PV's end of a copy, or lets it go on.
func (s *step) copy(d decide.Decision) {
	r, pv, seen := s.Reconciler, s.seen.PV, s.seen.Copy
	end := copier.End{Order: *s.copyOrder(), Volume: s.place.Volume, Door: d.Door, SameNode: seen.SameNode, Peer: seen.Peer}
	r.Schedule.RunCopy(s.path, schedule.Copy{
		CopyTerms: schedule.CopyTerms{PV: pv.UID, Order: end.Order, PeerFingerprint: seen.Peer.Fingerprint, PeerAddress: seen.Peer.Address},
		Confirmed: s.readAt,
		Blinded:   func() { r.Log.Warn("pausing a copy until its PV can be read again", "pv", pv.Name) },
		Run: func(ctx context.Context, meter schedule.Meter, listening func(string)) error {
			end.Limiter, end.Progress = meter.Limiter, meter.Progress
			if d.Action == decide.Send {
				return r.Copier.Send(ctx, end)
			}
			return r.receive(ctx, end, d.Record.ID, listening)
		},
	})
}

var errCopyWithdrawn = errors.New("the copy was withdrawn")

// receive stores how a pass has ended. Its error is one after which the pass is tried again.
func (r *Reconciler) receive(ctx context.Context, end copier.End, id ledger.ID, listening func(string)) error {
	amend := func(edit func(ledger.Record) ledger.Record) error {
		_, err := r.Ledger.Change(id, func(record ledger.Record) (ledger.Record, error) {
			if !record.Incoming.Follows(end.Order) {
				return record, errCopyWithdrawn
			}
			return edit(record), nil
		})
		return err
	}
	// The decision may be older than the end of the last try, so the record is asked again.
	record := r.Ledger.Lookup(end.Volume.Identity)
	if !record.Incoming.Follows(end.Order) || record.Incoming.Ended(end.Order.Pass) {
		return nil
	}
	outcome, err := r.Copier.Receive(ctx, end, copier.Spare{
		Zeros: record.Incoming.Zeros, Resume: record.Incoming.Checkpoint, Listening: listening,
		Save: func(checkpoint transfer.Checkpoint) error {
			return amend(func(record ledger.Record) ledger.Record {
				record.Incoming.Checkpoint = checkpoint
				return record
			})
		},
	})
	if err != nil && !errors.Is(err, copier.ErrHopeless) {
		return err
	}
	r.Log.Info("copy ended", "pv", end.Order.Spare.Name, "source", end.Order.Source.Name, "claim", end.Order.Claim, "pass", end.Order.Pass, "outcome", outcome, "error", err)
	failure := discovery.Brief(errorText(err))
	return amend(func(record ledger.Record) ledger.Record {
		if failure == "" {
			return record.Copied(end.Order.Pass, outcome, end.Door)
		}
		record.Incoming.Failure, record.Incoming.Outcome = failure, outcome
		return record
	})
}
