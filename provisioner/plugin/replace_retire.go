package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// otherTenant says why a volume's data may no longer be what a person agreed to
// give up, or gives "". The release itself, the cordon and the wipe are all expected.
func otherTenant(shown, now *corev1.PersistentVolume) string {
	was, is := volume.FromPV(shown), volume.FromPV(now)
	switch {
	case shown.UID != now.UID || shown.Annotations[pvmeta.AnnIdentity] != now.Annotations[pvmeta.AnnIdentity]:
		return volume.Change(shown, now)
	case (was.Claim == nil) != (is.Claim == nil), was.Claim != nil && shown.Spec.ClaimRef.UID != now.Spec.ClaimRef.UID:
		return "its claim has changed since it was shown"
	case was.Claim == nil && !shown.Status.LastPhaseTransitionTime.Equal(now.Status.LastPhaseTransitionTime):
		return "a claim may have had it since it was shown"
	case was.ReservedFor == nil && is.ReservedFor != nil:
		return "it has been reserved for a claim since it was shown"
	case keptSince(shown, now):
		return "someone has asked to keep its data since it was shown"
	case was.ReclaimPolicy != is.ReclaimPolicy:
		return "its reclaim policy has changed since it was shown"
	default:
		return ""
	}
}

// retire wipes each volume of a disk that no claim uses, and says what to do with the disk.
func (r *replacement) retire(ctx context.Context) error {
	b := &batch{Plugin: r.Plugin}
	for _, t := range r.volumes {
		if t.pv != nil {
			b.entries = append(b.entries, &entry{target: t})
		}
	}
	group := &waitGroup{several: len(b.entries) > 1, quiet: true}
	b.together(func(e *entry) error { return r.retireOne(ctx, e.pv, group) })
	var errs []error
	for _, e := range b.entries {
		errs = append(errs, e.err)
	}
	failure := errors.Join(errs...)
	if ctx.Err() != nil || errors.Is(failure, errBraked) {
		return failure
	}
	return r.conclude(ctx, failure)
}

// retireOne returns nil too for a volume that no agent can reach. conclude tells of that.
func (r *replacement) retireOne(ctx context.Context, shown *corev1.PersistentVolume, group *waitGroup) error {
	t, err := r.awaitRelease(ctx, shown)
	if err != nil || t.pv == nil || t.NodeGone {
		return err
	}
	if t.Health == volume.Missing {
		return r.awaitKeyErasure(ctx, t)
	}
	w := &approvalWait{Plugin: r.Plugin, approval: Retire, asked: t.Volume, group: group}
	w.noteEarlierEvents(ctx)
	pv := t.pv
	if why := t.Refusal(Retire); why != "" {
		return fmt.Errorf("%s cannot be wiped now: %s", t.Name, why)
	} else if !t.Underway(Retire) {
		if pv, err = r.approveRetirement(ctx, t); pv == nil || err != nil {
			return err
		}
	}
	return w.run(ctx, pv)
}

// approveRetirement orders the wipe that a release under Retain does not. It gives no PV
// and no error if the agent has removed the PV meanwhile.
func (r *replacement) approveRetirement(ctx context.Context, t target) (*corev1.PersistentVolume, error) {
	// An approval would outlast a pause, and override a policy Retain that is set during it.
	if err := r.braked(ctx); err != nil {
		return nil, fmt.Errorf("%s is not wiped: %w. The same command carries on", t.Name, err)
	}
	pv, err := r.annotate(ctx, t.pv, r.signed(ctx, string(Retire), t.UID, false), otherTenant)
	if err != nil {
		if now, readErr := r.current(ctx, t.pv); now == nil && readErr == nil {
			return now, nil
		}
	}
	return pv, err
}

// awaitKeyErasure waits until the agent has destroyed the key of a released,
// encrypted volume, which is the only wipe that a missing disk can still get.
func (r *replacement) awaitKeyErasure(ctx context.Context, t target) error {
	if !t.Prepared.Encrypt || t.Claim == nil {
		return nil
	}
	if held := t.Attention == pvmeta.NeedsRemovalApproval || t.Attention == pvmeta.NeedsWipeApproval; held && !t.Underway(Retire) && t.Refusal(Retire) == "" {
		if _, err := r.approveRetirement(ctx, t); err != nil {
			return err
		}
	}
	return r.poll(ctx, r.noAnswer(t.Node), func() (bool, error) {
		pv, err := r.current(ctx, t.pv)
		return pv == nil || pv.Labels[pvmeta.LabelAttention] != "" && !volume.FromPV(pv).Approved(Retire), err
	})
}

// awaitRelease waits until the agent has seen that no claim has the volume. The
// target has no PV if that is gone.
func (r *replacement) awaitRelease(ctx context.Context, shown *corev1.PersistentVolume) (t target, err error) {
	var changed error
	err = r.poll(ctx, r.noAnswer(pvmeta.NodeOf(shown)), func() (bool, error) {
		var pv *corev1.PersistentVolume
		if pv, changed = r.current(ctx, shown); pv == nil {
			t = target{}
			return true, nil
		}
		t = r.targetOf(ctx, pv)
		// kubelet may let go of the device a moment after the pod has gone.
		return !t.Bound() && (t.NodeGone || pvmeta.StateOf(pv) != pvmeta.StateBound && t.Attention != pvmeta.NeedsFreeing), nil
	})
	if errors.Is(err, errNoAnswer) && t.Attention == pvmeta.NeedsFreeing {
		return t, nil // the refusal names the holder
	}
	return t, errors.Join(err, changed)
}

// conclude says what to do with the disk. It goes by what the node shows now, and
// not by what this run has done.
func (r *replacement) conclude(ctx context.Context, failure error) error {
	node := r.volumes[0].Node
	var retired, left []target
	var missed []string
	err := r.poll(ctx, nil, func() (bool, error) {
		onNode, err := r.matching(ctx, Filter{Node: node})
		retired, left, missed = nil, nil, nil
		for _, shown := range r.volumes {
			switch i := slices.IndexFunc(onNode, func(t target) bool { return t.UID == shown.UID }); {
			case i >= 0 && onNode[i].pv == nil:
				retired = append(retired, onNode[i])
			case i >= 0:
				left = append(left, onNode[i])
			case shown.Health != volume.Missing && !shown.NodeGone:
				missed = append(missed, shown.Name) // the Node lists it a moment after its PV has gone
			}
		}
		return len(missed) == 0 || failure != nil, err
	})
	unwipeable := slices.IndexFunc(left, func(t target) bool { return t.Attention == pvmeta.NeedsWipeRepair })
	switch {
	case err != nil:
		return errors.Join(failure, err)
	case unwipeable >= 0:
		r.light(ctx, left[unwipeable])
		return fmt.Errorf("no claim uses the disk now, but it cannot be wiped and may still hold data. %s\nPull it and destroy it: %s\nThen: %s",
			left[unwipeable].Status, render.Disks(left[unwipeable].Volume), r.removal(left))
	case len(left) > 0 && !slices.ContainsFunc(left, func(t target) bool { return !t.NodeGone }):
		r.console.say(fmt.Sprintf("The Node %s is gone, so nothing can wipe the disk, and it may still hold data.\nIf the Node will not return: %s", node, r.shell.DeletePVs(names(left)...)))
	case len(left) > 0 && !slices.ContainsFunc(left, func(t target) bool { return t.Health != volume.Missing }):
		r.console.say(fmt.Sprintf("The disk is gone from %s, so it is not wiped, and may still hold data: %s\nIf it will not return: %s", node, render.Disks(left[0].Volume), r.removal(left)))
	case failure != nil:
		return failure
	case len(missed)+len(left) > 0:
		return fmt.Errorf("the agent has not reported %v as retired, so take the disk to hold data; see: %s", append(missed, names(left)...), r.shell.Plugin("list", "--node", node))
	case len(retired) == 0 && r.volumes[0].Prepared.Encrypt:
		r.console.say("The disk is gone from " + node + ", and so are its PVs. To see that its keys were destroyed: " + r.shell.Plugin("records", "--node", node))
	case len(retired) == 0:
		r.console.say("The disk is gone from " + node + ", and so are its PVs. To see what it took with it: " + r.shell.Plugin("records", "--node", node))
	default:
		// If any volume is not safe to pull, its verdict is the disk's.
		last := retired[max(0, slices.IndexFunc(retired, func(t target) bool { return !t.Retired.SafeToPull }))]
		if last.Attention == volume.NeedsPulling {
			r.light(ctx, last)
		}
		r.console.say(fmt.Sprintf("Wiped, verified and retired: %s.\n%s", strings.Join(names(retired), ", "), render.Verdict(last.Volume)))
		if !last.Retired.SafeToPull {
			return errors.New("the disk is not safe to pull")
		}
	}
	return nil
}

func (r *replacement) removal(pvs []target) string {
	return r.shell.Plugin(slices.Concat([]string{"approve", "removal"}, names(pvs), []string{"--wait"})...)
}

// light only warns of a failure, as the slot and the serial are printed anyway.
func (r *replacement) light(ctx context.Context, t target) {
	if answer, err := r.switchLED(ctx, t, true); err != nil {
		r.console.warn("its bay is not lit: " + err.Error())
	} else {
		r.console.say(answer)
	}
}

func names(targets []target) (list []string) {
	for _, t := range targets {
		list = append(list, t.Name)
	}
	return list
}
