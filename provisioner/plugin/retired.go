package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// Unretire takes a retired volume back into use, and with wait lasts until it
// has a PV again.
func (p *Plugin) Unretire(ctx context.Context, ref string, consent Consent, wait bool) error {
	t, err := p.Find(ctx, ref)
	if err != nil {
		return err
	}
	if t.Retired == nil {
		return fmt.Errorf("%s is not retired. %s", t.Name, t.Status)
	}
	const consequence = "The disk's past faults will be forgotten, and a claim may then bind it. It is then no longer safe to pull."
	if err := p.Console.Confirm(ctx, consent, render.Summary(t.Volume)+"\n"+consequence); err != nil {
		return err
	}
	if err := p.listOnNode(ctx, t.Volume, cluster.Edit{Key: marks.AnnUnretire, DryRun: consent.DryRun}, true); err != nil {
		return err
	}
	p.Console.Say(t.Name + " unretired" + consent.Suffix() + ".")
	if consent.DryRun || !wait {
		return nil
	}
	var published bool
	err = p.Poll(ctx, p.NoAnswer(t.Node), func() (bool, error) {
		onNode, err := p.Volumes(ctx, Filter{Node: t.Node})
		published = err == nil && !slices.ContainsFunc(onNode, func(v Volume) bool { return v.Ref() == t.Ref() })
		if !published {
			return false, err
		}
		i := slices.IndexFunc(onNode, func(v Volume) bool { return v.Retired == nil && v.Entry == t.Entry && v.Phase != "Pending" })
		if i >= 0 {
			p.Console.Say(onNode[i].Name + ": " + onNode[i].Status)
		}
		return i >= 0, nil
	})
	if published && errors.Is(err, ErrNoAnswer) {
		return fmt.Errorf("it is no longer retired, but has no PV yet; check that %s on %s still leads to its disk", t.Path, t.Node)
	}
	return err
}

// listOnNode adds a retired volume's ID to a list on its Node, or takes it off.
// IDs of disks that have left are dropped on the way.
func (p *Plugin) listOnNode(ctx context.Context, v Volume, edit cluster.Edit, add bool) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := p.API.Node(ctx, v.Node)
		if err != nil {
			return err
		}
		listed := strings.FieldsFunc(node.Annotations[edit.Key], func(r rune) bool { return r == ',' || r == ' ' })
		var ids []string
		for _, other := range retiredIn(node) {
			id := other.Retired.ID
			wanted := slices.Contains(listed, id)
			if id == v.Retired.ID {
				wanted = add
			}
			if wanted {
				ids = append(ids, id)
			}
		}
		if add && !slices.Contains(ids, v.Retired.ID) {
			return p.notFound(v.Ref())
		}
		edit.Value = nil
		if len(ids) > 0 {
			edit.Value = new(strings.Join(ids, ","))
		}
		return p.API.AnnotateNode(ctx, node, edit)
	})
	if err != nil {
		return fmt.Errorf("cannot write %s on the Node %s: %w", edit.Key, v.Node, err)
	}
	return nil
}
