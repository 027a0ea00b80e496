package render

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
)

// recordColumn is a column of the CSV, and of the table too if it has a title.
type recordColumn struct {
	name, title string
	cell        func(diskrecord.Spec) string
	// value marks a number or a time, which a spreadsheet should take as one.
	value bool
}

func recordColumns() []recordColumn {
	type spec = diskrecord.Spec
	disks := func(field func(diskrecord.Disk) string) func(spec) string {
		return func(s spec) string { return strings.Join(each(s.Disks, field), ";") }
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	return []recordColumn{
		{name: "leftAt", title: "LEFT", value: true, cell: func(s spec) string { return stamp(s.LeftAt) }},
		{name: "node", title: "NODE", cell: func(s spec) string { return s.Node }},
		{name: "pv", title: "PV", cell: func(s spec) string { return s.Volume.Name }},
		{name: "pvUID", cell: func(s spec) string { return string(s.Volume.UID) }},
		{name: "class", cell: func(s spec) string { return s.Volume.Class }},
		{name: "path", cell: func(s spec) string { return s.Volume.Path }},
		{name: "capacityBytes", value: true, cell: func(s spec) string { return number(s.Volume.CapacityBytes) }},
		{name: "model", title: "MODEL", cell: disks(func(d diskrecord.Disk) string { return d.Model })},
		{name: "serial", title: "SERIAL", cell: disks(func(d diskrecord.Disk) string { return d.Serial })},
		{name: "firmware", cell: disks(func(d diskrecord.Disk) string { return d.Firmware })},
		{name: "diskBytes", value: true, cell: disks(func(d diskrecord.Disk) string { return number(d.SizeBytes) })},
		{name: "slot", cell: disks(func(d diskrecord.Disk) string { return d.Slot })},
		{name: "claim", title: "CLAIM", cell: func(s spec) string { return s.Claim.String() }},
		{name: "claimUID", cell: func(s spec) string { return string(s.Claim.UID) }},
		{name: "outcome", title: "OUTCOME", cell: func(s spec) string { return string(s.Outcome) }},
		{name: "reason", title: "REASON", cell: func(s spec) string { return string(s.Reason) }},
		{name: "method", cell: func(s spec) string { return s.Wipe.Method }},
		{name: "level", title: "LEVEL", cell: func(s spec) string { return s.Wipe.Level }},
		{name: "verify", cell: func(s spec) string { return s.Wipe.Verify }},
		{name: "bytesWiped", value: true, cell: func(s spec) string { return number(s.Wipe.BytesWiped) }},
		{name: "bytesVerified", value: true, cell: func(s spec) string { return number(s.Wipe.BytesVerified) }},
		{name: "wipeBegan", value: true, cell: func(s spec) string { return stamp(s.Wipe.Began) }},
		{name: "wipeFinished", value: true, cell: func(s spec) string { return stamp(s.Wipe.Finished) }},
		{name: "health", cell: func(s spec) string { return s.Health.State }},
		{name: "evidence", cell: func(s spec) string { return strings.Join(s.Health.Evidence, "; ") }},
		{name: "cause", cell: func(s spec) string { return string(s.Approval.Cause) }},
		{name: "approver", title: "APPROVER", cell: func(s spec) string { return s.Approval.By }},
		{name: "writer", cell: writer},
	}
}

func writer(s diskrecord.Spec) string {
	return strings.TrimSpace(string(s.Writer.Component) + " " + s.Writer.Version)
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// RecordTable writes one row for each record.
func RecordTable(w io.Writer, records []diskrecord.DiskRecord, headers bool) error {
	var rows []string
	columns := recordColumns()
	row := func(cell func(recordColumn) string) {
		var cells []string
		for _, c := range columns {
			if c.title != "" {
				cells = append(cells, cmp.Or(discovery.Printable(cell(c)), none))
			}
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	if headers {
		row(func(c recordColumn) string { return c.title })
	}
	for _, record := range records {
		row(func(c recordColumn) string { return c.cell(record.Spec) })
	}
	_, err := io.WriteString(w, aligned(rows))
	return err
}

// RecordCSV keeps each text a text in a spreadsheet. A disk's firmware chooses its model and serial number.
func RecordCSV(w io.Writer, records []diskrecord.DiskRecord, headers bool) error {
	columns, out := recordColumns(), csv.NewWriter(w)
	row := func(cell func(recordColumn) string) {
		_ = out.Write(each(columns, cell)) // Error gives it
	}
	if headers {
		row(func(c recordColumn) string { return c.name })
	}
	for _, record := range records {
		row(func(c recordColumn) string {
			if c.value {
				return c.cell(record.Spec)
			}
			return asText(discovery.Printable(c.cell(record.Spec)))
		})
	}
	out.Flush()
	return out.Error()
}

// levels says what each level that earns a certificate means, and what it does not.
var levels = map[string]string{
	"Purge":        "the drive reported a sanitize or cryptographic erase",
	"KeyDestroyed": "the data was stored only under a key that has been destroyed; a copy of that key would defeat this",
	"Clear":        "every block was overwritten, and reads as zeros; blocks that the drive has remapped are not reached",
}

// Certificate is one printable page about a record that has earned one.
func Certificate(record diskrecord.DiskRecord) string {
	var p page
	s := record.Spec
	field := func(title string, lines ...string) { p.field(title, each(lines, discovery.Printable)...) }
	p.WriteString("CERTIFICATE OF ERASURE\n\n")
	field("Disk", each(s.Disks, func(d diskrecord.Disk) string {
		return fmt.Sprintf("%s, serial %s, firmware %s, %d bytes", cmp.Or(d.Model, "model unknown"), cmp.Or(d.Serial, "unknown"), cmp.Or(d.Firmware, "unknown"), d.SizeBytes)
	})...)
	field("Node", s.Node)
	field("Volume", fmt.Sprintf("%s at %s, %d bytes", s.Volume.Name, s.Volume.Path, s.Volume.CapacityBytes), "UID "+string(s.Volume.UID))
	field("Last claim", s.Claim.String())
	field("Health", append([]string{s.Health.State}, s.Health.Evidence...)...)
	p.WriteString("\n")
	field("Method", s.Wipe.Method)
	field("Level", strings.TrimSuffix(s.Wipe.Level+": "+levels[s.Wipe.Level], ": "))
	field("Erased", fmt.Sprintf("%d bytes", s.Wipe.BytesWiped))
	field("Read back", fmt.Sprintf("%d bytes (%s)", s.Wipe.BytesVerified, s.Wipe.Verify))
	if s.Wipe.Unchecked != "" {
		field("Not checked", s.Wipe.Unchecked)
	}
	field("Began", stamp(s.Wipe.Began))
	field("Finished", stamp(s.Wipe.Finished))
	field("Left", fmt.Sprintf("%s (%s)", stamp(s.LeftAt), s.Reason))
	field("Authority", string(s.Approval.Cause))
	field("Approver", cmp.Or(s.Approval.By, "none; no person approved this"))
	field("Software", "diskwarden "+writer(s))
	field("Record", record.Name)
	p.WriteString(`
This page repeats what the software recorded. It covers the whole of each disk
named above. The figures are those of the last volume on it to be wiped. It is
not signed, and it claims no certification or conformance with any standard.

Checked by: ______________________________    Date: ______________
`)
	return p.String()
}
