package replace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// remains is what the node shows of the volumes once the replicas have moved.
type remains struct {
	retired, left []plugin.Target
	// missed have lost their PV, and are not listed as retired.
	missed []string
}

func (m remains) all(is func(plugin.Volume) bool) bool {
	return len(m.left) > 0 && !slices.ContainsFunc(m.left, func(t plugin.Target) bool { return !is(t.Volume) })
}

// end erases the volumes if that was asked for, and says what to do with the disk. For that it
// goes by what the node shows now, and not by what this run has done.
func (r *replacement) end(ctx context.Context) error {
	var failure error
	if r.request.Erase {
		failure = r.retire(ctx)
		if ctx.Err() != nil {
			return failure
		}
	}
	m, err := r.remains(ctx, failure != nil)
	switch bound := slices.IndexFunc(m.left, func(t plugin.Target) bool { return t.Bound() }); {
	case err != nil:
		return errors.Join(failure, err)
	case bound >= 0:
		return fmt.Errorf("do not pull the disk: %s is Bound to %s. To move that replica too, run this again", m.left[bound].Name, m.left[bound].Claim)
	case r.wholeNode() && !m.all(plugin.Volume.Unreachable):
		return r.concludeNode(ctx, m, failure)
	default:
		return r.conclude(ctx, m, failure)
	}
}

// remains gives the binder a moment to see each release, and the agent to list each retired volume.
func (r *replacement) remains(ctx context.Context, now bool) (m remains, err error) {
	err = r.Poll(ctx, nil, func() (bool, error) {
		present, err := r.present(ctx)
		releasing := false
		m = remains{}
		for _, t := range present {
			if t.PV == nil {
				m.retired = append(m.retired, t)
			} else {
				m.left = append(m.left, t)
			}
		}
		for _, shown := range r.volumes {
			// A volume that was being wiped anyway has a new PV by now.
			i := slices.IndexFunc(present, func(t plugin.Target) bool { return t.UID == shown.UID || t.PV != nil && t.Name == shown.Name })
			switch {
			case i >= 0 && shown.Bound() && present[i].Bound():
				releasing = releasing || otherTenant(shown.PV, present[i].PV) == ""
			case i < 0 && shown.Health != volume.Missing && !shown.NodeGone:
				m.missed = append(m.missed, shown.Name)
			}
		}
		return now || len(m.missed) == 0 && !releasing, err
	})
	return m, err
}

func (r *replacement) concludeNode(ctx context.Context, m remains, failure error) error {
	node := r.request.Node
	if !r.request.Erase && len(m.left) > 0 {
		r.Console.Say(fmt.Sprintf("No replica is left on %s. Do not pull its disks: they are not wiped.\n%s: %s", node, r.whenToErase(), r.Shell.Plugin("retire", "--node", node)))
		return nil
	}
	if len(m.missed)+len(m.left) > 0 && failure == nil {
		failure = r.notRetired(m)
	}
	return errors.Join(failure, r.ReportDisks(ctx, node))
}

func (r *replacement) whenToErase() string {
	if r.request.Copy {
		return "Once you have seen the application work on its copy, erase the old data"
	}
	return "Ready does not mean that a replica has caught up. Once the application has all of its copies again, erase the old data"
}

func (r *replacement) conclude(ctx context.Context, m remains, failure error) error {
	node, left := r.volumes[0].Node, m.left
	retire := r.Shell.Plugin(append([]string{"retire"}, names(left)...)...)
	missing := m.all(func(v plugin.Volume) bool { return v.Health == volume.Missing })
	// No volume keeps its data once every one of them is being wiped, or has failed to be.
	givenUp := m.all(func(v plugin.Volume) bool { return v.Wipe != nil })
	switch unwipeable := slices.IndexFunc(left, func(t plugin.Target) bool { return t.Attention == marks.NeedsWipeRepair }); {
	case unwipeable >= 0 && givenUp:
		r.light(ctx, left[unwipeable])
		return fmt.Errorf("no claim uses the disk now, but it cannot be wiped and may still hold data. %s\nPull it and destroy it: %s\nThen: %s",
			left[unwipeable].Status, render.Disks(left[unwipeable].Volume), r.removal(left))
	case m.all(func(v plugin.Volume) bool { return v.NodeGone }):
		r.Console.Say(fmt.Sprintf("The Node %s is gone, so nothing can wipe the disk, and it may still hold data.\nIf the Node will not return: %s", node, r.Shell.DeletePVs(names(left)...)))
	case m.all(plugin.Volume.Unreachable):
		r.Console.Say(fmt.Sprintf("Do not pull the disk: nothing can wipe it while the Node %s is NotReady.\nOnce the Node is back: %s\nIf it will not return, destroy the disk, delete the Node, and then: %s",
			node, retire, r.Shell.DeletePVs(names(left)...)))
	case missing && !r.request.Erase && m.all(keepsKey):
		r.Console.Say(fmt.Sprintf("The disk is gone from %s, but its keys are not, so it is not wiped: %s\nIf it will not return, destroy them: %s", node, render.Disks(left[0].Volume), retire))
	case missing:
		r.Console.Say(fmt.Sprintf("The disk is gone from %s, so it is not wiped, and may still hold data: %s\nIf it will not return: %s", node, render.Disks(left[0].Volume), r.removal(left)))
	case len(left) > 0 && (failure != nil || !r.request.Erase):
		r.Console.Say(fmt.Sprintf("No claim uses the disk now. Do not pull it: it is not wiped.\n%s: %s", r.whenToErase(), retire))
	case failure != nil:
	case len(m.missed)+len(left) > 0:
		return r.notRetired(m)
	case len(m.retired) == 0 && r.volumes[0].Prepared.Encrypt:
		r.Console.Say("The disk is gone from " + node + ", and so are its PVs. To see whether its keys were destroyed: " + r.Shell.Plugin("records", "--node", node))
	case len(m.retired) == 0:
		r.Console.Say("The disk is gone from " + node + ", and so are its PVs. To see what it took with it: " + r.Shell.Plugin("records", "--node", node))
	default:
		return r.sayVerdict(ctx, m.retired)
	}
	return failure
}

func (r *replacement) notRetired(m remains) error {
	return fmt.Errorf("do not pull the disk: the agent has not reported %v as retired, so take it to hold data; see: %s",
		append(m.missed, names(m.left)...), r.Shell.Plugin("list", "--node", r.volumes[0].Node))
}

func (r *replacement) sayVerdict(ctx context.Context, retired []plugin.Target) error {
	// If any volume is not safe to pull, its verdict is the disk's.
	last := retired[max(0, slices.IndexFunc(retired, func(t plugin.Target) bool { return !t.Retired.SafeToPull }))]
	if last.Attention == volume.NeedsPulling {
		r.light(ctx, last)
	}
	r.Console.Say(fmt.Sprintf("Wiped, verified and retired: %s.\n%s", strings.Join(names(retired), ", "), render.Verdict(last.Volume, r.Shell)))
	if !last.Retired.SafeToPull && len(last.Disks) > 0 {
		return plugin.ErrNotSafeToPull
	}
	return nil
}

func (r *replacement) removal(pvs []plugin.Target) string {
	return r.Shell.Plugin(slices.Concat([]string{"approve", "removal"}, names(pvs), []string{"--wait"})...)
}

// light only warns of a failure, as the slot and the serial are printed anyway.
func (r *replacement) light(ctx context.Context, t plugin.Target) {
	if answer, err := r.SwitchLED(ctx, t, true); err != nil {
		r.Console.Warn("its bay is not lit: " + err.Error())
	} else {
		r.Console.Say(answer)
	}
}

func names(targets []plugin.Target) (list []string) {
	for _, t := range targets {
		list = append(list, t.Name)
	}
	return list
}
