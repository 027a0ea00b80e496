package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Cordon is a request to take volumes out of use, or back.
type Cordon struct {
	// Volumes names them. Without any, Filter chooses.
	Volumes []string
	Filter  Filter
	// Lift takes the cordon off.
	Lift bool
	// All makes a lift by node take off the cordons of single volumes too.
	All    bool
	Reason string
	DryRun bool
	// Wait lasts until the agent has set or lifted the taint.
	Wait bool
	// NodeWide says that the named volumes are cordoned for their node's sake.
	NodeWide bool
}

// Cordon writes to every PV before it waits for any, and goes on past a failure.
func (p *Plugin) Cordon(ctx context.Context, c Cordon) error {
	chosen := Selection{c.Volumes, c.Filter}
	b, err := p.choose(ctx, chosen, func(v Volume) bool { return v.Retired == nil })
	if err != nil {
		return err
	}
	edit := cluster.Edit{Key: marks.AnnCordon, Value: &c.Reason, With: kube.Values{marks.AnnCordonScope: nil}, DryRun: c.DryRun}
	if c.Lift {
		edit.Value = nil
	} else if chosen.wholeNode() || c.NodeWide {
		edit.With[marks.AnnCordonScope] = new(marks.NodeWide)
	}
	if chosen.wholeNode() && !c.All && c.Lift {
		b.leaveOwnCordons()
	}
	b.several(writers, func(e *entry) error {
		switch {
		case e.PV == nil:
			return p.errRetired(e.Volume)
		case chosen.wholeNode() && !c.All && e.hasOwnCordon():
			return nil
		}
		own := edit
		if e.Cordoned && !c.Lift && c.Reason == "" {
			own.Value = new(e.PV.Annotations[marks.AnnCordon]) // the earlier reason stays
		}
		written, err := p.annotate(ctx, e.PV, own, cordonChange)
		if err == nil {
			e.PV = keepForWriting(written)
		}
		return err
	})
	if c.DryRun || !c.Wait {
		b.each(func(e *entry) error {
			p.sayUnconfirmed(e, c)
			return nil
		})
		return errors.Join(b.failures()...)
	}
	// The nodes are waited for at once, and the PVs of each in turn, which bounds the open watches.
	var nodes sync.WaitGroup
	for _, onNode := range b.byNode() {
		nodes.Go(func() { p.awaitCordons(ctx, onNode, c) })
	}
	nodes.Wait()
	return errors.Join(b.failures()...)
}

func (c Cordon) verb() string {
	if c.Lift {
		return " uncordoned"
	}
	return " cordoned"
}

// leaveOwnCordons takes the volumes that have one out of the batch.
func (b *batch) leaveOwnCordons() {
	b.entries = slices.DeleteFunc(b.entries, func(e *entry) bool {
		if !e.hasOwnCordon() {
			return false
		}
		b.Console.Say(fmt.Sprintf("%s keeps its own cordon (%s); to lift that too, name it, or add --all.", e.Name, cmp.Or(e.CordonReason, "no reason given")))
		return true
	})
}

func (p *Plugin) sayUnconfirmed(e *entry, c Cordon) {
	p.Console.Say(e.Name + c.verb() + cmp.Or(Consent{DryRun: c.DryRun}.Suffix(), ", as soon as its agent acts") + ".")
}

// awaitCordons takes the volumes of one node. A silent agent is not waited for a second time.
func (p *Plugin) awaitCordons(ctx context.Context, onNode []*entry, c Cordon) {
	var silent bool
	for _, e := range onNode {
		if silent {
			p.sayUnconfirmed(e, c)
			continue
		}
		e.err = p.follow(ctx, e.PV, func(s sight) (bool, error) {
			effect, err := p.cordonEffect(s, c.Lift)
			if effect != "" {
				p.Console.Say(e.Name + c.verb() + effect)
			}
			return effect != "", err
		})
		silent = errors.Is(e.err, ErrNoAnswer)
	}
}

// hasOwnCordon holds for a cordon that was not put on the volume's whole node.
func (t Target) hasOwnCordon() bool {
	return t.Cordoned && t.PV.Annotations[marks.AnnCordonScope] != marks.NodeWide
}

// cordonEffect ends the sentence about a PV, or is "" while the agent has yet to act.
func (p *Plugin) cordonEffect(s sight, lift bool) (string, error) {
	switch {
	case s.gone:
		return "", fmt.Errorf("the PV %s was removed meanwhile; check its successor", s.Name)
	case lift && (s.Claim != nil || s.Wipe != nil):
		return ".", nil
	case s.Bound():
		return fmt.Sprintf(". %s keeps it; it is not offered again after its release.", s.Claim), nil
	case s.Claim != nil:
		return ". It is not offered after its wipe.", nil
	case !lift && s.State == marks.StateReserved && s.ReservedFor != nil:
		return fmt.Sprintf(". It still keeps its data for %s, and is not offered after its wipe.", s.ReservedFor), nil
	case lift && !s.Taints.Has(marks.Cordoned):
		return ". " + s.Status, nil
	case !lift && s.Taints.Has(marks.Cordoned):
		return ". No claim can bind it.", nil
	case s.silent:
		return "", fmt.Errorf("%s: %w", s.Name, p.NoAnswer(s.Node))
	default:
		return "", nil
	}
}

// cordonChange keeps a write from undoing a cordon that it has not seen.
func cordonChange(was, now *corev1.PersistentVolume) string {
	before, after := volume.FromPV(was), volume.FromPV(now)
	sameCordon := before.Cordoned && before.CordonReason == after.CordonReason
	if was.UID == now.UID && after.Cordoned && !sameCordon {
		return "someone else has cordoned it"
	}
	return replaced(was, now)
}
