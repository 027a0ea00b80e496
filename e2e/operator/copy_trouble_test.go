package operator

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const (
	slowCopy = "bandwidth: 512Ki\n"
	fastCopy = "bandwidth: 0\n"
)

// startSlowCopy returns once the final pass has written a part of the data. The nodes are capped.
func (l *loner) startSlowCopy(onto *disk.Disk, nodes ...*lab.Node) *job {
	for _, n := range nodes {
		n.Configure("wiping", slowCopy)
		n.Restart() // so that the cap holds from the first byte
	}
	replace := l.sh.start("exec kubectl-diskwarden replace $PV --copy --yes")
	l.Until("a part is copied", func() bool { return onto.Canaries() > 0 })
	return replace
}

// killAt runs a copy, and kills the plugin before the first write that has the text can land.
func (l *loner) killAt(text string) {
	through := proxy.Start(l.t, l.Cluster.Config)
	write := through.Hold(func(r proxy.Request) bool {
		return r.Method == http.MethodPatch && !r.Query.Has("dryRun") && strings.Contains(string(r.Body), text)
	})
	replace := newShell(l.t, through.Config()).start("exec kubectl-diskwarden replace --copy --yes " + l.source.Name)
	write.Wait()
	replace.process.Kill()
}

func TestACopyIsGivenUpInEachPhaseUntilItSwitches(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	spare, onto := addSpare(l.Node, "spare", copySize)
	// A spare that has had no byte may be read again, or wiped, before it is offered.
	free := func(said string) {
		if strings.Contains(said, "approve wipe") {
			l.sh.start(lastCommand(said) + " --yes").succeeds()
		}
		spare = offeredSpare(l.Node, "spare")
	}
	for _, next := range []string{"Stopping", "Completing", "Switching"} {
		l.killAt(next)
		if needs := l.sh.needs(l.source); needs != "FinishMove" {
			t.Errorf("before %s it needs %q", next, needs)
		}
		said := l.sh.next(l.source, "give the copy up").succeeds("has gone back", "with all of its data")
		l.expectBack()
		free(said)
	}

	replace := l.startSlowCopy(onto, l.Node)
	said := l.sh.ok("replace $PV --give-up", "has gone back", "approve wipe "+spare.Name)
	replace.fails("has gone back")
	l.expectBack()
	spare.WaitTaint("HoldsData")
	l.Configure("wiping", fastCopy)
	free(said)
	expectCanaries(t, onto, 0)

	l.killAt("Switching")
	l.sh.start(lab.AgentBinary(t)+" uninstall --dry-run").fails("no PV changed", l.source.Name, "is unfinished")
	l.sh.ok("replace $PV", "Carrying on with the copy", "db-0 is Ready")
	l.expectCopied(spare, onto)
}

func TestACopyOutlastsAPauseAndTheDeathOfEachParty(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	other := neighbour(t, l.Node)
	spare, onto := addSpare(other, "spare", copySize)
	replace := l.startSlowCopy(onto, l.Node, other)
	l.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"incident"}}}`)
	replace.await("The copy is Paused").process.Kill()
	l.sh.refused("replace $PV --timeout=2s", "its pod is down", "--copy", "--give-up")
	l.PatchNode(`{"metadata":{"annotations":null}}`)

	replace = l.sh.start("kubectl diskwarden replace $PV").await("Copying")
	for _, dying := range [][]*lab.Node{{l.Node}, {other}, {l.Node, other}} {
		if copied := onto.Canaries(); copied == copySize {
			t.Fatal("the copy was whole before each agent had died")
		}
		for _, n := range dying {
			n.Kill()
		}
		for _, n := range dying {
			n.Start()
			n.WaitReady()
		}
	}
	l.Configure("wiping", fastCopy)
	other.Configure("wiping", fastCopy)
	replace.succeeds("db-0 is Ready on " + other.Name)
	l.expectCopied(spare, onto)
}

func TestACopyGoesBackWithItsAgentDown(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	spare, onto := addSpare(l.Node, "spare", copySize)
	empty, _ := addSpare(l.Node, "empty", 2*copySize)
	l.startSlowCopy(onto, l.Node).process.Kill()
	l.Kill()
	l.sh.ok("replace $PV --give-up", "has gone back", "approve wipe "+spare.Name)
	l.Start()
	l.expectBack()
	spare.WaitTaint("HoldsData")
	if !empty.Offered() {
		t.Error("the empty volume was taken")
	}
}

func TestBadSectorsFailACopyUnlessTheirLossIsAllowed(t *testing.T) {
	t.Parallel()
	l := newLoner(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	first, _ := addSpare(l.Node, "first", copySize)
	spare, onto := addSpare(l.Node, "second", 2*copySize)
	bad := disk.Range{Offset: 3 * disk.MiB, Length: 4096}
	l.data.Set(disk.Fault{FailReads: bad})
	l.sh.refused("replace $PV --copy --yes --force", "approve wipe "+first.Name, "has gone back", "--allow=unreadable")
	expectOn(t, l.Node, "data-db-0", l.source)
	l.db.WaitSettled()
	first.WaitTaint("HoldsData")

	l.sh.ok("replace $PV --copy --yes --allow=unreadable", "lacks what could not be read", "db-0 is Ready")
	expectOn(t, l.Node, "data-db-0", spare)
	if got := onto.Canaries(); got >= copySize || got < copySize-disk.MiB {
		t.Errorf("the copy has %d bytes of the data", got)
	}
	l.source.WaitPhase(corev1.VolumeReleased)
}

// The chart's policies are for a whole cluster, so this test has its own.
func TestAnApproverCopiesAndGoesBackUnderTheChartsPoliciesAndRoles(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	lab.InstallCRD(t, c)
	n := lab.NewNode(t, lab.WaitForFirstConsumer, lab.On(c))
	values := filepath.Join(n.Scratch, "values.yaml")
	scope.Must(t, os.WriteFile(values, fmt.Appendf(nil, `{nodeSelector: {runs: nowhere}, rbac: {approvers: [{kind: Group, name: storage}]},
  classes: [{name: %s, hostDir: %s, volumeMode: Block}]}`, n.Name, n.Dir), 0o644))
	c.Helm(t, "install", n.Name, checkoutPath(t, "deploy/chart"), "--namespace", n.Name, "--values", values)
	n.Env = append(n.Env, "KUBECONFIG="+cluster.WriteKubeconfig(t, c.PodOnNode(t, n.Name, n.Name+"-diskwarden", n.Name)))
	l := newLoner(t, n)
	addSpare(n, "first", copySize)
	spare, onto := addSpare(n, "second", 2*copySize)
	n.Until("the policies are in force", func() bool {
		forgery := []byte(`{"metadata":{"annotations":{"diskwarden.io/copy-report":"{}"}}}`)
		_, err := c.Client.CoreV1().PersistentVolumes().Patch(t.Context(), spare.Name, types.MergePatchType, forgery, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return apierrors.IsForbidden(err)
	})
	grant := func(name, verbs, resource string) {
		c.Kubectl(t, "create", "role", name, "-n", n.Name, "--verb="+verbs, "--resource="+resource)
		c.Kubectl(t, "create", "rolebinding", name, "-n", n.Name, "--role="+name, "--group=storage")
	}
	grant("evict", "create", "pods/eviction")
	grant("delete", "delete,patch", "pvc")
	approver, replace := newShell(t, c.User(t, "ann", "storage")), "replace --copy --yes "+l.source.Name
	approver.refused(replace, "cannot make the claim", "nothing was changed")

	grant("make", "create", "pvc")
	l.data.Set(disk.Fault{FailReads: disk.Range{Offset: 3 * disk.MiB, Length: 4096}})
	approver.refused(replace, "has gone back", "with all of its data")
	l.data.Heal()
	l.expectBack()
	approver.ok(replace, "db-0 is Ready")
	l.expectCopied(spare, onto)
}
