package decide

import (
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

func lastJudged(h pvmeta.Health) fact {
	return func(o *Observation) { pvmeta.SetLabel(o.PV, pvmeta.LabelHealth, string(h)) }
}

func deadController(o *Observation) {
	unlinked(o)
	o.Volume.Failure = "the controller of nvme0n1 is dead"
}

var bindings = map[string]fact{"offered": func(*Observation) {}, "bound": bound, "released": released}

func TestDeadDiskIsFailedAndAsksForAReplacement(t *testing.T) {
	for name, facts := range map[string][]fact{"offered": nil, "bound": {bound}, "bound and encrypted": {bound, encrypted}, "released": {released}} {
		o := observe(append(facts, lastJudged(pvmeta.Healthy), deadController)...)
		d := Decide(o)
		m := d.Marks
		if m.Health != string(pvmeta.Failed) || m.Attention != pvmeta.NeedsNewDisk || !strings.Contains(m.Status, o.Volume.Failure) {
			t.Errorf("%s: it is %s, needs %q, and says %q", name, m.Health, m.Attention, m.Status)
		}
		if tainted := m.Taints.Shown() == pvmeta.DiskFailed; d.Action != Keep || tainted != (name == "offered") {
			t.Errorf("%s: the row is %q, and the taints are %v", name, d.Row, m.Taints)
		}
	}
}

func TestLosingSightOfAVolumeNeverImprovesItsHealth(t *testing.T) {
	rising := []pvmeta.Health{pvmeta.Healthy, pvmeta.Unknown, pvmeta.Degraded, pvmeta.Failed, pvmeta.Missing}
	presences := []discovery.Presence{discovery.Undecidable, discovery.Present, discovery.Reshaped, discovery.Doubtful, discovery.Absent}
	for name, binding := range bindings {
		for rank, last := range rising[:4] {
			for _, sight := range []Sight{NotYetSeen, Other, Nothing} {
				for _, presence := range presences {
					o := observe(binding, lastJudged(last), seeing(sight, presence, 0))
					if now := pvmeta.Health(Decide(o).Marks.Health); slices.Index(rising, now) < rank {
						t.Errorf("%s and %s, then with sight %d and %s: %s", name, last, sight, presence, now)
					}
				}
			}
		}
	}
}

func TestLostLinkAsksForAReplacementOnlyIfTheDiskHadFailed(t *testing.T) {
	for last, want := range map[pvmeta.Health]pvmeta.Attention{
		pvmeta.Healthy: pvmeta.NeedsPath, pvmeta.Degraded: pvmeta.NeedsPath, pvmeta.Missing: pvmeta.NeedsPath, pvmeta.Failed: pvmeta.NeedsNewDisk,
	} {
		for name, binding := range bindings {
			if got := Decide(observe(binding, lastJudged(last), unlinked)).Marks.Attention; got != want {
				t.Errorf("%s and %s: it needs %q, want %q", name, last, got, want)
			}
		}
	}
}
