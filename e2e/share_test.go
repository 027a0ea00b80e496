package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// directories makes each entry a directory of one filesystem, and gives its top.
func directories(t *testing.T, n *lab.Node, entries ...string) string {
	top := disk.New(t, disk.Size(128*disk.MiB)).Mount(filepath.Join(n.Scratch, "shared"))
	for _, entry := range entries {
		sandbox.Bind(t, filepath.Join(top, entry), n.Path(entry))
	}
	return top
}

func capacityOf(pv *corev1.PersistentVolume) int64 { return pv.Spec.Capacity.Storage().Value() }

func occupy(t *testing.T, dir string, bytes int64) {
	t.Helper()
	scope.Must(t, os.WriteFile(filepath.Join(dir, "data"), make([]byte, bytes), 0o600))
}

func TestEveryDirectoryCanHoldWhatItsPVPromises(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	entries := []string{"a", "b", "c"}
	occupy(t, directories(t, n, entries...), 20*disk.MiB)
	n.Start()
	var claims []*lab.Claim
	for _, entry := range entries {
		pv := n.WaitOffered(entry)
		claims = append(claims, pv.Bind())
		if promised := capacityOf(pv.Get()); promised < 20*disk.MiB {
			t.Fatalf("%s promises only %d bytes", entry, promised)
		}
		occupy(t, pv.Path, capacityOf(pv.Get()))
	}
	last := n.Find("a")
	claims[0].Release()
	next := last.WaitRecycled()
	next.Bind()
	occupy(t, next.Path, capacityOf(next.Get()))
}

func TestDirectoryIsHeldWhileItsFilesystemHasNoRoom(t *testing.T) {
	n := newNode(t, lab.Filesystem, lab.With("capacity: Whole"))
	top := directories(t, n, "a")
	n.Start()
	whole := n.WaitOffered("a")
	claim := whole.Bind()
	whole.WaitStatus("Bound")
	n.Stop()
	n.Configure("storageClassMap", n.Name+": {hostDir: "+n.Dir+", mountDir: "+n.Dir+"}")
	sandbox.Bind(t, filepath.Join(top, "b"), n.Path("b"))
	n.Start()
	spare := n.WaitTainted("b", "NoRoom")
	promised := capacityOf(whole.Get())
	claim.Release()
	spare.WaitOffered()
	if sum := capacityOf(spare.Get()) + capacityOf(whole.WaitRecycled().Get()); sum > promised {
		t.Errorf("two directories promise %d bytes of %d", sum, promised)
	}
}
