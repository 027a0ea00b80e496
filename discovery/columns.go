package discovery

import (
	"strings"
	"text/tabwriter"
)

// Columns lines up the tab-separated cells of text, with gap spaces after the widest of
// each column. A cell that has been through Printable holds no tab of its own.
func Columns(text string, gap int) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, gap, ' ', 0)
	_, _ = table.Write([]byte(text)) // a strings.Builder never fails
	_ = table.Flush()
	return out.String()
}
