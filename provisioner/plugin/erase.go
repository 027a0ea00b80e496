package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Erase sanitizes the whole of the disks below retired volumes. The agent gives each disk
// a PV that is never offered, and this retires that PV.
func (p *Plugin) Erase(ctx context.Context, s Selection, consent Consent, wait bool) error {
	b, err := p.choose(ctx, s, func(v Volume) bool { return v.Attention == volume.NeedsErasing })
	if err != nil {
		return err
	}
	b.together(func(e *entry) error { return p.planErasure(ctx, e) })
	if err := b.confirm(ctx, consent); err != nil {
		return err
	}
	asked := map[string]bool{}
	b.each(func(e *entry) error {
		// One request covers all the volumes of a disk, and may take the others off the Node's list.
		disks := e.Node + e.stake
		if e.stake == "" || asked[disks] {
			return nil
		}
		asked[disks] = true
		return p.listOnNode(ctx, e.Volume, cluster.Edit{Key: marks.AnnErase, DryRun: consent.DryRun}, true)
	})
	wholes := &batch{Plugin: p}
	b.each(func(e *entry) error {
		if e.stake == "" || consent.DryRun {
			return nil
		}
		return wholes.addWholeDisks(ctx, e.Volume)
	})
	refused := b.finish(consent.done("taken on"))
	retire := Request{Approval: Retire, Wait: wait}
	wholes.each(func(e *entry) error { return p.planApproval(e, retire) })
	wholes.approve(ctx, retire, false)
	return errors.Join(refused, wholes.finish("retired"))
}

// eraseSettle is how long the agent is given to notice that a disk is no longer in use.
const eraseSettle = 15 * time.Second

func (p *Plugin) planErasure(ctx context.Context, e *entry) error {
	if e.Retired == nil {
		return fmt.Errorf("%s is not retired; to wipe and retire it: %s", e.Name, p.Shell.Plugin("retire", e.Name))
	}
	// The agent may not have scanned the node since the disk was unmounted.
	settling, stop := context.WithTimeout(ctx, eraseSettle)
	defer stop()
	_ = p.Poll(settling, nil, func() (bool, error) { // what was read last then decides
		if !e.Retired.InUse {
			return true, nil
		}
		t, err := p.Find(ctx, e.Ref())
		if err == nil {
			e.Target = t
		}
		return false, err
	})
	switch {
	case e.Retired.SafeToPull || len(e.Disks) == 0:
		p.Console.Say(e.Name + " needs no erasing. " + render.Verdict(e.Volume, p.Shell))
	case len(e.Retired.ToErase) == 0 || e.Retired.InUse:
		return errNotErasable(e.Volume)
	default:
		e.stake = "Every partition and filesystem on these disks will be erased, beyond recovery, whoever made it: " + strings.Join(e.Retired.ToErase, ", ") + "."
	}
	return nil
}

// addWholeDisks waits for the PVs that the agent makes for the disks that were shown.
func (b *batch) addWholeDisks(ctx context.Context, retired Volume) error {
	silence := fmt.Errorf("the agent on %s has made no PV for the disk of %s; its log says why, or else: %s", retired.Node, retired.Name, b.Shell.Kubectl("describe", "node", retired.Node))
	var blocked error
	err := b.Poll(ctx, silence, func() (bool, error) {
		onNode, err := b.Matching(ctx, Filter{Node: retired.Node})
		blocked = whyBlocked(onNode, retired)
		if blocked != nil {
			return true, nil
		}
		for _, id := range retired.Retired.ToErase {
			i := slices.IndexFunc(onNode, func(t Target) bool { return t.standsFor(id) })
			if i < 0 {
				return false, err
			}
			if t := onNode[i]; t.PV != nil && !slices.ContainsFunc(b.entries, func(e *entry) bool { return e.UID == t.UID }) {
				b.entries = append(b.entries, &entry{Target: t})
			}
		}
		return true, nil
	})
	return cmp.Or(err, blocked)
}

// whyBlocked tells of what the agent has found on the disk only since it was asked.
func whyBlocked(onNode []Target, asked Volume) error {
	for _, t := range onNode {
		if t.Ref() == asked.Ref() && !t.Retired.SafeToPull && len(t.Retired.ToErase) == 0 {
			return errNotErasable(t.Volume)
		}
	}
	return nil
}

func errNotErasable(v Volume) error {
	return fmt.Errorf("the disk of %s cannot be erased yet, as it holds %s", v.Name, strings.Join(v.Retired.SharedWith, "; "))
}

// standsFor holds for the PV of a whole disk, and for what is left of that once it is erased.
func (t Target) standsFor(disk string) bool {
	if !slices.ContainsFunc(t.Disks, func(d volume.Disk) bool { return d.ID == disk }) {
		return false
	}
	erased := t.Retired != nil && t.Retired.SafeToPull
	return erased || t.WholeDisk && t.Phase == corev1.VolumeAvailable
}
