package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func TestTopDirectoryGoesBackToHowItWasClaimed(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.MountedDisk("a")
	n.Start()
	pv, top := n.WaitOffered("a"), n.Path("a")
	scope.Must(t, os.Remove(top+"/lost+found"))
	scope.Must(t, os.Chmod(top, 0o777))
	n.Until("the ledger has the admin's mode", func() bool {
		files, _ := filepath.Glob(n.StateDir + "/volumes/*.json")
		if len(files) != 1 {
			return false
		}
		text, _ := os.ReadFile(files[0])
		return strings.Contains(string(text), fmt.Sprint(`"mode": `, 0o40777))
	})
	claim := pv.Bind()
	scope.Must(t, os.Chmod(top, 0o700))
	pv.WaitStatus("Bound")
	claim.Release()
	pv.WaitRecycled()
	info, err := os.Stat(top)
	scope.Must(t, err)
	left, err := os.ReadDir(top)
	scope.Must(t, err)
	wantEqual(t, "the mode, and the number of entries", fmt.Sprint(info.Mode(), len(left)), "drwxrwxrwx 0")
}

func TestOnlyAnUnclaimedTmpfsIsOfferedAgainAfterABoot(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Tmpfs("idle")
	n.Tmpfs("claimed")
	n.Start()
	idle, claimed := n.WaitOffered("idle"), n.WaitOffered("claimed")
	claimed.Bind()
	claimed.WaitStatus("Bound")
	n.Stop()
	// Mounted over the old ones, so that the kernel cannot reuse their numbers.
	n.Tmpfs("idle")
	n.Tmpfs("claimed")
	n.Start()
	idle.WaitRecycled()
	claimed.WaitHealth("Missing")
}

func TestPVsOfARenamedClassAreWipedAndThoseOfADroppedOneTainted(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Disk("b")
	pv, claim := tenant(n, d)
	idle := n.WaitOffered("b")
	n.Stop()
	n.Configure("storageClassMap", strings.Replace(n.ConfigEntry(), n.Name, "renamed", 1))
	n.Start()
	claim.Release()
	pv.WaitGone()
	wantClean(t, d)
	wantEqual(t, "the idle PV is offered", idle.Offered(), true)

	n.Stop()
	n.Configure("storageClassMap", "")
	n.Start()
	idle.WaitTaint("Unreachable")
	idle.WaitStatus("no class in storageClassMap")
}

func TestReadOnlyDeviceIsOfferedOnlyForItsData(t *testing.T) {
	n := newNode(t, lab.With("existingData: Publish"))
	blank, full := n.Disk("blank"), n.Disk("full")
	full.Fill()
	for _, d := range []*disk.Disk{blank, full} {
		d.SetReadOnly(true)
		defer d.SetReadOnly(false)
	}
	n.Start()
	n.WaitOffered("full")
	pv := n.WaitTainted("blank", "Unreachable")
	pv.WaitStatus("is read-only")
	blank.SetReadOnly(false)
	pv.WaitOffered()
	pv.WaitStatus("a sample of it is blank")
	pv.Bind().Release()
	pv.WaitRecycled().WaitStatus("Proven clean")
}

func TestTheLogNamesMistakesInTheSetUp(t *testing.T) {
	n := newNode(t, lab.Filesystem, lab.With("blockCleanerCommand: [/scripts/shred.sh]"))
	disk.New(t).Mount(n.Dir)
	n.Start()
	n.WaitLog("is itself the mount point")
	n.Tmpfs("a")
	n.WaitLog("applies to devices only")
}
