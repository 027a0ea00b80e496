package operator

import (
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestOneQuestionCoversSeveralVolumesAndEachFailureIsTold(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	disks, pvs := map[string]*disk.Disk{}, map[string]*lab.PV{}
	for _, entry := range []string{"a", "b", "replaced"} {
		disks[entry] = n.Disk(entry)
		disks[entry].Fill()
	}
	tenant := n.Disk("bound")
	n.Start()
	for entry := range disks {
		pvs[entry] = settled(n.WaitTainted(entry, "HoldsData"))
	}
	bound := n.WaitOffered("bound")
	bound.Bind()
	tenant.Fill()
	sh := shellFor(t, n, nil)

	sh.ok("approve wipe --node $NODE --dry-run", "3 of 3 volumes passed the dry run", "match 1 more")
	sh.refused("approve removal --node $NODE --yes", "none of the 4 volumes")
	asking := sh.atTerminal("kubectl diskwarden approve wipe --node $NODE --wait").await(question)
	pvs["replaced"].Delete()
	pvs["replaced"].WaitGone()
	settled(n.WaitTainted("replaced", "HoldsData"))
	said := asking.answer("yes").fails("SERIAL", "will be erased", "2 of 3 volumes wiped, 1 failed", "another PV of the same name")
	if strings.Count(said, question) != 1 {
		t.Error("it asked more than once")
	}
	expectCanaries(t, disks["a"], 0)
	expectCanaries(t, disks["b"], 0)
	expectCanaries(t, disks["replaced"], disks["replaced"].Size())

	names := strings.Join([]string{pvs["a"].Name, "pv/" + pvs["a"].Name, "nonesuch", bound.Name, pvs["b"].Name}, " ")
	sh.refused("retire --yes "+names, "Left as it is", "safe to pull", "safe to pull", "2 of 4 volumes retired, 2 failed", "no volume nonesuch", "is Bound to")
	// A node is not retired while one of its volumes is in use.
	sh.refused("retire --yes --node $NODE", "3 of 4 volumes retired, 1 failed", "is Bound to")
	expectCanaries(t, tenant, tenant.Size())
}

func TestMigrationGuideWipesWhatWasFoundAndNothingThatIsKept(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)), lab.Retain)
	kept, first, second := n.Disk("a"), n.Disk("first"), n.Disk("second")
	first.Fill()
	second.Fill()
	pv, claim := occupied(n, kept)
	claim.Release()
	waitState(pv, "Retained")
	settled(n.WaitTainted("first", "HoldsData"))
	settled(n.WaitTainted("second", "HoldsData"))
	shellFor(t, n, nil).atTerminal(commands(t, "docs/migrating.md", "Upstream's leftovers")[0]).await(question).answer("yes").succeeds()
	n.WaitOffered("first")
	n.WaitOffered("second")
	expectCanaries(t, first, 0)
	expectCanaries(t, second, 0)
	expectCanaries(t, kept, kept.Size())
}
