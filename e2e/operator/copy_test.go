package operator

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const copySize = 8 * disk.MiB

// loner is a StatefulSet of one replica, whose disk is full of its data.
type loner struct {
	*lab.Node
	t      *testing.T
	db     *lab.Database
	source *lab.PV
	data   *disk.Faulty
	sh     *shell
}

// alone makes a lab.Database one replica, which can use a volume of either mode.
func alone(set *appsv1.StatefulSet) {
	set.Spec.Replicas, set.Spec.Template.Spec.Containers[0].VolumeDevices = new(int32(1)), nil
}

func newLoner(t *testing.T, n *lab.Node) *loner {
	l := &loner{Node: n, t: t, data: n.FaultyDisk("source", disk.Size(copySize))}
	n.Start()
	n.RunPods()
	l.db = n.Database(alone)
	l.source = l.db.WaitSettled()[0]
	l.data.Fill()
	l.sh = shellFor(t, n, l.source)
	return l
}

func offeredSpare(n *lab.Node, entry string) *lab.PV {
	pv := settled(n.WaitOffered(entry))
	pv.WaitHealth("Healthy")
	return pv
}

func addSpare(n *lab.Node, entry string, size int64) (*lab.PV, *disk.Disk) {
	d := n.Disk(entry, disk.Size(size))
	return offeredSpare(n, entry), d
}

// neighbour is another node with the class of n, whose agent runs.
func neighbour(t *testing.T, n *lab.Node) *lab.Node {
	other := lab.NewNode(t, lab.On(n.Cluster))
	other.Configure("storageClassMap", strings.Replace(other.ConfigEntry(), other.Name+":", n.Name+":", 1))
	other.Start()
	return other
}

func claimNamed(t *testing.T, n *lab.Node, name string) *corev1.PersistentVolumeClaim {
	claim, err := n.Cluster.Client.CoreV1().PersistentVolumeClaims(n.Name).Get(t.Context(), name, metav1.GetOptions{})
	scope.Must(t, err)
	return claim
}

// expectOn checks that a claim is Bound to pv, and that nothing of the copy is left on either.
func expectOn(t *testing.T, n *lab.Node, name string, pv *lab.PV) {
	t.Helper()
	claim := claimNamed(t, n, name)
	if claim.Spec.VolumeName != pv.Name || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil || slices.Contains(claim.Finalizers, "diskwarden.io/copy") {
		t.Fatalf("the claim is not simply Bound to %s: %v", pv.Name, claim)
	}
	for _, seen := range append(n.PVs(), *pv.Get()) {
		if left := seen.Annotations["diskwarden.io/copy"] + seen.Annotations["diskwarden.io/moving"]; left != "" {
			t.Errorf("%s still has %s", seen.Name, left)
		}
	}
}

func expectSameBytes(t *testing.T, source, spare *disk.Disk) {
	t.Helper()
	want, err := os.ReadFile(source.Path())
	scope.Must(t, err)
	got, err := os.ReadFile(spare.Path())
	scope.Must(t, err)
	if !bytes.HasPrefix(got, want) {
		t.Error("the copy differs from its source")
	}
}

func (l *loner) expectCopied(spare *lab.PV, onto *disk.Disk) {
	l.t.Helper()
	expectOn(l.t, l.Node, "data-db-0", spare)
	expectCanaries(l.t, l.data.Disk, copySize)
	expectSameBytes(l.t, l.data.Disk, onto)
	waitState(l.source, "Retained")
}

func (l *loner) expectBack() {
	l.t.Helper()
	expectOn(l.t, l.Node, "data-db-0", l.source)
	l.db.WaitSettled()
	expectCanaries(l.t, l.data.Disk, copySize)
}

func TestALoneReplicaIsCopiedToASpareThatCanTakeIt(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	l.sh.refused("replace $PV --yes", "only replica", "--copy")
	l.sh.refused("replace $PV --yes --allow=unreadable", "add --copy")
	small, _ := addSpare(l.Node, "small", copySize/2)
	l.sh.refused("replace $PV --yes --copy --force", "nothing was changed", "no spare to copy", small.Name+" has 4194304 bytes")

	spare, onto := addSpare(l.Node, "spare", 2*copySize)
	l.Cluster.Kubectl(t, "label", "pvc/data-db-0", "-n", l.Name, "team=blue")
	l.sh.ok("replace $PV --copy --dry-run", spare.Name, "8MiB, in about", "Pod down", "dry run")
	said := l.sh.ok("replace $PV --copy --yes", "with its data", "db-0 is Ready", "Do not pull", "retire")
	l.expectCopied(spare, onto)
	if claim := claimNamed(t, l.Node, "data-db-0"); claim.Labels["team"] != "blue" || spare.Get().Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Errorf("the claim has the labels %v, and its volume is %v", claim.Labels, spare.Get().Spec)
	}
	l.sh.start(lastCommand(said) + " --yes").succeeds("safe to pull")
	expectCanaries(t, onto, copySize)
}

func TestADeviceThatKubeletFormatsIsCopiedAndThenErased(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer, lab.Filesystem, lab.Retain))
	spare, onto := addSpare(l.Node, "spare", copySize)
	l.sh.ok("replace $PV --copy --yes --keep-data=false", "db-0 is Ready", "safe to pull")
	expectOn(t, l.Node, "data-db-0", spare)
	expectCanaries(t, onto, copySize)
	expectCanaries(t, l.data.Disk, 0)
}

func TestANodeIsEmptiedOfEveryKindOfWorkloadWithItsData(t *testing.T) {
	t.Parallel()
	n, disks := withDisks(t, 5)
	n.Database(alone, lab.WithLog).WaitSettled()
	n.Claim(lab.Named("idle")).WaitBound()
	n.Claim(lab.Named("web")).WaitBound()
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": %q}, "spec": {
		"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "localhost/none"}],
		"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "web"}}]}}}}`, n.Name))
	n.Cluster.Kubectl(t, "rollout", "status", "deployment/web", "-n", n.Name, "--timeout="+scope.Patience.String())
	owner := customOwner(t, n, "copies.example.com", "Shard", "{}")
	addInstance(t, n, owner, "shard")

	other, onto, from := neighbour(t, n), map[string]*disk.Disk{}, map[string]*disk.Disk{}
	for entry := range disks {
		onto[entry] = other.Disk(entry, disk.Size(copySize))
	}
	for i, pv := range n.PVs() {
		offeredSpare(other, n.EntryOf(&pv))
		from[pv.Spec.ClaimRef.Name] = disks[n.EntryOf(&pv)]
		from[pv.Spec.ClaimRef.Name].Plant(int64(i)*disk.MiB, disk.MiB)
	}
	replace := newShell(t, n.Cluster.Config).start("kubectl diskwarden replace --copy --yes --node " + n.Name).await("the Shard db to make a pod")
	pod := podOn(&lab.Claim{Name: "shard"}, "shard")
	pod.OwnerReferences, pod.Spec.Containers = []metav1.OwnerReference{owner}, []corev1.Container{{Name: "main", Image: "localhost/none"}}
	_, err := n.Cluster.Client.CoreV1().Pods(n.Name).Create(t.Context(), pod, metav1.CreateOptions{})
	scope.Must(t, err)
	replace.succeeds("shard is Ready on "+other.Name, "No replica is left on "+n.Name)
	for _, pv := range other.PVs() {
		name, entry := pv.Spec.ClaimRef.Name, other.EntryOf(&pv)
		expectOn(t, n, name, other.Find(entry))
		expectSameBytes(t, from[name], onto[entry])
		expectCanaries(t, onto[entry], disk.MiB)
	}
}

func TestAMountedVolumeIsCopiedOnlyToAMountedOneWithRoom(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WaitForFirstConsumer, lab.Filesystem)
	n.MountedDisk("source", disk.Size(32*disk.MiB))
	n.Start()
	n.RunPods()
	db := n.Database(alone)
	source := db.WaitSettled()[0]
	n.WriteSecret("source")
	scope.Must(t, os.WriteFile(filepath.Join(n.DataDir("source"), "table"), bytes.Repeat([]byte("row "), int(3*disk.MiB)), 0o600))
	sh := shellFor(t, n, source)
	device, _ := addSpare(n, "device", 32*disk.MiB)
	sh.refused("replace $PV --copy --yes", "nothing was changed", device.Name+" is a device, and "+source.Name+" is a mounted volume")

	n.MountedDisk("small", disk.Size(8*disk.MiB))
	offeredSpare(n, "small")
	was := claimNamed(t, n, "data-db-0").UID
	sh.refused("replace $PV --copy --yes", "at most", "has gone back", "space")
	if expectOn(t, n, "data-db-0", source); claimNamed(t, n, "data-db-0").UID != was {
		t.Error("a spare that is full cost the replica its claim")
	}

	n.MountedDisk("large", disk.Size(32*disk.MiB))
	large := offeredSpare(n, "large")
	sh.ok("cordon " + n.Find("small").Name)
	sh.ok("replace $PV --copy --yes", "db-0 is Ready")
	if expectOn(t, n, "data-db-0", large); !n.HasSecret("large") || !n.HasSecret("source") {
		t.Error("the copy or its source lacks the tenant's file")
	}
}
