package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// moveTick is the time between looks at a replica that is moving.
const moveTick = time.Second

// Replace is a request to free and retire the disk below one volume.
type Replace struct {
	Volume string
	// UID, if set, must be the PV's.
	UID types.UID
	// Force goes on with no spare, a damaged or unready sibling, or an owner that
	// will make no new claim, as far as the preview has shown them. It never
	// overrides a disruption budget.
	Force bool
	// KeepData retains and cordons the old volumes, and wipes nothing.
	KeepData bool
	Consent
}

// replacement is one run of Replace.
type replacement struct {
	*Plugin
	request Replace
	mover   move.Mover
	// volumes are all on the disk, as they were shown. The one that was named is first.
	volumes []target
	// atStart are the volumes as they were before this run had waited for anything.
	atStart []target
	// resumed says that this run has acted on the move of an earlier one.
	resumed bool
}

// Replace shows what is at stake and asks once. It then moves each replica off
// the disk, one at a time, and retires the disk's volumes. What it has done shows
// on the objects, so the same request carries on after an interruption.
func (p *Plugin) Replace(ctx context.Context, request Replace) error {
	named, err := p.find(ctx, request.Volume)
	r := &replacement{Plugin: p, request: request, mover: move.Mover{Client: p.cluster}}
	if errors.Is(err, errNoVolume) {
		return r.afterRemoval(ctx, err)
	} else if err != nil {
		return err
	}
	if err := named.hasUID(request.UID); err != nil {
		return err
	}
	if err := r.survey(ctx, named); err != nil {
		return err
	}
	if r.atStart = r.volumes; !request.DryRun {
		// First, since a replica that is still on its way would hold up the next.
		if err := r.resume(ctx); err != nil {
			return err
		}
		if err := r.survey(ctx, named); err != nil {
			return err
		}
	}
	orders, err := r.agree(ctx)
	if err != nil || request.DryRun {
		return err
	}
	if err := r.retain(ctx); err != nil {
		return err
	}
	if err := r.withhold(ctx, len(orders) > 0); err != nil {
		return err
	}
	for _, order := range orders {
		if err := r.move(ctx, order); err != nil {
			return err
		}
	}
	if request.KeepData {
		return r.keep(ctx)
	}
	return r.retire(ctx)
}

// survey finds every volume on the disks of the named one.
func (r *replacement) survey(ctx context.Context, named target) error {
	onNode, err := r.matching(ctx, Filter{Node: named.Node})
	r.volumes = []target{named}
	for _, t := range onNode {
		// A volume whose PV is still on its way out is not listed as retired yet.
		if t.UID == named.UID {
			r.volumes[0] = t
		} else if t.SharesDisk(named.Volume) {
			r.volumes = append(r.volumes, t)
		}
	}
	return err
}

// sortMoves tells the moves on the disk that have ended from those that have not, or cannot
// be read. A retired volume is listed with its move for good, so its end is not told again.
func (r *replacement) sortMoves(ctx context.Context) (open, ended []pvmeta.Move, unread error) {
	for _, t := range r.volumes {
		if t.move == nil {
			continue
		}
		if t.pv == nil {
			over, err := r.mover.Ended(ctx, *t.move)
			if unread = errors.Join(unread, err); over {
				ended = append(ended, *t.move)
				continue
			}
		}
		open = append(open, *t.move)
	}
	return open, ended, unread
}

// resume sees through the moves whose claims are deleted already. It asks
// nothing, as they cannot be taken back.
func (r *replacement) resume(ctx context.Context) error {
	open, ended, unread := r.sortMoves(ctx)
	// Retain comes first, and cannot wait for consent. An eviction below may release
	// a volume, and so may the run that made the marks, if it is still going.
	if len(open) > 0 {
		if err := errors.Join(r.retain(ctx), unread); err != nil {
			return err
		}
	}
	for _, m := range ended {
		if err := r.mover.Unmark(ctx, m); err != nil {
			return err
		}
	}
	var begun []pvmeta.Move
	var unbegun []pvmeta.Replica
	for _, m := range open {
		switch _, err := r.mover.Finish(ctx, m); {
		case errors.Is(err, move.ErrNotBegun):
			unbegun = append(unbegun, m.Replica)
		case err != nil:
			return err
		default:
			begun, r.resumed = append(begun, m), true
		}
	}
	for _, m := range begun {
		// A replica that has yet to give up another claim may never be Ready.
		if !slices.Contains(unbegun, m.Replica) {
			r.console.note(discovery.Printable(fmt.Sprintf("Carrying on with the move of %s/%s.", m.Namespace, m.Claim)))
			if err := r.finish(ctx, m); err != nil {
				return err
			}
		}
	}
	return nil
}

// agree checks every move, shows the whole, and asks.
func (r *replacement) agree(ctx context.Context) (orders []move.Order, err error) {
	var bound []*corev1.PersistentVolume
	var shown []Volume
	var open bool
	for _, t := range r.volumes {
		if shown = append(shown, t.Volume); t.Bound() {
			bound = append(bound, t.pv)
		}
		open = open || t.pv != nil && !t.Underway(Retire)
	}
	groups, err := r.mover.Group(ctx, bound)
	if err != nil {
		return nil, err
	}
	for _, pvs := range groups {
		orders = append(orders, move.Order{PVs: pvs, By: pvmeta.MoverPlugin, KeepData: r.request.KeepData, Approver: r.approver(ctx)})
	}
	plans, err := r.mover.Check(ctx, orders...)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, r.unchanged())
	}
	for i, plan := range plans {
		if r.request.Force {
			orders[i] = plan.Force()
		}
	}
	preview := render.Replacement(shown, plans, r.request.KeepData, r.request.Force)
	if err := r.refusal(ctx, plans); err != nil {
		r.console.note(preview)
		return nil, err
	}
	if open {
		if err = r.console.confirm(ctx, r.request.Consent, preview); err != nil && r.resumed {
			err = fmt.Errorf("%w (what was done to finish the earlier run stays)", err)
		}
	}
	if err == nil && r.request.DryRun {
		r.console.say("The replacement would go ahead" + r.request.suffix() + ".")
	}
	return orders, err
}

// refusal gathers all that stands in the way, so that one run tells of it all.
func (r *replacement) refusal(ctx context.Context, plans []*move.Plan) error {
	var reasons []string
	forcible := true
	for _, plan := range plans {
		if refusal, refused := errors.AsType[*move.Refusal](plan.Refusal()); refused {
			reasons, forcible = append(reasons, refusal.Reasons...), forcible && refusal.Forcible
		}
	}
	if pause := r.pause(ctx); pause != "" {
		reasons, forcible = append(reasons, pause), false
	}
	for i, t := range r.volumes {
		if r.request.KeepData && (wipeOrdered(t.Volume) || i == 0 && t.pv == nil) {
			reasons, forcible = append(reasons, r.cannotKeep(t).Error()), false
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	text := "the disk is not replaced, and " + r.unchanged() + ":\n  - " + strings.Join(reasons, "\n  - ")
	if forcible {
		text += "\nTo go ahead all the same, add --force"
	}
	return errors.New(text)
}

func (r *replacement) unchanged() string {
	if r.resumed {
		return "nothing more was changed"
	}
	return "nothing was changed"
}

// withhold keeps a new claim from landing on the very disk that it is to leave.
// While replicas move, a taint may lift and a wipe may end.
func (r *replacement) withhold(ctx context.Context, moving bool) error {
	if err := r.cordon(ctx, true, func(t target) bool { return t.pv.Spec.ClaimRef == nil && !t.NodeGone }); err != nil || !moving {
		return err
	}
	for _, t := range r.volumes {
		if r.request.KeepData || t.pv == nil || t.Bound() || t.Claim == nil && t.Wipe == nil || t.RetireOnRelease || t.Underway(Retire) {
			continue
		}
		if _, err := r.annotate(ctx, t.pv, r.signed(ctx, pvmeta.AnnRetireOnRelease, t.UID, false), otherTenant); err != nil {
			return err
		}
	}
	return r.cordon(ctx, false, func(t target) bool { return t.pv.Spec.ClaimRef != nil && t.Claim == nil })
}

func (r *replacement) cordon(ctx context.Context, wait bool, chosen func(target) bool) error {
	c := Cordon{Reason: "its disk is being replaced", Wait: wait}
	for _, t := range r.volumes {
		if t.pv != nil && !t.Cordoned && chosen(t) {
			c.Volumes = append(c.Volumes, "pv/"+t.Name)
		}
	}
	if len(c.Volumes) == 0 {
		return nil
	}
	return r.Cordon(ctx, c)
}

func (r *replacement) move(ctx context.Context, order move.Order) error {
	// The replica before this one may have taken hours.
	order.Permit = func(*move.Plan) error { return r.braked(ctx) }
	// Refusals and errors are tried again for a while. A budget learns a moment late
	// that the last replica is Ready, and a write to the claim can make its deletion conflict.
	var moves []pvmeta.Move
	var refusal error
	err := r.poll(ctx, nil, func() (begun bool, err error) {
		moves, err = r.mover.Begin(ctx, order)
		if refusal = nil; errors.As(err, new(*move.Refusal)) {
			refusal, err = err, nil
			time.Sleep(moveTick)
		}
		return refusal == nil, err
	})
	if err != nil {
		return err
	} else if refusal != nil {
		return fmt.Errorf("%s is not moved: %w. The same command carries on once that is mended", order.PVs[0].Name, refusal)
	}
	for _, m := range moves {
		r.console.say(discovery.Printable(fmt.Sprintf("The claim %s/%s is deleted.", m.Namespace, m.Claim)))
	}
	for _, m := range moves {
		if err := r.finish(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// finish waits for the new pod. Only --timeout limits that, as a replica may take
// hours to catch up.
func (r *replacement) finish(ctx context.Context, m pvmeta.Move) error {
	var progress move.Progress
	for told := ""; ; told = progress.Status {
		err := r.poll(ctx, nil, func() (answered bool, err error) {
			progress, err = r.mover.Finish(ctx, m)
			return true, err
		})
		switch {
		case err != nil:
			return err
		case progress.Done:
			r.console.say(discovery.Printable(progress.Status))
			return r.mover.Unmark(ctx, m)
		case progress.Status != told:
			r.console.note(discovery.Printable(progress.Status))
		}
		select {
		case <-ctx.Done():
		case <-time.After(moveTick):
		}
	}
}

// current reads a PV again. It gives nil if that very PV is gone, and fails if
// a claim other than the one that was shown has had it since.
func (r *replacement) current(ctx context.Context, shown *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := r.api.PV(ctx, shown.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && pv.UID != shown.UID:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read the PV %s: %w", shown.Name, err)
	case otherTenant(shown, pv) != "":
		return nil, fmt.Errorf("%s is not wiped: %w, as %s. Look again with: %s", pv.Name, errBraked, otherTenant(shown, pv), r.shell.Plugin("describe", pv.Name))
	default:
		return pv, nil
	}
}
