package operator

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// followBackupGuide types the commands under a heading of the runbook, and
// gives all that they printed.
func (s *shell) followBackupGuide(heading string) (said string) {
	s.t.Helper()
	for _, line := range commands(s.t, runbook, heading) {
		j := s.atTerminal(line)
		if j.says(question) {
			j.answer("yes")
		}
		said += j.succeeds()
	}
	return said
}

// One snapshot catches a volume at each point of its life. Each then goes to a
// later tenant, whose data must be neither offered nor wiped after the restore.
func TestRestoreOfEtcdByTheGuide(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	n := lab.NewNode(t, lab.On(c), lab.Direct)
	disks, old := map[string]*disk.Disk{}, map[string]*lab.PV{}
	for _, entry := range []string{"offered", "retained", "released", "bound", "steady"} {
		disks[entry] = n.Disk(entry)
	}
	n.Start()
	for entry := range disks {
		old[entry] = n.WaitOffered(entry)
	}
	use := func(entry string, pv *lab.PV, name string) *lab.Claim {
		claim := pv.Bind(lab.Named(name))
		disks[entry].Fill()
		pv.WaitStatus("Bound")
		return claim
	}
	old["retained"].SetPolicy(corev1.PersistentVolumeReclaimRetain)
	first, second, steady := use("released", old["released"], "first"), use("bound", old["bound"], "second"), use("steady", old["steady"], "steady")
	n.Stop()
	first.Release()
	old["released"].WaitPhase(corev1.VolumeReleased)
	snapshot := c.Snapshot(t)

	n.Start()
	second.Release()
	for entry, pv := range map[string]*lab.PV{
		"offered": old["offered"], "retained": old["retained"], "released": old["released"].WaitRecycled(), "bound": old["bound"].WaitRecycled(),
	} {
		use(entry, pv, "later-"+entry)
	}
	c.Restore(t, snapshot)

	old["offered"].WaitTaint("HoldsData")
	old["retained"].WaitTaint("HoldsData")
	old["released"].WaitStatus("It holds the data of the claim " + n.Name + "/later-released")
	second.WaitEvent("Warning HistoryDisputed")
	sh := shellFor(t, n, nil)
	said := sh.followBackupGuide("1. See what is held")
	for _, entry := range []string{"offered", "retained", "released", "bound"} {
		if !strings.Contains(said, old[entry].Name) {
			t.Errorf("the guide does not lead to the volume %s", entry)
		}
	}
	second.Release()
	old["bound"].WaitStatus("its release does not start a wipe")

	// The restore changed nothing for this one, and the agent hears of its release.
	steady.Release()
	old["steady"].WaitRecycled()
	for entry, d := range disks {
		if intact := d.Canaries() == d.Size(); intact == (entry == "steady") {
			t.Fatalf("%s has %d bytes of its tenant", entry, d.Canaries())
		}
	}

	sh.set("NAMESPACE", n.Name)
	for _, entry := range []string{"offered", "released"} {
		sh.set("PV", old[entry].Name)
		sh.set("CLAIM", "later-"+entry)
		sh.followBackupGuide("2. Give the data back")
		old[entry].WaitStatus("Reserved with its data")
		if got := n.Claim(lab.Named("later-" + entry)).WaitBound(); got.UID != old[entry].UID || disks[entry].Canaries() != disks[entry].Size() {
			t.Errorf("the claim of %s got %s, with %d bytes of its data", entry, got.Name, disks[entry].Canaries())
		}
	}
	for _, entry := range []string{"retained", "bound"} {
		sh.set("PV", old[entry].Name)
		sh.followBackupGuide("3. Or erase it")
		if n.WaitOffered(entry); disks[entry].Canaries() > 0 {
			t.Errorf("%s is offered with data", entry)
		}
	}
}

// The ledger goes back to the first tenant, so the second looks like a claim that a restore has let in.
func TestApprovingReuseEndsTheDoubtOverABoundClaim(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, delayed)
	d := n.Disk("a")
	pv, claim := occupied(n, d)
	volumes, backup := filepath.Join(n.StateDir, "volumes"), t.TempDir()
	n.Stop()
	scope.Must(t, os.CopyFS(backup, os.DirFS(volumes)))
	n.Start()
	claim.Release()
	waitState(pv, "Waiting")
	sh := shellFor(t, n, pv)
	sh.ok("rescue $PV --claim " + n.Name + "/heir --yes")
	heir := n.Claim(lab.Named("heir"))
	heir.WaitBound()
	waitState(pv, "Bound")
	sh.refused("approve reuse $PV --yes", "it is Bound")

	n.Stop()
	scope.Must(t, errors.Join(os.RemoveAll(volumes), os.CopyFS(volumes, os.DirFS(backup))))
	n.Start()
	heir.WaitEvent("Warning HistoryDisputed")
	pv.WaitStatus("its path leads nowhere")
	opens := func() bool { _, err := os.Stat(pv.Path); return err == nil }
	if opens() {
		t.Error("the link is open")
	}
	sh.ok("approve reuse $PV --yes --wait")
	n.Until("the link is open again", opens)
	pv.WaitStatus("Bound; nothing to do")
	expectCanaries(t, d, d.Size())

	pv.SetPolicy(corev1.PersistentVolumeReclaimDelete)
	heir.Release()
	pv.WaitStatus("wipe.delay")
}

func TestARescueThatARestoreBringsBackEndsWithTheWipe(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	n := lab.NewNode(t, lab.On(c), lab.Direct, delayed)
	d := n.Disk("a")
	pv, claim := occupied(n, d)
	claim.Release()
	waitState(pv, "Waiting")
	shellFor(t, n, pv).ok("rescue $PV --yes")
	waitState(pv, "Reserved")
	snapshot := c.Snapshot(t)

	claim = n.Claim(lab.Named("data"))
	claim.WaitBound()
	waitState(pv, "Bound")
	claim.Release()
	waitState(pv, "Waiting")
	pv.Approve(lab.Wipe)
	pv.WaitRecycled().Bind(lab.Named("later"))
	d.Fill()
	waitState(n.Find("a"), "Bound")
	c.Restore(t, snapshot)

	pv.WaitTaint("HoldsData")
	expectCanaries(t, d, d.Size())
	pv.Approve(lab.Wipe)
	waitState(pv, "Offered")
	if !pv.Offered() {
		t.Errorf("the clean volume is still reserved: %s", pv.Status())
	}
	expectCanaries(t, d, 0)
}
