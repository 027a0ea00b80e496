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
	t, err := p.find(ctx, ref)
	if err != nil {
		return err
	}
	for _, disk := range t.Disks {
		p.console.say(fmt.Sprintf("On %s: %s", t.Node, render.Disk(disk)))
	}
	answer, err := p.switchLED(ctx, t, on)
	switch {
	case err != nil:
		return err
	case !on:
		p.console.say("Its LED, if it has one, is off.")
	case t.pv == nil && t.Retired.SafeToPull:
		p.console.say(answer)
	case t.pv == nil:
		p.console.say(answer + "\n" + render.Verdict(t.Volume, p.shell))
	default:
		p.console.say(answer + "\nIt is not retired: " + t.Status)
	}
	return nil
}

func (p *Plugin) switchLED(ctx context.Context, t target, on bool) (answer string, err error) {
	if t.pv == nil {
		return p.lightRetired(ctx, t, on)
	}
	return p.lightPV(ctx, t, on)
}

func (p *Plugin) lightPV(ctx context.Context, t target, on bool) (answer string, err error) {
	edit := cluster.Edit{Key: marks.AnnLocate}
	if on {
		edit.Value = new("true")
	}
	pv, err := p.annotate(ctx, t.pv, edit, replaced)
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
			return false, p.noAnswer(s.Node)
		default:
			return false, nil
		}
	})
	return answer, err
}

func (p *Plugin) lightRetired(ctx context.Context, t target, on bool) (answer string, err error) {
	if err := p.listOnNode(ctx, t.Volume, cluster.Edit{Key: marks.AnnLocateRetired}, on); err != nil {
		return "", err
	}
	err = p.poll(ctx, p.noAnswer(t.Node), func() (bool, error) {
		retired, err := p.retiredOn(ctx, t.Node)
		if i := slices.IndexFunc(retired, func(v Volume) bool { return v.Ref() == t.Ref() }); i >= 0 {
			answer = retired[i].Located
		} else if answer = ""; on {
			answer = "The disk has just left the node."
		}
		return on == (answer != ""), err
	})
	return answer, err
}
