package render

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

type column struct {
	title string
	wide  bool
	cell  func(volume.Volume) string
}

var columns = []column{
	{"NODE", false, func(v volume.Volume) string { return v.Node }},
	{"PV", false, func(v volume.Volume) string { return v.Name }},
	{"MODEL", false, ofDisks(func(d volume.Disk) string { return d.Model })},
	{"SERIAL", false, ofDisks(func(d volume.Disk) string { return d.Serial })},
	{"SIZE", false, func(v volume.Volume) string { return size(v.CapacityBytes) }},
	{"HEALTH", false, health},
	{"STATE", false, state},
	{"CLAIM", false, func(v volume.Volume) string {
		if claim := cmp.Or(v.Claim, v.ReservedFor); claim != nil {
			return claim.String()
		}
		return ""
	}},
	{"NEEDS", false, func(v volume.Volume) string { return string(v.Attention) }},
	{"CLASS", true, func(v volume.Volume) string { return v.Class }},
	{"SLOT", true, ofDisks(func(d volume.Disk) string { return d.Slot })},
	{"PATH", true, func(v volume.Volume) string { return v.Path }},
	{"STATUS", true, func(v volume.Volume) string { return v.Status }},
}

// ofDisks shows the first disk, and how many more there are.
func ofDisks(field func(volume.Disk) string) func(volume.Volume) string {
	return func(v volume.Volume) string {
		switch n := len(v.Disks); n {
		case 0:
			return ""
		case 1:
			return field(v.Disks[0])
		default:
			return fmt.Sprintf("%s(+%d)", cmp.Or(field(v.Disks[0]), none), n-1)
		}
	}
}

// Table writes one row for each volume.
func Table(w io.Writer, volumes []volume.Volume, wide, headers bool) error {
	// A tabwriter writes cell by cell. Both keep their first error for Flush.
	buffer := bufio.NewWriter(w)
	table := tabwriter.NewWriter(buffer, 0, 0, 3, ' ', 0)
	row := func(cell func(column) string) {
		cells := make([]string, 0, len(columns))
		for _, c := range columns {
			if wide || !c.wide {
				cells = append(cells, cmp.Or(cell(c), none))
			}
		}
		_, _ = io.WriteString(table, strings.Join(cells, "\t")+"\n")
	}
	if headers {
		row(func(c column) string { return c.title })
	}
	for _, v := range volumes {
		row(func(c column) string { return c.cell(v) })
	}
	return cmp.Or(table.Flush(), buffer.Flush())
}
