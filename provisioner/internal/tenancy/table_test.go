package tenancy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTheDocsListTheRowsInOrder(t *testing.T) {
	page, err := os.ReadFile("../../../docs/design.md")
	if err != nil {
		t.Fatal(err)
	}
	var documented []Row
	for _, table := range strings.Split(string(page), "| Row | When | Result |\n|---|---|---|\n")[1:] {
		table, _, _ = strings.Cut(table, "\n\n")
		for line := range strings.Lines(table) {
			documented = append(documented, Row(strings.TrimSpace(strings.Split(line, "|")[1])))
		}
	}
	if !slices.Equal(documented, Rows()) {
		t.Errorf("the docs have the rows %q, and the code %q", documented, Rows())
	}
}
