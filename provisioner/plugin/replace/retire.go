package replace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// otherTenant says why a volume's data may no longer be what a person agreed to
// give up, or gives "". The policy Retain, the release, the cordon and the wipe are all expected.
func otherTenant(shown, now *corev1.PersistentVolume) string {
	was, is := volume.FromPV(shown), volume.FromPV(now)
	switch change := kube.Compare(shown, now); {
	case change.Replaced, change.Disk:
		return volume.Change(shown, now)
	case change.Tenant:
		return "its claim has changed since it was shown"
	case was.Claim == nil && change.PhaseTime:
		return "a claim may have had it since it was shown"
	case was.ReservedFor == nil && is.ReservedFor != nil:
		return "it has been reserved for a claim since it was shown"
	case is.Move != nil:
		return "a move off it is unfinished"
	default:
		return ""
	}
}

// checkErasure looks at the successors of the replicas that have left the volumes, if those are
// to be erased. It runs before the question, and again once this run's own replicas have moved.
func (r *replacement) checkErasure(ctx context.Context, shown []*move.Plan) ([]*move.Plan, error) {
	var vacated []move.Vacated
	for _, t := range r.volumes {
		successor, ended := r.successors[t.Name]
		moved := ended || t.Move != nil || t.CordonReason == volume.BeingReplaced
		// One that is shown as Bound has yet to move.
		left := ended || !t.Bound()
		kept := t.Claim != nil && left && !t.Underway(plugin.Retire)
		if r.request.Erase && kept {
			vacated = append(vacated, move.Vacated{PV: t.PV, Moved: moved, Successor: successor})
		}
	}
	return r.Mover.CheckErasure(ctx, vacated, r.allow, shown)
}

// retire wipes each volume that was shown. The moves may have taken hours, so it checks again first.
func (r *replacement) retire(ctx context.Context) error {
	plans, err := r.checkErasure(ctx, r.shown)
	if err != nil {
		return fmt.Errorf("nothing is erased: %w", err)
	}
	if why := r.objections(ctx, plans); why != "" {
		return errors.New("nothing is erased:" + why)
	}
	volumes := slices.DeleteFunc(slices.Clone(r.volumes), func(t plugin.Target) bool { return t.PV == nil })
	waits, errs := r.Retirements(len(volumes)), make([]error, len(volumes))
	// Side by side, or a later watch could begin when the API server has forgotten the versions that it needs.
	var running sync.WaitGroup
	for i, t := range volumes {
		running.Go(func() { errs[i] = r.retireOne(ctx, t.PV, waits) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// retireOne returns nil too for a volume that no agent can reach. conclude tells of that.
func (r *replacement) retireOne(ctx context.Context, shown *corev1.PersistentVolume, waits *plugin.Retirements) error {
	t, err := r.awaitRelease(ctx, shown)
	if err != nil || t.PV == nil || t.Unreachable() {
		return err
	}
	if t.Health == volume.Missing {
		return r.awaitKeyErasure(ctx, t)
	}
	if why := t.Refusal(plugin.Retire); why != "" {
		return fmt.Errorf("%s cannot be wiped now: %s", t.Name, why)
	}
	return waits.Await(ctx, t.Volume, func() (*corev1.PersistentVolume, error) {
		if t.Underway(plugin.Retire) {
			return t.PV, nil
		}
		return r.approveRetirement(ctx, t)
	})
}

// approveRetirement orders the wipe that a release under Retain does not. It gives no PV
// and no error if the agent has removed the PV meanwhile.
func (r *replacement) approveRetirement(ctx context.Context, t plugin.Target) (*corev1.PersistentVolume, error) {
	pv, err := r.Sign(ctx, t.PV, plugin.Retire, otherTenant)
	if err != nil {
		if now, readErr := r.current(ctx, t.PV); now == nil && readErr == nil {
			return now, nil
		}
	}
	return pv, err
}

// awaitKeyErasure waits until the agent has destroyed the key of a released,
// encrypted volume, which is the only wipe that a missing disk can still get.
func (r *replacement) awaitKeyErasure(ctx context.Context, t plugin.Target) error {
	if !keepsKey(t.Volume) {
		return nil
	}
	if held := t.Attention == marks.NeedsRemovalApproval || t.Attention == marks.NeedsWipeApproval; held && !t.Underway(plugin.Retire) && t.Refusal(plugin.Retire) == "" {
		if _, err := r.approveRetirement(ctx, t); err != nil {
			return err
		}
	}
	return r.Poll(ctx, r.NoAnswer(t.Node), func() (bool, error) {
		pv, err := r.current(ctx, t.PV)
		return pv == nil || pv.Labels[marks.LabelAttention] != "" && !volume.FromPV(pv).Approved(plugin.Retire), err
	})
}

// awaitRelease waits until the agent has seen that no claim has the volume. The
// target has no PV if that is gone.
func (r *replacement) awaitRelease(ctx context.Context, shown *corev1.PersistentVolume) (t plugin.Target, err error) {
	var changed error
	err = r.Poll(ctx, r.NoAnswer(marks.NodeOf(shown)), func() (bool, error) {
		var pv *corev1.PersistentVolume
		pv, changed = r.current(ctx, shown)
		if pv == nil {
			t = plugin.Target{}
			return true, nil
		}
		t = r.TargetOf(ctx, pv)
		// kubelet may let go of the device a moment after the pod has gone.
		letGo := marks.StateOf(pv) != marks.StateBound && t.Attention != marks.NeedsFreeing
		return !t.Bound() && (letGo || t.Unreachable()), nil
	})
	if errors.Is(err, plugin.ErrNoAnswer) && t.Attention == marks.NeedsFreeing {
		return t, nil // the refusal names the holder
	}
	return t, errors.Join(err, changed)
}

// current reads a PV again. It gives nil if that very PV is gone, and fails if
// a claim other than the one that was shown has had it since.
func (r *replacement) current(ctx context.Context, shown *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := r.API.PV(ctx, shown.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && pv.UID != shown.UID:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read the PV %s: %w", shown.Name, err)
	case otherTenant(shown, pv) != "":
		return nil, fmt.Errorf("%s is not wiped, as %s. Look again with: %s", pv.Name, otherTenant(shown, pv), r.Shell.Plugin("describe", pv.Name))
	default:
		return pv, nil
	}
}
