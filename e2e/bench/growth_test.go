package bench_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// BenchmarkGrowth gives the agent's processor time for each of its paths, on a node with the
// usual number of volumes and with ten times that. They are directories of one filesystem.
func BenchmarkGrowth(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			s := samples{}
			for b.Loop() {
				scope.Must(b, scope.Run(b.Context(), func(t scope.T) {
					growth{newRig(t, false, lab.Filesystem, lab.With("capacity: Whole")), s, count}.run()
				}))
			}
			s.report(b)
		})
	}
}

type growth struct {
	rig
	samples samples
	count   int
}

const (
	// bystander is the entry of a disk that has no part in the work.
	bystander = "bystander"
	// settling covers the write that follows an offer, and the events.
	settling = 3 * time.Second
)

func (g growth) run() {
	g.bindMounts(g.count)
	g.timeToOffer(g.count, g.Start)
	g.sinceStart("publish")
	g.Restart()
	g.WaitReady()
	g.sinceStart("restart")
	g.atRest("")

	g.measure("bind", func() { g.awaitAll(inState("Bound"), g.claimAll) })
	g.release()
	g.measure("retire", func() { g.awaitAll(isDeleted, g.retireAll) })
	g.atRest("retired-")
	peak, _ := g.usage()
	g.add("peak-MiB", peak)
}

func (g growth) add(unit string, value float64) {
	g.t.Logf("%d volumes: %.3f %s", g.count, value, unit)
	g.samples.add(unit, value)
}

func (g growth) sinceStart(name string) {
	time.Sleep(settling)
	_, cpu := g.usage()
	g.add(name+"-s", cpu.Seconds())
}

func (g growth) cost(action func()) float64 {
	_, before := g.usage()
	action()
	_, after := g.usage()
	return (after - before).Seconds()
}

func (g growth) measure(name string, action func()) {
	readsPV := proxy.Match(func(r proxy.Request) bool { return !r.IsWrite() && strings.Contains(r.Path, "/persistentvolumes/") })
	reads := g.Proxy.Count(readsPV)
	g.add(name+"-s", g.cost(func() { action(); time.Sleep(settling) }))
	g.add(name+"-reads-each", float64(g.Proxy.Count(readsPV)-reads)/float64(g.count))
}

func (g growth) atRest(prefix string) {
	const times = 10
	g.add(prefix+"idle-minute-s", g.cost(func() { time.Sleep(time.Minute) }))
	g.add(prefix+"scan-s", g.cost(func() {
		// Each rename starts one scan.
		scope.Must(g.t, os.WriteFile(g.Scratch+"/stray", nil, 0o600))
		for range times {
			scope.Must(g.t, os.Rename(g.Scratch+"/stray", g.Path("stray")))
			time.Sleep(time.Second)
			scope.Must(g.t, os.Rename(g.Path("stray"), g.Scratch+"/stray"))
			time.Sleep(time.Second)
		}
	})/(2*times))
	g.add(prefix+"scrape-s", g.cost(func() {
		for range times {
			if status, body := g.Get("/metrics"); status != http.StatusOK {
				g.t.Fatalf("a scrape gives %d: %s", status, body)
			}
		}
	})/times)
}

// release also times, on the wall clock, the slowest taint of a disk that loses its link meanwhile.
func (g growth) release() {
	other := g.Disk(bystander)
	pv := g.WaitOffered(bystander)
	var slowest time.Duration
	taint := func() {
		began := time.Now()
		g.Unlink(bystander)
		scope.Within(g.t, 5*time.Minute, "the other disk is tainted", func() bool { return pv.Taint() == "Unreachable" })
		slowest = max(slowest, time.Since(began))
		g.Link(bystander, other)
		scope.Within(g.t, 5*time.Minute, "the other disk is offered", pv.Offered)
	}
	g.measure("release", func() {
		g.awaitAll(inState("Offered"), func() {
			claims := g.Cluster.Client.CoreV1().PersistentVolumeClaims(g.Name)
			scope.Must(g.t, claims.DeleteCollection(g.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			for range 5 {
				taint()
				time.Sleep(time.Duration(g.count) * 3 * time.Millisecond)
			}
		})
	})
	g.add("taint-wall-s", slowest.Seconds())
}

func inState(state string) func(watch.EventType, *corev1.PersistentVolume) bool {
	return func(_ watch.EventType, pv *corev1.PersistentVolume) bool {
		return pv.Labels["diskwarden.io/state"] == state
	}
}

func isDeleted(change watch.EventType, _ *corev1.PersistentVolume) bool {
	return change == watch.Deleted
}

// awaitAll runs action, and watches until the PV of every directory has had such a change.
func (g growth) awaitAll(arrived func(watch.EventType, *corev1.PersistentVolume) bool, action func()) {
	g.timeUntil(g.count, action, func(change watch.EventType, pv *corev1.PersistentVolume) bool {
		return g.EntryOf(pv) != bystander && arrived(change, pv)
	})
}

func (g growth) claimAll() {
	for _, pv := range g.PVs() {
		g.Claim(func(claim *corev1.PersistentVolumeClaim) { claim.Spec.VolumeName = pv.Name })
	}
}

func (g growth) retireAll() {
	for _, pv := range g.PVs() {
		if g.EntryOf(&pv) != bystander {
			approval := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, lab.Retire, pv.UID)
			_, err := g.Cluster.Client.CoreV1().PersistentVolumes().Patch(g.t.Context(), pv.Name, types.MergePatchType, approval, metav1.PatchOptions{})
			scope.Must(g.t, err)
		}
	}
}
