package deploy_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func (r *release) uninstallCommand(flags ...string) *exec.Cmd {
	return exec.Command(lab.AgentBinary(r.t), append([]string{"uninstall", "--kubeconfig=" + r.Cluster.Kubeconfig}, flags...)...)
}

func (r *release) uninstall(flags ...string) string {
	r.t.Helper()
	out, err := proc.Output(r.t.Context(), r.uninstallCommand(flags...))
	scope.Must(r.t, err)
	return out
}

func (r *release) versions() string {
	return r.Cluster.Kubectl(r.t, "get", "pv", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
}

func inState(state string) func(*corev1.PersistentVolume) bool {
	return func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == state }
}

// It has a cluster of its own, since it works on a whole one.
func TestUninstallStrandsNothingAndHandsOverNoBadDisk(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)))
	r := install(t, n, "fsType: xfs", "nodeSelector: {lab: null}", "labelsForPV: {tier: fast}")
	small := disk.Size(4 * disk.MiB)
	pvs, claims := map[string]*lab.PV{}, map[string]*lab.Claim{}
	for _, entry := range []string{"clean", "bound", "cordoned", "retired", "deleted", "deleted-bound", "reopened"} {
		n.Disk(entry, small)
	}
	n.Disk("dirty", small).Fill()
	halfWiped, failing := n.FaultyDisk("half-wiped", small), n.FaultyDisk("failing", small)
	n.Start()
	for _, entry := range []string{"bound", "deleted", "deleted-bound", "reopened", "half-wiped", "failing"} {
		pvs[entry] = n.WaitOffered(entry)
		claims[entry] = pvs[entry].Bind()
		pvs[entry].Wait("is seen Bound", inState("Bound"))
	}
	pvs["clean"], pvs["cordoned"], pvs["dirty"] = n.WaitOffered("clean"), n.WaitOffered("cordoned"), n.WaitTainted("dirty", "HoldsData")
	pvs["cordoned"].Annotate("diskwarden.io/cordon", "true")
	pvs["cordoned"].WaitTaint("Cordoned")
	failing.Fail()
	retired := n.WaitOffered("retired")
	last := retired.Get()
	retired.Approve(lab.Retire)
	retiredID := waitRetired(t, n)
	pvs["failing"].WaitHealth("Failed")
	n.Until("the Node is searched", func() bool { return n.Object().Annotations[searched] != "" })
	halfWiped.Fill()
	halfWiped.Set(disk.Fault{FailWrites: disk.Range{Offset: 3 * disk.MiB, Length: 4096}})
	claims["half-wiped"].Release()
	pvs["half-wiped"].WaitStatus("The wipe failed")
	n.Stop()

	// What happens while no agent runs.
	pvs["deleted"].Delete()
	claims["deleted"].Release()
	claims["reopened"].Release()
	pvs["deleted"].Wait("is held by us alone", func(pv *corev1.PersistentVolume) bool { return len(pv.Finalizers) == 1 })
	pvs["reopened"].WaitPhase(corev1.VolumeReleased)
	// The admission policy refuses this under Delete.
	pvs["reopened"].SetPolicy(corev1.PersistentVolumeReclaimRetain)
	pvs["reopened"].ClearClaimRef()
	pvs["reopened"].SetPolicy(corev1.PersistentVolumeReclaimDelete)
	pvs["reopened"].WaitPhase(corev1.VolumeAvailable)
	pvs["dirty"].Approve(lab.Reuse)
	n.PatchNode(annotation("diskwarden.io/unretire", `"`+retiredID+`"`))

	before := r.versions()
	plan := r.uninstall("--dry-run")
	for _, text := range []string{"daemonset " + n.Name, retired.Name + ": stands for", pvs["half-wiped"].Name + ": released; its policy is now Retain"} {
		want(t, "the dry run says "+text, strings.Contains(plan, text), true)
	}
	r.daemonSet()
	wantRefusal(t, r.uninstallCommand("--lift-taints=Dirty"), "is not a taint")
	// No kubelet ends the DaemonSet's pod.
	wantRefusal(t, r.uninstallCommand("--timeout=1s"), "have not stopped")
	want(t, "versions before the agents have stopped", r.versions(), before)
	n.Cluster.Kubectl(t, "delete", "pods", "--namespace", n.Name, "-l", "diskwarden.io/component=agent", "--force")

	pvs["deleted-bound"].Delete()
	wantRefusal(t, r.uninstallCommand(), "deleted while Bound")
	want(t, "the PV deleted while Bound is held", held(pvs["deleted-bound"].Get()), true)
	claims["deleted-bound"].Release()
	pvs["deleted-bound"].WaitPhase(corev1.VolumeReleased)
	r.uninstall()

	fates := map[string]string{
		"clean": "offered Delete", "bound": "Bound Delete", "failing": "Bound Retain", "half-wiped": "Released Retain",
		"cordoned": "tainted_Cordoned Delete", "dirty": "tainted_HoldsData Delete", "reopened": "tainted_HoldsData Delete",
		"deleted": "tainted_HoldsData Delete", "deleted-bound": "tainted_HoldsData Delete", "retired": "tainted_Retired Delete",
	}
	n.Until("each entry has one PV", func() bool { return len(n.PVs()) == len(fates) })
	for entry, expected := range fates {
		pv := n.Find(entry).Get()
		fate := "offered"
		if ref := pv.Spec.ClaimRef; ref != nil {
			if fate = ref.Name; ref.UID != "" {
				fate = string(pv.Status.Phase)
			}
		}
		want(t, entry, fate+" "+string(pv.Spec.PersistentVolumeReclaimPolicy), expected)
		if held(pv) || pv.DeletionTimestamp != nil || pv.Annotations[wiping]+pv.Annotations[string(lab.Reuse)] != "" {
			t.Errorf("%s is still held, or has an order: %v", entry, pv.ObjectMeta)
		}
	}
	want(t, "the successor's name", n.Find("deleted").Name, pvs["deleted"].Name)
	want(t, "the retired disk's name", n.Find("retired").Name, retired.Name)
	guard := n.Find("retired").Get()
	guard.Spec.ClaimRef = nil
	want(t, "the retired disk's identity", guard.Annotations["diskwarden.io/identity"], last.Annotations["diskwarden.io/identity"])
	want(t, "the retired disk's spec", guard.Spec.String(), last.Spec.String())
	want(t, "the retired disk's label", guard.Labels["tier"], "fast")
	want(t, "what lapses on the Node", n.Object().Annotations[searched]+n.Object().Annotations["diskwarden.io/unretire"], "")

	n.Find("deleted-bound").WaitPhase(corev1.VolumeAvailable)
	want(t, "a second run", r.uninstall(), "Done. Now roll the release back, or remove it.")
	pvs["cordoned"].Unannotate("diskwarden.io/cordon")
	r.uninstall("--lift-taints=Cordoned")
	want(t, "offered", strings.Join(n.Offered(), " "), "clean cordoned")

	// And back again.
	n.Start()
	for entry := range fates {
		n.Find(entry).Wait("is ours again", held)
	}
	pvs["half-wiped"].WaitStatus("stopped part-way")
	n.Find("retired").WaitStatus("Its disk is retired")
	want(t, "offered after the return", strings.Join(n.Offered(), " "), "clean cordoned")
	n.PatchNode(annotation("diskwarden.io/unretire", `"`+retiredID+`"`))
	n.WaitOffered("retired")

	n.Until("uninstall notices an agent that the chart did not start", func() bool {
		out, _ := r.uninstallCommand().CombinedOutput()
		return strings.Contains(string(out), "an agent still runs")
	})
	n.Stop()
	paused := r.agentOn(n.Name).store("paused", ours(n.Name), claimed("diskwarden", "tainted_Cordoned", ""), annotated(wiping, "{}"))
	r.uninstall("--lift-taints=Cordoned")
	want(t, "a half-wiped volume that showed another taint", paused.Taint(), "HoldsData")
	erasing := r.agentOn(n.Name).store("erasing", ours(n.Name), tainted, annotated(wiping, "{}"))
	r.uninstall("--lift-taints=HoldsData", "--dry-run")
	want(t, "the taint after a dry run", erasing.Taint(), "HoldsData")
	r.uninstall("--lift-taints=HoldsData")
	want(t, "a half-wiped volume is offered when that is asked for", erasing.Offered(), true)
}

// A run that stops after a deleted PV has gone leaves only a PV of another name.
func TestUninstallFinishesWhatAnEarlierRunLeft(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)))
	r := &release{Node: n, t: t}
	interrupted := func(entry string) *lab.PV {
		pv := r.releasedPV(entry, ours(n.Name), func(pv *corev1.PersistentVolume) { pv.Finalizers = append(pv.Finalizers, "example.com/backup") })
		pv.Delete()
		wantRefusal(t, r.uninstallCommand(), "kept by the finalizers example.com/backup")
		pv.Patch(`{"metadata":{"finalizers":null}}`)
		pv.WaitGone()
		return pv
	}
	pv := interrupted("a")
	early := n.CreatePV(r.newPV("a"))
	wantRefusal(t, r.uninstallCommand(), "yet the PV "+pv.Name+" offers it")
	early.Delete()
	early.WaitGone()

	r.uninstall()
	n.Until("the volume has one PV", func() bool { return len(n.PVs()) == 1 })
	want(t, "its name and taint", n.Find("a").Name+" "+n.Find("a").Taint(), pv.Name+" HoldsData")

	pv = interrupted("b")
	r.uninstall("--lift-taints=HoldsData")
	n.Until("each volume has one PV", func() bool { return len(n.PVs()) == 2 })
	want(t, "the name of the PV that is offered on request", n.WaitOffered("b").Name, pv.Name)

	// This run stopped once the successor was there.
	interrupted("c")
	successor := r.newPV("c")
	tainted(successor)
	pv = n.CreatePV(successor)
	r.uninstall("--lift-taints=HoldsData")
	n.Until("the spare is gone", func() bool { return len(n.PVs()) == 3 })
	pv.WaitOffered()
}

func TestUninstallLeavesMountPointsWritableAndDoorsOpen(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)), lab.Filesystem)
	r := install(t, n, "", "nodeSelector: {lab: null}")
	n.Configure("storageClassMap", n.ConfigEntry())
	n.Tmpfs("plain")
	n.MountedDisk("a")
	n.Start()
	n.WaitOffered("plain").WaitSettled()
	pv := n.WaitOffered("a")
	pv.Bind()
	n.WriteSecret("a")
	n.Until("the Node is searched", func() bool { return n.Object().Annotations[searched] != "" })
	n.Unmount("plain")
	write := func() error { return os.WriteFile(n.Path("plain/file"), nil, 0o600) }
	want(t, "a write below the mount is refused", errors.Is(write(), os.ErrPermission), true)

	// No kubelet ends the DaemonSet's pod.
	wantRefusal(t, r.uninstallCommand("--timeout=1s"), "have not stopped")
	n.Stop()
	r.uninstall("--force", "--timeout=1s")
	scope.Must(t, write())
	want(t, "the tenant's data at its path", n.DataDir("a") == pv.Path && n.HasSecret("a"), true)
	want(t, "the Node's annotation", n.Object().Annotations["diskwarden.io/uninstalling"], "")
}
