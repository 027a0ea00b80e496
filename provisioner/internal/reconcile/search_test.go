package reconcile

import (
	"io/fs"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

func TestASearchDoesNotServeTheNextVolumeAtItsPath(t *testing.T) {
	n := newStripeNode(t)
	see := func(wwid string) {
		volume := discovery.Volume{Identity: discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: wwid}}}}
		n.r.SetView(&nodeview.View{Config: n.r.View().Config, Places: map[Path]nodeview.Place{"/mnt/fast/a": {Entry: discovery.Entry{Name: "a", Volume: volume}}}})
	}
	see("naa.1")
	testdisk.Must(t, n.r.Search(t.Context()))
	if see("naa.1"); !n.r.Foreign.State("/mnt/fast/a").Done {
		t.Error("a scan that shows nothing new has spent the search")
	}
	if see("naa.2"); n.r.Foreign.State("/mnt/fast/a").Done {
		t.Error("the search serves another volume")
	}
}

func TestASearchForAnEmptyPathDoesNotServeTheDiskThatComesThere(t *testing.T) {
	n := newStripeNode(t)
	see := func(entry discovery.Entry) {
		entry.Name = "a"
		n.r.SetView(&nodeview.View{Config: n.r.View().Config, Places: map[Path]nodeview.Place{"/mnt/fast/a": {Entry: entry}}})
	}
	disk := discovery.Entry{Volume: discovery.Volume{Identity: discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}}}
	for before, serves := range map[error]bool{fs.ErrNotExist: false, discovery.ErrPending: true} {
		see(discovery.Entry{Err: before})
		testdisk.Must(t, n.r.Search(t.Context()))
		if see(disk); n.r.Foreign.State("/mnt/fast/a").Done != serves {
			t.Errorf("after %q, the search should serve the disk: %t", before, serves)
		}
	}
}

func TestOnlyTheVolumeThatWasWipedIsSparedASearch(t *testing.T) {
	n := newStripeNode(t)
	disk := func(wwid string) discovery.Identity {
		return discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: wwid}}}
	}
	entry := discovery.Entry{Name: "a", Volume: discovery.Volume{Identity: disk("naa.1")}}
	n.r.SetView(&nodeview.View{Config: n.r.View().Config, Places: map[Path]nodeview.Place{"/mnt/fast/a": {Entry: entry}}})
	for wiped, spared := range map[string]bool{"naa.1": true, "naa.2": false} {
		if n.r.spareSearch("/mnt/fast/a", disk(wiped), decide.WipeVerified); n.r.Foreign.State("/mnt/fast/a").Done != spared {
			t.Errorf("after the wipe of %s, naa.1 should need no search: %t", wiped, spared)
		}
	}
}

// A restore breaks the watch, and may bring back someone else's PV.
func TestASearchThatBeganBeforeTheWatchDoesNotCount(t *testing.T) {
	n := newStripeNode(t)
	searched := func() bool {
		n.r.Foreign.Ask(n.path())
		return n.r.Foreign.State(n.path()).Done
	}
	if !searched() {
		t.Fatal("a search does not serve the path that asked")
	}
	if n.r.Listed(nil); n.r.Foreign.State(n.path()).Done {
		t.Error("a search that had ended still counts")
	}
	if n.duringSearch = func() { n.r.Listed(nil) }; searched() {
		t.Error("a search that was running still counts")
	}
	if n.duringSearch = nil; !searched() {
		t.Error("the next search does not count either")
	}
}
