package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// step is one round of observe, decide, act. locate and observe only read.
type step struct {
	*Reconciler
	path  Path
	view  *nodeview.View
	place nodeview.Place
	// identity is that of the PV's volume, or with no PV, of the path's.
	identity discovery.Identity
	// readAt is when the PV was asked for, in a step that reads everything live.
	readAt time.Time
	seen   decide.Observation
	// stored says that the decision's record has reached the ledger.
	stored bool
	// awaitsRoom says that the PV of a retired volume stays for now.
	awaitsRoom bool
	// foreseeing is set for a plan, in which the short waits count as over.
	foreseeing bool
}

func (s *step) live() bool { return !s.readAt.IsZero() }

// locate begins a step with the volume of pv, which is zero for a path that has
// none, and with what the ledger and the scheduler know of it.
func (r *Reconciler) locate(path Path, pv pvcache.Known, readAt time.Time) *step {
	v := r.View()
	s := &step{Reconciler: r, path: path, view: v, place: v.Places[path], identity: pv.Identity, readAt: readAt}
	o := &s.seen
	*o = decide.Observation{Now: r.Now(), Uptime: r.Uptime(), Path: path, PV: pv.PV, AbsenceGrace: v.Config.Health.AbsenceGrace, RetireAfter: v.Config.Health.RetireAfter}
	var uid types.UID
	var intent *marks.Intent
	if pv.PV != nil {
		o.Class, o.OlderNode = v.ClassOfPV(pv.PV), r.predatesNode(pv.PV)
		uid, intent = pv.PV.UID, marks.JSON[*marks.Intent](pv.PV, marks.AnnWiping)
	} else if s.place.Refusal == nil && !s.Retired.TakenBack(s.place) {
		o.Class = s.place.Class
	}
	o.Pause = s.pauseBy(r.Pauses.Known)
	o.Volume = s.volumeAt(pv)
	if o.Volume.PathState == decide.Here {
		s.identity = o.Volume.Identity
		if s.identity.IsFilesystem() {
			s.observeDoors()
		}
		o.Content = r.Schedule.CheckOf(path, s.identity, o.Volume.Size)
	}
	// A wipe or a copy is looked at before the ledger, so that one which is seen to have ended
	// has its result in the record.
	o.Wipe = r.Schedule.WipeOf(path, uid, intent, s.identity)
	o.Copy.Job = r.Schedule.CopyOf(path, s.copyOrder())
	if !s.identity.IsZero() {
		o.Record = r.Ledger.Lookup(s.identity)
	}
	return s
}

// className is that of the PV's StorageClass or, with no PV, of the entry's class.
func (s *step) className() string {
	switch {
	case s.seen.PV != nil:
		return s.seen.PV.Spec.StorageClassName
	case s.place.Class != nil:
		return s.place.Class.Name
	default:
		return ""
	}
}

// observe completes the observation.
func (s *step) observe(ctx context.Context) error {
	o := &s.seen
	if !s.identity.IsZero() {
		o.Neighbours = s.neighbours()
	}
	if o.Volume.PathState == decide.Here && o.Class != nil {
		o.Verdict = s.Health.Verdict(string(s.path))
	}
	if o.PV != nil {
		n := s.notes.get(o.PV.UID)
		o.Watch, o.Since, o.Sampled, o.Reverted = s.PVs.WatchedSince(o.Record.PV.Version, o.PV), n.phaseSince, n.sampled, n.reverts.current(o.Now)
		o.ClassPolicy = s.Cluster.ClassPolicy(o.PV.Spec.StorageClassName)
		o.Volume.AbsentSince, o.Relink = cmp.Or(n.absentSince, o.Now), s.relinkTarget()
	}
	s.observeBurnIn()
	s.observePreparation()
	s.observeOverlay()
	o.LedgerFault, o.Search = errorText(s.Ledger.Fault()), s.Foreign.State(s.path)
	err := errors.Join(s.observeClaim(ctx), s.observeCopy(ctx))
	o.CleanupJob = s.Jobs.Unfinished(s.jobKey())
	return err
}

// volumeAt compares what is at the path with what the PV stands for.
func (s *step) volumeAt(pv pvcache.Known) decide.Volume {
	there := s.place.Volume
	unidentifiedDevice := pv.PV != nil && pv.Identity.IsZero() && modeOf(pv.PV) == corev1.PersistentVolumeBlock
	var v decide.Volume
	switch {
	case errors.Is(s.place.Err, discovery.ErrPending), pv.PV != nil && s.view.ClassOfPV(pv.PV) == nil:
		v.PathState = decide.NotYetSeen
	case !s.place.Usable():
		v.PathState, v.Problem, v.Failure = decide.Nothing, s.view.Problem(s.path), s.view.Failure(s.path, pv.Identity)
	case unidentifiedDevice && there.Mount != nil:
		v.PathState, v.Problem = decide.Nothing, fmt.Sprintf("the PV is a block device, but %s is a directory", s.path)
	case pv.Identity.IsZero() || pv.Identity.Matches(there.Identity):
		return decide.Volume{
			PathState: decide.Here, Identity: there.Identity, Size: there.Size, Presence: discovery.Present,
			Holders: there.Holders, ScannedAt: s.view.ScannedAt, System: there.System, Unadmitted: s.place.Class != s.seen.Class,
			Unwritable: errorText(there.Unwritable()), Written: s.Disks.Written(there), ReadTime: s.view.ReadTime(there), InstanceStore: there.OnInstanceStores(),
			Share: s.view.Shares[s.path], Unguarded: errorText(s.guards.get(s.path).fault()), Closed: s.place.Link.Closed,
		}
	default:
		v.PathState, v.Problem = decide.Other, s.describeOther(pv.Identity)
		v.SameHardware = there.Identity.Reformats(pv.Identity) || there.Identity.SharesFilesystem(pv.Identity)
	}
	if pv.PV == nil {
		return v
	}
	find := s.view.Hardware.Find
	if s.live() {
		find = s.Disks.Find
	}
	v.Presence = s.view.Presence(s.path, pv.Identity, find)
	for _, elsewhere := range s.view.Places {
		if !elsewhere.Usable() {
			continue
		}
		other := elsewhere.Volume.Identity
		switch {
		case v.Presence == discovery.Doubtful && other.Matches(pv.Identity):
			v.Presence = discovery.Present // it has no hardware to look for, but is mounted elsewhere
		case v.Presence == discovery.Absent && other.MayOverlap(pv.Identity) && len(s.PVs.Overlapping(other)) == 0:
			v.Presence = discovery.Doubtful // its filesystem may be on a disk that is new to the node
		}
		v.Reformatted = v.Reformatted || other.Reformats(pv.Identity)
	}
	return v
}

func (s *step) describeOther(own discovery.Identity) string {
	there := s.place.Volume.Identity
	other := there.String()
	if other == own.String() {
		other += ", with the serial number " + there.Disk.Serial + " in place of " + own.Disk.Serial
	}
	if s.place.Link.Closed {
		return fmt.Sprintf("%s would lead to %s, so the agent has closed that link", s.path, other)
	}
	return fmt.Sprintf("%s now leads to %s", s.path, other)
}

func modeOf(pv *corev1.PersistentVolume) corev1.PersistentVolumeMode {
	if pv.Spec.VolumeMode == nil {
		return corev1.PersistentVolumeFilesystem
	}
	return *pv.Spec.VolumeMode
}

// predatesNode goes by the UID in provisioned-by and, under useNodeNameOnly,
// by whether the PV's phase is older than the Node.
func (r *Reconciler) predatesNode(pv *corev1.PersistentVolume) bool {
	n, owner := r.node.Load(), pv.Annotations[marks.AnnProvisionedBy]
	if owner != marks.Owner(n.Name, "") {
		return owner != marks.Owner(n.Name, n.UID)
	}
	if since := pv.Status.LastPhaseTransitionTime; since != nil {
		return since.Time.Before(n.Created)
	}
	return pv.CreationTimestamp.Time.Before(n.Created)
}

// claimUnconfirmed holds for a PV that has a claim which the ledger does not.
func (s *step) claimUnconfirmed() bool {
	pv, link := s.seen.PV, s.seen.Record.PV
	if marks.BindingOf(pv) == marks.Unbound || s.identity.IsZero() {
		return false
	}
	return pv.Spec.ClaimRef.UID != link.Claim
}

func (s *step) observeClaim(ctx context.Context) error {
	pv := s.seen.PV
	if !s.live() || pv == nil {
		return nil
	}
	if marks.BindingOf(pv) != marks.Released && !s.claimUnconfirmed() {
		return nil
	}
	ref := pv.Spec.ClaimRef
	claim, err := s.Cluster.GetClaim(ctx, ref.Namespace, ref.Name)
	switch {
	case err != nil:
		return fmt.Errorf("cannot read the claim %s/%s: %w", ref.Namespace, ref.Name, err)
	case claim == nil:
	case claim.UID == ref.UID && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name):
		s.seen.Claim = decide.ClaimHolds
	case claim.Spec.VolumeName == pv.Name:
		s.seen.Claim = decide.ClaimAsks
	}
	return nil
}

// jobKey names the PV whose Job could be in the way, and the wipe whose Job is not.
func (s *step) jobKey() (pv string, wipe marks.WipeID) {
	switch o := &s.seen; {
	case o.PV != nil:
		return o.PV.Name, decide.CurrentWipe(*o)
	case o.Class != nil:
		return marks.Name(s.place.Name, s.node.Load().Name, o.Class.Name), ""
	default:
		return "", ""
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
