package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// wipeJob is this process's work on one intent.
type wipeJob struct {
	pv       *corev1.PersistentVolume
	intent   marks.Intent
	record   ledger.ID
	volume   discovery.Volume
	disks    []marks.Disk
	reclaim  metrics.Reclaim
	strength decide.Strength
	prepared layout.Volume
}

// wipe lets a running wipe go on, or starts it. The live read has just shown
// its intent on the PV.
func (s *step) wipe(d decide.Decision) {
	r, path, pv := s.Reconciler, s.path, s.seen.PV
	order := schedule.Wipe{
		PV: pv.Name, Intent: *d.Marks.Intent, Volume: s.identity, Confirmed: s.readAt,
		Blinded: func() { r.Log.Warn("pausing a wipe until its PV can be read again", "pv", pv.Name) },
	}
	if r.Schedule.ConfirmWipe(path, order) {
		return
	}
	// If a wipe was running when the pass began, it has ended since and its result may be
	// in the ledger. The next pass decides whether another is needed.
	if !s.seen.Wipe.Running {
		job := &wipeJob{
			pv: pv, intent: order.Intent, record: d.Record.ID, volume: s.place.Volume, disks: s.view.DescribeDisks(s.place.Volume),
			reclaim: s.reclaim(), strength: d.Strength, prepared: s.seen.Prepared.Volume,
		}
		if s.seen.Volume.PathState != decide.Here { // only its key is within reach
			job.volume, job.disks = discovery.Volume{Identity: s.identity}, marks.JSON[[]marks.Disk](pv, marks.AnnDisks)
		}
		plan := s.plan(job, d)
		order.Run = func(ctx context.Context, meter schedule.Meter) error {
			plan.Progress = meter.Progress
			if !d.Uncapped {
				plan.Limiter = meter.Limiter
			}
			if d.Strength.FreeSpaceSkipped {
				plan.Notice(cleaner.Notice{Kind: cleaner.NoticeFreeSpaceSkipped, Text: "free space is not overwritten, as that would fill a filesystem that other volumes or the node still use"})
			}
			return r.runWipe(ctx, job, plan)
		}
		r.Schedule.StartWipe(path, order)
	}
	s.Enqueue(path) // the next pass tells the health probes of the wipe, or shows why it waits
}

func (r *Reconciler) runWipe(ctx context.Context, job *wipeJob, plan cleaner.Plan) error {
	path := marks.PathOf(job.pv)
	r.Log.Info("wipe starting", "pv", job.pv.Name, "path", path, "identity", job.volume.Identity.String(), "approval", job.intent.Cause)
	ended := r.Metrics.WipeStarted()
	evidence, err := r.erase(ctx, job, plan)
	if err == nil {
		err = r.finish(job, withRemains{evidence, job.strength.Remains})
	}
	if errors.Is(err, errBurnInOver) {
		ended(false, false)
		return nil
	}
	failed := err != nil && ctx.Err() == nil
	ended(err == nil, failed)
	if failed {
		r.Log.Error("wipe failed", "pv", job.pv.Name, "path", path, "error", err)
		r.Metrics.ReclaimFailed(job.reclaim)
	}
	return err
}

// withRemains adds to the cleaner's evidence a place where data may remain that the
// cleaner cannot know of.
type withRemains struct {
	usage.Evidence
	remains string
}

func (e withRemains) Remains() string { return cmp.Or(e.Evidence.Remains(), e.remains) }

func (r *Reconciler) erase(ctx context.Context, job *wipeJob, plan cleaner.Plan) (usage.Evidence, error) {
	begin := func() error { return r.begin(ctx, job) }
	if job.strength.BurnIn {
		return r.burnIn(ctx, job, plan)
	}
	takeDown := func(device *discovery.BlockDevice) error { return r.takeDown(ctx, job, device) }
	defer r.outlastOverlay(ctx, job)
	if !job.strength.DestroyKey {
		if err := takeDown(job.volume.Device); err != nil {
			return nil, err
		}
		return r.Disks.Wipe(ctx, job.volume, plan, begin)
	}
	return r.Layouts.Erase(ctx, prepare.Erasure{
		Volume: job.prepared, Identity: job.volume.Identity, Plan: plan, Overwrite: job.strength.Overwrite, Approved: job.strength.KeyGivenUp, Begin: begin,
		TakeDown: takeDown,
	})
}

func (s *step) plan(job *wipeJob, d decide.Decision) cleaner.Plan {
	r, cfg := s.Reconciler, s.view.Config
	plan := cleaner.Plan{
		Settings: d.Strength.Settings, FreeSpace: d.Strength.FreeSpace, Root: d.Record.Root, Resume: d.Record.Wipe.Checkpoint,
		Save: func(checkpoint cleaner.Checkpoint) error {
			return r.amend(job, func(record *ledger.Record) { record.Wipe.Checkpoint = checkpoint })
		},
		Notice: func(n cleaner.Notice) {
			r.Log.Warn("wipe notice", "pv", job.pv.Name, "kind", n.Kind, "text", n.Text)
			r.Cluster.Event(job.pv, decide.Event{Warning: n.Kind != cleaner.NoticeResumed, Reason: decide.EventReason(n.Kind), Message: n.Text})
		},
	}
	switch {
	case job.volume.Mount != nil, job.strength.DestroyKey, job.strength.BurnIn:
	case cfg.UseJobForCleaning:
		plan.External = r.Jobs.Cleaner(job.pv, job.intent.ID, s.seen.Class, cfg.JobTolerations)
	case d.Strength.Command != nil:
		plan.External = cleaner.Command(d.Strength.Command)
	}
	return plan
}

var errWipeWithdrawn = errors.New("the wipe was withdrawn")

// amend changes the record only while it still holds the job's intent.
func (r *Reconciler) amend(job *wipeJob, edit func(*ledger.Record)) error {
	_, err := r.Ledger.Change(job.record, func(record ledger.Record) (ledger.Record, error) {
		if !record.Wipe.Intent.Continues(job.intent) {
			return record, errWipeWithdrawn
		}
		edit(&record)
		return record, nil
	})
	return err
}

// begin is the last step before the first byte is destroyed. It always writes,
// so that no wipe runs on a ledger that could not take its result.
func (r *Reconciler) begin(stop context.Context, job *wipeJob) error {
	if err := stop.Err(); err != nil {
		return err
	}
	return r.amend(job, func(record *ledger.Record) {
		*record = record.After(usage.WipeBegun)
		record.Wipe.Attempts++
		if record.Wipe.Began.IsZero() {
			record.Wipe.Began = r.Now().UTC()
		}
	})
}

// finish stores the wipe record before the proof, so that no PV leaves without one.
func (r *Reconciler) finish(job *wipeJob, evidence usage.Evidence) error {
	written := !job.strength.DestroyKey && ledger.WipeRecord{Report: evidence.Report()}.Account().Sanitized()
	proof, err := usage.Prove(evidence, job.volume.Identity, job.strength.Thorough || written, r.Now())
	if err != nil {
		return err
	}
	intent, report, wipe := job.intent, proof.Report(), r.Ledger.Lookup(job.volume.Identity).Wipe
	if wipe.Intent.Continues(intent) {
		intent = wipe.Intent
	}
	account := ledger.WipeRecord{
		ID: intent.ID, Node: r.node.Load().Name, Identity: job.volume.Identity, Disks: job.disks, Path: string(marks.PathOf(job.pv)),
		PV: job.pv.Name, PVUID: intent.PVUID, Claim: intent.Claim, ClaimUID: intent.ClaimUID, Approval: intent.Cause, Retire: intent.Retire,
		Report: report, StackChecked: true, Remains: proof.Remains(), Unchecked: proof.Unchecked(), Began: wipe.Began, Finished: proof.Finished(),
	}
	if err := r.Ledger.AddWipe(account); err != nil {
		return err
	}
	r.Log.Info("wipe record", "record", account)
	r.Metrics.Wiped(report)
	remains := proof.Remains()
	if remains != "" {
		remains = " Copies may remain: " + remains + "."
	}
	if proof.Unchecked() != "" {
		remains += " Not checked: " + proof.Unchecked() + "."
	}
	r.Cluster.Event(job.pv, decide.Event{Reason: decide.VolumeWiped, Message: fmt.Sprintf(
		"Wiped %s to level %s by %s in %s; verification %s, %d bytes read back, %d files removed; approval %s; record %s.%s",
		account.Identity, report.Level, report.Method, account.Finished.Sub(account.Began).Round(time.Millisecond),
		report.Verify, report.BytesVerified, report.Files, intent.Cause, intent.ID, remains)})
	return r.amend(job, func(record *ledger.Record) { record.Wipe.Proof, record.Wipe.Checkpoint = proof, cleaner.Checkpoint{} })
}

// reclaim gives the labels of upstream's deletion metrics.
func (s *step) reclaim() metrics.Reclaim {
	pv := s.seen.PV
	reclaim := metrics.Reclaim{Class: pv.Spec.StorageClassName, Mode: corev1.PersistentVolumeFilesystem, Capacity: pv.Spec.Capacity.Storage().Value()}
	class := s.seen.Class
	if class != nil && !s.seen.Record.Identity.IsFilesystem() {
		reclaim.Mode, reclaim.Job, reclaim.Command = corev1.PersistentVolumeBlock, s.view.Config.UseJobForCleaning, class.Command()[0]
	}
	return reclaim
}
