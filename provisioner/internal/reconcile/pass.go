package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// Reconcile takes the next step at a path, and says when to come back if
// nothing happens before then; 0 is never. A step that changes anything asks
// for another pass.
func (r *Reconciler) Reconcile(ctx context.Context, path Path) (again time.Duration, err error) {
	defer r.Schedule.BeginPass(path)()
	defer r.stopOrphans(path)
	// The first is for a path that leads to another disk, which must not wait for the API server.
	r.guard(path)
	defer func() { again = decide.Sooner(again, r.guard(path)) }()
	r.Ledger.Retry()
	if err := errors.Join(r.confirmUnsure(ctx, path), r.confirmForeign(ctx, path)); err != nil {
		return 0, err
	}
	err = r.settleVanished(ctx, path)
	pvs := r.PVs.At(path)
	if len(pvs) == 0 {
		if err != nil {
			return 0, err
		}
		pvs = []pvcache.Known{{}}
	}
	for _, pv := range pvs {
		wait, stepErr := r.takeStep(ctx, path, pv)
		again, err = decide.Sooner(again, wait), errors.Join(err, stepErr)
	}
	return again, err
}

// Outdated reports whether err only means that something changed during the
// pass, so that the next may follow at once.
func Outdated(err error) bool { return apierrors.IsConflict(err) || errors.Is(err, ledger.ErrChanged) }

// takeStep decides from memory and, if that is not enough, again on live reads.
func (r *Reconciler) takeStep(ctx context.Context, path Path, pv pvcache.Known) (time.Duration, error) {
	s, d, err := r.decide(ctx, path, pv, time.Time{})
	if err == nil && s.needsLiveRead(d) {
		asked := r.Now()
		if pv.PV != nil {
			uid := pv.PV.UID
			if pv, err = r.Read(ctx, pv.PV.Name); err != nil || pv.PV == nil || pv.PV.UID != uid {
				return 0, err
			}
		}
		s, d, err = r.decide(ctx, path, pv, asked)
	}
	if err != nil {
		return 0, err
	}
	// Only this PV shows that its tenant may have reached another volume, so no action is
	// taken on it until the ledger has recorded that.
	var noteErr error
	if d.Exposes {
		noteErr = s.noteExposure()
		if noteErr != nil && d.Action != decide.Keep {
			return 0, noteErr
		}
	}
	d = s.stayUnlessListed(d)
	err = s.act(ctx, d)
	s.spendCheck(d, err != nil && !Outdated(err))
	return d.Again, errors.Join(err, noteErr)
}

// decide stops a wipe that the decision does not ask for, before anything more
// is read or written. readAt is when pv was read live, or zero.
func (r *Reconciler) decide(ctx context.Context, path Path, pv pvcache.Known, readAt time.Time) (*step, decide.Decision, error) {
	s := r.locate(path, pv, readAt)
	s.track()
	err := s.observe(ctx)
	if err == nil && s.live() && s.seen.CleanupJob != "" {
		err = s.settleJob(ctx)
	}
	if err != nil {
		return nil, decide.Decision{}, err
	}
	d, err := s.confirmUnpaused(ctx, s.decideOn(s.seen))
	if s.live() && s.setsDelete(d) {
		d = s.confirmPolicy(ctx)
	}
	if pv.PV != nil {
		r.Schedule.StopWipe(path, pv.PV.UID, d.Marks.Intent, d.Action == decide.Wipe)
		s.noteWipeConfirmed(d)
		s.stopUnwantedCopy(d)
	}
	return s, d, err
}

// policyRetry is when a class whose read and watch may disagree is looked at again.
const policyRetry = 5 * time.Second

func (s *step) setsDelete(d decide.Decision) bool {
	return d.Marks.Policy == corev1.PersistentVolumeReclaimDelete && s.seen.PV.Spec.PersistentVolumeReclaimPolicy != d.Marks.Policy
}

// confirmPolicy reads the StorageClass before a PV is set to Delete, since the watch may
// be behind the read that the PV was made from.
func (s *step) confirmPolicy(ctx context.Context) decide.Decision {
	o := &s.seen
	o.ClassPolicy = ""
	if class, err := s.Cluster.GetClass(ctx, o.PV.Spec.StorageClassName); err == nil {
		o.ClassPolicy = PolicyOf(class)
	}
	d := s.decideOn(*o)
	d.Again = decide.Sooner(d.Again, policyRetry)
	return d
}

// settleJob does away with a Job that is in the way and has no more use.
func (s *step) settleJob(ctx context.Context) error {
	pv, wipe := s.jobKey()
	err := s.Jobs.Settle(ctx, pv, wipe)
	s.seen.CleanupJob = s.Jobs.Unfinished(pv, wipe)
	return err
}

// needsLiveRead reports whether the decision must be made again on a live read. A
// conditional write protects only changes to the PV itself. It does not protect
// actions, changes to the ledger, or decisions that rest on a claim, Job or pause.
func (s *step) needsLiveRead(d decide.Decision) bool {
	o := s.seen
	if d.Action != decide.Keep && d.Action != decide.Recheck || o.CleanupJob != "" {
		return true
	}
	if o.PV == nil {
		return false
	}
	if s.claimUnconfirmed() || s.setsDelete(d) || s.pauseUnaccounted() || s.copyOrder() != nil {
		return true
	}
	// These fields only say up to when the PV is known to have been unclaimed, which stamp
	// it has shown, and which pause it is under. A cached version is good enough for that.
	concluded := d.Record
	concluded.Previous = o.Record.Previous
	concluded.PV.AvailableSince, concluded.PV.Version, concluded.PV.PausedBy = o.Record.PV.AvailableSince, o.Record.PV.Version, o.Record.PV.PausedBy
	if d.Store && !concluded.Equal(o.Record) {
		return true
	}
	restsOnPauseOrClaim := d.Pausable || marks.BindingOf(o.PV) == marks.Released
	return restsOnPauseOrClaim && s.marked(d) != nil
}

// Read asks the API server for the PV of a name, and puts the answer in place of
// what was known. It gives the PV if that is this node's to manage.
func (r *Reconciler) Read(ctx context.Context, name string) (pvcache.Known, error) {
	_, known, err := r.read(ctx, name)
	return known, err
}

// read also gives the PV that has the name, whoever's it is.
func (r *Reconciler) read(ctx context.Context, name string) (named *corev1.PersistentVolume, known pvcache.Known, err error) {
	known, err = r.PVs.Ask(name, func() (*corev1.PersistentVolume, error) {
		if named, err = r.Cluster.GetPV(ctx, name); err != nil {
			return nil, fmt.Errorf("cannot read the PV %s: %w", name, err)
		}
		if named == nil || !r.Owns(named) {
			r.Foreign.Note(name, named)
			return nil, nil
		}
		r.Foreign.Note(name, nil)
		return named, nil
	})
	return named, known, err
}

// confirmUnsure reads the PVs at a path that the watch says nothing about.
func (r *Reconciler) confirmUnsure(ctx context.Context, path Path) error {
	for _, pv := range r.PVs.At(path) {
		if pv.Unsure {
			if _, err := r.Read(ctx, pv.PV.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// stopOrphans stops a wipe or a copy whose PV is gone.
func (r *Reconciler) stopOrphans(path Path) {
	var uids []types.UID
	for _, pv := range r.PVs.At(path) {
		uids = append(uids, pv.PV.UID)
	}
	r.Schedule.StopOrphanedWipe(path, uids)
	r.Schedule.StopCopy(path, func(pv types.UID) bool { return !slices.Contains(uids, pv) })
}

// act writes the ledger before the PV. A wipe starts only in a later pass than
// the one that wrote its intent to both.
func (s *step) act(ctx context.Context, d decide.Decision) error {
	if d.Action == decide.Publish {
		return s.publish(ctx, d)
	}
	if d.Retire && (d.Record.Retired == nil || d.Record.ToErase) {
		d.Record.Retired, d.Record.ToErase, d.Store = s.retirement(d), false, true
	}
	if d.Store {
		var err error
		if d.Record, err = s.store(d.Record); err != nil {
			return err
		}
		s.stored = true
	}
	if err := s.settleDeparture(d); err != nil {
		return err
	}
	s.awaitWhatIsAsked(d)
	switch d.Action {
	case decide.Remove, decide.LetGo:
		return s.remove(ctx, d)
	case decide.Relink:
		return s.relink(ctx, d)
	case decide.Rebaseline:
		if err := s.Health.Accept(string(s.path)); err != nil {
			return err
		}
	case decide.Prepare:
		return s.Orders.Plan(s.site())
	case decide.Finish, decide.TakeApart:
		if err := s.Orders.Issue(s.className(), s.seen, d); err != nil {
			return err
		}
	case decide.Wipe:
		s.wipe(d)
	case decide.Send, decide.Receive:
		s.copy(d)
	case decide.Inspect, decide.Recheck, decide.HandOver:
		s.inspect(d)
	case decide.Keep, decide.Intend, decide.StandBy, decide.Publish:
	}
	if s.seen.PV == nil {
		s.explain(d)
		return nil
	}
	if d.Checked {
		s.notes.edit(s.seen.PV.UID, func(n *notes) { n.sampled = true })
	}
	return s.mark(ctx, d)
}

func (s *step) awaitWhatIsAsked(d decide.Decision) {
	if d.Queued {
		s.Schedule.Await(s.path, s.identity, d.Marks.Intent)
	}
	awaitsResume := d.Marks.Paused != "" && s.seen.Pause.Watched
	if d.Search {
		s.Foreign.Ask(s.path)
	} else if d.Action == decide.Keep && (s.seen.PV != nil || awaitsResume) {
		s.Foreign.Spend(s.path) // whatever it was for is no longer due
	}
	if d.Ready && s.stored {
		s.enqueueRaw()
	}
	if d.Rescan {
		s.Rescan()
	}
}

// explain logs why an entry gets no PV, once for each reason.
func (s *step) explain(d decide.Decision) {
	why := d.Marks.Status
	switch refusal := s.place.Refusal; {
	case d.Rival != "":
		why = "the PV " + d.Rival + " leads to one of its disks, so they are not prepared until that PV is deleted"
	case refusal != nil && s.seen.Volume.PathState != decide.NotYetSeen:
		why = refusal.Error()
	case d.Checking:
		why = ""
	}
	if why == "" {
		s.explained.forget(s.path)
	} else if why != s.explained.get(s.path) {
		s.explained.set(s.path, why)
		s.Log.Warn("entry not published", "path", s.path, "reason", why)
	}
}
