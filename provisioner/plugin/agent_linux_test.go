package plugin

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
)

// The plugin, the rules and the docs spell the agent's names a second time.
// These tests hold them to the agent's code.

func TestPluginSpellsTheAgentsWords(t *testing.T) {
	var want []string
	for _, state := range []health.State{health.Healthy, health.Degraded, health.Failed, health.Missing, health.Unknown} {
		want = append(want, string(state))
	}
	want = append(want, string(decide.ApprovalRefused), string(decide.VolumeWiped), string(health.ReasonSlow))
	if diff := cmp.Diff(want, append(Healths(), reasonRefused, reasonWiped, fleet.SlowCode)); diff != "" {
		t.Errorf("(-agent +plugin):\n%s", diff)
	}
}

// catalog maps each metric to its labels. As a registry, it also learns of
// those that have no sample yet.
type catalog map[string][]string

var descParts = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}$`)

func (c catalog) MustRegister(collectors ...prometheus.Collector) {
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		for _, collector := range collectors {
			collector.Describe(descs)
		}
	}()
	for desc := range descs {
		parts := descParts.FindStringSubmatch(desc.String())
		c[parts[1]] = strings.FieldsFunc(parts[2], func(r rune) bool { return r == ',' })
	}
}

func (c catalog) Register(collector prometheus.Collector) error {
	c.MustRegister(collector)
	return nil
}
func (catalog) Unregister(prometheus.Collector) bool { return false }

func agentMetrics() catalog {
	c := catalog{}
	metrics.New(c)
	c.MustRegister(metrics.StateCollector(nil), &health.Monitor{})
	return c
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile("../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func submatches(pattern, text string) []string {
	found := []string{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// document adds the rows of the table under a heading of docs/monitoring.md.
func (c catalog) document(t *testing.T, heading, prefix string, commonLabels ...string) {
	const quoted = "`(\\w+)`"
	_, section, _ := strings.Cut(readFile(t, "docs/monitoring.md"), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| `") {
			labels, _, _ := strings.Cut(cells[2], ":") // values follow
			for _, name := range submatches(quoted, cells[1]) {
				if _, twice := c[prefix+name]; twice {
					t.Errorf("%s repeats %s", heading, prefix+name)
				}
				c[prefix+name] = append(append([]string{}, commonLabels...), submatches(quoted, labels)...)
			}
		}
	}
}

func TestDocsListExactlyTheAgentsMetrics(t *testing.T) {
	documented := catalog{}
	documented.document(t, "Metrics", "")
	documented.document(t, "Metrics of disks", "diskwarden_disk_", "disk")
	if diff := cmp.Diff(agentMetrics(), documented); diff != "" {
		t.Errorf("(-code +docs):\n%s", diff)
	}
}

func TestRulesAndDashboardSelectOnlyWhatExists(t *testing.T) {
	known := agentMetrics()
	known["up"], known["diskwarden_node_has_volumes"] = nil, nil
	known["diskwarden_auto_replace_volume"] = []string{"pv", "storage_class", "claim", "state"} // the controller's
	for _, file := range []string{"deploy/chart/files/alerts.yaml", "deploy/chart/files/dashboard.json"} {
		text := readFile(t, file)
		for _, name := range submatches(`\b((?:diskwarden|local_volume_provisioner|controller)_\w+)[^{\w]`, text) {
			t.Errorf("%s uses %s without choosing the job", file, name)
		}
		selectors := submatches(`(\w+\{job=[^}]*)\}`, text)
		if len(selectors) == 0 {
			t.Errorf("%s selects nothing", file)
		}
		for _, selector := range selectors {
			name, matchers, _ := strings.Cut(selector, "{")
			labels, exists := known[name]
			for _, label := range submatches(`(\w+)[=!]`, matchers) {
				if !exists || label != "job" && label != "node" && !slices.Contains(labels, label) {
					t.Errorf("%s: there is no %s with the label %s", file, name, label)
				}
			}
		}
	}
}
