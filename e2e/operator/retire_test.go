package operator

import (
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestCordonAndUncordon(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("free")
	used := n.Disk("used")
	n.Start()
	free, bound := n.WaitOffered("free"), n.WaitOffered("used")
	claim := bound.Bind()
	used.Fill()
	sh := shellFor(t, n, free)

	sh.refused("cordon", "name the PVs")
	sh.refused("cordon --node $NODE --class other", "no PV matches")
	sh.ok("cordon $PV --dry-run", "dry run")
	if _, written := free.Get().Annotations["diskwarden.io/cordon"]; written {
		t.Fatal("a dry run cordoned the PV")
	}
	sh.refused("cordon nonesuch $PV --reason 'noisy fan'", free.Name+" cordoned. No claim can bind it", "no volume nonesuch")
	if taint := free.Taint(); taint != "Cordoned" {
		t.Errorf("the wait ended with the taint %q", taint)
	}
	sh.ok("cordon --node $NODE", bound.Name+" cordoned", claim.Name+" keeps it")
	sh.ok("describe $PV", "Tainted(Cordoned)", "noisy fan", "uncordon "+free.Name)
	sh.ok("list --node $NODE", "Tainted(Cordoned)", "Bound(Cordoned)")

	claim.Release()
	bound.WaitGone()
	n.WaitTainted("used", "Cordoned")
	expectCanaries(t, used, 0)
	sh.ok("uncordon --class $NODE", "uncordoned", "uncordoned")
	if offered := n.Offered(); len(offered) != 2 {
		t.Errorf("the wait ended with only %v offered", offered)
	}

	n.Stop()
	sh.refused("cordon --node $NODE --patience=1s", "as soon as its agent acts", "has not answered")
}

func TestRetireLocateAndUnretire(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	sh := shellFor(t, n, pv)
	sh.ok("locate $PV", "slot file ", "not lit", "It is not retired")
	sh.ok("locate $PV --off", "is off")

	said := sh.ok("retire $PV --yes", "will be erased", "retired", "bytes read back")
	if lines := strings.Split(strings.TrimSpace(said), "\n"); !strings.Contains(lines[len(lines)-1], "safe to pull: 32Mi, serial unknown, slot file ") {
		t.Errorf("retire ended with %q", lines[len(lines)-1])
	}
	expectCanaries(t, d, 0)
	sh.ok("retire $PV", "safe to pull")
	sh.ok("list --node $NODE --attention", pv.Name, "Retired", "PullDisk")
	sh.refused("approve wipe $PV --yes", "is retired")
	sh.refused("cordon $PV", "is retired")

	retired := sh.describe("$PV")
	sh.start(retired.Next[0].Command).succeeds("slot file ", "not lit")
	if asked := n.Object().Annotations["diskwarden.io/locate"]; asked != retired.Volume.Retired.ID {
		t.Errorf("the Node asks to locate %q", asked)
	}
	sh.ok("locate $PV --off", "is off")

	sh.refused("unretire $PV", "no terminal")
	sh.ok("unretire $PV --dry-run", "dry run")
	sh.ok("describe $PV", "Retired:")
	sh.ok("unretire $PV --yes", "unretired", pv.Name+": ")
	n.WaitOffered("a")
	if left := sh.list("--node $NODE"); len(left) != 1 || left[0].Retired != nil {
		t.Errorf("the node has %+v, want one PV", left)
	}
}

func TestNewDiskAtARetiredPathIsNotMistakenForTheOld(t *testing.T) {
	t.Parallel()
	n, _, old := held(t)
	sh := shellFor(t, n, old)
	sh.ok("retire $PV --yes")
	retired := sh.describe("$PV").Volume
	next := disk.New(t)
	next.Fill()
	n.Link("a", next)
	successor := settled(n.WaitTainted("a", "HoldsData"))

	for _, command := range []string{"locate", "retire --yes", "describe"} {
		sh.refused(command+" $PV", "more than one volume", "pv/"+old.Name, retired.Ref())
	}
	sh.start(sh.describe("pv/$PV").Next[0].Command + " --dry-run").succeeds(string(successor.UID))
	sh.ok("locate "+retired.Ref(), retired.Disks[0].Slot)
	expectNoApproval(t, successor)
}
