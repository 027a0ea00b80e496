package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/status"
)

// remove takes a PV one step towards its end. Our finalizer goes after
// Kubernetes' own, so that the PV ends with our conditional write: there is no
// moment at which it could still be bound without our knowing.
func (s *step) remove(ctx context.Context, d decide.Decision) error {
	pv := s.seen.PV
	ours := slices.Contains(pv.Finalizers, marks.Finalizer)
	switch {
	case s.awaitsRoom:
		return s.mark(ctx, d)
	case !ours && (pv.DeletionTimestamp != nil || !slices.Contains(s.seen.Reverted.Keys, marks.Finalizer)):
		return s.mark(ctx, d) // which adds it, unless the PV is already deleted
	case pv.DeletionTimestamp == nil:
		return s.delete(ctx, d)
	case slices.Contains(pv.Finalizers, marks.ProtectFinalizer):
		// Kubernetes' finalizer normally goes within milliseconds, and a write of ours would
		// only get in its way.
		if s.seen.Now.Sub(pv.DeletionTimestamp.Time) < decide.RemovalPatience && d.Marks.Taints.Shown() == marks.TaintsOf(pv).Shown() {
			return nil
		}
		return s.mark(ctx, d)
	default:
		return s.dropFinalizer(ctx, d)
	}
}

// stayUnlessListed keeps the PV of a retired volume while the Node could not list it. After
// uninstall, only a PV or an entry of that list keeps another provisioner from offering it.
func (s *step) stayUnlessListed(d decide.Decision) decide.Decision {
	s.awaitsRoom = d.Retire && s.listFull.Load()
	if s.awaitsRoom {
		d.Marks.Attention, d.Marks.Status = marks.NeedsConfig, status.RetiredListFull
		d.Event, d.Again = decide.Event{}, 0 // SetListFull ends the wait
	}
	return d
}

func (s *step) delete(ctx context.Context, d decide.Decision) error {
	pv := s.seen.PV
	err := s.Cluster.DeletePV(ctx, d.Warrant)
	if !slices.Contains(pv.Finalizers, marks.Finalizer) {
		s.noteEnding(d, err) // something keeps taking the finalizer off, so the deletion itself ends the PV
	}
	switch {
	case err == nil:
		s.Log.Info("deleting volume", "pv", pv.Name, "path", s.path, "row", d.Row, "retired", d.Retire)
		s.event(pv, d.Event)
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		// Gone, replaced or changed: the read below tells which.
	default:
		err = fmt.Errorf("cannot delete the PV %s: %w", pv.Name, err)
		s.Metrics.ReclaimFailed(s.reclaim())
		d.Marks.Attention, d.Marks.Status = marks.NeedsConfig, discovery.Printable(fmt.Sprintf("It is ready to be removed, which is tried again: %v.", err))
		d.Event = decide.Event{Warning: true, Reason: decide.VolumeFailedDelete, Message: d.Marks.Status}
		_ = s.mark(ctx, d) // the failure to delete is the one to report
		return err
	}
	_, err = s.Read(ctx, pv.Name)
	return err
}

// noteEnding lets a PV that is soon found gone count as ended by this request,
// unless that was certainly refused.
func (s *step) noteEnding(d decide.Decision, err error) {
	if !refused(err) {
		s.attempts.set(s.path, attempt{at: s.seen.Now, record: d.Record, warrant: d.Warrant})
	}
}

func (s *step) dropFinalizer(ctx context.Context, d decide.Decision) error {
	pv := d.Warrant.WithoutFinalizer()
	if _, lit := pv.Annotations[marks.AnnLocated]; lit {
		delete(pv.Annotations, marks.AnnLocate)
		s.answerLocate(pv)
	}
	err := s.update(ctx, pv)
	if len(pv.Finalizers) == 0 {
		s.noteEnding(d, err)
	}
	if err != nil {
		return err
	}
	if d.Record.Wipe.Done() {
		s.Metrics.Reclaimed(s.reclaim(), s.Now().Sub(d.Record.Wipe.Began))
	}
	if len(pv.Finalizers) > 0 {
		return nil // another finalizer remains, so the agent cannot be sure how the PV ends
	}
	if d.Record.PV.UID == pv.UID {
		_, err = s.Ledger.Put(d.Warrant.Ended(d.Record))
	}
	s.spareSearch(s.path, d.Record.Identity, d.Warrant.RemovalReason())
	s.Log.Info("volume removed", "pv", pv.Name, "path", s.path, "row", d.Row)
	s.PVs.Drop(pv)
	s.RetiredChanged()
	return err
}

func (s *step) retirement(d decide.Decision) *marks.Retired {
	pv := s.seen.PV.DeepCopy()
	maps.DeleteFunc(pv.Labels, func(key, _ string) bool { return strings.HasPrefix(key, marks.Prefix) })
	return &marks.Retired{
		FSType: pv.Spec.Local.FSType, AccessModes: pv.Spec.AccessModes, Labels: pv.Labels,
		ID: string(d.Record.ID), PV: pv.Name, PVUID: pv.UID, Class: pv.Spec.StorageClassName, Path: string(s.path), Mode: modeOf(pv),
		Capacity: *pv.Spec.Capacity.Storage(), Owner: pv.Annotations[marks.AnnProvisionedBy], Identity: d.Record.Identity,
		Disks: marks.JSON[[]marks.Disk](pv, marks.AnnDisks), Health: d.Marks.Health, At: s.seen.Now.UTC().Truncate(time.Second),
		Remains: d.Record.Wipe.Proof.Remains(),
	}
}
