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
	"github.com/diskwarden/diskwarden/provisioner/internal/led"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/share"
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
		if !s.View().Places[s.path].Same(s.place) {
			s.Enqueue(s.path)
			return nil
		}
	}
	s.answerLocate(pv)
	if err := s.update(ctx, pv); err != nil {
		return err
	}
	if d.Action == decide.Intend {
		s.Foreign.Spend(s.path)
	}
	if s.seen.Volume.Share.Even > 0 && !equality.Semantic.DeepEqual(pv.Spec, old.Spec) {
		s.Rescan() // the other directories' shares depend on this one's
	}
	if status := d.Marks.Status; status != old.Annotations[marks.AnnStatus] || len(d.Marks.Spent) > 0 {
		s.Log.Info("volume changed", "pv", pv.Name, "path", s.path, "row", d.Row, "state", d.Marks.State, "status", status)
		s.event(pv, d.Event)
	}
	return nil
}

func (s *step) lifts(pv *corev1.PersistentVolume) bool {
	return len(marks.TaintsOf(s.seen.PV)) > 0 && len(marks.TaintsOf(pv)) == 0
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
		if updated, err = s.Cluster.UpdatePV(ctx, pv); err == nil && old.Labels[marks.LabelNode] == "" && marks.BindingOf(old) == marks.Unbound {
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
	_, asked := pv.Annotations[marks.AnnLocate]
	_, answered := pv.Annotations[marks.AnnLocated]
	if asked == answered && sameMarks(pv, old, s.seen.Reverted) && equality.Semantic.DeepEqual(pv.Spec, old.Spec) {
		return nil
	}
	if s.seen.Volume.PathState == decide.Here {
		s.showDisks(pv, alongTheWay)
	}
	return pv
}

// decorate puts a decision's marks, and the facts about the volume, on pv.
func (s *step) decorate(pv *corev1.PersistentVolume, d decide.Decision) {
	m, node := d.Marks, s.node.Load().Name
	if pv.DeletionTimestamp == nil && !slices.Contains(pv.Finalizers, marks.Finalizer) {
		pv.Finalizers = append(pv.Finalizers, marks.Finalizer)
	}
	if m.Unreserve {
		delete(pv.Annotations, marks.AnnSavedClaim)
	}
	marks.SetTaints(pv, m.Taints)
	marks.FollowClass(pv, m.Policy)
	marks.SetLabel(pv, marks.LabelNode, marks.NodeLabel(node))
	marks.SetLabel(pv, marks.LabelHealth, m.Health)
	marks.SetLabel(pv, marks.LabelState, string(m.State))
	marks.SetLabel(pv, marks.LabelAttention, string(m.Attention))
	marks.SetAnnotation(pv, marks.AnnNodeName, node)
	marks.SetAnnotation(pv, marks.AnnStatus, m.Status)
	marks.SetAnnotation(pv, marks.AnnAdopted, string(m.Adoption))
	marks.SetAnnotation(pv, marks.AnnOfferedAt, m.OfferedAt)
	delete(pv.Annotations, marks.AnnWholeDisk)
	if d.Record.ToErase {
		marks.SetAnnotation(pv, marks.AnnWholeDisk, "true")
	}
	marks.SetBrakes(pv, m.Paused, m.WipeAt, m.PartlyWiped)
	marks.SetJSON(pv, marks.AnnLineage, m.Lineage)
	if !s.identity.IsZero() {
		marks.SetJSON(pv, marks.AnnIdentity, s.identity)
	}
	if pv.Annotations[marks.AnnProvisionedBy] == "" {
		marks.SetAnnotation(pv, marks.AnnProvisionedBy, s.node.Load().Owner(s.view.Config.UseNodeNameOnly))
	}
	marks.SetJSON(pv, marks.AnnWiping, m.Intent)
	marks.SetJSON(pv, marks.AnnCopyReport, m.CopyReport)
	if shown := marks.JSON[*marks.Progress](pv, marks.AnnProgress); shown == nil || m.Progress == nil || m.Progress.At.Sub(shown.At) >= progressPeriod {
		marks.SetJSON(pv, marks.AnnProgress, m.Progress)
	}
	for _, approval := range m.Spent {
		delete(pv.Annotations, string(approval))
		delete(pv.Annotations, marks.AnnApprovedBy) // or the next approval would seem to be that person's
	}
	if s.seen.Volume.PathState == decide.Here {
		s.describeVolume(pv)
		share.SetCapacity(pv, s.seen.Volume, m.Share)
	} else if len(s.seen.Prepared.Status.Absent) > 0 {
		s.showAbsentMembers(pv)
	}
	s.showFailure(pv)
}

func (s *step) describeVolume(pv *corev1.PersistentVolume) {
	volume := s.place.Volume
	disks := s.showDisks(pv, ifOutdated)
	if l := s.place.Prepared.Status; l != nil {
		marks.SetJSON(pv, marks.AnnLayout, &l.Layout)
	}
	marks.SetLabel(pv, marks.LabelMedia, string(nodeview.MediaOf(volume)))
	if len(disks) > 0 {
		marks.SetLabel(pv, marks.LabelModel, marks.LabelValue(disks[0].Model))
	}
	if verdict := s.seen.Verdict; verdict.Probed {
		var evidence []string
		for _, reason := range verdict.Reasons {
			evidence = append(evidence, discovery.Printable(reason.Text))
		}
		marks.SetJSON(pv, marks.AnnEvidence, evidence)
		marks.SetAnnotation(pv, marks.AnnFailure, string(failureOf(verdict, volume.Mount != nil)))
	}
}

// answerLocate switches the LEDs when the request comes or goes.
func (s *step) answerLocate(pv *corev1.PersistentVolume) {
	_, asked := pv.Annotations[marks.AnnLocate]
	if _, answered := pv.Annotations[marks.AnnLocated]; asked == answered {
		return
	}
	var disks []*discovery.BlockDevice
	if s.seen.Volume.PathState == decide.Here {
		disks = s.place.Volume.Disks()
	} else if s.seen.Prepared.Status.OnNode() {
		disks = s.View().DisksOf(s.identity)
	}
	answer := led.Switch(s.Disks, s.View().Hardware, disks, marks.JSON[[]marks.Disk](pv, marks.AnnDisks), asked)
	if !asked {
		answer = ""
	}
	marks.SetAnnotation(pv, marks.AnnLocated, answer)
}
