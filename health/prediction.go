package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// predictionCap limits how many of a node's disks predictions alone may fail. A
// firmware quirk or a wrong threshold strikes every disk of a batch at once, and
// must not empty the node. Its methods need the registry's lock.
type predictionCap struct {
	reg *registry
	// predicted holds the disks that only predictions would fail.
	predicted map[*record]struct{}
	// disks counts the records of physical disks that are being probed.
	disks int
}

func (c *predictionCap) addDisk() {
	c.disks++
	c.admit()
}

func (c *predictionCap) dropDisk(r *record) {
	c.disks--
	delete(c.predicted, r)
	c.admit()
}

// weigh updates the set of disks that only predictions would fail.
func (c *predictionCap) weigh(r *record) {
	since, certain := policy.Prediction(r.history.Faults)
	if since.IsZero() {
		r.history.PredictedSince = time.Time{}
	}
	_, was := c.predicted[r]
	switch is := !since.IsZero() && !certain && len(r.targets) > 0; {
	case is == was:
		return
	case is:
		c.predicted[r] = struct{}{}
	default:
		delete(c.predicted, r)
	}
	c.admit()
}

// admit lets the oldest predictions fail their disks while the cap has room. That is
// never taken back, or verdicts would flap as disks come and go.
func (c *predictionCap) admit() {
	percent := c.reg.cfg.MaxPredictedPercent
	if len(c.predicted) == 0 || percent == 0 {
		return
	}
	waiting := slices.DeleteFunc(slices.Collect(maps.Keys(c.predicted)), func(r *record) bool { return !r.history.PredictedSince.IsZero() })
	room := max(1, c.disks*percent/100) - len(c.predicted) + len(waiting)
	// After a restart, a disk that is not loaded yet may have taken the room.
	if len(waiting) == 0 || room <= 0 || slices.ContainsFunc(slices.Collect(maps.Values(c.reg.targets)), func(t *target) bool { return !t.record.loaded }) {
		return
	}
	slices.SortFunc(waiting, func(a, b *record) int {
		first, _ := policy.Prediction(a.history.Faults)
		second, _ := policy.Prediction(b.history.Faults)
		return cmp.Or(first.Compare(second), cmp.Compare(a.id.Key(), b.id.Key()))
	})
	for _, r := range waiting[:min(room, len(waiting))] {
		r.history.PredictedSince = policy.Stamp(time.Now())
		c.reg.show(r)
	}
}
