package operator

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

// These tests interrupt a replacement.

// startMove runs a replace up to where it waits for the pod, which is kept from being Ready.
func startMove(t *testing.T, n *lab.Node, kubelet *lab.Kubelet, pod, args string) *job {
	through := proxy.Start(t, n.Cluster.Config)
	deletion := through.Hold(lab.MoveWrites()[2])
	replace := newShell(t, through.Config()).start("exec kubectl-diskwarden replace --yes " + args)
	deletion.Wait()
	kubelet.SetReady(pod, false)
	deletion.Release()
	return replace.await(pod + " to be Ready")
}

// twoTenants is a disk that has both replicas of a database. There are spares for both.
type twoTenants struct {
	*lab.Node
	kubelet     *lab.Kubelet
	first, next *lab.PV
	data        *disk.Extent
}

func newTwoTenants(t *testing.T) twoTenants {
	n := lab.NewNode(t, lab.WaitForFirstConsumer)
	parts := disk.New(t).Partition(4*disk.MiB, 4*disk.MiB)
	n.Link("p0", parts[0])
	n.Link("p1", parts[1])
	n.Start()
	kubelet := n.RunPods()
	pvs := n.Database(func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(2)) }).WaitSettled()
	for i, entry := range []string{"s0", "s1"} {
		parts[i].Fill()
		n.Disk(entry)
		settled(n.WaitOffered(entry)).WaitHealth("Healthy")
	}
	return twoTenants{n, kubelet, pvs[0], pvs[1], map[string]*disk.Extent{"p0": parts[0], "p1": parts[1]}[pvs[1].Entry]}
}

func TestReplaceProtectsAVolumeWhoseTurnHasNotCome(t *testing.T) {
	t.Parallel()
	d := newTwoTenants(t)
	replace := startMove(t, d.Node, d.kubelet, "db-0", d.first.Name)
	d.Cluster.Kubectl(t, "delete", "pvc/data-db-1", "pod/db-1", "-n", d.Name, "--wait=false")
	waitState(d.next, "Retained")
	d.kubelet.SetReady("db-0", true)
	replace.succeeds("Do not pull", "retire ")
	if got := d.data.Canaries(); got != d.data.Size() {
		t.Errorf("%d bytes of the second volume's data are left", got)
	}
}

// next runs the command of one of the steps that describe gives.
func (s *shell) next(pv *lab.PV, why string) *job {
	s.t.Helper()
	steps := s.describe(pv.Name).Next
	for _, step := range steps {
		if strings.Contains(step.Why, why) {
			return s.start(step.Command)
		}
	}
	s.t.Fatalf("describe gives %v, and no step that says %q", steps, why)
	return nil
}

func (s *shell) needs(pv *lab.PV) string {
	for _, v := range s.list("--attention --node $NODE") {
		if v.UID == pv.UID {
			return string(v.Attention)
		}
	}
	return ""
}

func TestAnUnfinishedMoveAsksForAttentionUntilItIsFinished(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	startMove(t, d.Node, d.kubelet, "db-1", "--keep-data=false "+d.pvs[1].Name).process.Kill()
	d.sh.refused("replace $PV --yes --keep-data=false --timeout 3s", "--timeout has passed", "the same command")
	if needs := d.sh.needs(d.pvs[1]); needs != "FinishMove" {
		t.Errorf("it needs %q", needs)
	}
	d.sh.ok("retire $PV --dry-run", "move of its replica is not finished")
	finish := d.sh.next(d.pvs[1], "Finish").await("db-1 to be Ready")
	d.kubelet.SetReady("db-1", true)
	finish.succeeds("db-1 is Ready", "Do not pull")
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
	if needs := d.sh.needs(d.pvs[1]); needs != "ApproveWipe" {
		t.Errorf("afterwards it needs %q", needs)
	}
	d.db.WaitSettled()
	d.spare("another")
	d.sh.ok("replace --dry-run "+d.pvs[0].Name, "db-1, Ready", "may still be empty", "db-2, Ready")
}

func TestGivingUpStopsAReplaceThatWouldErase(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	first := startMove(t, d.Node, d.kubelet, "db-1", "--keep-data=false "+d.pvs[1].Name)
	d.sh.next(d.pvs[1], "give the move up").succeeds("is given up", "rescue "+d.pvs[1].Name)
	first.fails("has been given up")
	waitState(d.pvs[1], "Retained")
	expectNoApproval(t, d.pvs[1])
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
}

func TestNothingIsErasedIfNoNewPodComesOrSomeoneStepsIn(t *testing.T) {
	t.Parallel()
	for says, interfere := range map[string]func(*database){
		"no new pod is Ready": func(d *database) { d.Cluster.Kubectl(d.t, "delete", "sts/db", "-n", d.Name) },
		"is paused (incident)": func(d *database) {
			d.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"incident"}}}`)
			d.kubelet.SetReady("db-1", true)
		},
		"db-0 is on a disk that is Failed": func(d *database) {
			d.disks[0].Fail()
			d.pvs[0].WaitHealth("Failed")
			d.kubelet.SetReady("db-1", true)
		},
		"its claim has changed": func(d *database) {
			d.sh.ok("rescue $PV --yes --claim $NODE/look")
			d.kubelet.SetReady("db-1", true)
		},
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
			d.spare("spare")
			replace := startMove(t, d.Node, d.kubelet, "db-1", "--keep-data=false "+d.pvs[1].Name)
			waitState(d.pvs[1], "Retained")
			interfere(d)
			replace.fails("Do not pull", says)
			expectNoApproval(t, d.pvs[1])
			expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
		})
	}
}
