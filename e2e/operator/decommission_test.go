package operator

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestRetireJoinsARunningWipe(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.With("wipe: {method: Overwrite}"))
	n.Configure("wiping", "bandwidth: 1Mi\n")
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	d.Fill()
	claim.Release()
	n.Until("the wipe has begun", func() bool { return d.Canaries() < d.Size() })
	sh := shellFor(t, n, pv)
	retire := sh.start("kubectl diskwarden retire $PV --yes")
	pv.WaitStatus("it is retired")
	n.Configure("wiping", "bandwidth: 0\n")
	retire.succeeds("safe to pull")
	expectCanaries(t, d, 0)
	if starts := strings.Count(n.Logs(), `"msg":"wipe starting"`); starts != 1 {
		t.Errorf("%d wipes were started, want 1", starts)
	}
	n.Until("the record names the approver", func() bool { return strings.Contains(sh.ok("records --node $NODE"), "admin") })
}

func TestRetireDecommissionsANode(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("free", disk.Size(8*disk.MiB))
	used := n.Disk("used", disk.Size(16*disk.MiB))
	n.Start()
	settled(n.WaitOffered("free"))
	pv := n.WaitOffered("used")
	claim := pv.Bind()
	used.Fill()
	waitState(pv, "Bound")
	sh := shellFor(t, n, pv)
	command := commands(t, runbook, "Decommissioning a node")[0]

	sh.start(command+" --yes").fails("The disks of "+n.Name, "8Mi", "wiped, and safe to pull", "16Mi", "do not pull it", claim.Name, "replace "+pv.Name)
	pv.WaitStatus("retires it")
	expectCanaries(t, used, used.Size())
	claim.Release()
	pv.WaitGone()
	n.Until("both are listed as retired", func() bool { return len(sh.list("--node $NODE -l diskwarden.io/state=Retired")) == 2 })
	sh.start(command).succeeds("8Mi", "wiped, and safe to pull", "16Mi", "wiped, and safe to pull")
	expectCanaries(t, used, 0)
}

func TestNodeWideCordonLeavesOtherCordonsAlone(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("own")
	n.Disk("wide")
	n.Start()
	own, wide := n.WaitOffered("own"), n.WaitOffered("wide")
	claims := []*lab.Claim{own.Bind(), wide.Bind()}
	sh := shellFor(t, n, own)
	sh.ok("cordon $PV --reason 'noisy fan'")
	sh.ok("cordon --node $NODE --reason firmware")
	for _, claim := range claims {
		claim.Release()
	}
	own.WaitGone()
	wide.WaitGone()
	own, wide = n.WaitTainted("own", "Cordoned"), n.WaitTainted("wide", "Cordoned")
	sh.ok("describe "+wide.Name, "Cordon:", "firmware")

	sh.ok("uncordon --node $NODE", "keeps its own cordon (noisy fan)")
	if own.Offered() || !wide.Offered() {
		t.Errorf("offered are %v, want only the one that the node's cordon held", n.Offered())
	}
	sh.ok("uncordon --node $NODE --all")
	own.WaitOffered()
}

func TestPluginSaysWhenNoAgentKeepsAPVUpToDate(t *testing.T) {
	t.Parallel()
	n, _, pv := held(t)
	sh := shellFor(t, n, pv)
	if v := sh.list("--node $NODE")[0]; v.Stale != "" {
		t.Fatalf("an agent at work is taken to be silent: %s", v.Stale)
	}
	n.Stop()
	n.Unregister()
	sh.ok("list --node $NODE", "Healthy(stale)", "the Node "+n.Name+" is gone")
	sh.refused("approve wipe $PV --yes", "no agent can act", "kubectl delete pv "+pv.Name)
	expectNoApproval(t, pv)
	sh.start(sh.describe("$PV").Next[0].Command).succeeds()
	pv.Wait("is deleted", func(pv *corev1.PersistentVolume) bool { return pv.DeletionTimestamp != nil })
}
