// Package replace is the command kubectl diskwarden replace. It asks, waits and
// reports; package move checks and makes each move, and only an agent erases.
package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Request is to move every replica off the disk below one volume, or off a node.
type Request struct {
	Volume, Node string
	// UID, if set, must be the PV's.
	UID types.UID
	// Allow holds values of Checks, and Unreadable. It waives them as far as the preview has shown
	// them to fail. Nothing waives a disruption budget.
	Allow []string
	// Copy takes each replica's data along.
	Copy bool
	// Erase retires the volumes once every new pod is Ready.
	Erase bool
	// GiveUp ends the unfinished moves, and makes none.
	GiveUp bool
	plugin.Consent
}

// Unreadable is the value of Request.Allow that lets a copy lose what cannot be read. It is
// none of Checks, so that --force never loses data unasked.
const Unreadable = "unreadable"

// Checks lists the values of Request.Allow that waive a check.
func Checks() (names []string) {
	for _, check := range move.Checks() {
		names = append(names, string(check))
	}
	return names
}

// replacement is one call of Run.
type replacement struct {
	*plugin.Plugin
	request Request
	allow   []move.Check
	// volumes are all on the disk or the node, as they were shown. One that was named is first.
	volumes []plugin.Target
	// resumed says that this run has acted on the move of an earlier one.
	resumed bool
	// shown are the plans that were agreed to. Once set, it is not nil, which would waive what nobody has seen.
	shown []*move.Plan
	// successors has the new claim, if there is one, for each PV whose move this run has ended.
	successors map[string]string
}

// Run shows what is at stake and asks once. It then moves each replica, one at a
// time. What it has done shows on the PVs, so the same request carries on after an interruption.
func Run(ctx context.Context, p *plugin.Plugin, request Request) error {
	r := &replacement{Plugin: p, request: request, successors: map[string]string{}}
	for _, name := range request.Allow {
		switch {
		case name == Unreadable:
		case slices.Contains(Checks(), name):
			r.allow = append(r.allow, move.Check(name))
		default:
			return fmt.Errorf("--allow %q is not known; use %s, or with --copy, %s", name, strings.Join(Checks(), ", "), Unreadable)
		}
	}
	if err := r.choose(ctx); errors.Is(err, plugin.ErrNoVolume) {
		return r.afterRemoval(ctx, err)
	} else if err != nil {
		return err
	}
	if request.GiveUp {
		return r.giveUp(ctx)
	}
	// Whatever the flags, a disk that is being copied off is not left by a plain move.
	copies := unfinishedCopies(r.volumes)
	r.request.Copy = request.Copy || len(copies) > 0
	switch {
	case r.allowsUnreadable() && !r.request.Copy:
		return errors.New("--allow=" + Unreadable + " is for a copy; add --copy")
	case len(copies) > 0 && request.DryRun:
		r.Console.Say("The unfinished copy would be carried on" + request.Suffix() + ".")
		return nil
	}
	if err := r.resumeCopies(ctx, copies); err != nil {
		return err
	}
	// First, since a replica that is still on its way would hold up the next.
	if err := r.resume(ctx); err != nil {
		return err
	}
	orders, err := r.agree(ctx)
	if err != nil || request.DryRun {
		return err
	}
	if err := r.withhold(ctx); err != nil {
		return err
	}
	for _, order := range orders {
		if err := r.move(ctx, order); err != nil {
			return err
		}
	}
	if err := r.finishReleased(ctx); err != nil {
		return err
	}
	return r.end(ctx)
}

func (r *replacement) wholeNode() bool { return r.request.Node != "" }

func (r *replacement) choose(ctx context.Context) (err error) {
	switch {
	case r.wholeNode() == (r.request.Volume != ""):
		return errors.New("name one PV, or give --node, but not both")
	case r.wholeNode():
		r.volumes, err = r.Matching(ctx, plugin.Filter{Node: r.request.Node})
		if err == nil && len(r.volumes) == 0 {
			err = fmt.Errorf("the node %s has no volume of diskwarden's; see what there is with: %s", r.request.Node, r.Shell.Plugin("list"))
		}
		return err
	}
	named, err := r.Find(ctx, r.request.Volume)
	if err != nil {
		return err
	}
	if err := named.HasUID(r.request.UID); err != nil {
		return err
	}
	r.volumes = []plugin.Target{named}
	return r.survey(ctx)
}

// present reads the volumes that are on the disks of the first, or on its node.
func (r *replacement) present(ctx context.Context) ([]plugin.Target, error) {
	first := r.volumes[0]
	onNode, err := r.Matching(ctx, plugin.Filter{Node: first.Node})
	return slices.DeleteFunc(onNode, func(t plugin.Target) bool { return !r.wholeNode() && t.UID != first.UID && !t.SharesDisk(first.Volume) }), err
}

// survey brings the volumes up to date. The first stays even if its PV is on its way out,
// and it is not listed as retired yet.
func (r *replacement) survey(ctx context.Context) error {
	present, err := r.present(ctx)
	r.volumes = r.volumes[:1]
	for _, t := range present {
		if t.UID == r.volumes[0].UID {
			r.volumes[0] = t
		} else {
			r.volumes = append(r.volumes, t)
		}
	}
	return err
}

// agree checks every move, shows the whole, and asks if there is anything to lose.
func (r *replacement) agree(ctx context.Context) (orders []move.Order, err error) {
	preview := render.Replacement{WholeNode: r.wholeNode(), Erase: r.request.Erase}
	var bound []*corev1.PersistentVolume
	var atStake bool
	for _, t := range r.volumes {
		preview.Volumes = append(preview.Volumes, t.Volume)
		if t.Bound() {
			bound = append(bound, t.PV)
		}
		unwiped := t.PV != nil && !t.Underway(plugin.Retire)
		if t.Bound() || unwiped && r.request.Erase {
			atStake = true
		}
	}
	groups, err := r.Mover.Group(ctx, bound)
	if err != nil {
		return nil, err
	}
	for _, pvs := range groups {
		orders = append(orders, move.Order{
			PVs: pvs, By: move.ByPlugin, WholeNode: r.wholeNode(), ThenErase: r.request.Erase, Allow: r.allow,
			Copy: r.request.Copy, AllowUnreadable: r.allowsUnreadable(),
		})
	}
	moves, err := r.Mover.Check(ctx, orders...)
	erasures, erasuresErr := r.checkErasure(ctx, nil)
	if err = cmp.Or(err, erasuresErr); err != nil {
		return nil, fmt.Errorf("%w; %s", err, r.unchanged())
	}
	r.shown = append(append([]*move.Plan{}, moves...), erasures...)
	preview.Plans = r.shown
	if why := r.objections(ctx, r.shown); why != "" {
		r.Console.Note(preview.String())
		return nil, fmt.Errorf("it is refused, and %s:%s", r.unchanged(), why)
	}
	if atStake {
		err = r.Console.Confirm(ctx, r.request.Consent, preview.String())
		if err != nil && r.resumed {
			err = fmt.Errorf("%w (what was done to finish the earlier run stays)", err)
		}
	}
	for i, plan := range moves {
		orders[i] = plan.Agreed()
		if r.request.DryRun && plan.HandOff != nil && len(plan.HandOff.Procedure) > 0 {
			r.Console.Say(render.Procedure(plan.Replica.Pod, r.Shell.Procedure(plan.HandOff.Procedure)))
		}
	}
	if err == nil && r.request.DryRun {
		r.Console.Say("The replacement would go ahead" + r.request.Suffix() + ".")
	}
	return orders, err
}

// objections lists all that stands in the way, so that one run tells of it all, or is "".
func (r *replacement) objections(ctx context.Context, plans []*move.Plan) string {
	var reasons []string
	var advice string
	allow, waivable := slices.Clone(r.allow), true
	for _, plan := range plans {
		if refusal, refused := errors.AsType[*move.Refusal](plan.Refusal()); refused {
			reasons, allow, waivable = append(reasons, refusal.Reasons...), append(allow, refusal.Allow...), waivable && len(refusal.Allow) > 0
		}
		if plan.DownNode != "" {
			step := r.Shell.OutOfService(plan.DownNode)
			advice = fmt.Sprintf("\nBring the Node back if you can. %s, and run this again:\n  %s", step.Why, step.Command)
		}
	}
	if err := r.unpaused(ctx); err != nil {
		reasons, waivable = append(reasons, err.Error()), false
	}
	if len(reasons) == 0 {
		return ""
	}
	if waivable {
		names := slices.DeleteFunc(Checks(), func(name string) bool { return !slices.Contains(allow, move.Check(name)) })
		advice = "\nTo go ahead all the same, add --allow=" + strings.Join(names, ",")
	}
	return "\n  - " + strings.Join(reasons, "\n  - ") + advice
}

// unpaused names a pause over the volumes. One that cannot be read counts, since a move deletes a claim.
func (r *replacement) unpaused(ctx context.Context) error {
	var read []kube.Pausable
	for _, t := range r.volumes {
		for _, holder := range []kube.Pausable{kube.Node(t.Node), kube.Class(t.Class)} {
			if t.PV == nil || slices.Contains(read, holder) {
				continue
			}
			read = append(read, holder)
			if err := r.API.Pause(ctx, holder).Objection(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *replacement) unchanged() string {
	if r.resumed {
		return "nothing more was changed"
	}
	return "nothing was changed"
}

// withhold protects the data of every replica at once, since a claim can go while another
// replica moves. It also keeps a new claim from landing on the very disk that it is to leave.
func (r *replacement) withhold(ctx context.Context) error {
	var free, taken []string
	for _, t := range r.volumes {
		if t.Bound() {
			if err := r.Mover.Retain(ctx, t.PV); err != nil {
				return err
			}
		}
		switch {
		case t.PV == nil || t.Underway(plugin.Retire):
		case t.PV.Spec.ClaimRef == nil && !t.Unreachable():
			free = append(free, "pv/"+t.Name)
		case !t.Cordoned:
			taken = append(taken, "pv/"+t.Name)
		}
	}
	// Only a volume that a claim could bind now is worth the wait for its agent.
	for _, c := range []plugin.Cordon{{Volumes: taken}, {Volumes: free, Wait: true}} {
		c.Reason, c.NodeWide = volume.BeingReplaced, r.wholeNode()
		if len(c.Volumes) > 0 {
			if err := r.Cordon(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}
