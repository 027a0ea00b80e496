package replace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const (
	// copyTick is the longest time between looks at a copy, which may add to the time that its pod is down.
	copyTick = time.Second
	// spareChoices is how many spares are tried, if claims keep taking them first.
	spareChoices = 3
	// spareWait is how long an agent gets to say what a spare holds once its copy is off.
	spareWait = 3 * time.Second
)

func (r *replacement) allowsUnreadable() bool { return slices.Contains(r.request.Allow, Unreadable) }

// unfinishedCopies has one mark for each copy, however many volumes that has.
func unfinishedCopies(volumes []plugin.Target) (copies []move.Mark) {
	for _, t := range volumes {
		if t.Move == nil {
			continue
		}
		id := move.CopyOf(t.PV).ID()
		if id != "" && !slices.ContainsFunc(copies, func(known move.Mark) bool { return known.Copy.ID() == id }) {
			copies = append(copies, *move.MarkOf(t.PV))
		}
	}
	return copies
}

// resumeCopies asks nothing, as each was agreed to and its pod may be down.
func (r *replacement) resumeCopies(ctx context.Context, copies []move.Mark) error {
	for _, mark := range copies {
		r.resumed = true
		r.Console.Note(discovery.Printable(fmt.Sprintf("Carrying on with the copy of %s/%s.", mark.Namespace, mark.Claim)))
		copier := r.Mover.Copier(mark)
		progress, err := r.driveCopy(ctx, copier)
		if err != nil {
			return err
		}
		if err := r.reportCopy(ctx, copier.Record(), progress); err != nil {
			return err
		}
	}
	if len(copies) == 0 {
		return nil
	}
	return r.survey(ctx)
}

func (r *replacement) copy(ctx context.Context, order move.Order) error {
	for choice := 1; ; choice++ {
		var mark move.Mark
		err := r.begin(ctx, order, func() (err error) {
			mark, err = r.Mover.BeginCopy(ctx, order)
			return err
		})
		if err != nil {
			return err
		}
		copier := r.Mover.Copier(mark)
		progress, err := r.driveCopy(ctx, copier)
		if err != nil {
			return err
		}
		record := copier.Record()
		if record.Cause != move.SpareTaken || choice == spareChoices {
			return r.reportCopy(ctx, record, progress)
		}
		r.Console.Note(discovery.Printable("Choosing again, as " + record.Why + "."))
		r.tellOfSpares(ctx, record)
	}
}

// driveCopy takes a copy to its end, either way, and takes its marks off.
func (r *replacement) driveCopy(ctx context.Context, copier *move.Copier) (progress move.Progress, err error) {
	copier.Permit = func() error { return r.unpaused(ctx) }
	var told string
	for pause := firstTick; ; pause = min(pause+pause/4, copyTick) {
		err := r.Poll(ctx, nil, func() (answered bool, err error) {
			progress, err = copier.Step(ctx)
			return true, err
		})
		switch {
		case err != nil:
			return progress, r.leftGoing(copier.Record(), err)
		case progress.Final():
			return progress, r.Poll(ctx, nil, func() (bool, error) { return true, copier.End(ctx) })
		case progress.Status == "":
			continue
		case progress.Status != told:
			told, pause = progress.Status, firstTick
			r.Console.Note(discovery.Printable(told))
		}
		if progress.Filling != nil {
			if work := volume.ProgressOf(progress.Filling); work.Step != "" {
				r.Console.Progress(render.Progress(work))
			}
		}
		kube.Sleep(ctx, pause)
	}
}

func (r *replacement) command(flag string) string {
	if r.wholeNode() {
		return r.Shell.Plugin("replace", "--node", r.request.Node, flag)
	}
	return r.Shell.Plugin("replace", r.volumes[0].Name, flag)
}

// leftGoing adds to an interruption whether the pod is down, and the ways on.
func (r *replacement) leftGoing(record move.Copy, cause error) error {
	ways := "To carry on: " + r.command("--copy")
	if record.Phase.MayTurnBack() {
		ways += "\nTo go back to the old volume: " + r.command("--give-up")
	}
	return fmt.Errorf("%w.\nThis leaves %s.\n%s", cause, discovery.Printable(render.CopyLeft(record)), ways)
}

// reportCopy fails unless the claims are on their spares.
func (r *replacement) reportCopy(ctx context.Context, record move.Copy, progress move.Progress) error {
	status := discovery.Printable(progress.Status)
	if progress.Stage == move.Returned {
		r.tellOfSpares(ctx, record)
		return errors.New(status + "\n" + r.whatStays(record) + r.adviceOnReads(record))
	}
	for _, part := range record.Parts {
		if part.Lost != "" {
			r.Console.Warn(fmt.Sprintf("the copy of %s lacks what could not be read: %s", part.Order.Claim, part.Lost))
		}
	}
	if progress.Stage == move.Astray || progress.Stage == move.GivenUp {
		return errors.New(status)
	}
	for _, part := range record.Parts {
		r.successors[part.Order.Source.Name] = part.Manifest.Name
	}
	r.Console.Say(status)
	return nil
}

// adviceOnReads is for a copy that an agent has failed, which a dying source is the usual cause of.
func (r *replacement) adviceOnReads(record move.Copy) string {
	switch {
	case record.Cause != move.AgentFailed:
		return ""
	case record.Parts[0].Order.AllowUnreadable:
		return "\nIf the old disk no longer reads at all, replace without --copy moves the replica, and leaves the data behind"
	default:
		return "\nIf a part of the old disk cannot be read, --allow=" + Unreadable + " takes the rest; if none can, use replace without --copy"
	}
}

func (r *replacement) whatStays(record move.Copy) string {
	uncordon := []string{"uncordon"}
	for _, part := range record.Parts {
		uncordon = append(uncordon, part.Order.Source.Name)
	}
	return "The old volume keeps the policy Retain, and its cordon. To lift that: " + r.Shell.Plugin(uncordon...)
}

// tellOfSpares names those that a copy which went back has left tainted. A move never erases.
func (r *replacement) tellOfSpares(ctx context.Context, record move.Copy) {
	deadline := time.Now().Add(spareWait)
	for _, part := range record.Parts {
		taints := r.taintsOf(ctx, part.Order.Spare)
		for taints.Has(marks.Copying) && time.Now().Before(deadline) {
			kube.Sleep(ctx, refusalPause)
			taints = r.taintsOf(ctx, part.Order.Spare)
		}
		if name := part.Order.Spare.Name; taints.Has(marks.Copying) || taints.Has(marks.HoldsData) {
			r.Console.Say(fmt.Sprintf("The spare %s may hold a part of the copy, so it stays tainted. To free it: %s", name, r.Shell.Plugin("approve", "wipe", name, "--wait")))
		}
	}
}

// taintsOf gives none for a PV that is gone or cannot be read.
func (r *replacement) taintsOf(ctx context.Context, end marks.CopyEnd) marks.Taints {
	pv, err := r.API.PV(ctx, end.Name)
	if err != nil || pv.UID != end.UID {
		return nil
	}
	return marks.TaintsOf(pv)
}

func (r *replacement) giveUpCopy(ctx context.Context, mark move.Mark) error {
	claim, copier := discovery.Printable(mark.Namespace+"/"+mark.Claim), r.Mover.Copier(mark)
	if r.request.DryRun {
		r.Console.Say("The copy of " + claim + " would be given up, unless the claim is being made again by then.")
		return nil
	}
	var tooLate bool
	err := r.Poll(ctx, nil, func() (bool, error) {
		err := copier.GiveUp(ctx)
		if tooLate = errors.Is(err, move.ErrCommitted); tooLate {
			return true, nil
		}
		return true, err
	})
	switch {
	case err != nil:
		return r.leftGoing(copier.Record(), err)
	case tooLate && copier.Record().Phase == move.Arrived:
		r.Console.Say("The claim " + claim + " is on its copy already, and stays there. Only the wait for its pod is given up.")
		return copier.End(ctx)
	case tooLate:
		return fmt.Errorf("%s cannot go back: %w. Its pod is down until you run: %s", claim, move.ErrCommitted, r.command("--copy"))
	}
	progress, err := r.driveCopy(ctx, copier)
	if err != nil {
		return err
	}
	if progress.Stage != move.Returned {
		return r.reportCopy(ctx, copier.Record(), progress)
	}
	r.Console.Say(discovery.Printable(progress.Status) + "\n" + r.whatStays(copier.Record()))
	r.tellOfSpares(ctx, copier.Record())
	return nil
}
