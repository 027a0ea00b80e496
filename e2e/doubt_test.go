package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Volumes that look new, and are not.

func staysHeld(n *lab.Node, entry string, d *disk.Disk) {
	pv, data := n.WaitTainted(entry, "HoldsData"), d.Canaries()
	pv.WaitStatus("Held, as it")
	n.Holds(lab.Settle, "the data is held", func() bool { return !pv.Offered() && data > 0 && d.Canaries() == data })
}

func TestDiskThatTookABoundPVsPlaceIsHeld(t *testing.T) {
	for _, choice := range []string{"Hold", "Wipe", "Publish"} {
		t.Run(choice, func(t *testing.T) {
			n := newNode(t, lab.With("removeAbsent: Automatic", "existingData: "+choice))
			d := n.Disk("a")
			pv, claim := tenant(n, d)
			d.Pull()
			fresh := n.Disk("a", disk.Size(256*disk.MiB))
			pv.WaitStatus("has closed that link")
			if hide(fresh); choice != "Hold" {
				fresh.Plant(0, 4096)
			}
			claim.Release()
			pv.WaitGone()
			staysHeld(n, "a", fresh)
		})
	}
}

func TestOfferedDiskThatABoundPVsPathReachedIsHeld(t *testing.T) {
	n := newNode(t)
	d, reached := n.Disk("a"), n.Disk("b", disk.Size(256*disk.MiB))
	tenant(n, d)
	pv := n.WaitOffered("b")
	n.Link("a", reached)
	pv.WaitTaint("InUse")
	hide(reached)
	pv.Delete()
	pv.WaitGone()
	n.Link("a", d)
	staysHeld(n, "b", reached)
}

// The ledger is written before the PV, or this agent would never know of it.
func TestVolumeOfferedByAnAgentThatDiedAtOnceIsHeld(t *testing.T) {
	n := newNode(t, lab.Sampling)
	d := n.Disk("a", disk.Size(256*disk.MiB))
	held := n.Proxy.Hold(proxy.On(http.MethodPost, pvs))
	n.Start()
	held.Wait()
	n.Kill()
	held.Release()
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	hide(d)
	claim.Release()
	pv.ForceDelete()
	n.Start()
	staysHeld(n, "a", d)
}

func TestExistingDataIsNotWipedInDoubt(t *testing.T) {
	const wipe = "existingData: Wipe"
	t.Run("a Bound PV's disk was never seen", func(t *testing.T) {
		n := newNode(t, lab.With(wipe))
		d := n.Disk("relinked")
		d.Fill()
		old := inherited(n, "a")
		old.Bind()
		n.Start()
		n.WaitPV("relinked").WaitStatus(old.Name)
		staysHeld(n, "relinked", d)
	})

	t.Run("a Bound PV has lost a disk of its size", func(t *testing.T) {
		n := newNode(t, lab.With(wipe))
		d := n.Disk("a")
		old, _ := tenant(n, d)
		d.Pull()
		old.WaitHealth("Missing")
		d.Reidentify()
		n.Unlink("a")
		d.Plug()
		n.Link("returned", d)
		larger := disk.New(t, disk.Size(2*d.Size()))
		larger.Fill()
		n.Link("larger", larger)
		n.WaitOffered("larger")
		n.WaitPV("returned").WaitStatus(old.Name + " has lost a disk of this size")
		staysHeld(n, "returned", d)
	})

	t.Run("a damaged record's volume was not seen again", func(t *testing.T) {
		n := newNode(t, lab.With(wipe))
		d := n.Disk("a")
		d.Fill()
		records := filepath.Join(n.StateDir, "volumes")
		scope.Must(t, os.MkdirAll(records, 0o700))
		scope.Must(t, os.WriteFile(filepath.Join(records, "0123.json"), nil, 0o600))
		n.Start()
		n.WaitPV("a").WaitStatus("0123.json.damaged may be its record")
		staysHeld(n, "a", d)
	})

	t.Run("the entry is no longer admitted", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("keep")
		d.Fill()
		n.Disk("scratch").Fill()
		n.Start()
		n.WaitTainted("keep", "HoldsData")
		n.Configure("storageClassMap", n.ConfigEntry("namePattern: scratch", wipe))
		n.Restart()
		n.WaitOffered("scratch")
		staysHeld(n, "keep", d)
	})

	t.Run("the state directory is in it", func(t *testing.T) {
		n := newNode(t, lab.Filesystem, lab.With(wipe))
		state := filepath.Join(n.Tmpfs("a"), "state")
		scope.Must(t, os.Mkdir(state, 0o700))
		n.Args = append(n.Args, "--state-dir", state)
		n.WriteSecret("a")
		n.Start()
		n.WaitTainted("a", "InUse").WaitStatus(state)
		n.Holds(lab.Settle, "nothing is removed", func() bool { return n.HasSecret("a") })
	})
}

func TestRenamedNodeMakesNoSecondPV(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	n.Stop()
	n.Unregister()
	renamed := n.Name + ".example.com"
	lab.RegisterNode(t, n.Cluster, renamed)
	n.Env = append(n.Env, "MY_NODE_NAME="+renamed)
	n.Start()
	n.WaitLog("its PV " + pv.Name + " still exists")
	n.Holds(lab.Settle, "the tenant's PV is the only one", func() bool { return len(n.PVs()) == 1 && intact(d) })

	claim.Release()
	pv.ForceDelete()
	n.Restart()
	keepsData(n, n.WaitTainted("a", "HoldsData"), d)
}

func TestApprovalDoesNotOutliveAnUnseenTenancy(t *testing.T) {
	n := newNode(t, lab.Retain)
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	n.Stop()
	pv.Approve(lab.Retire)
	claim := pv.Bind()
	d.Fill()
	claim.Release()
	pv.WaitPhase("Released")
	n.Start()
	pv.WaitEvent("may have gained data since the approval")
	pv.WaitStatus("its data is kept")
	keepsData(n, pv, d)
	pv.Approve(lab.Wipe)
	pv.WaitRecycled()
	wantClean(t, d)
}
