package operator

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const fleetNodes, disksPerNode = 1000, 10

// summaryLines is what summary prints beside its row for each node.
const summaryLines = 14

// fillFleet copies a PV of the real agent's, so that each has its full weight.
func fillFleet(b *testing.B, c *cluster.Cluster) {
	n := lab.NewNode(b, lab.On(c))
	n.Disk("a")
	n.Start()
	first := settled(n.WaitOffered("a"))
	model := first.Get()
	n.Stop()
	first.ForceDelete()

	core := c.Client.CoreV1()
	var writers errgroup.Group
	writers.SetLimit(16)
	for i := range fleetNodes {
		node := fmt.Sprintf("fleet-%04d", i)
		writers.Go(func() error {
			_, err := core.Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{})
			for d := 0; d < disksPerNode && err == nil; d++ {
				pv := model.DeepCopy()
				pv.Name, pv.UID, pv.ResourceVersion, pv.ManagedFields = fmt.Sprintf("local-pv-%04d%04d", i, d), "", "", nil
				pv.Spec.Local.Path = fmt.Sprintf("/mnt/disks/nvme-%d", d)
				pv.Labels["diskwarden.io/node"], pv.Annotations["diskwarden.io/node-name"] = node, node
				pv.Annotations["diskwarden.io/disks"] = fmt.Sprintf(
					`[{"id":"eui:%016x","model":"EXAMPLE NVME 3840GB","serial":"S%012[1]d","size":3840755982336,"transport":"nvme","slot":"PCI slot %d (0000:5e:00.0)",`+
						`"firmware":"1.2.3","vitals":{"readAt":"2030-01-01T00:00:00Z","wearsOut":"2090-01-01T00:00:00Z",`+
						`"drives":[{"powerOnHours":12345,"wearPercent":7,"sparePercent":100,"bytesWritten":123456789012345,"counters":{"uncorrectable":0}}]}}]`, i*disksPerNode+d, d)
				_, err = core.PersistentVolumes().Create(b.Context(), pv, metav1.CreateOptions{})
			}
			return err
		})
	}
	scope.Must(b, writers.Wait())
	scope.Within(b, 10*time.Minute, "the binder has seen every PV", func() bool {
		time.Sleep(2 * time.Second) // each look is itself a list of them all
		all, err := core.PersistentVolumes().List(b.Context(), metav1.ListOptions{})
		scope.Must(b, err)
		return !slices.ContainsFunc(all.Items, func(pv corev1.PersistentVolume) bool { return pv.Status.Phase != corev1.VolumeAvailable })
	})
}

// BenchmarkList times the whole process, from its start to the last row.
func BenchmarkList(b *testing.B) {
	c := cluster.Start(b)
	fillFleet(b, c)
	program := filepath.Join(programs(b), "kubectl-diskwarden")
	for _, run := range []struct {
		name string
		rows int
		args []string
	}{
		{"all", fleetNodes * disksPerNode, []string{"list", "--no-headers"}},
		{"all-uncompressed", fleetNodes * disksPerNode, []string{"list", "--no-headers", "--disable-compression"}},
		{"one-node", disksPerNode, []string{"list", "--no-headers", "--node=fleet-0500"}},
		{"summary", fleetNodes + summaryLines, []string{"summary"}},
	} {
		b.Run(run.name, func(b *testing.B) {
			var cpu time.Duration
			for b.Loop() {
				cmd := exec.Command(program, append(run.args, "--kubeconfig="+c.Kubeconfig)...)
				table, err := cmd.Output()
				scope.Must(b, err)
				if rows := bytes.Count(table, []byte("\n")); rows != run.rows {
					b.Fatalf("%d rows, want %d", rows, run.rows)
				}
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "plugin-cpu-s/op")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "wall-s/op")
		})
	}
}
