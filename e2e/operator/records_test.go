package operator

import (
	"encoding/csv"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (s *shell) records(args string) (list plugin.RecordList) {
	s.t.Helper()
	scope.Must(s.t, json.Unmarshal([]byte(s.ok("records -o json --node $NODE "+args)), &list))
	return list
}

func waitDelivered(n *lab.Node, undelivered float64) {
	n.Until("the count of undelivered records is as wanted", func() bool {
		count, found := n.Metric("diskwarden_undelivered_records")
		return found && count == undelivered
	})
}

func TestRecordsTellWhatBecameOfEachVolume(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	dead, recycled, idle := n.Disk("dead"), n.Disk("recycled"), n.Disk("idle")
	n.Disk("retired").Fill()
	n.Start()
	lost, unused, retired := n.WaitOffered("dead"), n.WaitOffered("idle"), settled(n.WaitTainted("retired", "HoldsData"))
	first := n.WaitOffered("recycled")
	first.Bind(lab.Named("earlier")).Release()
	clean := settled(first.WaitRecycled())
	sh := shellFor(t, n, retired)
	sh.ok("records --node $NODE", "No records found")

	claim := lost.Bind(lab.Named("data"))
	waitState(lost, "Bound")
	dead.Pull()
	recycled.Pull()
	idle.Pull()
	lost.WaitHealth("Missing")
	claim.Release()
	lost.WaitStatus("approve removal")
	lost.Approve(lab.Removal)
	sh.ok("retire $PV --yes", "safe to pull")
	n.Until("there are four records", func() bool { return len(sh.records("").Items) == 4 })
	lost.WaitEvent("Warning DataLeftUnwiped")
	if count, _ := n.Metric("diskwarden_departed_volumes_total", `outcome="Unwiped"`); count != 1 {
		t.Errorf("%v volumes are counted as unwiped, want 1", count)
	}
	n.Unregister()

	for pv, want := range map[*lab.PV]string{
		lost:    "Unwiped DiskGone data Missing  ApproveRemoval (not named)",
		clean:   "VolumeWiped DiskGone earlier Missing Clear ConfirmedAbsence ",
		unused:  "Unused DiskGone  Missing  ConfirmedAbsence ",
		retired: "Wiped Retired  Healthy Clear ApproveRetire admin",
	} {
		s := sh.records("--pv " + string(pv.UID)).Items[0].Spec
		got := strings.Join([]string{string(s.Outcome), string(s.Reason), s.Claim.Name, s.Health.State, s.Wipe.Level, string(s.Approval.Cause), s.Approval.By}, " ")
		if got != want || len(s.Disks) != 1 || s.Writer.Component != "agent" {
			t.Errorf("%s: got %q in %+v, want %q", pv.Entry, got, s, want)
		}
	}
	for filter, want := range map[string]int{"--outcome wiped": 1, "--claim data": 1, "--claim $NODE/earlier": 1, "--claim other/data": 0, "--serial none": 0, "--older-than 1h": 0} {
		if got := len(sh.records(filter).Items); got != want {
			t.Errorf("%s gives %d records, want %d", filter, got, want)
		}
	}
	if rows, err := csv.NewReader(strings.NewReader(sh.ok("records --node $NODE -o csv"))).ReadAll(); err != nil || len(rows) != 5 {
		t.Errorf("the CSV has %d rows: %v", len(rows), err)
	}
	for _, line := range commands(t, "docs/records.md", "Records") {
		sh.start(line).succeeds(n.Name)
	}
	sh.ok("records --pv $PV -o certificate", "CERTIFICATE OF ERASURE", string(retired.UID), "Clear", "33554432 bytes (Full)", "admin", "claims no")
	sh.refused("records --node $NODE --claim data -o certificate", "no certificate", "Unwiped")
	sh.refused("records --outcome lost", "Wiped VolumeWiped Unwiped Unused")
	sh.ok("replace "+lost.Name, "has left service", "Unwiped")

	sh.refused("records --node $NODE --prune --yes", "--older-than")
	sh.refused("records --node $NODE --prune --older-than 1ns", "no terminal")
	sh.ok("records --node $NODE --prune --older-than 1ns --dry-run", "4 records passed the dry run")
	sh.ok("records --node $NODE --prune --older-than 1h --yes", "0 records pruned")
	sh.ok("records --node $NODE --prune --older-than 1ns --outcome Wiped --yes", "1 records pruned")
	if left := len(sh.records("").Items); left != 3 {
		t.Errorf("%d records are left, want 3", left)
	}
}

func TestRecordWaitsOnTheNodeForAsLongAsItMust(t *testing.T) {
	t.Parallel()
	n, _, pv := held(t)
	sh := shellFor(t, n, pv)
	posts := proxy.On(http.MethodPost, "diskrecords")
	for i, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusServiceUnavailable} {
		refusal := n.Proxy.Fail(posts, status)
		if i == 0 {
			sh.ok("retire $PV --yes", "safe to pull")
			n.WaitLog("lacks the CRD")
		} else {
			n.Start()
		}
		refusal.Wait()
		if i < 2 {
			waitDelivered(n, 1)
			n.WaitReady()
		}
		n.Kill()
		refusal.Release()
	}
	if early := len(sh.records("").Items); early != 0 {
		t.Fatalf("%d records got past the proxy", early)
	}
	// It dies once more, between storing the record and forgetting it.
	lab.KillAtEach(t, scope.Patience, n.Proxy, []proxy.Match{posts}, func() func() {
		n.Start()
		return n.Kill
	})
	n.Start()
	waitDelivered(n, 0)
	if records := sh.records("").Items; len(records) != 1 || records[0].Spec.Volume.UID != pv.UID || records[0].Spec.Approval.By != "admin" {
		t.Errorf("the records are %+v, want one of %s", records, pv.Name)
	}
}

func TestDiskThatReturnsBeforeItsPVIsGoneLeavesNoRecord(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	d := n.Disk("a")
	n.Start()
	pv := settled(n.WaitOffered("a"))
	refusal := n.Proxy.Fail(proxy.On(http.MethodDelete, pv.Name), http.StatusInternalServerError)
	d.Pull()
	refusal.Wait()
	waitDelivered(n, 1)
	d.Plug()
	pv.WaitOffered()
	waitDelivered(n, 0)
	if records := shellFor(t, n, pv).records("").Items; len(records) > 0 {
		t.Errorf("a volume that stayed has the records %+v", records)
	}
}
