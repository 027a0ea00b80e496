package operator

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const runbook = "docs/runbook.md"

// commands gives the lines of the sh blocks under a heading, up to the next heading.
func commands(t scope.T, page, heading string) (lines []string) {
	t.Helper()
	var under, inBlock bool
	for line := range strings.Lines(checkoutFile(t, page)) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "```"):
			inBlock = line == "```sh"
		case inBlock && under:
			lines = append(lines, line)
		case !inBlock && strings.HasPrefix(line, "#"):
			under = strings.TrimLeft(line, "# ") == heading
		}
	}
	if len(lines) == 0 {
		t.Fatalf("%s has no commands under %q", page, heading)
	}
	return lines
}

// follow types the runbook's commands under a heading, and agrees where asked.
// It gives the last command's job.
func (s *shell) follow(heading string) (last *job) {
	s.t.Helper()
	for _, line := range commands(s.t, runbook, heading) {
		if last != nil {
			last.succeeds()
		}
		if last = s.atTerminal(line); last.says(question) {
			last.answer("yes")
		}
	}
	return last
}

// night is a node with a database on its disks, and a Prometheus that watches it.
type night struct {
	*database
	monitor prometheus
}

func newNight(t *testing.T, n *lab.Node) night {
	r := night{monitor: scrape(t, n), database: newDatabase(t, n)}
	r.spare("spare")
	r.sh = newShell(t, n.Cluster.Config)
	r.monitor.waitScraped(n, `state="Bound", health="Healthy"`)
	if a, raised := r.monitor.alerts(n)["DiskwardenBoundDiskFailed"]; raised {
		t.Fatalf("a sound disk raised %v", a)
	}
	return r
}

// answer goes from the alert to the end of the first step, knowing only
// what the alert says.
func (r night) answer(alert string) *job {
	page := r.monitor.waitFiring(r.Node, alert)
	r.sh.set("PV", page.Labels["pv"])
	r.sh.set("NODE", page.Labels["node"])
	_, suggested, _ := strings.Cut(page.Annotations["description"], "Run: ")
	r.sh.start(suggested).succeeds(r.pvs[1].Name, "Pods:", "Failed", "Evidence:", "replace "+r.pvs[1].Name)
	return r.sh.follow("1. Free it")
}

func (r night) swap() {
	r.disks[1].Pull()
	r.Disk(r.pvs[1].Entry)
}

func (r night) expectNewDisk() {
	r.expectMoved()
	next := settled(r.WaitOffered(r.pvs[1].Entry))
	r.Until("the old disk is no longer listed", func() bool { return r.Object().Annotations["diskwarden.io/retired"] == "" })
	said := r.sh.follow("4. Check").succeeds()
	if !regexp.MustCompile(next.Name+`.*Healthy +Offered`).MatchString(said) || strings.Contains(said, "Failed") || next.UID == r.pvs[1].UID {
		r.t.Error("the list does not show the new disk in place of the old")
	}
	r.Until("no alert is left", func() bool { return len(r.monitor.alerts(r.Node)) == 0 })
}

func TestRunbookReplacesAFailingDisk(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]lab.Option{"Delete": nil, "Retain": {lab.Retain}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := lab.NewNode(t, append(options, lab.WaitForFirstConsumer)...)
			smart := withSmartctl(t, n, "")
			r := newNight(t, n)
			forget := smart.report(r.disks[1].Disk, failingReport)
			r.monitor.waitScraped(n, `health="Failed"`)
			n.Holds(2*time.Second, "a forecast pages nobody", func() bool { return r.monitor.alerts(n)["DiskwardenBoundDiskFailed"].State == "" })
			r.answer("DiskwardenFailurePredicted").succeeds("db-1 is Ready", "Do not pull")
			expectCanaries(t, r.disks[1].Disk, r.disks[1].Size())
			r.sh.follow("2. Erase it").succeeds("locate", "safe to pull", "slot file ")
			expectCanaries(t, r.disks[1].Disk, 0)
			if wipes := wipeCount(n); wipes != 1 {
				t.Errorf("%d wipes, want 1", wipes)
			}
			forget()
			r.swap()
			r.expectNewDisk()
		})
	}
}

func TestRunbookReplacesADeadDisk(t *testing.T) {
	t.Parallel()
	r := newNight(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	r.disks[1].Fail()
	r.answer("DiskwardenBoundDiskFailed").succeeds("db-1 is Ready", "Do not pull")
	r.sh.follow("2. Erase it").fails("is not wiped", "pull and destroy the disk")
	r.sh.refused("replace $PV", "cannot be wiped", "destroy it", "slot file ", "approve removal "+r.pvs[1].Name)
	r.swap()
	r.pvs[1].WaitHealth("Missing")
	r.sh.ok("replace $PV --yes", "The disk is gone", "approve removal "+r.pvs[1].Name)
	r.sh.follow("A disk that is gone, or cannot be wiped").succeeds("is removed")
	r.expectNewDisk()
}

func TestRunbookFindsANodesAgent(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	createPod(t, n, agentPod())
	sh := shellFor(t, n, nil)
	sh.set("AGENTS", n.Name)
	// The logs and the scan that follow need a kubelet.
	sh.start(strings.Join(commands(t, runbook, "Ask an agent")[:2], "\n")).succeeds("Name:", "agent", "Node:", n.Name)
}

func TestOtherCommandsOfTheDocsRun(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	sh := shellFor(t, n, pv)
	sh.set("CLASS", n.Name)
	for _, section := range []struct{ heading, says string }{
		{"Runbook", pv.Name},
		{"DiskwardenClassExhausted", pv.Name},
		{"DiskwardenDiskWearingOut", pv.Name},
		{"DiskwardenProbesStale", "No volumes found"},
		{"DiskwardenBoundDiskMissing", "slot file"},
		{"DiskwardenUnboundDiskFailed", "approve-reuse given"},
		{"DiskwardenApprovalWaiting", "is wiped"},
		{"DiskwardenDiskDegraded", "cordoned"},
	} {
		sh.follow(section.heading).succeeds(section.says)
	}
	expectCanaries(t, d, 0)

	n, d, pv = held(t)
	sh = shellFor(t, n, pv)
	for _, line := range slices.Concat(commands(t, "docs/plugin.md", "Choosing volumes"), commands(t, "docs/plugin.md", "Commands")) {
		sh.start(line).succeeds()
	}
	pv.WaitOffered()
	expectCanaries(t, d, 0)
}
