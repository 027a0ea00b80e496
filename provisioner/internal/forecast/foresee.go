package forecast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// Foresee asks the decision table about a path. It takes the search for others' PVs as made.
func Foresee(ctx context.Context, node *reconcile.Reconciler, path reconcile.Path) (forecasts []Forecast, err error) {
	previews, err := node.Preview(ctx, path)
	for _, preview := range previews {
		// The plan tells where things end, so the agent's short waits count as over.
		o := preview.Seen
		o.Search.Done, o.Since, o.Volume.AbsentSince = true, time.Time{}, o.Now.Add(-o.AbsenceGrace)
		s := seer{Preview: preview, node: node}
		forecasts = append(forecasts, s.forecast(ctx))
	}
	return forecasts, err
}

// seer follows one volume through the decisions that lie ahead of it.
type seer struct {
	reconcile.Preview
	node *reconcile.Reconciler
	// classMissing says that its StorageClass has had to be assumed.
	classMissing bool
}

func (s *seer) forecast(ctx context.Context) Forecast {
	o := s.Seen
	f := Forecast{Path: discovery.Printable(string(s.Path)), SizeBytes: s.Place.Volume.Size, Steps: []Step{}}
	pv := o.PV
	if pv != nil {
		f.PV, f.Phase, f.Class = pv.Name, pv.Status.Phase, discovery.Printable(pv.Spec.StorageClassName)
		f.SizeBytes = cmp.Or(f.SizeBytes, pv.Spec.Capacity.Storage().Value())
		if marks.BindingOf(pv) != marks.Unbound {
			f.Claim = discovery.Printable(pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name)
		}
		f.add(pv.Labels[marks.LabelNode] == "", StepAdopt)
	} else if s.Place.Class != nil {
		f.Class = s.Place.Class.Name
	}
	d := s.decideOnSample(ctx)
	f.add(d.Action == decide.Prepare || d.Action == decide.Finish, StepPrepare)
	f.add(d.Action == decide.TakeApart, StepTakeApart)
	if d.Action == decide.Publish {
		if err := s.pretendToPublish(ctx, d); err != nil {
			f.Health, f.Row, f.Why = d.Marks.Health, d.Row, discovery.Printable("Not offered: "+err.Error()+".")
			return f
		}
		f.add(true, StepPublish)
		f.add(len(d.Marks.Taints) > 0, StepTaint)
		f.add(len(d.Marks.Taints) == 0, StepOffer)
		d = s.Decide(*o)
	}
	if d.Checking && d.Depth == cleaner.Whole {
		f.Check = &PlannedCheck{EstimatedSeconds: seconds(d.ReadTime)}
	}
	f.Health, f.Row, f.Why = d.Marks.Health, d.Row, cmp.Or(d.Marks.Status, s.whyNoPV())
	if o.PV != nil {
		s.foreseePV(ctx, &f, d)
	} else {
		f.add(f.Check != nil, StepCheck)
	}
	f.add(f.Check != nil && o.Raw.Wanted, StepPrepare)
	if s.classMissing {
		f.Why = "Once the StorageClass " + f.Class + " has been created: " + f.Why
	}
	return f
}

func (s *seer) whyNoPV() string {
	switch {
	case s.Place.Refusal != nil:
		return discovery.Printable("Not offered: " + s.Place.Refusal.Error() + ".")
	case s.Place.Name == "":
		return "There is no entry at this path any more."
	case s.Place.Class == nil && s.Place.Usable() && s.View.LayoutOn(s.Place.Volume.Identity) != nil:
		return "It has been prepared, and the volumes that were made from it have the PVs."
	case s.Place.Class == nil:
		return "Not offered: no class's namePattern, nodeSelector or selectors admit it."
	default:
		return "Not offered until its disk has answered a probe."
	}
}

// decideOnSample takes the sample that the decision asks for, without the
// exclusive open that could get in another provisioner's or kubelet's way.
func (s *seer) decideOnSample(ctx context.Context) decide.Decision {
	d := s.Decide(*s.Seen)
	if d.Action != decide.Inspect && d.Action != decide.Recheck || d.Depth != cleaner.Sample {
		return d
	}
	found, err := s.Sample(ctx)
	s.Seen.Content = decide.Content{Done: err == nil, Fresh: true, Depth: cleaner.Sample, Findings: found}
	s.Seen.Content.UnzeroedPool = errors.Is(err, cleaner.ErrUnzeroedPool)
	s.Seen.Sampled = err != nil
	if err != nil {
		s.Seen.Content.Error = err.Error()
	}
	return s.Decide(*s.Seen)
}

// pretendToPublish goes on with the PV that would be made, since a class may
// order a wipe of what it holds.
func (s *seer) pretendToPublish(ctx context.Context, d decide.Decision) error {
	o := s.Seen
	class, err := s.node.Cluster.GetClass(ctx, o.Class.Name)
	if apierrors.IsNotFound(err) {
		// An observer's chart makes none, but an agent's may, and its wipes must not go unlisted.
		class, s.classMissing = &storagev1.StorageClass{}, true
	} else if err != nil {
		return fmt.Errorf("cannot read the StorageClass %s: %w", o.Class.Name, err)
	}
	pv, err := s.NewPV(class, d)
	if err != nil {
		return err
	}
	now := metav1.NewTime(o.Now)
	pv.Name, pv.UID, pv.CreationTimestamp = s.PVName(), "planned", now
	pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable, LastPhaseTransitionTime: &now}
	d.Record.PV = ledger.Link{Name: pv.Name, UID: pv.UID, Path: string(s.Path), Stage: ledger.Live}
	o.PV, o.Sampled = pv, true
	o.Record, err = s.node.Ledger.Put(d.Record)
	return err
}

func (s *seer) foreseePV(ctx context.Context, f *Forecast, d decide.Decision) {
	pv := s.Seen.PV
	was, will := marks.TaintsOf(pv).Shown(), d.Marks.Taints.Shown()
	f.add(will != "" && will != was, StepTaint)
	f.add(will == "" && was != "", StepOffer)
	f.Wipe = s.plannedWipe(d)
	f.add(f.Check != nil, StepCheck)
	wipeRetires := f.Wipe != nil && d.Marks.Intent != nil && d.Marks.Intent.Retire
	retires := d.Retire || wipeRetires
	f.add(f.Wipe != nil, StepWipe)
	ends := d.Action == decide.Remove || d.Action == decide.LetGo
	reclaimed := f.Wipe != nil && marks.BindingOf(pv) == marks.Released
	f.add(ends || retires || reclaimed, StepRemove)
	f.add(retires, StepRetire)
	if !d.Pausable {
		return
	}
	s.Seen.Pause = s.ReadPause(ctx)
	if s.Seen.Pause.Set() {
		paused := s.Decide(*s.Seen)
		f.Row, f.Why = paused.Row, paused.Marks.Status
		if f.Wipe != nil {
			f.Wipe.WaitsFor = "the end of a pause"
		}
	}
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func wipes(d decide.Decision) bool { return d.Action == decide.Intend || d.Action == decide.Wipe }

// plannedWipe also counts a wipe that waits for something other than a person's word.
func (s *seer) plannedWipe(d decide.Decision) *PlannedWipe {
	o := s.Seen
	if o.Class == nil {
		return nil
	}
	wipe := &PlannedWipe{}
	if !wipes(d) {
		d, wipe.WaitsFor = s.afterWaiting(d)
	}
	if !wipes(d) {
		return nil
	}
	wipe.Cause = d.Marks.Intent.Cause
	settings, command := d.Strength.Settings, d.Strength.Command
	switch cfg := s.View.Config; {
	case d.Strength.BurnIn:
		wipe.Method, wipe.EstimatedSeconds = string(marks.CauseBurnIn), seconds(cleaner.EstimateBurnIn(s.Place.Volume))
	case o.Prepared.Key != "":
		wipe.Method = "Destroy the key"
	case s.Identity.IsFilesystem():
		wipe.Method = "Remove files"
	case cfg.UseJobForCleaning:
		wipe.Method = "Job " + o.Class.Command()[0]
	case command != nil:
		wipe.Method = command[0]
	default:
		estimate := s.View.UnderCap(cleaner.Estimate(s.Place.Volume, settings), s.Place.Volume)
		wipe.Method, wipe.EstimatedSeconds = string(cmp.Or(settings.Method, cleaner.MethodAuto)), seconds(estimate)
	}
	return wipe
}

// afterWaiting asks the table again, as if all that passes with no approval had passed.
func (s *seer) afterWaiting(now decide.Decision) (then decide.Decision, waitsFor string) {
	o := *s.Seen
	var waits []string
	// An approval that cannot apply is taken off first.
	o.PV = o.PV.DeepCopy()
	for _, spent := range now.Marks.Spent {
		delete(o.PV.Annotations, string(spent))
	}
	if now.Checking && now.Depth == cleaner.Whole {
		waits = append(waits, "its read to find data")
		o.Content = decide.Content{Done: true, Fresh: true, Depth: cleaner.Whole}
	}
	if o.Volume.PathState != decide.Here && o.Volume.Presence == discovery.Present || o.Volume.PathState == decide.NotYetSeen {
		waits = append(waits, "its volume to be at its path")
		o.Volume = decide.Volume{PathState: decide.Here, Identity: s.Identity, Size: o.Record.Size, Presence: discovery.Present}
	} else if o.Volume.PathState == decide.Here && !o.Verdict.Probed {
		waits = append(waits, "its disk to answer a probe")
	}
	o.Verdict.Probed = true
	blocked := len(o.Volume.Holders) > 0 || o.CleanupJob != "" || o.Volume.Unwritable != ""
	if blocked && marks.BindingOf(o.PV) == marks.Released {
		waits = append(waits, "its volume to be free")
		o.Volume.Holders, o.CleanupJob, o.Volume.Unwritable = nil, "", ""
	}
	if !now.Marks.WipeAt.IsZero() {
		waits = append(waits, "its delay, which ends at "+now.Marks.WipeAt.Format(time.RFC3339))
	}
	class := *o.Class
	class.Wipe.Delay, o.Class, o.Pause.Why = 0, &class, ""
	if len(waits) == 0 && s.Seen.Pause.Set() {
		waits = append(waits, "the end of a pause")
	}
	// An intent that is void is withdrawn first, and a release then gets a new one.
	then = s.Decide(o)
	if then.Marks.Intent == nil && o.PV.Annotations[marks.AnnWiping] != "" {
		delete(o.PV.Annotations, marks.AnnWiping)
		then = s.Decide(o)
	}
	return then, strings.Join(waits, ", and ")
}
