package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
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
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// Forecast is what the agent would do with one volume or PV. Its JSON form is
// public: docs/brakes.md.
type Forecast struct {
	Path      string                       `json:"path"`
	Class     string                       `json:"class,omitempty"`
	SizeBytes int64                        `json:"sizeBytes"`
	Health    string                       `json:"health,omitempty"`
	PV        string                       `json:"pv,omitempty"`
	Phase     corev1.PersistentVolumePhase `json:"phase,omitempty"`
	Claim     string                       `json:"claim,omitempty"`
	Steps     []Step                       `json:"steps"`
	Row       decide.Row                   `json:"row"`
	Why       string                       `json:"why"`
	Check     *PlannedCheck                `json:"check,omitempty"`
	Wipe      *PlannedWipe                 `json:"wipe,omitempty"`
}

// Step is one thing that the agent would do.
type Step string

// The steps.
const (
	StepAdopt   Step = "Adopt"
	StepPublish Step = "Publish"
	StepTaint   Step = "Taint"
	StepOffer   Step = "Offer"
	StepCheck   Step = "Check"
	StepWipe    Step = "Wipe"
	StepRemove  Step = "Remove"
	StepRetire  Step = "Retire"
	// StepPrepare builds a layout, and StepTakeApart ends one.
	StepPrepare   Step = "Prepare"
	StepTakeApart Step = "TakeApart"
)

// PlannedCheck is a read of every byte of a device, before it is offered.
type PlannedCheck struct {
	EstimatedSeconds int64 `json:"estimatedSeconds"`
}

// PlannedWipe is a wipe that would start, or go on, with nobody's further word.
type PlannedWipe struct {
	Cause  marks.Cause `json:"cause"`
	Method string      `json:"method"`
	// EstimatedSeconds is 0 where it cannot be told.
	EstimatedSeconds int64 `json:"estimatedSeconds,omitempty"`
	// WaitsFor is what has to pass first.
	WaitsFor string `json:"waitsFor,omitempty"`
}

// Foresee asks the decision table about a path, and writes nothing but the
// ledger, which must be a copy. It takes the search for others' PVs as made.
func (r *Reconciler) Foresee(ctx context.Context, path Path) (forecasts []Forecast, err error) {
	for _, pv := range r.atOrNone(path) {
		s := r.locate(path, pv, r.Now())
		s.foreseeing = true
		if err := s.observe(ctx); err != nil {
			return nil, err
		}
		// The plan tells where things end, so the agent's short waits count as over.
		o := &s.seen
		o.Search.Done, o.Since, o.Volume.AbsentSince = true, time.Time{}, o.Now.Add(-o.AbsenceGrace)
		if s.pauseUnaccounted() {
			o.Pause = s.readPause(ctx, false)
			o.Pause.Why, o.Pause.Read = "", !o.Pause.Set() // a pause that still holds is read below
		}
		forecasts = append(forecasts, s.forecast(ctx))
	}
	return forecasts, nil
}

func (s *step) forecast(ctx context.Context) Forecast {
	o := &s.seen
	f := Forecast{Path: discovery.Printable(string(s.path)), SizeBytes: s.place.Volume.Size, Steps: []Step{}}
	if pv := o.PV; pv != nil {
		f.PV, f.Phase, f.Class = pv.Name, pv.Status.Phase, discovery.Printable(pv.Spec.StorageClassName)
		f.SizeBytes = cmp.Or(f.SizeBytes, pv.Spec.Capacity.Storage().Value())
		if marks.BindingOf(pv) != marks.Unbound {
			f.Claim = discovery.Printable(pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name)
		}
		f.add(pv.Labels[marks.LabelNode] == "", StepAdopt)
	} else if s.place.Class != nil {
		f.Class = s.place.Class.Name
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
		d = s.decideOn(*o)
	}
	if d.Checking && d.Depth == cleaner.Whole {
		f.Check = &PlannedCheck{EstimatedSeconds: seconds(d.ReadTime)}
	}
	if f.Health, f.Row, f.Why = d.Marks.Health, d.Row, cmp.Or(d.Marks.Status, s.whyNoPV()); o.PV != nil {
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

func (f *Forecast) add(holds bool, step Step) {
	if holds {
		f.Steps = append(f.Steps, step)
	}
}

func (s *step) whyNoPV() string {
	switch {
	case s.place.Refusal != nil:
		return discovery.Printable("Not offered: " + s.place.Refusal.Error() + ".")
	case s.place.Name == "":
		return "There is no entry at this path any more."
	case s.place.Class == nil && s.place.Usable() && s.view.LayoutOn(s.place.Volume.Identity) != nil:
		return "It has been prepared, and the volumes that were made from it have the PVs."
	case s.place.Class == nil:
		return "Not offered: no class's namePattern or selectors admit it."
	default:
		return "Not offered until its disk has answered a probe."
	}
}

// decideOnSample takes the sample that the decision asks for, without the
// exclusive open that could get in another provisioner's or kubelet's way.
func (s *step) decideOnSample(ctx context.Context) decide.Decision {
	d := s.decideOn(s.seen)
	if d.Action != decide.Inspect && d.Action != decide.Recheck || d.Depth != cleaner.Sample {
		return d
	}
	found, err := s.Disks.Inspect(ctx, s.place.Volume, s.inspection(cleaner.Sample))
	s.seen.Content = decide.Content{Done: err == nil, Fresh: true, Depth: cleaner.Sample, Findings: found}
	s.seen.Content.UnzeroedPool = errors.Is(err, cleaner.ErrUnzeroedPool)
	s.seen.Content.Error, s.seen.Sampled = errorText(err), err != nil
	return s.decideOn(s.seen)
}

// pretendToPublish goes on with the PV that would be made, since a class may
// order a wipe of what it holds.
func (s *step) pretendToPublish(ctx context.Context, d decide.Decision) error {
	o := &s.seen
	class, err := s.Cluster.GetClass(ctx, o.Class.Name)
	if apierrors.IsNotFound(err) {
		// An observer's chart makes none, but an agent's may, and its wipes must not go unlisted.
		class, s.classMissing = &storagev1.StorageClass{}, true
	} else if err != nil {
		return fmt.Errorf("cannot read the StorageClass %s: %w", o.Class.Name, err)
	}
	pv, err := s.newPV(class, d)
	if err != nil {
		return err
	}
	now := metav1.NewTime(o.Now)
	pv.Name, pv.UID, pv.CreationTimestamp = s.standIn().Name, "planned", now
	pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable, LastPhaseTransitionTime: &now}
	d.Record.PV = ledger.Link{Name: pv.Name, UID: pv.UID, Path: string(s.path), Stage: ledger.Live}
	o.PV, o.Sampled = pv, true
	o.Record, err = s.Ledger.Put(d.Record)
	return err
}

func (s *step) foreseePV(ctx context.Context, f *Forecast, d decide.Decision) {
	pv := s.seen.PV
	was, will := marks.TaintsOf(pv).Shown(), d.Marks.Taints.Shown()
	f.add(will != "" && will != was, StepTaint)
	f.add(will == "" && was != "", StepOffer)
	f.Wipe = s.plannedWipe(d)
	f.add(f.Check != nil, StepCheck)
	retires := d.Retire || f.Wipe != nil && d.Marks.Intent != nil && d.Marks.Intent.Retire
	f.add(f.Wipe != nil, StepWipe)
	f.add(d.Action == decide.Remove || d.Action == decide.LetGo || retires || f.Wipe != nil && marks.BindingOf(pv) == marks.Released, StepRemove)
	f.add(retires, StepRetire)
	if !d.Pausable {
		return
	}
	if s.seen.Pause = s.readPause(ctx, false); s.seen.Pause.Set() {
		paused := s.decideOn(s.seen)
		if f.Row, f.Why = paused.Row, paused.Marks.Status; f.Wipe != nil {
			f.Wipe.WaitsFor = "the end of a pause"
		}
	}
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// plannedWipe also counts a wipe that waits for something other than a person's word.
func (s *step) plannedWipe(d decide.Decision) *PlannedWipe {
	o := &s.seen
	if o.Class == nil {
		return nil
	}
	wipe := &PlannedWipe{}
	if d.Action != decide.Intend && d.Action != decide.Wipe {
		if d, wipe.WaitsFor = s.afterWaiting(d); d.Action != decide.Intend && d.Action != decide.Wipe {
			return nil
		}
	}
	wipe.Cause = d.Marks.Intent.Cause
	settings, command := d.Strength.Settings, d.Strength.Command
	switch cfg := s.view.Config; {
	case d.Strength.BurnIn:
		wipe.Method, wipe.EstimatedSeconds = string(marks.CauseBurnIn), seconds(o.Volume.BurnInTime)
	case o.Prepared.Key != "":
		wipe.Method = "Destroy the key"
	case s.identity.IsFilesystem():
		wipe.Method = "Remove files"
	case cfg.UseJobForCleaning:
		wipe.Method = "Job " + o.Class.Command()[0]
	case command != nil:
		wipe.Method = command[0]
	default:
		estimate := s.view.underCap(cleaner.Estimate(s.place.Volume, settings), s.place.Volume)
		wipe.Method, wipe.EstimatedSeconds = string(cmp.Or(settings.Method, cleaner.MethodAuto)), seconds(estimate)
	}
	return wipe
}

// afterWaiting asks the table again, as if all that passes with no approval had passed.
func (s *step) afterWaiting(now decide.Decision) (then decide.Decision, waitsFor string) {
	o := s.seen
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
		o.Volume = decide.Volume{PathState: decide.Here, Identity: s.identity, Size: o.Record.Size, Presence: discovery.Present}
	} else if o.Volume.PathState == decide.Here && !o.Verdict.Probed {
		waits = append(waits, "its disk to answer a probe")
	}
	o.Verdict.Probed = true
	if marks.BindingOf(o.PV) == marks.Released && (len(o.Volume.Holders) > 0 || o.CleanupJob != "" || o.Volume.Unwritable != "") {
		waits = append(waits, "its volume to be free")
		o.Volume.Holders, o.CleanupJob, o.Volume.Unwritable = nil, "", ""
	}
	if !now.Marks.WipeAt.IsZero() {
		waits = append(waits, "its delay, which ends at "+now.Marks.WipeAt.Format(time.RFC3339))
	}
	class := *o.Class
	class.Wipe.Delay, o.Class, o.Pause.Why = 0, &class, ""
	if len(waits) == 0 && s.seen.Pause.Set() {
		waits = append(waits, "the end of a pause")
	}
	// An intent that is void is withdrawn first, and a release then gets a new one.
	if then = s.decideOn(o); then.Marks.Intent == nil && o.PV.Annotations[marks.AnnWiping] != "" {
		delete(o.PV.Annotations, marks.AnnWiping)
		then = s.decideOn(o)
	}
	return then, strings.Join(waits, ", and ")
}

// AwaitsProbe reports whether a decision at the path would wait for a first verdict.
func (r *Reconciler) AwaitsProbe(path Path) bool {
	return slices.ContainsFunc(r.atOrNone(path), func(pv pvcache.Known) bool {
		o := r.locate(path, pv, time.Time{}).seen
		return o.Volume.PathState == decide.Here && o.Class != nil && !r.Health.Verdict(string(path)).Probed
	})
}
