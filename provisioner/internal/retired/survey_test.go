package retired

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/foreign"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// countingNode has no PVs, and counts the questions whose cost grows with the node.
type countingNode struct {
	nodeview.Hardware
	nodeview.PVs
	walks int
}

func (*countingNode) Find(discovery.Identity) discovery.Presence { return discovery.Present }
func (*countingNode) HoldsSystem(*discovery.BlockDevice) bool    { return false }

func (n *countingNode) All() []pvcache.Known {
	n.walks++
	return nil
}

func (n *countingNode) Drives(id discovery.Identity) []discovery.Volume {
	n.walks++
	device := &discovery.BlockDevice{Kind: discovery.KindDisk, Region: id.Region}
	return []discovery.Volume{{Identity: device.Identity(), Device: device, Stack: []*discovery.BlockDevice{device}}}
}

func TestEachDiskIsLookedAtOnceHoweverManyOfItsVolumesAreRetired(t *testing.T) {
	book, err := ledger.Copy(t.TempDir(), slog.New(slog.DiscardHandler))
	testdisk.Must(t, err)
	const volumes, disks = 300, 3
	for i := range volumes {
		record := book.Lookup(discovery.Identity{
			Region:     discovery.Region{Disk: discovery.DiskID{Serial: fmt.Sprint(i % disks)}},
			Filesystem: discovery.FilesystemID{Type: "ext4", Root: fmt.Sprint("/", i)},
		})
		record.Retired = &marks.Retired{PVUID: "gone", Identity: record.Identity}
		_, err := book.Put(record)
		testdisk.Must(t, err)
	}
	node := new(countingNode)
	view := &nodeview.View{Hardware: node}
	list := New(Options{Ledger: book, PVs: node, Foreign: foreign.New(foreign.Options{}), View: func() *nodeview.View { return view }}).List()
	if len(list) != volumes || node.walks != 2*disks {
		t.Errorf("%d volumes are listed after %d walks over the node", len(list), node.walks)
	}
	for _, entry := range list {
		if !slices.Equal(entry.ToErase, []string{entry.Identity.Disk.Key()}) {
			t.Fatalf("to erase the disk of %s would erase %q", entry.Identity, entry.ToErase)
		}
	}
}
