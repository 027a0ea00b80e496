package pvcache

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// run is a series of one PV's versions, of which the watch brought every one and none
// had a claim. A flag would not do, since a live read can be ahead of the watch.
type run struct {
	// from is empty for a run that began with the PV's creation.
	from, to string
}

// before reports whether one resourceVersion is older than another. That holds
// only between two restores of the API server.
func before(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

func (c *Cache) extendRun(pv *corev1.PersistentVolume) {
	r, running := c.runs[pv.UID]
	switch {
	case pv.Labels[marks.LabelNode] == "": // the watch will not bring its next version
	case marks.BindingOf(pv) != marks.Unbound:
		delete(c.runs, pv.UID)
	case !running && pv.Status.Phase == corev1.VolumePending:
		c.runs[pv.UID] = run{to: pv.ResourceVersion}
	case !running:
		c.runs[pv.UID] = run{pv.ResourceVersion, pv.ResourceVersion}
	case before(r.to, pv.ResourceVersion):
		c.runs[pv.UID] = run{r.from, pv.ResourceVersion}
	}
}

// WroteUnwatched tells that the agent's own write took a PV from one version,
// which the watch could not see, straight to another.
func (c *Cache) WroteUnwatched(uid types.UID, from, to string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch r := c.runs[uid]; {
	case r.from == to: // the watch has brought the result already
		c.runs[uid] = run{from, r.to}
	case r.to == from:
		c.runs[uid] = run{r.from, to}
	default:
		c.runs[uid] = run{from, to}
	}
}

// WatchedSince says what the watch has seen of a PV since an earlier version.
func (c *Cache) WatchedSince(version string, pv *corev1.PersistentVolume) tenancy.Watch {
	c.mu.Lock()
	r := c.runs[pv.UID]
	c.mu.Unlock()
	beganInTime := r.from == "" || r.from == version || before(r.from, version)
	caughtUp := r.to != "" && !before(r.to, pv.ResourceVersion)
	switch {
	case !beganInTime, before(pv.ResourceVersion, version):
		return tenancy.Gap
	case caughtUp:
		return tenancy.Unbroken
	case pv.Labels[marks.LabelNode] == "":
		return tenancy.Gap
	default:
		return tenancy.Behind
	}
}
