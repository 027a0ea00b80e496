package health

import (
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

func TestMediaCountsAreAskedForAfresh(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.reports("sda", hardDisk(map[fact.Counter]int64{fact.Reallocated: 2, fact.LinkErrors: 1}))
		n.start(Wiping, "sda")
		n.pass(time.Second)
		before := n.MediaCounts(t.Context(), "sda")
		n.reports("sda", hardDisk(map[fact.Counter]int64{fact.Reallocated: 2, fact.LinkErrors: 9}))
		n.pass(time.Second)
		if grown := n.MediaCounts(t.Context(), "sda").GrownSince(before); grown != "" || len(before) != 1 {
			t.Errorf("a bad cable gives %q, after %v", grown, before)
		}
		n.reports("sda", hardDisk(map[fact.Counter]int64{fact.Reallocated: 3}))
		n.pass(time.Second)
		if grown := n.MediaCounts(t.Context(), "sda").GrownSince(before); !strings.Contains(grown, "from 2 to 3") {
			t.Errorf("a new bad sector gives %q", grown)
		}
	})
}

func TestFailedBurnInStandsUntilItIsAccepted(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.start(Idle, "sda")
		must(t, n.FailBurnIn("sda", "it lost a write"))
		n.start(Idle, "sda")
		n.pass(48 * time.Hour)
		if !n.want("sda", Failed, ReasonBurnIn).Condemned {
			t.Error("it is not condemned")
		}
		must(t, n.Accept("sda"))
		n.want("sda", Healthy)
	})
}
