package nodecleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/internal/rollcall"
)

const (
	// annAutoReplace, set to "true" on a claim, is the tenant's half of the consent.
	annAutoReplace = "diskwarden.io/auto-replace"
	// replaceTick is the longest time between looks at a move.
	replaceTick = 2 * time.Second
	// recheckTicks pass before a refused move is checked again, as a check lists every PV.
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
	mover    move.Mover
	failures *failures
	tick     time.Duration
	cases    map[types.UID]*replaceCase
}

// replaceCase is what was last found about one PV. A new leader finds it all again.
type replaceCase struct {
	state     replaceState
	told      string
	recheckAt time.Time
	// due says that the move was ready to begin at the last look.
	due bool
	// begun is the PV with its mark. It stands in for a PV that is removed in mid-move.
	begun *corev1.PersistentVolume
}

func movedByUs(pv *corev1.PersistentVolume) bool {
	move := pvmeta.MoveOf(pv)
	return move != nil && move.By == pvmeta.MoverController
}

// recall takes up the moves of an earlier leader from the copies on their spares,
// because their old PVs may have been removed.
func (r *replacer) recall() {
	for _, spare := range r.cachedPVs() {
		if pv := pvmeta.Vacated(spare); pv != nil && movedByUs(pv) {
			r.cases[pv.UID] = &replaceCase{begun: pv}
		}
	}
}

// candidates are the cached PVs, and those that were removed in mid-move, as
// happens under removeAbsent: Automatic.
func (r *replacer) candidates() []*corev1.PersistentVolume {
	pvs := r.cachedPVs()
	for uid, c := range r.cases {
		if c.begun != nil && !slices.ContainsFunc(pvs, func(pv *corev1.PersistentVolume) bool { return pv.UID == uid }) {
			pvs = append(pvs, c.begun)
		}
	}
	return pvs
}

func (r *replacer) sweep(ctx context.Context) {
	var due, open []*corev1.PersistentVolume
	for _, pv := range r.candidates() {
		ours := movedByUs(pv) || r.cases[pv.UID] != nil && r.cases[pv.UID].begun != nil
		broken := pvmeta.BindingOf(pv) == pvmeta.Bound && pvmeta.Broken(pv)
		if !slices.Contains(r.AutoReplace.Classes, pv.Spec.StorageClassName) || !ours && !broken {
			continue
		}
		if open = append(open, pv); r.cases[pv.UID] == nil {
			r.cases[pv.UID] = &replaceCase{}
		}
		c := r.cases[pv.UID]
		r.attempt(ctx, pv, func(ctx context.Context) (err error) {
			if ours {
				c.due, err = r.finish(ctx, pv)
			} else {
				c.due, err = r.consider(ctx, pv)
			}
			return err
		})
		// A postponed volume stays due. Otherwise two broken volumes of one replica might
		// never be tried together, and each would be refused because of the other.
		if since, _ := r.failures.of(pv); c.due && (ours || !since.IsZero() && time.Since(since) >= r.AutoReplace.After) {
			due = append(due, pv)
		}
	}
	r.beginAll(ctx, due)
	r.publish(open)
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
	ref := pv.Spec.ClaimRef
	claim, err := r.client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || claim.UID != ref.UID || claim.Annotations[annAutoReplace] != "true" || pvmeta.MoveOf(pv) != nil {
		// Not opted in, or a person is moving it.
		*r.cases[pv.UID] = replaceCase{recheckAt: time.Now().Add(recheckTicks * r.tick)}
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
			pv.Name, pvmeta.HealthOf(pv), r.AutoReplace.After)
		r.cases[pv.UID].recheckAt = time.Now().Add(min(left, recheckTicks*r.tick))
	default:
		return true, nil
	}
	return false, nil
}

// finish carries on a move of ours, and reports whether it has yet to begin.
func (r *replacer) finish(ctx context.Context, pv *corev1.PersistentVolume) (begin bool, err error) {
	// The cache may still show a mark that is gone.
	live, err := r.client.CoreV1().PersistentVolumes().Get(ctx, pv.Name, metav1.GetOptions{})
	c := r.cases[pv.UID]
	gone := apierrors.IsNotFound(err) || err == nil && live.UID != pv.UID
	if gone && c.begun != nil {
		live = c.begun
	} else if err != nil {
		return false, unlessOutdated(err)
	} else if gone || !movedByUs(live) {
		return false, r.drop(ctx, c)
	}
	m := *pvmeta.MoveOf(live)
	progress, err := r.mover.Finish(ctx, m)
	switch {
	case errors.Is(err, move.ErrNotBegun) && gone:
		// Someone has removed the PV from under its claim, so it can no longer be retained.
		return false, r.drop(ctx, c)
	case errors.Is(err, move.ErrNotBegun):
		return true, nil
	case err != nil:
		return false, err
	case !progress.Done:
		if c.state, c.begun = stateMoving, live; c.told != progress.Status {
			c.told = progress.Status
			r.Log.Info("moving a replica", "pv", pv.Name, "status", progress.Status)
		}
		return false, nil
	}
	if err := r.mover.Unmark(ctx, m); err != nil {
		return false, err
	}
	c.begun = nil
	r.metrics.replacements.done.WithLabelValues().Inc()
	next := "The old volume keeps its data. To erase it and free the disk: kubectl diskwarden replace " + pv.Name
	if gone {
		next = "The old PV has been removed. To see what became of its data: kubectl diskwarden records --pv " + string(pv.UID)
	}
	r.tell(pv, "", corev1.EventTypeNormal, "ReplicaMoved", "%s %s", progress.Status, next)
	return false, nil
}

// drop ends a move that is no longer ours to finish, and clears the copy on its spare.
func (r *replacer) drop(ctx context.Context, c *replaceCase) error {
	if c.begun != nil {
		if err := r.mover.Unmark(ctx, *pvmeta.MoveOf(c.begun)); err != nil {
			return err
		}
	}
	c.begun = nil
	return nil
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
	moves, err := r.mover.Begin(ctx, move.Order{
		PVs: pvs, By: pvmeta.MoverController, KeepData: true,
		Permit: func(plan *move.Plan) error { return r.permit(ctx, plan) },
	})
	if refusal, refused := errors.AsType[*move.Refusal](err); refused {
		for _, pv := range pvs {
			r.postpone(pv, stateRefused, "AutoReplaceRefused", "This replica is not moved off %s for now: %v.", pv.Name, refusal)
		}
		return nil
	}
	for i, m := range moves {
		c := r.cases[pvs[i].UID]
		c.due, c.recheckAt, c.begun = false, time.Time{}, pvs[i].DeepCopy()
		pvmeta.SetJSON(c.begun, pvmeta.AnnMoving, &m)
		r.tell(pvs[i], stateMoving, corev1.EventTypeWarning, "AutoReplaceBegun",
			"The disk of the volume %s is %s, so the pod %s is evicted and this claim deleted. The volume has the policy Retain, and keeps its data.",
			pvs[i].Name, pvmeta.HealthOf(pvs[i]), m.Replica.Pod)
	}
	return err
}

// permit repeats the sweep's checks, which used the cache, on the plan's live reads.
func (r *replacer) permit(ctx context.Context, plan *move.Plan) error {
	for _, v := range plan.Volumes {
		pv, node := v.PV, pvmeta.NodeOf(v.PV)
		other := pvmeta.MoveOf(pv)
		_, together := r.failures.of(pv)
		switch {
		case v.Claim == nil || v.Claim.Annotations[annAutoReplace] != "true":
			return fmt.Errorf("the claim of %s is not annotated %s=true", pv.Name, annAutoReplace)
		case !pvmeta.Broken(pv):
			return fmt.Errorf("the disk of %s is no longer seen to have failed", pv.Name)
		case pv.Labels[pvmeta.LabelAttention] != string(pvmeta.NeedsNewDisk):
			// The disk may still be there, as under new identifiers.
			return fmt.Errorf("its agent asks for something other than a new disk (%s)", pv.Annotations[pvmeta.AnnStatus])
		case other != nil && other.By != pvmeta.MoverController:
			return errors.New("a person is moving it")
		case together > r.AutoReplace.MaxFailures:
			return fmt.Errorf("more than %d disks have failed together", r.AutoReplace.MaxFailures)
		}
		if err := r.unpaused(ctx, pv.Spec.StorageClassName, node); err != nil {
			return err
		}
		roll, err := rollcall.Call(ctx, r.client.CoreV1(), node)
		if err != nil {
			return err
		}
		if why := roll.Silence(pv, node, time.Now()); why != "" {
			return fmt.Errorf("the verdict on %s may be stale, as %s", pv.Name, why)
		}
	}
	for _, kept := range plan.Kept {
		if pvmeta.Broken(kept) {
			return fmt.Errorf("its other claim %s is on a broken disk too, and is not due to be moved with it", kept.Spec.ClaimRef.Name)
		}
	}
	return nil
}

// unpaused fails if the class or the Node is paused, or cannot be read.
func (r *replacer) unpaused(ctx context.Context, class, name string) error {
	node, err := r.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot read the Node %s: %w", name, err)
	}
	if _, paused := node.Annotations[pvmeta.AnnPause]; paused {
		return fmt.Errorf("the Node %s is paused", name)
	}
	paused, err := r.classPaused(ctx, class)
	if paused {
		return fmt.Errorf("the StorageClass %s is paused", class)
	}
	return err
}

func (r *replacer) postpone(pv *corev1.PersistentVolume, state replaceState, reason, format string, args ...any) {
	r.tell(pv, state, corev1.EventTypeWarning, reason, format, args...)
	r.cases[pv.UID].recheckAt = time.Now().Add(recheckTicks * r.tick)
}

// tell puts what is new into the log, and into events on the PV and its claim.
func (r *replacer) tell(pv *corev1.PersistentVolume, state replaceState, kind, reason, format string, args ...any) {
	c, message := r.cases[pv.UID], fmt.Sprintf(format, args...)
	if c.state = state; c.told == message {
		return
	}
	c.told = message
	r.Log.Info("auto-replace", "pv", pv.Name, "reason", reason, "message", message)
	r.recorder.Event(pv, kind, reason, message)
	r.recorder.Event(claimOf(pv), kind, reason, message)
}

// publish sets the metric, and forgets the cases that are closed.
func (r *replacer) publish(open []*corev1.PersistentVolume) {
	cases := map[types.UID]*replaceCase{}
	var series [][]string
	for _, pv := range open {
		cases[pv.UID] = r.cases[pv.UID]
		if ref, state := pv.Spec.ClaimRef, r.cases[pv.UID].state; state != "" {
			series = append(series, []string{pv.Name, pvmeta.NodeOf(pv), pv.Spec.StorageClassName, ref.Namespace + "/" + ref.Name, string(state)})
		}
	}
	r.cases = cases
	r.metrics.replacing.series.Store(&series)
}
