package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// Locate has the agent switch the LEDs of a volume's bays, and prints where
// the disks are. That much is printed even if the agent is down.
func (p *Plugin) Locate(ctx context.Context, ref string, on bool) error {
	t, err := p.Find(ctx, ref)
	if err != nil {
		return err
	}
	for _, disk := range t.Disks {
		p.Console.Say(fmt.Sprintf("On %s: %s", t.Node, render.Disk(disk)))
	}
	answer, err := p.SwitchLED(ctx, t, on)
	switch {
	case err != nil:
		return err
	case !on:
		p.Console.Say("Its LED, if it has one, is off.")
	case t.PV == nil && t.Retired.SafeToPull:
		p.Console.Say(answer)
	case t.PV == nil:
		p.Console.Say(answer + "\n" + render.Verdict(t.Volume, p.Shell))
	default:
		p.Console.Say(answer + "\nIt is not retired: " + t.Status)
	}
	return nil
}

// SwitchLED asks for the light of a volume's bay, and gives the agent's answer.
func (p *Plugin) SwitchLED(ctx context.Context, t Target, on bool) (answer string, err error) {
	if t.PV == nil {
		return p.lightRetired(ctx, t, on)
	}
	return p.lightPV(ctx, t, on)
}

func (p *Plugin) lightPV(ctx context.Context, t Target, on bool) (answer string, err error) {
	edit := cluster.Edit{Key: marks.AnnLocate}
	if on {
		edit.Value = new("true")
	}
	pv, err := p.annotate(ctx, t.PV, edit, replaced)
	if err != nil {
		return "", err
	}
	err = p.follow(ctx, pv, func(s sight) (bool, error) {
		switch answer = s.Located; {
		case on == (answer != ""):
			return true, nil
		case s.gone:
			return false, errors.New("the PV was removed meanwhile")
		case s.silent:
			return false, p.NoAnswer(s.Node)
		default:
			return false, nil
		}
	})
	return answer, err
}

func (p *Plugin) lightRetired(ctx context.Context, t Target, on bool) (answer string, err error) {
	if err := p.listOnNode(ctx, t.Volume, cluster.Edit{Key: marks.AnnLocateRetired}, on); err != nil {
		return "", err
	}
	err = p.Poll(ctx, p.NoAnswer(t.Node), func() (bool, error) {
		retired, err := p.retiredOn(ctx, t.Node)
		switch i := slices.IndexFunc(retired, func(v Volume) bool { return v.Ref() == t.Ref() }); {
		case i >= 0:
			answer = retired[i].Located
		case on:
			answer = "The disk has just left the node."
		default:
			answer = ""
		}
		return on == (answer != ""), err
	})
	return answer, err
}
