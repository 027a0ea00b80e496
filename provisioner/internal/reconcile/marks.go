package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// progressPeriod is how often a running wipe's progress is written to its PV.
const progressPeriod = 5 * time.Second

// mark makes the PV show what was decided. It writes only if that differs.
func (s *step) mark(ctx context.Context, d decide.Decision) error {
	old, pv := s.seen.PV, s.marked(d)
	if pv == nil {
		return nil
	}
	if d.Action == decide.Intend || s.lifts(pv) {
		// The wipe or the offer must not rest on a scan that a newer one has overtaken.
		if !s.View().Places[s.path].same(s.place) {
			s.Enqueue(s.path)
			return nil
		}
	}
	s.answerLocate(pv)
	if err := s.update(ctx, pv); err != nil {
		return err
	}
	if d.Action == decide.Intend {
		s.spendSearch(s.path)
	}
	if s.seen.Volume.Share.Even > 0 && !equality.Semantic.DeepEqual(pv.Spec, old.Spec) {
		s.Rescan() // the other directories' shares depend on this one's
	}
	if status := d.Marks.Status; status != old.Annotations[pvmeta.AnnStatus] || len(d.Marks.Spent) > 0 {
		s.Log.Info("volume changed", "pv", pv.Name, "path", s.path, "row", d.Row, "state", d.Marks.State, "status", status)
		s.event(pv, d.Event)
	}
	return nil
}

func (s *step) lifts(pv *corev1.PersistentVolume) bool {
	return len(pvmeta.TaintsOf(s.seen.PV)) > 0 && len(pvmeta.TaintsOf(pv)) == 0
}

func (s *step) event(pv *corev1.PersistentVolume, event decide.Event) {
	if event.Reason != "" {
		s.Cluster.Event(pv, event)
	}
}

func (s *step) update(ctx context.Context, pv *corev1.PersistentVolume) error {
	old := s.seen.PV
	var updated *corev1.PersistentVolume
	_, err := s.PVs.Ask(pv.Name, func() (_ *corev1.PersistentVolume, err error) {
		if updated, err = s.Cluster.UpdatePV(ctx, pv); err == nil && old.Labels[pvmeta.LabelNode] == "" && pvmeta.BindingOf(old) == pvmeta.Unbound {
			s.PVs.WroteUnwatched(pv.UID, old.ResourceVersion, updated.ResourceVersion)
		}
		return updated, err
	})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		// The watch may be far behind; the next pass must not start from the same version.
		_, readErr := s.Read(ctx, pv.Name)
		err = errors.Join(err, readErr)
	}
	if err != nil {
		return fmt.Errorf("cannot update the PV %s: %w", pv.Name, err)
	}
	s.noteReverts(old, pv)
	if updated.ResourceVersion == old.ResourceVersion {
		s.Enqueue(s.path) // a webhook has undone the whole write, so no event follows
	}
	return nil
}

func (s *step) noteReverts(old, sent *corev1.PersistentVolume) {
	var keys []string
	s.notes.edit(sent.UID, func(n *notes) {
		n.reverts = n.reverts.after(old, sent, s.Now())
		keys = n.reverts.current(s.Now()).Keys
	})
	if len(keys) > len(s.seen.Reverted.Keys) {
		message := "Something keeps removing or changing " + strings.Join(keys, ", ") + " on this PV; the agent tries again less and less often."
		s.Log.Warn(message, "pv", sent.Name)
		s.event(sent, decide.Event{Warning: true, Reason: decide.MarksReverted, Message: message})
	}
}

// marked gives the PV as it should be, or nil if it is so already.
func (s *step) marked(d decide.Decision) *corev1.PersistentVolume {
	old := s.seen.PV
	pv := old.DeepCopy()
	s.decorate(pv, d)
	_, asked := pv.Annotations[pvmeta.AnnLocate]
	_, answered := pv.Annotations[pvmeta.AnnLocated]
	if asked == answered && sameMarks(pv, old, s.seen.Reverted) && equality.Semantic.DeepEqual(pv.Spec, old.Spec) {
		return nil
	}
	if s.seen.Volume.Sight == decide.Here {
		s.showDisks(pv, alongTheWay)
	}
	return pv
}

// decorate puts a decision's marks, and the facts about the volume, on pv.
func (s *step) decorate(pv *corev1.PersistentVolume, d decide.Decision) {
	m, node := d.Marks, s.node.Load().Name
	if pv.DeletionTimestamp == nil && !slices.Contains(pv.Finalizers, pvmeta.Finalizer) {
		pv.Finalizers = append(pv.Finalizers, pvmeta.Finalizer)
	}
	if m.Unreserve {
		delete(pv.Annotations, pvmeta.AnnSavedClaim)
	}
	pvmeta.SetTaints(pv, m.Taints)
	pvmeta.FollowClass(pv, m.Policy)
	pvmeta.SetLabel(pv, pvmeta.LabelNode, pvmeta.NodeLabel(node))
	pvmeta.SetLabel(pv, pvmeta.LabelHealth, m.Health)
	pvmeta.SetLabel(pv, pvmeta.LabelState, string(m.State))
	pvmeta.SetLabel(pv, pvmeta.LabelAttention, string(m.Attention))
	pvmeta.SetAnnotation(pv, pvmeta.AnnNodeName, node)
	pvmeta.SetAnnotation(pv, pvmeta.AnnStatus, m.Status)
	pvmeta.SetAnnotation(pv, pvmeta.AnnAdopted, string(m.Adoption))
	pvmeta.SetAnnotation(pv, pvmeta.AnnOfferedAt, m.OfferedAt)
	if delete(pv.Annotations, pvmeta.AnnWholeDisk); d.Record.ToErase {
		pvmeta.SetAnnotation(pv, pvmeta.AnnWholeDisk, "true")
	}
	pvmeta.SetBrakes(pv, m.Paused, m.WipeAt, m.PartlyWiped)
	pvmeta.SetJSON(pv, pvmeta.AnnLineage, m.Lineage)
	if !s.identity.IsZero() {
		pvmeta.SetJSON(pv, pvmeta.AnnIdentity, s.identity)
	}
	if pv.Annotations[pvmeta.AnnProvisionedBy] == "" {
		pvmeta.SetAnnotation(pv, pvmeta.AnnProvisionedBy, s.node.Load().Owner(s.view.Config.UseNodeNameOnly))
	}
	pvmeta.SetJSON(pv, pvmeta.AnnWiping, m.Intent)
	if shown := pvmeta.JSON[*pvmeta.Progress](pv, pvmeta.AnnProgress); shown == nil || m.Progress == nil || m.Progress.At.Sub(shown.At) >= progressPeriod {
		pvmeta.SetJSON(pv, pvmeta.AnnProgress, m.Progress)
	}
	for _, approval := range m.Spent {
		delete(pv.Annotations, string(approval))
		delete(pv.Annotations, pvmeta.AnnApprovedBy) // or the next approval would seem to be that person's
	}
	if s.seen.Volume.Sight == decide.Here {
		s.describeVolume(pv)
		s.setCapacity(pv, m.Share)
	} else if len(s.seen.Prepared.Standing.Absent) > 0 {
		s.showAbsentMembers(pv)
	}
	s.showFailure(pv)
}

func (s *step) describeVolume(pv *corev1.PersistentVolume) {
	volume := s.place.Volume
	disks := s.showDisks(pv, ifOutdated)
	if l := s.place.Prepared.Standing; l != nil {
		pvmeta.SetJSON(pv, pvmeta.AnnLayout, &l.Layout)
	}
	pvmeta.SetLabel(pv, pvmeta.LabelMedia, string(mediaOf(volume)))
	if len(disks) > 0 {
		pvmeta.SetLabel(pv, pvmeta.LabelModel, pvmeta.LabelValue(disks[0].Model))
	}
	if verdict := s.seen.Verdict; verdict.Probed {
		var evidence []string
		for _, reason := range verdict.Reasons {
			evidence = append(evidence, discovery.Printable(reason.Text))
		}
		pvmeta.SetJSON(pv, pvmeta.AnnEvidence, evidence)
		pvmeta.SetAnnotation(pv, pvmeta.AnnFailure, string(failureOf(verdict, volume.Mount != nil)))
	}
}

// answerLocate switches the LEDs when the request comes or goes.
func (s *step) answerLocate(pv *corev1.PersistentVolume) {
	_, asked := pv.Annotations[pvmeta.AnnLocate]
	if _, answered := pv.Annotations[pvmeta.AnnLocated]; asked == answered {
		return
	}
	var disks []*discovery.BlockDevice
	if s.seen.Volume.Sight == decide.Here {
		disks = s.place.Volume.Disks()
	} else if s.seen.Prepared.Standing.OnNode() {
		disks = s.disksOf(s.identity)
	}
	answer := s.light(disks, pvmeta.JSON[[]pvmeta.Disk](pv, pvmeta.AnnDisks), asked)
	if !asked {
		answer = ""
	}
	pvmeta.SetAnnotation(pv, pvmeta.AnnLocated, answer)
}

// light switches the LEDs of disks and says where they are. With no disks it
// tells where they last were. Of several, it lights only those that are to blame.
func (r *Reconciler) light(disks []*discovery.BlockDevice, last []pvmeta.Disk, on bool) string {
	if faulty := pvmeta.AtFault(last); on && len(faulty) < len(last) {
		last, disks = faulty, slices.DeleteFunc(slices.Clone(disks), func(d *discovery.BlockDevice) bool {
			return !slices.ContainsFunc(faulty, func(f pvmeta.Disk) bool { return f.ID == d.Disk.Key() })
		})
	}
	var places []string
	for _, disk := range disks {
		lit := "its LED is on"
		if err := r.Disks.Light(disk, on); err != nil {
			lit = "not lit: " + err.Error()
		}
		places = append(places, fmt.Sprintf("%s (%s)", r.View().Hardware.Bay(disk).Name, lit))
	}
	if len(disks) == 0 {
		for _, disk := range last {
			places = append(places, disk.Slot+" (not lit: the disk was last seen there)")
		}
	}
	if len(places) == 0 {
		return "No disk is known below this volume."
	}
	return discovery.Printable("Slot: " + strings.Join(places, "; ") + ".")
}
