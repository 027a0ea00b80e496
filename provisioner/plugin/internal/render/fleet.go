package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
)

// section is a title and a table. Its header and rows have tabs between their cells.
func section[T any](title, header string, items []T, row func(T) string) string {
	if len(items) == 0 {
		return title + ": none.\n"
	}
	rows := []string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return title + ":\n" + aligned(rows)
}

// claimsShown bounds the tables that could have a row for every claim.
const claimsShown = 10

// excerpt is a section of the first few items.
func excerpt[T any](title, header string, items []T, row func(T) string) string {
	text := section(title, header, items[:min(len(items), claimsShown)], row)
	if more := len(items) - claimsShown; more > 0 {
		text += fmt.Sprintf("And %d more, which -o json lists.\n", more)
	}
	return text
}

func claimCells(t fleet.Tenancy) string {
	return strings.Join([]string{t.Node, t.Volume, t.Class, t.Namespace + "/" + t.Claim, size(t.RequestedBytes)}, "\t")
}

func amounts(c fleet.Capacity) string {
	var cells []string
	for _, a := range []fleet.Amount{c.Free, c.Bound, c.Unhealthy, c.Other, c.Stranded} {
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
	const amountTitles, placeTitles = "CLASS\tFREE\tBOUND\tUNHEALTHY\tOTHER\tSTRANDED", "NODE\tPV\tMODEL\tSERIAL"
	const claimTitles = "NODE\tPV\tCLASS\tCLAIM\tASKS FOR"
	return strings.Join([]string{
		section("Capacity (and PVs) by node", "NODE\t"+amountTitles, s.Nodes, func(c fleet.Capacity) string { return c.Node + "\t" + amounts(c) }),
		section("Capacity (and PVs) by class", amountTitles, s.Classes, amounts),
		excerpt("Claims that ask for under half of their volume", claimTitles+"\tHAS", s.Stranded, func(t fleet.Tenancy) string {
			return claimCells(t) + "\t" + size(t.CapacityBytes)
		}),
		excerpt("No spare if their disk failed today", claimTitles+"\tPOD\tKEPT ON ITS NODE BY", s.NoSpare, func(e fleet.Exposure) string {
			return claimCells(e.Tenancy) + "\t" + cmp.Or(e.Pod, none) + "\t" + cmp.Or(e.KeptBy, none)
		}),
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
