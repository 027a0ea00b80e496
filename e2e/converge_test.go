package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// A sick API server, and others who write to our PVs.

// After a wipe of signatures alone, no check could give the proof back.
func TestOneFailedRequestCostsNoProof(t *testing.T) {
	lastWrite := func(r proxy.Request) bool {
		return proxy.On(http.MethodPut, pvs)(r) && !strings.Contains(strings.ReplaceAll(string(r.Body), finalizer+"-", ""), finalizer)
	}
	for name, disturb := range map[string]func(*proxy.Proxy) *proxy.Hook{
		"the create fails":            func(p *proxy.Proxy) *proxy.Hook { return p.Fail(proxy.On(http.MethodPost, pvs).Once(), 500) },
		"the create's reply is lost":  func(p *proxy.Proxy) *proxy.Hook { return p.DropReply(proxy.On(http.MethodPost, pvs).Once()) },
		"the delete's reply is lost":  func(p *proxy.Proxy) *proxy.Hook { return p.DropReply(proxy.On(http.MethodDelete, pvs).Once()) },
		"the PV's end is not replied": func(p *proxy.Proxy) *proxy.Hook { return p.DropReply(proxy.Match(lastWrite).Once()) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, lab.With("wipe: {method: Signatures}"))
			pv, claim := tenant(n, n.Disk("a"))
			hook := disturb(n.Proxy)
			claim.Release()
			pv.WaitRecycled().WaitSettled()
			wantEqual(t, "the number of failed requests", hook.Hits(), 1)
		})
	}
}

func TestAgentStartsThoughOneRequestInTenFails(t *testing.T) {
	n := newNode(t)
	n.Disk("a")
	var requests atomic.Int64
	n.Proxy.Fail(func(proxy.Request) bool { return requests.Add(1)%10 == 0 }, http.StatusInternalServerError)
	n.Start()
	n.WaitOffered("a")
}

func TestMarkThatIsAlwaysTakenOffIsNamedAndLeftAlone(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	n.Until("the agent gives way", func() bool {
		pv.Patch(`{"metadata":{"labels":{"diskwarden.io/health":null},"finalizers":["kubernetes.io/pv-protection"]}}`)
		return strings.Contains(pv.Status(), "keeps removing or changing diskwarden.io/health, "+finalizer)
	})
	wantEqual(t, "the call for attention", pv.Get().Labels["diskwarden.io/attention"], "FixConfig")
	pv.Patch(`{"metadata":{"labels":{"diskwarden.io/health":null},"finalizers":["kubernetes.io/pv-protection"]}}`)
	writes := n.Proxy.Count(proxy.WriteTo(pvs))
	n.Holds(lab.Settle, "it backs off", func() bool { return n.Proxy.Count(proxy.WriteTo(pvs)) <= writes+1 })
	claim.Release()
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestPVThatLostItsMarksStillStandsForItsOwnDisk(t *testing.T) {
	n := newNode(t)
	d, other := n.Disk("a"), disk.New(t)
	pv, claim := tenant(n, d)
	other.Fill()
	n.Stop()
	pv.Patch(`{"metadata":{"labels":null,"annotations":null}}`)
	n.Link("a", other)
	claim.Release()
	n.Start()
	pv.WaitStatus("has closed that link")
	keepsData(n, pv, other)
	n.Link("a", d)
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestStateDirectoryEmptiedUnderTheAgentIsFilledAgain(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Disk("b")
	pv, claim := tenant(n, d)
	n.WaitOffered("b").WaitSettled()
	for _, name := range []string{"volumes", "disks", "wipes", "lock"} {
		scope.Must(t, os.RemoveAll(filepath.Join(n.StateDir, name)))
	}
	claim.Release()
	pv.WaitRecycled()
	wantClean(t, d)
	records, err := filepath.Glob(filepath.Join(n.StateDir, "volumes", "*.json"))
	scope.Must(t, err)
	wantEqual(t, "the number of records", len(records), 2)
	second := n.SecondAgent()
	second.Start()
	second.WaitLog("another diskwarden agent")
}

func TestFullChecksTakeTurnsAndShowProgress(t *testing.T) {
	n := newNode(t)
	n.Configure("wiping", "{parallel: 1, bandwidth: 4Mi}")
	disks := []*disk.Disk{n.Disk("a"), n.Disk("b")}
	n.Start()
	first, second := n.WaitOffered("a"), n.WaitOffered("b")
	disks[0].Resize(1 << 40)
	first.Wait("shows progress", func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations["diskwarden.io/progress"], `"total":1099511627776`)
	})
	disks[1].Resize(34 * disk.MiB)
	second.WaitStatus("waits for its turn, as wiping.parallel is 1")
	n.Configure("wiping", "{parallel: 2}")
	n.Unlink("a")
	second.WaitOffered()
}

func TestReleaseDoesNotWarnOfAUserThatHasJustLeft(t *testing.T) {
	n := newNode(t)
	n.Configure("health", "interval: 1h")
	n.Args = append(n.Args, "--discovery-period=1h")
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	unmap := d.MapAt(filepath.Join(t.TempDir(), "mapped"))
	n.Restart() // its only scan finds the user
	n.WaitReady()
	unmap()
	claim.Release()
	pv.WaitRecycled()
	for _, event := range pv.Events() {
		if event.Type == corev1.EventTypeWarning {
			t.Errorf("%s: %s", event.Reason, event.Message)
		}
	}
}
