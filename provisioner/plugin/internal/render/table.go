package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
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
	var rows []string
	row := func(cell func(column) string) {
		cells := make([]string, 0, len(columns))
		for _, c := range columns {
			if wide || !c.wide {
				cells = append(cells, cmp.Or(cell(c), none))
			}
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	if headers {
		row(func(c column) string { return c.title })
	}
	for _, v := range volumes {
		row(func(c column) string { return c.cell(v) })
	}
	_, err := io.WriteString(w, aligned(rows))
	return err
}

// aligned sets rows of tab-separated cells as far apart as kubectl does.
func aligned(rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	return discovery.Columns(strings.Join(rows, "\n")+"\n", 3)
}
