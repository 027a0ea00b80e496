package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
)

// section is a title and a table. Its header and rows have tabs between their cells.
func section[T fleet.Capacity | fleet.Model | fleet.WearingDisk | fleet.SlowDisk](title, header string, items []T, row func(T) string) string {
	if len(items) == 0 {
		return title + ": none.\n"
	}
	rows := []string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return title + ":\n" + aligned(rows)
}

func amounts(c fleet.Capacity) string {
	var cells []string
	for _, a := range []fleet.Amount{c.Free, c.Bound, c.Unhealthy, c.Other} {
		if a.Volumes == 0 {
			cells = append(cells, none)
		} else {
			cells = append(cells, fmt.Sprintf("%s (%d)", size(a.Bytes), a.Volumes))
		}
	}
	return c.Class + "\t" + strings.Join(cells, "\t")
}

func place(p fleet.Place) string {
	pv := p.Volumes[0]
	if more := len(p.Volumes) - 1; more > 0 {
		pv += fmt.Sprintf("(+%d)", more)
	}
	return strings.Join([]string{p.Node, pv, cmp.Or(p.Model, none), cmp.Or(p.Serial, none)}, "\t")
}

// Fleet is the page of summary. Its longest table comes first, so that the others
// stay on the screen.
func Fleet(s fleet.Summary, now time.Time) string {
	const amountTitles, placeTitles = "CLASS\tFREE\tBOUND\tUNHEALTHY\tOTHER", "NODE\tPV\tMODEL\tSERIAL"
	return strings.Join([]string{
		section("Capacity (and PVs) by node", "NODE\t"+amountTitles, s.Nodes, func(c fleet.Capacity) string { return c.Node + "\t" + amounts(c) }),
		section("Capacity (and PVs) by class", amountTitles, s.Classes, amounts),
		section("Disks by model and firmware", "MODEL\tFIRMWARE\tDISKS\tLEFT\tDEGRADED\tMISSING\tFAILED", s.Models, func(m fleet.Model) string {
			return fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%d\t%d (%.1f%%)", cmp.Or(m.Model, none), cmp.Or(m.Firmware, none),
				m.Disks, m.Left, m.Degraded, m.Missing, m.Failed, 100*float64(m.Failed)/float64(m.Disks))
		}),
		section("Wearing out within 90 days", placeTitles+"\tWEARS OUT", s.WearingOut, func(d fleet.WearingDisk) string {
			if d.WearsOut.Before(now) {
				return place(d.Place) + "\t" + date(d.WearsOut) + " (past)"
			}
			return place(d.Place) + "\t" + date(d.WearsOut)
		}),
		section("Slow", placeTitles+"\tSINCE\tEVIDENCE", s.Slow, func(d fleet.SlowDisk) string {
			return place(d.Place) + "\t" + date(d.Since) + "\t" + d.Evidence
		}),
	}, "\n")
}
