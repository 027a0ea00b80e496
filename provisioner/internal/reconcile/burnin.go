package reconcile

import (
	"context"
	"errors"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// errBurnInOver ends a burn-in that is not to be repeated. The ledger has the reason.
var errBurnInOver = errors.New("the burn-in has ended without a proof")

// burnIn tests a new device. A disk whose counts of media errors grow is Failed, though it ends up clean.
func (r *Reconciler) burnIn(ctx context.Context, job *wipeJob, plan cleaner.Plan) (usage.Evidence, error) {
	key := string(marks.PathOf(job.pv))
	counts := r.Health.MediaCounts(ctx, key)
	var written discovery.Written
	opened := func() error {
		written = r.Disks.Written(job.volume)
		return ctx.Err()
	}
	plan.BurnIn = func() error {
		// An exclusive open does not keep out a program such as dd.
		if r.Disks.Written(job.volume).MovedSince(written) {
			return &cleaner.NotBlankError{Found: "what something on the node wrote while it was read"}
		}
		err := r.amend(job, func(record *ledger.Record) {
			if record.Wipe.Began.IsZero() {
				record.BurnIn.Before = counts
			}
		})
		if err != nil {
			return err
		}
		return r.begin(ctx, job)
	}
	evidence, err := r.Disks.Wipe(ctx, job.volume, plan, opened)
	if data, found := errors.AsType[*cleaner.NotBlankError](err); found {
		return nil, r.endBurnIn(job, data, func(record ledger.Record) ledger.Record { return record.Finding(data.Found) })
	}
	if _, unfit := errors.AsType[*cleaner.UnfitError](err); unfit {
		if err := r.Health.FailBurnIn(key, err.Error()); err != nil {
			return nil, err
		}
		return nil, r.endBurnIn(job, err, func(record ledger.Record) ledger.Record { return record })
	}
	if err != nil {
		return nil, err
	}
	before, after := r.Ledger.Lookup(job.volume.Identity).BurnIn.Before, r.Health.MediaCounts(ctx, key)
	switch grown := after.GrownSince(before); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case grown != "":
		return evidence, r.Health.FailBurnIn(key, grown)
	case len(after) < len(before):
		return uncounted{evidence}, nil
	default:
		return evidence, nil
	}
}

func (r *Reconciler) endBurnIn(job *wipeJob, why error, edit func(ledger.Record) ledger.Record) error {
	err := r.amend(job, func(record *ledger.Record) {
		*record = edit(*record)
		record.Wipe = ledger.Wipe{}
	})
	if err != nil {
		return err
	}
	r.Log.Warn("burn-in ended", "pv", job.pv.Name, "reason", why)
	r.Cluster.Event(job.pv, decide.Event{Warning: true, Reason: decide.BurnInEnded, Message: "The burn-in has ended: " + why.Error() + "."})
	return errBurnInOver
}

type uncounted struct{ usage.Evidence }

func (uncounted) Unchecked() string {
	return "the drive did not tell afterwards whether its counts of media errors had grown"
}

// observeBurnIn reads sysfs for its estimate, and so leaves out a volume that cannot be due one.
func (s *step) observeBurnIn() {
	o := &s.seen
	if o.Volume.PathState != decide.Here || o.Class == nil || o.Class.FirstCheck != config.BurnIn {
		return
	}
	// A PV tells of the debt where the ledger has no record.
	if o.Record.BurnIn.Owed || o.Record.Usage.NeverOffered() || !o.Record.Stored() {
		o.Volume.BurnInTime = cleaner.EstimateBurnIn(s.place.Volume)
	}
}
