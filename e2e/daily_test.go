package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func TestTopDirectoryGoesBackToHowItWasClaimed(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.MountedDisk("new")
	n.MountedDisk("adopted")
	old := upstreamPV(n, "adopted", n.Name, n.Object().UID)
	old.Spec.VolumeMode = new(corev1.PersistentVolumeFilesystem)
	n.CreatePV(old).WaitOffered()
	const note = "user.note"
	scope.Must(t, unix.Setxattr(n.Path("adopted"), note, []byte(disk.Canary), 0))
	n.Start()
	for entry, mode := range map[string]os.FileMode{"new": 0o777, "adopted": 0o775} {
		pv, top := n.WaitPV(entry), n.Path(entry)
		pv.WaitStatus("Proven clean")
		scope.Must(t, os.Remove(top+"/lost+found"))
		scope.Must(t, os.Chmod(top, mode))
		n.Until("the ledger has the admin's mode", func() bool {
			files, _ := filepath.Glob(n.StateDir + "/volumes/*.json")
			return slices.ContainsFunc(files, func(file string) bool {
				text, _ := os.ReadFile(file)
				return strings.Contains(string(text), fmt.Sprint(`"mode": `, unix.S_IFDIR|uint32(mode)))
			})
		})
		door, err := os.Stat(pv.Path)
		scope.Must(t, err)
		wantEqual(t, entry+": the mode that a pod would find", door.Mode(), os.ModeDir|mode)
		claim := pv.Bind()
		scope.Must(t, os.Chmod(top, 0o700))
		pv.WaitStatus("Bound")
		claim.Release()
		door, err = os.Stat(pv.WaitRecycled().Path)
		scope.Must(t, err)
		wantEqual(t, entry+": the door's mode", door.Mode(), os.ModeDir|mode)
		info, err := os.Stat(top)
		scope.Must(t, err)
		left, err := os.ReadDir(top)
		scope.Must(t, err)
		_, err = unix.Getxattr(top, note, nil)
		wantEqual(t, entry+": the mode, the number of entries and the attribute", fmt.Sprint(info.Mode(), len(left), err), fmt.Sprint(os.ModeDir|mode, 1, unix.ENODATA))
	}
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
	pv.WaitStatus("Proven clean")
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
