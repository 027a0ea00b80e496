package replace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

const (
	// The time between looks at a replica that is moving grows from firstTick to moveTick.
	firstTick = 100 * time.Millisecond
	moveTick  = 2 * time.Second
	// refusalPause spaces the tries of a move that is refused, as each takes many requests.
	refusalPause = 250 * time.Millisecond
)

// unfinished are the moves that copy nothing.
func unfinished(volumes []plugin.Target) (moves []move.Move) {
	for _, t := range volumes {
		if t.Move != nil && move.CopyOf(t.PV) == nil {
			moves = append(moves, move.Move{PV: t.Name, Mark: *move.MarkOf(t.PV)})
		}
	}
	return moves
}

// resume sees through the moves whose claims are deleted already. It asks
// nothing, as they cannot be taken back.
func (r *replacement) resume(ctx context.Context) error {
	if r.request.DryRun {
		return nil
	}
	var begun, unbegun []move.Move
	for _, m := range unfinished(r.volumes) {
		switch progress, err := r.Mover.Finish(ctx, m); {
		case err != nil:
			return err
		case progress.Stage == move.Marked:
			unbegun = append(unbegun, m)
		default:
			begun, r.resumed = append(begun, m), true
		}
	}
	for _, m := range begun {
		// A replica that has yet to give up another claim may never be Ready.
		samePod := func(o move.Move) bool {
			return o.Mark.Namespace == m.Mark.Namespace && o.Mark.Replica.Pod == m.Mark.Replica.Pod
		}
		if slices.ContainsFunc(unbegun, samePod) {
			continue
		}
		r.Console.Note(discovery.Printable(fmt.Sprintf("Carrying on with the move of %s/%s.", m.Mark.Namespace, m.Mark.Claim)))
		if err := r.finish(ctx, m); err != nil {
			return err
		}
	}
	if !r.resumed {
		return nil
	}
	return r.survey(ctx)
}

// finishReleased ends the moves that resume has put off.
func (r *replacement) finishReleased(ctx context.Context) error {
	if !r.resumed {
		return nil
	}
	present, err := r.present(ctx)
	if err != nil {
		return err
	}
	return r.finish(ctx, unfinished(slices.DeleteFunc(present, plugin.Target.Bound))...)
}

func (r *replacement) move(ctx context.Context, order move.Order) error {
	// The replica before this one may have taken hours.
	order.Permit = func(*move.Plan) error { return r.unpaused(ctx) }
	if order.Copy {
		return r.copy(ctx, order)
	}
	var plan *move.Plan
	err := r.begin(ctx, order, func() (err error) {
		plan, err = r.Mover.Begin(ctx, order)
		return err
	})
	if err != nil {
		return err
	}
	var moves []move.Move
	for _, v := range plan.Volumes {
		moves = append(moves, plan.Move(v))
		if plan.HandOff == nil {
			r.Console.Say(discovery.Printable(fmt.Sprintf("The claim %s/%s is deleted.", plan.Namespace, v.ClaimName)))
		}
	}
	if plan.HandOff != nil && !plan.Begun {
		r.Console.Say(render.HandOff(plan.Replica.Pod, r.Shell.Procedure(plan.HandOff.Procedure)))
	}
	return r.finish(ctx, moves...)
}

// begin tries again for a while after a refusal or an error. A budget learns a moment late
// that the last replica is Ready, and a write to the claim can make its deletion conflict.
func (r *replacement) begin(ctx context.Context, order move.Order, try func() error) error {
	var refusal error
	err := r.Poll(ctx, nil, func() (begun bool, err error) {
		err, refusal = try(), nil
		if errors.As(err, new(*move.Refusal)) {
			refusal, err = err, nil
			kube.Sleep(ctx, refusalPause)
		}
		return refusal == nil, err
	})
	if err == nil && refusal != nil {
		return fmt.Errorf("%s is not moved: %w. It stays cordoned, with the policy Retain. The same command carries on once that is mended", order.PVs[0].Name, refusal)
	}
	return err
}

// finish waits for the end of one replica's moves. Only --timeout limits that, as a replica may
// take hours to catch up.
func (r *replacement) finish(ctx context.Context, moves ...move.Move) error {
	var told string
	for pause := firstTick; len(moves) > 0; {
		m := moves[0]
		var progress move.Progress
		err := r.Poll(ctx, nil, func() (answered bool, err error) {
			progress, err = r.Mover.Finish(ctx, m)
			return true, err
		})
		switch {
		case err != nil:
			return err
		case progress.Stage == move.GivenUp:
			return errors.New(progress.Status)
		case progress.Final(), progress.Ends(m) && !r.request.Erase:
			if err := r.endMove(ctx, m, progress); err != nil {
				return err
			}
			moves = moves[1:]
			continue
		case progress.Status != told:
			told, pause = progress.Status, firstTick
			r.Console.Note(discovery.Printable(told))
		}
		kube.Sleep(ctx, pause)
		pause = min(pause+pause/4, moveTick)
	}
	return nil
}

func (r *replacement) endMove(ctx context.Context, m move.Move, progress move.Progress) error {
	status, replica := progress.Status, m.Mark.Replica
	if !progress.Final() && m.Mark.Spare == "" {
		status = "There was no spare for " + replica.Pod + ", so its successor stays Pending until a volume is free."
	} else if !progress.Final() {
		status = fmt.Sprintf("The claim %s/%s is gone. It is for its owner to rebuild %s.", m.Mark.Namespace, m.Mark.Claim, replica.Pod)
	}
	r.Console.Say(discovery.Printable(status))
	r.successors[m.PV] = progress.Successor()
	return r.Poll(ctx, nil, func() (bool, error) { return true, r.Mover.End(ctx, m, progress) })
}

// giveUp takes the marks off. All else stays, since the replica may be half gone. A copy goes back first.
func (r *replacement) giveUp(ctx context.Context) error {
	moves, copies := unfinished(r.volumes), unfinishedCopies(r.volumes)
	if len(moves)+len(copies) == 0 {
		r.Console.Say("There is no unfinished move to give up.")
	}
	for _, mark := range copies {
		if err := r.giveUpCopy(ctx, mark); err != nil {
			return err
		}
	}
	for _, m := range moves {
		if r.request.DryRun {
			r.Console.Say("The move off " + m.PV + " would be given up.")
			continue
		}
		if err := r.Mover.End(ctx, m, move.Progress{}); err != nil {
			return err
		}
		next := "To have it offered again after its release: " + r.Shell.Plugin("uncordon", m.PV)
		if claim, err := r.API.Claim(ctx, m.Mark.Namespace, m.Mark.Claim); err != nil || claim.UID != m.Mark.ClaimUID || claim.DeletionTimestamp != nil {
			next = "If its claim is deleted, this gives the data back once the volume is released: " + r.Shell.Plugin("rescue", m.PV)
		}
		r.Console.Say(fmt.Sprintf("The move off %s is given up. The volume keeps its data, its policy and any cordon. %s", m.PV, next))
	}
	return nil
}
