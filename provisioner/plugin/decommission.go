package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// A retirement of a whole node decommissions it: it also sees to it that Bound
// volumes do not come back, and it ends with a word on each disk.

const stakeOnRelease = "It stays with its claim. The wipe that follows its release will retire it."

// retireOnRelease fails even when it has written, as the volume is not retired.
func (p *Plugin) retireOnRelease(ctx context.Context, e *entry, consent Consent) (err error) {
	if e.stake != "" {
		if e.pv, err = p.annotate(ctx, e.pv, p.signed(ctx, pvmeta.AnnRetireOnRelease, e.UID, consent.DryRun), volume.Change); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s is Bound to %s, and is marked to retire after its release%s; to move its replica now: %s",
		e.Name, e.Claim, consent.suffix(), p.shell.Plugin("replace", e.Name))
}

// reportDisks says of each physical disk of a node whether it may leave.
func (p *Plugin) reportDisks(ctx context.Context, node string) error {
	volumes, err := p.Volumes(ctx, Filter{Node: node})
	if err != nil {
		return err
	}
	var disks []volume.Disk
	obstacles := map[string][]string{}
	for _, v := range volumes {
		for _, disk := range v.Disks {
			if !slices.ContainsFunc(disks, func(d volume.Disk) bool { return d.ID == disk.ID }) {
				disks = append(disks, disk)
			}
			obstacles[disk.ID] = append(obstacles[disk.ID], keepsDisk(v)...)
		}
	}
	lines := []string{"The disks of " + node + ":"}
	for _, disk := range disks {
		verdict := "wiped, and safe to pull"
		if in := obstacles[disk.ID]; len(in) > 0 {
			slices.Sort(in)
			verdict = "do not pull it; it holds " + strings.Join(slices.Compact(in), ", ")
		}
		lines = append(lines, "  "+render.Disk(disk)+": "+verdict)
	}
	if len(disks) > 0 {
		p.console.say(strings.Join(lines, "\n"))
	}
	return nil
}

// keepsDisk names what keeps a volume's disks from being pulled.
func keepsDisk(v Volume) []string {
	if v.Retired != nil {
		// The PVs among them speak for themselves.
		return slices.DeleteFunc(slices.Clone(v.Retired.SharedWith), func(user string) bool { return strings.HasPrefix(user, "the PV ") })
	}
	state := string(v.State)
	if v.Bound() {
		state += " to " + v.Claim.String()
	} else if v.Attention != "" {
		state += ", needs " + string(v.Attention)
	}
	return []string{fmt.Sprintf("the PV %s (%s)", v.Name, state)}
}
