// Package render owns how volumes look as text. It takes only the values of
// package volume, whose strings are already printable.
package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const (
	none     = "-"
	barWidth = 20
)

// size has Kubernetes' binary suffixes, and at most one decimal.
func size(bytes int64) string {
	value, unit := float64(bytes), ""
	for _, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi", "Ei"} {
		if value >= 1024 {
			value, unit = value/1024, larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}

func percent(w volume.Progress) int {
	return int(min(max(float64(w.DoneBytes)/float64(w.TotalBytes), 0), 1) * 100)
}

// Progress is one line about a wipe or a read that has reported, with a bar if its
// length is known.
func Progress(w volume.Progress) string {
	parts := []string{w.Step}
	if w.TotalBytes > 0 {
		filled := percent(w) * barWidth / 100
		parts[0] = fmt.Sprintf("[%s%s] %3d%% %s", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), percent(w), w.Step)
	}
	if w.Files > 0 {
		parts = append(parts, fmt.Sprintf("%d files", w.Files))
	}
	if w.BytesPerSecond > 0 {
		parts = append(parts, size(w.BytesPerSecond)+"B/s")
	}
	if w.SecondsLeft > 0 {
		parts = append(parts, (time.Duration(w.SecondsLeft)*time.Second).String()+" left")
	}
	return strings.Join(parts, ", ")
}

func timeLeft(until time.Time) string { return duration.HumanDuration(max(time.Until(until), 0)) }

func health(v volume.Volume) string {
	if v.Stale != "" {
		return string(v.Health) + "(stale)"
	}
	return string(v.Health)
}

// state is one word, with what a reader would ask next in brackets.
func state(v volume.Volume) string {
	var detail string
	switch {
	case v.Paused != "":
		detail = "Paused"
	case !v.WipeAt.IsZero():
		detail = timeLeft(v.WipeAt)
	case v.State == marks.StateWiping && v.Wipe != nil && v.Wipe.TotalBytes > 0:
		detail = fmt.Sprintf("%d%%", percent(v.Wipe.Progress))
	case v.Check != nil:
		detail = fmt.Sprintf("Reading:%d%%", percent(*v.Check))
	case v.State == marks.StateTainted:
		detail = v.Taints.String()
	case v.Cordoned:
		detail = string(marks.Cordoned)
	}
	if detail == "" {
		return cmp.Or(string(v.State), none)
	}
	return fmt.Sprintf("%s(%s)", v.State, detail)
}

// Disk is what someone at the rack needs to be sure of the disk.
func Disk(d volume.Disk) string {
	return fmt.Sprintf("%s, serial %s, slot %s", strings.TrimSpace(d.Model+" "+size(d.SizeBytes)), cmp.Or(d.Serial, "unknown"), cmp.Or(d.Slot, "unknown"))
}

// Verdict says whether the disks of a retired volume may be pulled.
func Verdict(v volume.Volume, shell volume.Shell) string {
	if len(v.Disks) == 0 {
		return "There is no disk below it to pull."
	}
	if !v.Retired.SafeToPull {
		verdict := "Do not pull its disk yet: it still holds " + strings.Join(v.Retired.SharedWith, "; ") + "."
		if v.Attention == volume.NeedsErasing {
			step := shell.Erase(v)
			verdict += "\n" + step.Why + ": " + step.Command
		}
		return verdict
	}
	var lines []string
	for _, d := range marks.AtFault(v.Disks) {
		lines = append(lines, fmt.Sprintf("On %s, safe to pull: %s", v.Node, Disk(d)))
	}
	if len(lines) < len(v.Disks) {
		lines = append(lines, "The volume's other disks are wiped too, and may stay.")
	}
	return strings.Join(lines, "\n")
}
