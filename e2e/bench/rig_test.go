// Package bench_test measures the whole agent under its default settings, beside
// upstream's binary if LAB_UPSTREAM names one. docs/performance.md has the results.
package bench_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

func TestMain(m *testing.M) { lab.Main(m) }

// rig is a node with the agent or with upstream.
type rig struct {
	*lab.Node
	t scope.T
}

// newRig keeps the ledger on a real disk, since its syncs are part of the cost.
func newRig(t scope.T, upstream bool, options ...lab.Option) rig {
	state, err := os.MkdirTemp(tools.Dir(t), "bench-state-")
	scope.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(state) })
	r := rig{lab.NewNode(t, options...), t}
	r.Configure("health", "")
	r.Args = append(r.Args, "--discovery-period=10s", "--state-dir="+state)
	if r.Binary = lab.AgentBinary(t); upstream {
		r.UseUpstream()
	}
	return r
}

// each runs a benchmark for the agent, and then for upstream if there is one.
func each(b *testing.B, run func(b *testing.B, upstream bool)) {
	b.Run("diskwarden", func(b *testing.B) { run(b, false) })
	if os.Getenv(lab.UpstreamVariable) != "" {
		b.Run("upstream", func(b *testing.B) { run(b, true) })
	}
}

// timeToOffer runs action, and watches until count new PVs can be bound.
func (r rig) timeToOffer(count int, action func()) time.Duration {
	old := map[types.UID]bool{}
	for _, pv := range r.PVs() {
		old[pv.UID] = true
	}
	return r.timeUntil(count, action, func(change watch.EventType, pv *corev1.PersistentVolume) bool {
		bindable := pv.Spec.ClaimRef == nil && pv.Status.Phase == corev1.VolumeAvailable
		return change != watch.Deleted && bindable && !old[pv.UID]
	})
}

// timeUntil runs action, and watches until count of the class's PVs have had a change that counts.
func (r rig) timeUntil(count int, action func(), counts func(watch.EventType, *corev1.PersistentVolume) bool) time.Duration {
	pvs := r.Cluster.Client.CoreV1().PersistentVolumes()
	now, err := pvs.List(r.t.Context(), metav1.ListOptions{Limit: 1})
	scope.Must(r.t, err)
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Minute)
	defer cancel()
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pvs.Watch})
	scope.Must(r.t, err)
	defer changes.Stop()
	start := time.Now()
	// It reads during the action, since the API server drops a watch that falls behind.
	seen := make(chan int, 1)
	go func() {
		names := map[string]bool{}
		for change := range changes.ResultChan() {
			pv, ok := change.Object.(*corev1.PersistentVolume)
			if ok && pv.Spec.StorageClassName == r.Name && counts(change.Type, pv) {
				names[pv.Name] = true
			}
			if len(names) == count {
				break
			}
		}
		seen <- len(names)
	}()
	action()
	if arrived := <-seen; arrived < count {
		r.t.Fatalf("%d of %d PVs got there", arrived, count)
	}
	return time.Since(start)
}

// timeToRecycle deletes the claim, and waits for the next offer.
func (r rig) timeToRecycle(claim *lab.Claim) time.Duration {
	return r.timeToOffer(1, func() {
		scope.Must(r.t, r.Cluster.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(r.t.Context(), claim.Name, metav1.DeleteOptions{}))
	})
}

// bindMounts makes entries that share one filesystem.
func (r rig) bindMounts(count int) {
	base := disk.New(r.t, disk.Size(4*disk.GiB)).Mount(filepath.Join(r.Scratch, "base"))
	for i := range count {
		sandbox.Bind(r.t, filepath.Join(base, fmt.Sprint(i)), r.Path(fmt.Sprint(i)))
	}
}

// usage is the process's peak resident memory and its processor time so far.
func (r rig) usage() (peakMiB float64, cpu time.Duration) {
	process, err := procfs.NewProc(r.PID())
	scope.Must(r.t, err)
	status, err := process.NewStatus()
	scope.Must(r.t, err)
	stat, err := process.Stat()
	scope.Must(r.t, err)
	return float64(status.VmHWM) / float64(disk.MiB), time.Duration(stat.CPUTime() * float64(time.Second))
}

// samples holds one figure of each round.
type samples map[string][]float64

func (s samples) add(unit string, value float64) { s[unit] = append(s[unit], value) }

// report gives the medians, in place of the time of a whole round.
func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range s {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
