package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

const (
	// annAutoReplace, set to "true" on a claim, is the tenant's half of the consent.
	annAutoReplace = "diskwarden.io/auto-replace"
	// replaceTick is the longest time between looks at a move.
	replaceTick = 2 * time.Second
	// recheckTicks pass before a refused move is checked again, as a check takes many requests.
	recheckTicks = 15
)

// replaceState is where the self-healing of one volume stands. It is a label of
// the metric diskwarden_auto_replace_volume.
type replaceState string

// The states.
const (
	stateWaiting   replaceState = "Waiting"
	stateStoodBack replaceState = "StoodBack"
	stateRefused   replaceState = "Refused"
	stateMoving    replaceState = "Moving"
)

// replacer moves opted-in replicas off broken disks. It runs in one goroutine,
// so that each move sees the marks of those before it.
type replacer struct {
	*controller
	failures *failures
	tick     time.Duration
	cases    map[types.UID]*replaceCase
}

// replaceCase is what was last found about one PV. A new leader finds it all again.
type replaceCase struct {
	// pv is the last version that had its claim. The PV itself may lose that, or go, in mid-move.
	pv        *corev1.PersistentVolume
	state     replaceState
	told      string
	recheckAt time.Time
	// due says that the move was ready to begin at the last look.
	due bool
	// move is ours, and has not ended.
	move *move.Move
}

func newReplacer(c *controller) *replacer {
	return &replacer{
		controller: c, tick: min(c.Interval, replaceTick),
		failures: &failures{classes: c.AutoReplace.Classes, now: time.Now, broken: map[types.UID]failure{}},
		cases:    map[types.UID]*replaceCase{},
	}
}

// openCases are those of the broken volumes, and of our own moves.
func (r *replacer) openCases() map[types.UID]*replaceCase {
	cases := map[types.UID]*replaceCase{}
	for uid, c := range r.cases {
		if c.move != nil {
			cases[uid] = c
		}
	}
	for v := range r.cachedVolumes() {
		pv := v.troubled
		if pv == nil || cases[pv.UID] != nil || !slices.Contains(r.AutoReplace.Classes, pv.Spec.StorageClassName) {
			continue
		}
		if marks.BindingOf(pv) == marks.Bound || movedByUs(pv) {
			cases[pv.UID] = cmp.Or(r.cases[pv.UID], &replaceCase{})
			cases[pv.UID].pv = pv
		}
	}
	return cases
}

func (r *replacer) sweep(ctx context.Context) {
	r.cases = r.openCases()
	var due []*corev1.PersistentVolume
	for _, c := range r.cases {
		r.attempt(ctx, c.pv, func(ctx context.Context) (err error) {
			err = r.recall(ctx, c)
			if err == nil && c.move != nil {
				c.due, err = r.finish(ctx, c)
			} else if err == nil {
				c.due, err = r.consider(ctx, c.pv)
			}
			return err
		})
		// A postponed volume stays due. Otherwise two broken volumes of one replica might
		// never be tried together, and each would be refused because of the other.
		since, _ := r.failures.of(c.pv)
		overdue := !since.IsZero() && time.Since(since) >= r.AutoReplace.After
		if c.due && (c.move != nil || overdue) {
			due = append(due, c.pv)
		}
	}
	r.beginAll(ctx, due)
	r.publish()
}

// recall takes up a move of ours that this leader does not know, as the live PV shows it.
func (r *replacer) recall(ctx context.Context, c *replaceCase) error {
	if c.move != nil || !movedByUs(c.pv) {
		return nil
	}
	live, err := r.client.CoreV1().PersistentVolumes().Get(ctx, c.pv.Name, metav1.GetOptions{})
	if err != nil {
		return unlessOutdated(err)
	}
	if live.UID == c.pv.UID && movedByUs(live) {
		c.pv, c.move = live, &move.Move{PV: live.Name, Mark: *move.MarkOf(live)}
	}
	return nil
}

func movedByUs(pv *corev1.PersistentVolume) bool {
	mark := move.MarkOf(pv)
	return mark != nil && mark.By == move.ByController
}

// personAtWork holds while a person's replace may be about to delete the claim. A mark
// that it has left lying is taken over, but never a copy's: that would throw away the data that is being saved.
func personAtWork(pv *corev1.PersistentVolume) bool {
	if move.CopyOf(pv) != nil {
		return true
	}
	mark := move.MarkOf(pv)
	return mark != nil && mark.By != move.ByController && move.AtWork(*mark)
}

func (r *replacer) awake(pv *corev1.PersistentVolume) bool {
	return !time.Now().Before(r.cases[pv.UID].recheckAt)
}

// attempt bounds the work on one PV, and keeps an error from repeating at every tick.
func (r *replacer) attempt(ctx context.Context, pv *corev1.PersistentVolume, work func(context.Context) error) {
	if !r.awake(pv) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, actTimeout)
	defer cancel()
	if err := work(limited); err != nil && ctx.Err() == nil {
		r.metrics.replacements.failed.WithLabelValues().Inc()
		r.postpone(pv, stateRefused, "AutoReplaceFailed", "The move of this replica has met an error, and is tried again: %v.", err)
	}
}

// consider reports whether the time has come to move the replica of a broken volume.
func (r *replacer) consider(ctx context.Context, pv *corev1.PersistentVolume) (bool, error) {
	if marks.BindingOf(pv) != marks.Bound || personAtWork(pv) {
		return false, nil
	}
	ref := pv.Spec.ClaimRef
	claim, err := r.client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || claim.UID != ref.UID || claim.Annotations[annAutoReplace] != "true" {
		*r.cases[pv.UID] = replaceCase{pv: pv, recheckAt: time.Now().Add(recheckTicks * r.tick)}
		return false, unlessOutdated(err)
	}
	since, together := r.failures.of(pv)
	switch left := r.AutoReplace.After - time.Since(since); {
	case together > r.AutoReplace.MaxFailures:
		r.postpone(pv, stateStoodBack, "AutoReplaceStoodBack",
			"This replica is not moved, as more than %d disks have failed together, which points to a common cause. Once that is ruled out: kubectl diskwarden replace %s",
			r.AutoReplace.MaxFailures, pv.Name)
	case since.IsZero():
	case left > 0:
		r.tell(pv, stateWaiting, corev1.EventTypeWarning, "AutoReplaceScheduled",
			"The disk of the volume %s is %s. Unless it recovers within %s, this claim is deleted so that its replica moves. The old volume is kept.",
			pv.Name, marks.HealthOf(pv), r.AutoReplace.After)
		r.cases[pv.UID].recheckAt = time.Now().Add(min(left, recheckTicks*r.tick))
	default:
		return true, nil
	}
	return false, nil
}

// finish carries on a move of ours, and reports whether it has yet to begin.
func (r *replacer) finish(ctx context.Context, c *replaceCase) (begin bool, err error) {
	progress, err := r.mover.Finish(ctx, *c.move)
	switch {
	case err != nil:
		return false, err
	case progress.Stage == move.Marked:
		return true, nil
	case !progress.Ends(*c.move):
		c.state = stateMoving
		if c.told != progress.Status {
			c.told = progress.Status
			r.Log.Info("moving a replica", "pv", c.pv.Name, "status", progress.Status)
		}
		return false, nil
	}
	if err := r.mover.End(ctx, *c.move, progress); err != nil {
		return false, err
	}
	c.move = nil
	if progress.Stage != move.Replaced {
		r.tell(c.pv, "", corev1.EventTypeWarning, "AutoReplaceEnded", "%s", progress.Status)
		return false, nil
	}
	r.metrics.replacements.done.WithLabelValues().Inc()
	r.tell(c.pv, "", corev1.EventTypeNormal, "ReplicaMoved",
		"%s The move has erased nothing, so do not pull the old disk yet. For the next step: kubectl diskwarden replace %s", progress.Status, c.pv.Name)
	return false, nil
}

func (r *replacer) beginAll(ctx context.Context, due []*corev1.PersistentVolume) {
	// The work on several volumes is due when that on any of them is.
	attempt := func(pvs []*corev1.PersistentVolume, work func(context.Context) error) {
		if i := slices.IndexFunc(pvs, r.awake); i >= 0 {
			r.attempt(ctx, pvs[i], work)
		}
	}
	var groups [][]*corev1.PersistentVolume
	attempt(due, func(ctx context.Context) (err error) {
		if groups, err = r.mover.Group(ctx, due); err != nil {
			groups = nil
		}
		return err
	})
	for _, group := range groups {
		attempt(group, func(ctx context.Context) error { return r.begin(ctx, group) })
	}
}

func (r *replacer) begin(ctx context.Context, pvs []*corev1.PersistentVolume) error {
	plan, err := r.mover.Begin(ctx, move.Order{PVs: pvs, By: move.ByController, Permit: func(plan *move.Plan) error { return r.permit(ctx, plan) }})
	if refusal, refused := errors.AsType[*move.Refusal](err); refused {
		for _, pv := range pvs {
			r.cases[pv.UID].move = nil
			r.postpone(pv, stateRefused, "AutoReplaceRefused", "This replica is not moved off %s for now: %v.", pv.Name, refusal)
		}
		return nil
	} else if err != nil {
		return err
	}
	for i, v := range plan.Volumes {
		c := r.cases[pvs[i].UID]
		c.due, c.recheckAt, c.move = false, time.Time{}, new(plan.Move(v))
		r.tell(c.pv, stateMoving, corev1.EventTypeWarning, "AutoReplaceBegun",
			"The disk of the volume %s is %s, so the pod %s is evicted and this claim deleted. The volume has the policy Retain, and keeps its data.",
			c.pv.Name, marks.HealthOf(c.pv), c.move.Mark.Replica.Pod)
	}
	return nil
}

// permit repeats the sweep's checks, which used the cache, on the plan's live reads.
func (r *replacer) permit(ctx context.Context, plan *move.Plan) error {
	for _, v := range plan.Volumes {
		pv, node := v.PV, marks.NodeOf(v.PV)
		_, together := r.failures.of(pv)
		switch {
		case v.Claim == nil || v.Claim.Annotations[annAutoReplace] != "true":
			return fmt.Errorf("the claim of %s is not annotated %s=true", pv.Name, annAutoReplace)
		case !marks.Broken(pv):
			return fmt.Errorf("the disk of %s is no longer seen to have failed", pv.Name)
		case pv.Labels[marks.LabelAttention] != string(marks.NeedsNewDisk):
			// The disk may still be there, as under new identifiers.
			return fmt.Errorf("its agent asks for something other than a new disk (%s)", pv.Annotations[marks.AnnStatus])
		case personAtWork(pv):
			return errors.New("a person is moving it")
		case together > r.AutoReplace.MaxFailures:
			return fmt.Errorf("more than %d disks have failed together", r.AutoReplace.MaxFailures)
		}
		if err := r.unpaused(ctx, pv.Spec.StorageClassName, node); err != nil {
			return err
		}
		roll, err := agentstatus.Call(ctx, r.client.CoreV1(), node)
		if err != nil {
			return err
		}
		if why := roll.Silence(pv, node, time.Now()); why != "" {
			return fmt.Errorf("the verdict on %s may be stale, as %s", pv.Name, why)
		}
	}
	for _, kept := range plan.Kept {
		if marks.Broken(kept) {
			return fmt.Errorf("its other claim %s is on a broken disk too, and is not due to be moved with it", kept.Spec.ClaimRef.Name)
		}
	}
	return nil
}

// unpaused fails for a Node that is gone too, since its pause would have gone with it.
func (r *replacer) unpaused(ctx context.Context, class, node string) error {
	switch pause := kube.ReadPause(ctx, r.client, kube.Node(node)); {
	case pause.Missing:
		return fmt.Errorf("the Node %s is gone", node)
	case pause.Holds():
		return pause.Objection()
	default:
		return kube.ReadPause(ctx, r.client, kube.Class(class)).Objection()
	}
}

func (r *replacer) postpone(pv *corev1.PersistentVolume, state replaceState, reason, format string, args ...any) {
	r.tell(pv, state, corev1.EventTypeWarning, reason, format, args...)
	r.cases[pv.UID].recheckAt = time.Now().Add(recheckTicks * r.tick)
}

// tell puts what is new into the log, and into events on the PV and its claim.
func (r *replacer) tell(pv *corev1.PersistentVolume, state replaceState, kind, reason, format string, args ...any) {
	c, message := r.cases[pv.UID], fmt.Sprintf(format, args...)
	c.state = state
	if c.told == message {
		return
	}
	c.told = message
	r.Log.Info("auto-replace", "pv", pv.Name, "reason", reason, "message", message)
	r.recorder.Event(pv, kind, reason, message)
	r.recorder.Event(claimOf(pv), kind, reason, message)
}

func (r *replacer) publish() {
	var series [][]string
	for _, c := range r.cases {
		if ref := c.pv.Spec.ClaimRef; c.state != "" {
			series = append(series, []string{c.pv.Name, marks.NodeOf(c.pv), c.pv.Spec.StorageClassName, ref.Namespace + "/" + ref.Name, string(c.state)})
		}
	}
	r.metrics.replacing.series.Store(&series)
}
