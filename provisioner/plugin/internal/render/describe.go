package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

type page struct{ strings.Builder }

// field writes a title and its lines, or nothing if there are none.
func (p *page) field(title string, lines ...string) {
	title += ":"
	for _, line := range lines {
		if line != "" {
			fmt.Fprintf(p, "%-11s %s\n", title, line)
			title = ""
		}
	}
}

func each[T any](items []T, line func(T) string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = line(item)
	}
	return lines
}

// chain goes from the disk up to the claim.
func (p *page) chain(v volume.Volume) {
	p.field("Node", v.Node)
	p.field("Disk", each(v.Disks, Disk)...)
	p.field("Path", v.Path)
	pv := fmt.Sprintf("%s, %s %s of class %s", v.Name, size(v.CapacityBytes), v.Mode, v.Class)
	if v.Retired == nil {
		pv += fmt.Sprintf(", %s, policy %s", v.Phase, v.ReclaimPolicy)
	}
	p.field("PV", pv)
	p.field("UID", string(v.UID))
	switch {
	case v.Bound():
		p.field("Claim", v.Claim.String())
	case v.Claim != nil:
		p.field("Last claim", v.Claim.String())
	case v.ReservedFor != nil:
		p.field("Kept for", v.ReservedFor.String())
	}
}

func (p *page) condition(v volume.Volume) {
	p.field("Health", health(v))
	p.field("Evidence", v.Evidence...)
	p.field("State", state(v))
	p.field("Paused", v.Paused)
	if !v.WipeAt.IsZero() {
		p.field("Delay", fmt.Sprintf("%s left, until %s", timeLeft(v.WipeAt), v.WipeAt.Format(time.RFC3339)))
	}
}

func (p *page) pods(pods []volume.Pod) {
	p.field("Pods", each(pods, func(pod volume.Pod) string {
		return fmt.Sprintf("%s, %s, %s", pod.Name, pod.Phase, cmp.Or(pod.Owner, "no controller"))
	})...)
}

func (p *page) events(events []volume.Event, now time.Time) {
	p.field("Events", each(events, func(e volume.Event) string {
		return fmt.Sprintf("%s, %s: %s", ago(e.At, now), e.Reason, e.Message)
	})...)
}

func ago(t, now time.Time) string { return duration.HumanDuration(now.Sub(t)) + " ago" }

// Summary is what a person sees before agreeing to anything.
func Summary(v volume.Volume) string {
	var p page
	p.chain(v)
	p.condition(v)
	p.field("Status", v.Status)
	return p.String()
}

// Description is the page of describe.
func Description(d volume.Description, now time.Time) string {
	var p page
	v := d.Volume
	p.chain(v)
	p.pods(d.Pods)
	p.field("Same disk", each(d.Neighbours, func(o volume.Volume) string {
		if o.Bound() {
			return fmt.Sprintf("%s, Bound to %s", o.Name, o.Claim)
		}
		return o.Name + ", " + state(o)
	})...)
	p.WriteString("\n")
	p.condition(v)
	p.vitals(v)
	p.field("Cordon", v.CordonReason)
	p.field("Move", unfinishedMove(v))
	for _, approval := range v.Approvals {
		p.field("Approval", string(approval)+" waits for the agent")
	}
	if w := v.Wipe; w != nil && w.Step != "" {
		p.field("Wipe", Progress(w.Progress), "last moved "+ago(w.MovedAt, now))
	}
	if c := v.Check; c != nil {
		p.field("Read", Progress(*c), "last moved "+ago(c.MovedAt, now))
	}
	if r := v.Retired; r != nil {
		p.field("Retired", fmt.Sprintf("%s, as %s", ago(r.At, now), v.Ref()))
		p.field("Shared with", r.SharedWith...)
	}
	p.field("Located", v.Located)
	p.field("Status", v.Status)
	p.events(d.Events, now)
	p.field("Warning", d.Warnings...)
	p.WriteString("\n" + Steps(d.Next))
	return p.String()
}

// Steps lists what to do next, with each command on a line of its own.
func Steps(steps []volume.Step) string {
	if len(steps) == 0 {
		return "Next: nothing to do.\n"
	}
	return titledSteps("Next:", steps)
}

func titledSteps(title string, steps []volume.Step) string {
	lines := []string{title}
	for _, step := range steps {
		if step.Command == "" {
			lines = append(lines, "  "+step.Why+".")
		} else {
			lines = append(lines, "  "+step.Why+":", "    "+step.Command)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}
