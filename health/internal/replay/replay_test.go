// Package replay_test runs the policy over public records of real fleets. They
// are other people's and not part of this repository, so each test takes its
// records from a variable. docs/health.md says where they are published.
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
