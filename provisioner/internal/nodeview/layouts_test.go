package nodeview

import (
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

func TestADiskThatHasReturnedSinceTheScanIsPresent(t *testing.T) {
	stripe := layout.Status{Layout: layout.Layout{Members: make([]discovery.Identity, 1)}, Condition: layout.Incomplete}
	v := &View{Places: map[Path]Place{"/mnt/stripe": {Prepared: Prepared{stripe.Volumes()[0], &stripe}}}}
	for _, now := range []discovery.Presence{discovery.Absent, discovery.Present} {
		if got := v.Presence("/mnt/stripe", discovery.Identity{}, func(discovery.Identity) discovery.Presence { return now }); got != now {
			t.Errorf("with its disk %v, the volume is %v", now, got)
		}
	}
}
