package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func waitUnready(n *lab.Node, route, why string) {
	n.Until(fmt.Sprintf("%s says %q", route, why), func() bool {
		status, body := n.Get(route)
		return status == http.StatusInternalServerError && strings.Contains(body, why)
	})
}

func TestBrokenConfigIsNamedAndTouchesNothing(t *testing.T) {
	n := newNode(t)
	n.Tmpfs("a")
	n.Configure("storageClassMap", n.ConfigEntry("existingData: Destroy"))
	n.Start()
	wantEqual(t, "the exit status", n.WaitExit(), 1)
	n.WaitLog(".existingData (line 5)")
	n.WaitLog("use one of [Hold Wipe Publish]")
	wantEqual(t, "the number of requests", len(n.Proxy.Requests()), 0)
	state, err := os.ReadDir(n.StateDir)
	scope.Must(t, err)
	wantEqual(t, "the number of state files", len(state), 0)
}

func TestBadEntriesDoNotStopTheOthers(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Tmpfs("good")
	scope.Must(t, errors.Join(os.Mkdir(n.Path("plain"), 0o755), os.WriteFile(n.Path("file"), nil, 0o600), os.Symlink("nowhere", n.Path("dangling")),
		syscall.Mkfifo(n.Path("fifo"), 0o600)))
	n.Start()
	n.WaitOffered("good")
	for _, entry := range []string{"plain", "file", "dangling", "fifo"} {
		waitUnready(n, "/ready", n.Path(entry))
		scope.Must(t, os.Remove(n.Path(entry)))
	}
	n.WaitReady()
	wantEqual(t, "the number of PVs", len(n.PVs()), 1)
}

func TestNewVolumeIsNoticedWithoutThePeriodicScan(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Configure("health", "interval: 1h")
	n.Args = append(n.Args, "--discovery-period=1h")
	scope.Must(t, os.Mkdir(n.Path("mounted"), 0o755))
	n.Start()
	waitUnready(n, "/ready", "mounted")
	n.Tmpfs("mounted")
	n.WaitOffered("mounted")
	n.Disk("linked")
	n.WaitOffered("linked")
}

func TestWithTheAPIServerAwayTheAgentWaits(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	n.Proxy.Down()
	claim.Release()
	n.Disk("b")
	waitUnready(n, "/ready/agent", "API server")
	n.Restart()
	n.WaitLog("waiting to start")
	keepsData(n, pv, d)
	status, _ := n.Get("/healthz")
	wantEqual(t, "liveness", status, http.StatusOK)
	n.Proxy.Up()
	pv.WaitRecycled()
	n.WaitOffered("b")
}

func TestWithAnUnwritableLedgerNothingIsWipedOrOffered(t *testing.T) {
	for cause, harm := range map[string]func(t *testing.T, dir string) (mend func()){
		"read-only file system": func(t *testing.T, dir string) func() {
			sandbox.SetReadOnly(t, dir, true)
			return func() { sandbox.SetReadOnly(t, dir, false) }
		},
		"no space left": func(t *testing.T, dir string) func() {
			filler := filepath.Join(dir, "filler")
			if err := os.WriteFile(filler, make([]byte, 2*disk.MiB), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the state directory gave %v", err)
			}
			return func() { scope.Must(t, os.Remove(filler)) }
		},
	} {
		t.Run(cause, func(t *testing.T) {
			n := newNode(t)
			sandbox.Tmpfs(t, n.StateDir, disk.MiB)
			d := n.Disk("a")
			pv, claim := tenant(n, d)
			mend := harm(t, n.StateDir)
			claim.Release()
			n.Disk("b")
			pv.WaitStatus(cause)
			waitUnready(n, "/ready/agent", cause)
			keepsData(n, pv, d)
			wantEqual(t, "the number of offers", len(n.Offered()), 0)
			mend()
			pv.WaitRecycled()
			n.WaitOffered("b")
			n.WaitReady()
		})
	}
}

// onlyRecord is the path of the node's one volume record.
func onlyRecord(t *testing.T, n *lab.Node) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(n.StateDir, "volumes", "*.json"))
	scope.Must(t, err)
	wantEqual(t, "the number of records", len(files), 1)
	return files[0]
}

func TestDamagedRecordCountsAsUsed(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Tmpfs("a")
	n.Start()
	pv := n.WaitOffered("a")
	n.Stop()
	scope.Must(t, os.WriteFile(onlyRecord(t, n), []byte(`{"format": 1, "data": {"id`), 0o600))
	n.Start()
	pv.WaitTaint("HoldsData")
}

func TestLedgerOfANewerReleaseIsRefused(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Tmpfs("a")
	n.Start()
	n.WaitOffered("a")
	n.Stop()
	scope.Must(t, os.WriteFile(onlyRecord(t, n), []byte(`{"format": 99}`), 0o600))
	n.Start()
	wantEqual(t, "the exit status", n.WaitExit(), 1)
	n.WaitLog("written by a newer diskwarden")
}

func TestSecondAgentWaitsForTheFirst(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	second := n.SecondAgent()
	second.Start()
	second.WaitLog("another diskwarden agent")

	n.Signal(syscall.SIGSTOP)
	claim.Release()
	keepsData(n, pv, d)
	n.Kill()
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestReload(t *testing.T) {
	reloading := func(t *testing.T) *lab.Node {
		n := newNode(t)
		n.Args = append(n.Args, "-config-sync-period=100ms")
		return n
	}
	t.Run("a bad one keeps the last good config, and holds wipes", func(t *testing.T) {
		n := reloading(t)
		pv, claim := tenant(n, n.Disk("a"))
		n.Configure("storageClassMap", "fast: [")
		n.WaitLog("the last good one stays in force")
		n.Disk("b")
		n.WaitOffered("b")
		claim.Release()
		waitPaused(pv, "configuration has a mistake")
		n.Configure("storageClassMap", n.ConfigEntry())
		pv.WaitRecycled()
	})

	t.Run("another hostDir waits for a pod that mounts it", func(t *testing.T) {
		n := reloading(t)
		n.Start()
		n.WaitReady()
		n.Configure("storageClassMap", strings.Replace(n.ConfigEntry(), "hostDir: ", "hostDir: /elsewhere", 1))
		n.WaitLog("replace the pod")
		n.Disk("a")
		wantEqual(t, "the PV's path", n.WaitOffered("a").Get().Spec.Local.Path, n.Dir+"/a")
	})

	t.Run("a good one does not interrupt a wipe", func(t *testing.T) {
		n := reloading(t)
		d := n.FaultyDisk("a")
		pv, claim := tenant(n, d.Disk)
		halfway := stallWipe(n, d)
		claim.Release()
		halfway()
		n.Configure("labelsForPV", "tier: 1")
		n.WaitLog("configuration reloaded")
		d.Heal()
		wantEqual(t, "the new label", pv.WaitRecycled().Get().Labels["tier"], "1")
		wantEqual(t, "the number of wipes begun", strings.Count(n.Logs(), "wipe starting"), 1)
	})

	t.Run("removing a class deletes and wipes nothing", func(t *testing.T) {
		n := reloading(t)
		d := n.Disk("a")
		n.Disk("b")
		pv, claim := tenant(n, d)
		idle := n.WaitOffered("b")
		n.Configure("storageClassMap", "")
		pv.WaitStatus("no class in storageClassMap")
		claim.Release()
		keepsData(n, pv, d)
		wantEqual(t, "the idle PV's existence", idle.Exists(), true)
		n.Configure("storageClassMap", n.ConfigEntry())
		pv.WaitRecycled()
	})
}

func TestRecreatedNodeIsTheSameNode(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	n.Unregister()
	n.Register()
	claim.Release()
	owner := pv.WaitRecycled().Get().Annotations["pv.kubernetes.io/provisioned-by"]
	wantClean(t, d)
	wantEqual(t, "provisioned-by", owner, "local-volume-provisioner-"+n.Name+"-"+string(n.Object().UID))
}

func TestRefusedPVIsTriedAgainLessAndLessOften(t *testing.T) {
	n := newNode(t)
	n.Disk("a")
	refusal := n.Proxy.Fail(proxy.On(http.MethodPost, pvs), http.StatusForbidden)
	n.Start()
	refusal.Wait()
	n.Holds(lab.Settle, "the tries back off", func() bool { return refusal.Hits() < 20 })
	refusal.Release()
	n.WaitOffered("a")
}
