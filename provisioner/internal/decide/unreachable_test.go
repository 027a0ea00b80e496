package decide

import (
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func lastJudged(h marks.Health) fact {
	return func(o *Observation) { marks.SetLabel(o.PV, marks.LabelHealth, string(h)) }
}

func deadController(o *Observation) {
	unlinked(o)
	o.Volume.Failure = "the controller of nvme0n1 is dead"
}

var bindings = map[string]fact{"offered": func(*Observation) {}, "bound": bound, "released": released}

func TestDeadDiskIsFailedAndAsksForAReplacement(t *testing.T) {
	for name, facts := range map[string][]fact{"offered": nil, "bound": {bound}, "bound and encrypted": {bound, encrypted}, "released": {released}} {
		o := observe(append(facts, lastJudged(marks.Healthy), deadController)...)
		d := worded(o)
		m := d.Marks
		if m.Health != string(marks.Failed) || m.Attention != marks.NeedsNewDisk || !strings.Contains(m.Status, o.Volume.Failure) {
			t.Errorf("%s: it is %s, needs %q, and says %q", name, m.Health, m.Attention, m.Status)
		}
		if tainted := m.Taints.Shown() == marks.DiskFailed; d.Action != Keep || tainted != (name == "offered") {
			t.Errorf("%s: the row is %q, and the taints are %v", name, d.Row, m.Taints)
		}
	}
}

func TestLosingSightOfAVolumeNeverImprovesItsHealth(t *testing.T) {
	rising := []marks.Health{marks.Healthy, marks.Unknown, marks.Degraded, marks.Failed, marks.Missing}
	presences := []discovery.Presence{discovery.Undecidable, discovery.Present, discovery.Reshaped, discovery.Doubtful, discovery.Absent}
	for name, binding := range bindings {
		for rank, last := range rising[:4] {
			for _, sight := range []PathState{NotYetSeen, Other, Nothing} {
				for _, presence := range presences {
					o := observe(binding, lastJudged(last), seeing(sight, presence, 0))
					if now := marks.Health(Decide(o).Marks.Health); slices.Index(rising, now) < rank {
						t.Errorf("%s and %s, then with sight %d and %s: %s", name, last, sight, presence, now)
					}
				}
			}
		}
	}
}

func TestLostLinkAsksForAReplacementOnlyIfTheDiskHadFailed(t *testing.T) {
	for last, want := range map[marks.Health]marks.Attention{
		marks.Healthy: marks.NeedsPath, marks.Degraded: marks.NeedsPath, marks.Missing: marks.NeedsPath, marks.Failed: marks.NeedsNewDisk,
	} {
		for name, binding := range bindings {
			if got := worded(observe(binding, lastJudged(last), unlinked)).Marks.Attention; got != want {
				t.Errorf("%s and %s: it needs %q, want %q", name, last, got, want)
			}
		}
	}
}
