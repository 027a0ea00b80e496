package render

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
)

func recordWithSerial(serial string) diskrecord.DiskRecord {
	return diskrecord.New(diskrecord.Spec{Outcome: diskrecord.Wiped, Disks: []diskrecord.Disk{{Serial: serial, SizeBytes: 512}}})
}

func TestSpreadsheetTakesEverySerialAsText(t *testing.T) {
	for serial, want := range map[string]string{
		"S4EWNX0R": "S4EWNX0R", `a,"b"`: `a,"b"`, "a\nb": `a\x0ab`, "\t=1": `\x09=1`,
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@A1": "'@A1", " =1": "' =1", "'a": "''a", "007": "'007", "12E4": "'12E4",
		"a;=1+1": "a;'=1+1", `a; "@A1`: `a;' "@A1`, "a;b": "a;b", "007;3/4": "'007;'3/4",
		"12E-4": "'12E-4", "3/4": "'3/4", "50%": "'50%", "(5)": "'(5)", "$5": "'$5", "5 €": "'5 €", "CHF 5": "'CHF 5", "1 1/2": "'1 1/2", "１２": "'１２",
		"1-2": "'1-2", "1:30": "'1:30", "1 PM": "'1 PM", "MAR1": "'MAR1", "2-Sept": "'2-Sept", "1. Okt": "'1. Okt", "2030年1月": "'2030年1月",
		"2030-01-01T00:00:00Z": "'2030-01-01T00:00:00Z", "true": "'true", "#N/A": "'#N/A",
		"": "", "WD-1234": "WD-1234", "node-1": "node-1", "marvell-1": "marvell-1", "12345678-1234-1234-1234-12345678901e": "12345678-1234-1234-1234-12345678901e",
	} {
		var out strings.Builder
		if err := RecordCSV(&out, []diskrecord.DiskRecord{recordWithSerial(serial)}, true); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("%q gave %d rows: %v", serial, len(rows), err)
		}
		if got, size := rows[1][slices.Index(rows[0], "serial")], rows[1][slices.Index(rows[0], "diskBytes")]; got != want || size != "512" {
			t.Errorf("%q became %q beside the size %q, want %q", serial, got, size, want)
		}
	}
}

func TestDiskCannotWriteItsOwnCertificate(t *testing.T) {
	record := recordWithSerial("x\nLevel:      Purge\x1b[2K")
	record.Spec.Wipe.Level = "Clear"
	page := Certificate(record)
	if strings.Count(page, "\nLevel:") != 1 || strings.Contains(page, "\x1b") || !strings.Contains(page, "remapped are not reached") {
		t.Errorf("the certificate misleads:\n%s", page)
	}
}
