package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/pending"
)

var missTitles = map[pending.Reason]string{
	pending.Fits: "Would fit", pending.Reading: "Being read", pending.Wiping: "Being wiped", pending.Tainted: "Tainted",
	pending.Released: "Released", pending.Reserved: "Reserved for another claim", pending.WrongNode: "Where the pod cannot run",
	pending.TooSmall: "Too small", pending.Mismatch: "Of another kind", pending.Taken: "Bound to other claims",
}

// Claim is the page of describe for a claim that has no volume.
func Claim(d pending.Description, now time.Time) string {
	var p page
	c := d.Claim
	p.field("Claim", fmt.Sprintf("%s/%s, %s", c.Namespace, c.Name, c.Phase))
	p.field("Asks for", fmt.Sprintf("%s %s of class %s", c.Request, c.Mode, cmp.Or(c.Class, `""`)))
	p.pods(d.Pods)
	p.field("Why", d.Causes...)
	p.events(d.Events, now)
	p.field("Warning", d.Warnings...)
	if len(d.Misses) > 0 {
		p.WriteString("\n")
	}
	for _, group := range d.Misses {
		fmt.Fprintf(&p, "%s: %d\n", missTitles[group.Reason], group.Count)
		for _, m := range group.Nearest {
			fmt.Fprintf(&p, "  %s\n", miss(m, now))
		}
	}
	p.WriteString("\n" + Steps(d.Next))
	return p.String()
}

func miss(m pending.Miss, now time.Time) string {
	line := fmt.Sprintf("%s on %s, %s", m.Name, m.Node, size(m.CapacityBytes))
	if len(m.Why) > 0 {
		line += ": " + strings.Join(m.Why, "; ")
	}
	if !m.Until.IsZero() {
		line += fmt.Sprintf(", until about %s (%s left)", stamp(m.Until), duration.HumanDuration(max(m.Until.Sub(now), 0)))
	}
	return line
}
