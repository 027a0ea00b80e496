package operator

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func outcomes(sh *shell) string {
	var list []string
	for _, record := range sh.records("").Items {
		list = append(list, string(record.Spec.Outcome))
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestRetiredFilesystemIsSafeToPullOnlyOnceItsDiskIsErased(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem, lab.With("existingData: Wipe"))
	d := n.MountedDisk("a")
	n.Start()
	pv := settled(n.WaitOffered("a"))
	claim := pv.Bind()
	n.WriteSecret("a")
	pv.Annotate("diskwarden.io/retire-on-release", string(pv.UID))
	claim.Release()
	pv.WaitGone()
	n.Until("it is listed", func() bool { return n.Object().Annotations["diskwarden.io/retired"] != "" })
	sh := shellFor(t, n, pv)
	erase := lastCommand(sh.ok("retire $PV", "Do not pull", "is mounted", "journal", "Once nothing"))
	sh.ok("list --node $NODE --attention", "EraseDisk")
	n.Until("it has a record", func() bool { return outcomes(sh) == "Unwiped" })
	sh.refused("records --node $NODE -o certificate", "no certificate")
	sh.start(erase+" --yes --patience 1s").fails("cannot be erased yet", "unmount it")

	n.Unmount("a")
	d.Plant(d.Size()/2, 4096)
	sh.start(erase).fails("Every partition and filesystem", "no terminal")
	sh.start(erase + " --dry-run").succeeds()
	if pvs := n.PVs(); len(pvs) > 0 {
		t.Fatalf("a dry run made the PV %s", pvs[0].Name)
	}
	sh.start(erase+" --yes").succeeds("by Write", "safe to pull")
	expectCanaries(t, d, 0)
	sh.start(erase).succeeds("needs no erasing", "safe to pull")
	n.Until("the disk has a record", func() bool { return outcomes(sh) == "Unwiped Wiped" })
	sh.ok("records --node $NODE --outcome Wiped -o certificate", "CERTIFICATE OF ERASURE", "admin")

	n.Restart()
	d.Plant(0, 4096)
	waitUnsafe(n)
}

func waitUnsafe(n *lab.Node) {
	n.Until("no disk is safe to pull", func() bool {
		list := n.Object().Annotations["diskwarden.io/retired"]
		return list != "" && !strings.Contains(list, `"safeToPull":true`)
	})
}

func TestRetiredDiskThatIsWrittenToHasToBeErased(t *testing.T) {
	t.Parallel()
	proc.Need(t, "fdisk", "sfdisk")
	for name, c := range map[string]struct {
		field   string
		volumes int
		spoil   func(*lab.Node, *disk.Disk)
	}{
		"it has lost its entry": {"", 1, func(n *lab.Node, d *disk.Disk) { n.Unlink("a"); n.Restart(); d.Plant(0, 4096) }},
		"below its partitions":  {"prepare: {partitions: 2}", 2, func(_ *lab.Node, d *disk.Disk) { d.Plant(4*disk.MiB, 4096) }},
		"the ledger is lost": {"prepare: {partitions: 2}", 2, func(n *lab.Node, d *disk.Disk) {
			n.Stop()
			d.Plant(4*disk.MiB, 4096)
			scope.Must(t, os.RemoveAll(n.StateDir+"/volumes"))
			n.Start()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := lab.NewNode(t, lab.With(c.field))
			d := n.Disk("a")
			n.Start()
			n.Until("all is offered", func() bool { return len(n.Offered()) == c.volumes })
			var sh *shell
			for _, entry := range n.Offered() {
				sh = shellFor(t, n, settled(n.WaitOffered(entry)))
			}
			sh.ok("retire --node $NODE --yes", "wiped, and safe to pull")
			c.spoil(n, d)
			waitUnsafe(n)
			sh.ok("erase --node $NODE --yes", "safe to pull")
			expectCanaries(t, d, 0)
		})
	}
}

func TestDiskIsErasedOnlyWhenNothingElseIsLeftOnIt(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	d := disk.New(t, disk.Size(64*disk.MiB))
	parts := d.Partition(8*disk.MiB, 8*disk.MiB, 16*disk.MiB)
	n.Link("a", parts[0])
	n.Link("b", parts[1])
	parts[2].Format("ext4")
	hosts := parts[2].Mount(sandbox.Dir(t, "srv"))
	d.Plant(60*disk.MiB, 4096)
	n.Start()
	a, b := settled(n.WaitOffered("a")), settled(n.WaitOffered("b"))
	sh := shellFor(t, n, a)

	sh.ok("describe $PV", "Same disk:", b.Name)
	sh.refused("erase $PV --yes", "is not retired")
	if said := sh.ok("retire $PV --yes", "Do not pull", b.Name); strings.Contains(said, "safe to pull") || strings.Contains(said, " erase ") {
		t.Error("a disk with a live volume was called safe to pull or to erase")
	}
	sh.ok("locate $PV", "Do not pull", b.Name)
	sh.ok("list --node $NODE --attention", "Nothing waits")
	sh.refused("erase $PV --yes --patience 1s", "cannot be erased yet", b.Name)
	sh.refused("retire --node $NODE --yes", "do not pull it", "p3 is mounted", "space outside this volume", "diskwarden erase", "not safe to pull")

	// The agent does not take the plugin's word for it.
	ask := func() {
		n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/erase":"` + sh.describe(b.Name).Volume.Retired.ID + `"}}}`)
		n.Until("the request is taken", func() bool { return n.Object().Annotations["diskwarden.io/erase"] == "" })
	}
	ask()
	if pvs := n.PVs(); len(pvs) > 0 {
		t.Fatalf("a disk in use got the PV %s", pvs[0].Name)
	}
	sandbox.Unmount(t, hosts)
	n.Until("the disk is free", func() bool { return !sh.describe(b.Name).Volume.Retired.InUse })
	// The request alone erases nothing, as a restore of etcd can bring it back.
	ask()
	n.Until("the disk has a PV", func() bool { return len(n.PVs()) == 1 })
	whole := n.WaitTainted(n.EntryOf(&n.PVs()[0]), "Retired")
	whole.WaitStatus("erase all of that disk")
	whole.Delete()
	whole.WaitGone()
	n.Holds(lab.Settle, "an erasure that is given up gets no new PV", func() bool { return len(n.PVs()) == 0 })
	expectCanaries(t, d, 4096)

	sh.ok("erase --node $NODE --yes", "safe to pull")
	expectCanaries(t, d, 0)
	sh.ok("retire --node $NODE", "wiped, and safe to pull")
	d.Pull()
	n.Until("the pulled disk is no longer listed", func() bool { return n.Object().Annotations["diskwarden.io/retired"] == "" })
	sh.ok("list --node $NODE", "No volumes found")
}

func TestPreparedDiskIsSafeToPullOnceItsVolumesCoverIt(t *testing.T) {
	t.Parallel()
	proc.Need(t, "fdisk", "sfdisk")
	prepared := func(t *testing.T, fields ...string) (*disk.Disk, *shell) {
		n := lab.NewNode(t, lab.With(append(fields, "prepare: {partitions: 2}")...))
		d := n.Disk("a")
		if len(fields) > 0 {
			d.Fill()
		}
		n.Start()
		n.Until("both partitions are offered", func() bool { return len(n.Offered()) == 2 })
		settled(n.WaitOffered(n.Offered()[1]))
		return d, shellFor(t, n, settled(n.WaitOffered(n.Offered()[0])))
	}
	t.Run("it was blank", func(t *testing.T) {
		t.Parallel()
		_, sh := prepared(t)
		sh.ok("retire $PV --yes", "Do not pull")
		sh.ok("retire --node $NODE --yes", "wiped, and safe to pull")
		scope.Until(t, "both have records", func() bool { return outcomes(sh) == "Unused Wiped" })
	})
	t.Run("it held data that a weak wipe left", func(t *testing.T) {
		t.Parallel()
		d, sh := prepared(t, "existingData: Wipe", "wipe: {method: Signatures}")
		sh.refused("retire --node $NODE --yes", "belong to no volume", "diskwarden erase")
		sh.ok("erase --node $NODE --yes", "safe to pull")
		expectCanaries(t, d, 0)
		if left := sh.list("--node $NODE"); len(left) != 1 || left[0].Retired == nil {
			t.Errorf("the node has %+v, want one retired disk", left)
		}
	})
}

func TestRecycledMountThatIsPulledGetsNoCertificate(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem)
	d := n.MountedDisk("a")
	n.Start()
	first := n.WaitOffered("a")
	claim := first.Bind()
	n.WriteSecret("a")
	claim.Release()
	sh := shellFor(t, n, settled(first.WaitRecycled()))
	n.Unmount("a")
	d.Pull()
	n.Until("it has a record", func() bool { return outcomes(sh) == "Unwiped" })
	sh.refused("records --node $NODE -o certificate", "no certificate")
}
