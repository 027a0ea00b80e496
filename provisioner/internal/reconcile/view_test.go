package reconcile

import (
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

func TestASearchDoesNotServeTheNextVolumeAtItsPath(t *testing.T) {
	n := newStripeNode(t)
	see := func(wwid string) {
		volume := discovery.Volume{Identity: discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: wwid}}}}
		n.r.SetView(&View{Config: n.r.View().Config, Places: map[Path]Place{"/mnt/fast/a": {Entry: discovery.Entry{Name: "a", Volume: volume}}}})
	}
	see("naa.1")
	testdisk.Must(t, n.r.Search(t.Context()))
	if see("naa.1"); !n.r.searchState("/mnt/fast/a").Done {
		t.Error("a scan that shows nothing new has spent the search")
	}
	if see("naa.2"); n.r.searchState("/mnt/fast/a").Done {
		t.Error("the search serves another volume")
	}
}

// A restore breaks the watch, and may bring back someone else's PV.
func TestASearchThatBeganBeforeTheWatchDoesNotCount(t *testing.T) {
	n := newStripeNode(t)
	searched := func() bool {
		n.r.askForSearch(n.path())
		return n.r.searchState(n.path()).Done
	}
	if !searched() {
		t.Fatal("a search does not serve the path that asked")
	}
	if n.r.Listed(nil); n.r.searchState(n.path()).Done {
		t.Error("a search that had ended still counts")
	}
	if n.duringSearch = func() { n.r.Listed(nil) }; searched() {
		t.Error("a search that was running still counts")
	}
	if n.duringSearch = nil; !searched() {
		t.Error("the next search does not count either")
	}
}

func TestADiskThatHasReturnedSinceTheScanIsPresent(t *testing.T) {
	n := newStripeNode(t)
	n.standing.Condition = layout.Incomplete
	v := &View{Places: map[Path]Place{n.path(): {Prepared: Prepared{n.standing.Volumes()[0], &n.standing}}}}
	for _, now := range []discovery.Presence{discovery.Absent, discovery.Present} {
		if got := v.presence(n.path(), discovery.Identity{}, func(discovery.Identity) discovery.Presence { return now }); got != now {
			t.Errorf("with its disk %v, the volume is %v", now, got)
		}
	}
}
