package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Retiring a whole node decommissions it. Bound volumes are marked to retire on their
// release, and the command ends with a verdict on each disk.

const stakeOnRelease = "It stays with its claim. The wipe that follows its release will retire it."

// retireOnRelease marks a Bound volume. It returns an error even then, because the
// volume is not retired yet.
func (p *Plugin) retireOnRelease(ctx context.Context, e *entry, consent Consent) (err error) {
	if e.stake != "" {
		if e.PV, err = p.annotate(ctx, e.PV, p.signed(ctx, marks.AnnRetireOnRelease, e.UID, consent.DryRun), volume.Change); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s is Bound to %s, and is marked to retire after its release%s; to move its replica now: %s",
		e.Name, e.Claim, consent.Suffix(), p.Shell.Plugin("replace", e.Name))
}

// ErrNotSafeToPull fails a command that was to leave a disk ready to be pulled.
var ErrNotSafeToPull = errors.New("a disk is not safe to pull")

const wipedAndSafe = "wiped, and safe to pull"

// ReportDisks says of each physical disk of a node whether it may leave, and fails unless all may.
func (p *Plugin) ReportDisks(ctx context.Context, node string) error {
	volumes, err := p.Volumes(ctx, Filter{Node: node})
	if err != nil {
		return fmt.Errorf("there is no report on the disks: %w", err)
	}
	var seen, lines, toErase []string
	for _, v := range volumes {
		for _, disk := range v.Disks {
			if slices.Contains(seen, disk.ID) {
				continue
			}
			verdict := diskVerdict(disk.ID, volumes)
			seen, lines = append(seen, disk.ID), append(lines, "  "+render.Disk(disk)+": "+verdict)
			if verdict != wipedAndSafe {
				err = ErrNotSafeToPull
			}
			if v.Attention == volume.NeedsErasing && !slices.Contains(toErase, v.Ref()) {
				toErase = append(toErase, v.Ref())
			}
		}
	}
	if len(lines) > 0 {
		p.Console.Say("The disks of " + node + ":\n" + strings.Join(lines, "\n"))
	}
	if len(toErase) > 0 {
		p.Console.Say("Once nothing on the node uses them, erase what is left: " + p.Shell.Plugin(append([]string{"erase"}, toErase...)...))
	}
	return err
}

// diskVerdict calls a disk safe to pull only if every volume on it is retired, and
// the agent has named nothing else that the disk holds.
func diskVerdict(id string, volumes []Volume) string {
	var held, described []string
	for _, v := range volumes {
		switch {
		case !slices.ContainsFunc(v.Disks, func(d volume.Disk) bool { return d.ID == id }):
		case v.Retired != nil:
			held = append(held, v.Retired.SharedWith...)
		default:
			state := string(v.State)
			if v.Bound() {
				state += " to " + v.Claim.String()
			} else if v.Attention != "" {
				state += ", needs " + string(v.Attention)
			}
			held, described = append(held, fmt.Sprintf("the PV %s (%s)", v.Name, state)), append(described, "the PV "+v.Name)
		}
	}
	held = slices.DeleteFunc(held, func(text string) bool { return slices.Contains(described, text) })
	if len(held) == 0 {
		return wipedAndSafe
	}
	slices.Sort(held)
	return "do not pull it; it holds " + strings.Join(slices.Compact(held), "; ")
}
