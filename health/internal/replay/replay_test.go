// Package replay_test runs the policy over public records of real fleets. They
// are other people's and not part of this repository, so each test takes its
// records from a variable.
//
//	DISKWARDEN_FLEET=drive-stats.csv.gz go test ./health/internal/replay -run TestFleetReplay -v
//	DISKWARDEN_PERSEUS=DIR go test ./health/internal/replay -run TestPerseusReplay -v
//
// TestFleetReplay judges each of 43,570 hard disks once a day, from 2013 to 2016, and counts a drive if it is
// Failed before its last day. The test fails if the recall is below 58%, or the false alarms are above 2.8%. It
// finds 1,553 of the 2,638 drives that failed, with a lead time whose quartiles are 15, 75 and 201 days, and
// flags 1,130 of the 40,932 others.
//
// The counters and the failure labels are from Backblaze's Drive Stats, by way of the data set hds in the
// repository boennecd/dynamichazard. The file has the columns of Drive Stats, ordered by drive and date; a row
// stands until the drive's next one. Only attributes 5, 187, 188, 197 and 198 are replayed, with no cap.
// Backblaze replaces drives partly because of SMART, which flatters the recall, and some of the false alarms
// failed after the records end. There are no SSDs in them.
//
// TestPerseusReplay feeds the rule for slow disks with latency and throughput from 124 hosts, sampled every 15
// seconds. It finds 3 of the 3 drives that are labelled slow, and flags none of the other 1,483. The traces and
// their labels are those of Perseus (FAST '23), clusters A and B, as published in
// Joshua-Ludolf/FSA-benchmarking-Reproduction-Research; DIR is a checkout of that. They have no request sizes,
// mixes or queue depths, so those guards are not exercised. Three drives are few, and the factor of two was
// chosen with these traces known.
package replay_test

import (
	"compress/gzip"
	"encoding/csv"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// row is one line of a CSV file that has a header.
type row struct {
	t              *testing.T
	header, fields []string
}

func (r row) text(column string) string {
	i := slices.Index(r.header, column)
	if i < 0 {
		r.t.Fatalf("there is no column %s among %q", column, r.header)
	}
	return r.fields[i]
}

// number reports false for an empty field.
func (r row) number(column string) (float64, bool) {
	text := r.text(column)
	if text == "" || text == "NA" {
		return 0, false
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		r.t.Fatalf("column %s of %q: %v", column, r.fields, err)
	}
	return value, true
}

func eachRow(t *testing.T, path string, visit func(row)) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		text, err = gzip.NewReader(file)
		must(t, err)
	}
	lines := csv.NewReader(text)
	header, err := lines.Read()
	must(t, err)
	for {
		fields, err := lines.Read()
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		visit(row{t, header, fields})
	}
}
