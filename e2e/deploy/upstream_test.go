package deploy_test

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// LAB_UPSTREAM names the binary of sig-storage-local-static-provisioner, and
// LAB_UPSTREAM_CHART its chart. Without the second, ours stands in for it.
func TestUpgradeFromUpstreamAndBack(t *testing.T) {
	if os.Getenv(lab.UpstreamVariable) == "" {
		t.Skip(lab.UpstreamVariable + " is not set") // Under CI too: it is not ours to fetch.
	}
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)))
	r := &release{n, t, n.Name + "-local-static-provisioner"}
	ownArgs := n.Args
	startUpstream := func() {
		r.adoptConfig()
		n.UseUpstream("-discovery-period=500ms")
		n.Start()
	}
	upgrade := func(class string) {
		n.Kill()
		r.helm(chart(t), class)
		r.adoptConfig()
		r.awaitPolicies()
		n.Binary, n.Args = "", ownArgs
		n.Start()
	}

	const class = `blockCleanerCommand: [sh, -c, 'blkdiscard --force --zeroout "$LOCAL_PV_BLKDEVICE"']`
	if upstreamChart := os.Getenv("LAB_UPSTREAM_CHART"); upstreamChart != "" {
		r.helm(upstreamChart, class)
	} else {
		r.helm(chart(t), class, "{nameOverride: local-static-provisioner, admissionPolicies: {enabled: false}, rbac: {extraRules: "+
			"[{apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}]}}")
	}
	original := r.daemonSet()
	disks, pvs := map[string]*disk.Disk{}, map[string]*lab.PV{}
	entries := []string{"kept", "recycled", "retired", "later"}
	for _, entry := range entries {
		disks[entry] = n.Disk(entry)
	}
	startUpstream()
	for _, entry := range entries {
		pvs[entry] = n.WaitOffered(entry)
	}
	kept, recycled, later := pvs["kept"].Bind(), pvs["recycled"].Bind(), pvs["later"].Bind()
	for _, entry := range []string{"kept", "recycled", "later"} {
		disks[entry].Fill()
	}
	recycle := func(entry string, claim *lab.Claim) {
		t.Helper()
		claim.Release()
		next := pvs[entry].WaitRecycled()
		want(t, "the name of "+entry, next.Name, pvs[entry].Name)
		want(t, "bytes left on "+entry, disks[entry].Canaries(), 0)
		pvs[entry] = next
	}

	upgrade(class)
	want(t, "the DaemonSet's UID", r.daemonSet().UID, original.UID)
	for _, pv := range pvs {
		pv.Wait("is adopted", held)
	}
	recycle("recycled", recycled)
	pvs["retired"].Approve(lab.Retire)
	waitRetired(t, n)
	dirty := disk.New(t)
	dirty.Fill()
	n.Link("dirty", dirty)
	n.WaitTainted("dirty", "HoldsData")

	n.Stop()
	t.Log(r.uninstall())
	n.Cluster.Helm(t, "rollback", n.Name, "1", "--namespace", n.Name)
	want(t, "the image after the rollback", r.daemonSet().Spec.Template.Spec.Containers[0].Image, original.Spec.Template.Spec.Containers[0].Image)
	startUpstream()
	recycle("later", later)
	claim := pvs["recycled"].Bind()
	disks["recycled"].Fill()
	recycle("recycled", claim)
	n.Holds(lab.Settle, "upstream offers no retired or dirty disk", func() bool { return strings.Join(n.Offered(), " ") == "later recycled" })

	upgrade(class)
	pvs["later"].Wait("is adopted, though made during the rollback", held)
	n.WaitTainted("retired", "Retired").Wait("is ours again", held)
	want(t, "the phase of the claim that stayed", kept.Get().Status.Phase, corev1.ClaimBound)
	want(t, "its PV", kept.WaitBound().UID, pvs["kept"].UID)
	want(t, "its bytes", disks["kept"].Canaries(), disk.DefaultSize)
	want(t, "the bytes of the held disk", dirty.Canaries(), disk.DefaultSize)
}

func TestUpgradeFromUpstreamAndBackWithDoors(t *testing.T) {
	if os.Getenv(lab.UpstreamVariable) == "" {
		t.Skip(lab.UpstreamVariable + " is not set")
	}
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)), lab.Filesystem)
	n.MountedDisk("a")
	n.MountedDisk("spare")
	n.Start()
	pv, spare := n.WaitOffered("a"), n.WaitOffered("spare")
	claim := pv.Bind()
	n.WriteSecret("a")
	pv.WaitStatus("Bound")
	n.Stop()
	(&release{n, t, ""}).uninstall()
	ownArgs := n.Args
	n.UseUpstream("-discovery-period=500ms")
	n.Start()
	n.Holds(lab.Settle, "upstream makes no second PV", func() bool { return len(n.PVs()) == 2 && spare.Offered() && n.HasSecret("a") })
	claim.Release()
	next := pv.WaitRecycled()
	want(t, "the path of upstream's PV", next.Path, n.Path("a"))
	want(t, "the tenant's file is left", n.HasSecret("a"), false)

	n.Kill()
	n.Binary, n.Args = "", ownArgs
	n.Start()
	spare.WaitStatus("Proven clean and offered")
	n.WaitTainted("a", "HoldsData").Approve(lab.Wipe)
	want(t, "the last path is used again", next.WaitRecycled().Path == pv.Path, false)
}
