package operator

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func TestPauseReturnsOnceWipesStandStillAndResumeShowsWhatWaits(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Configure("wiping", "bandwidth: 2Mi\n")
	monitor, d := scrape(t, n), n.FaultyDisk("a", disk.Size(256*disk.MiB))
	pv, claim := occupied(n, d.Disk)
	sh := shellFor(t, n, pv)
	sh.refused("pause", "say where")
	sh.refused("pause --node nonesuch", "is NOT paused")
	sh.refused("resume --class nonesuch", "cannot read the StorageClass nonesuch")
	// The cluster is shared, so other tests' classes may come and go.
	sh.start("kubectl diskwarden pause --all --dry-run || true").succeeds("StorageClass " + n.Name + " paused (dry run")
	claim.Release()
	n.Until("the wipe has begun", func() bool { return d.Canaries() < d.Size() })

	sh.ok("pause --node $NODE --class $NODE --reason 'incident 7'", "No wipe is running")
	left := d.Canaries()
	sh.ok("pause --node $NODE", "paused")
	sh.ok("describe $PV", "Wiping(Paused)", "incident 7", "resume --all --dry-run")
	sh.follow("DiskwardenPauseForgotten").succeeds(pv.Name, "dry run")
	n.Until("the alert is pending", func() bool {
		return len(monitor.query(`ALERTS{alertname="DiskwardenPauseForgotten", name="`+n.Name+`"}`)) == 2
	})
	sh.ok("resume --node $NODE", "Node "+n.Name+" resumed", "StorageClass "+n.Name+" is still paused")
	pv.WaitStatus("the StorageClass")
	sh.atTerminal("kubectl diskwarden resume --class $NODE").answer("no").fails(pv.Name, "nothing was changed")
	expectCanaries(t, d.Disk, left)

	n.Configure("wiping", "bandwidth: 0\n")
	sh.ok("resume --class $NODE", pv.Name, "resumed")
	pv.WaitRecycled()
	sh.ok("resume --class $NODE", "is not paused")
}

const upstreamsPV = `{"apiVersion": "v1", "kind": "PersistentVolume",
	"metadata": {"name": "local-pv-%[1]x", "annotations": {"pv.kubernetes.io/provisioned-by": "local-volume-provisioner-%[2]s"}},
	"spec": {"storageClassName": %[2]q, "local": {"path": %[3]q}, "volumeMode": "Block", "capacity": {"storage": "32Mi"}, "accessModes": ["ReadWriteOnce"],
		"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [%[2]q]}]}]}}}}`

func TestAnObserverFeedsTheAlertsAndTheDashboard(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Configure("observeOnly", "true")
	monitor, d := scrape(t, n), n.FaultyDisk("a")
	smart := withSmartctl(t, n, "")
	smart.report(n.Disk("unpublished"), wornReport)
	n.Start()
	// The other provisioner makes its PV only after the observer has started.
	monitor.waitScraped(n, `state="Observed", health="Healthy"`)
	name := fnv.New32a()
	_, _ = name.Write([]byte("a" + n.Name + n.Name))
	n.Cluster.Apply(t, fmt.Sprintf(upstreamsPV, name.Sum32(), n.Name, n.Path("a")))
	pv := n.WaitPV("a")
	pv.Bind()
	smart.report(d.Disk, failingReport)
	monitor.waitFiring(n, "DiskwardenFailurePredicted")
	d.Fail()
	if page := monitor.waitFiring(n, "DiskwardenBoundDiskFailed"); page.Labels["pv"] != pv.Name {
		t.Errorf("the alert names the PV %q, want %s", page.Labels["pv"], pv.Name)
	}

	var board dashboard
	scope.Must(t, json.Unmarshal([]byte(checkoutFile(t, dashboardFile)), &board))
	fill := strings.NewReplacer("$node", n.Name, "$class", ".*", `="$disk"`, `=~".*"`).Replace
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			aboutVolumes := strings.Contains(target.Expr, "diskwarden_volume_") && !strings.Contains(target.Expr, "attention!=")
			if aboutVolumes || strings.Contains(target.Expr, "diskwarden_disk_health{") {
				n.Until("there is data for "+panel.Title, func() bool { return len(monitor.query(fill(target.Expr))) > 0 })
			}
		}
	}
	if writes := n.Proxy.Writes(); writes > 0 {
		t.Errorf("the observer sent %d writes", writes)
	}
}
