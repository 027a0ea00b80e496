package operator

import (
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

func TestWipeNeedsAYes(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	sh := shellFor(t, n, pv)

	sh.refused("approve wipe $PV", "will be erased", "no terminal", "--yes")
	sh.start("echo yes | kubectl diskwarden approve wipe $PV").fails("no terminal")
	sh.ok("approve wipe $PV --dry-run --wait", n.Path("a"), string(pv.UID), "will be erased", "dry run")
	sh.refused("approve wipe $PV --yes --uid=another", "another PV of the same name")
	sh.atTerminal("kubectl diskwarden approve wipe $PV >/dev/null").answer("y").fails("will be erased", "nothing was changed")
	interrupted := sh.atTerminal("exec kubectl diskwarden approve wipe $PV").await(question)
	interrupted.process.Signal(syscall.SIGINT)
	interrupted.fails("nothing was changed")
	expectNoApproval(t, pv)
	expectCanaries(t, d, d.Size())

	asking := sh.atTerminal("kubectl diskwarden approve wipe $PV --wait").await(question)
	pv.Annotate("example.com/note", "a change that does not bear on the wipe")
	asking.answer("yes").succeeds("approve-wipe given", "bytes read back", "is wiped", "offered")
	expectCanaries(t, d, 0)
	if !pv.Offered() {
		t.Error("the wait ended before the PV was offered")
	}
	sh.refused("approve wipe $PV --yes", "already offered as clean")
}

func TestApprovalIsOnlyForWhatWasShown(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t, lab.Retain)
	sh := shellFor(t, n, pv)
	ask := func() *job { return sh.atTerminal("kubectl diskwarden approve wipe $PV").await(question) }

	asking := ask()
	pv.Delete()
	pv.WaitGone()
	pv = settled(n.WaitTainted("a", "HoldsData"))
	asking.answer("yes").fails("another PV of the same name", "Nothing was written")

	// The same UID, but a tenant has come and gone while the question stood.
	asking = ask()
	pv.Approve(lab.Reuse)
	pv.WaitOffered()
	pv.Bind().Release()
	waitState(pv, "Retained")
	asking.answer("yes").fails("no longer as it was shown")
	expectNoApproval(t, pv)
	expectCanaries(t, d, d.Size())

	sh.ok("approve wipe $PV --yes --wait", "Last claim", "bytes read back", "wiped and removed")
	pv.WaitRecycled()
	expectCanaries(t, d, 0)
}

func TestApprovalsThatCannotApplyAreRefusedEarly(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("bound")
	n.Disk("free")
	n.Disk("unlinked")
	n.Start()
	bound, free, unlinked := n.WaitOffered("bound"), n.WaitOffered("free"), n.WaitOffered("unlinked")
	claim := bound.Bind()
	n.Unlink("unlinked")
	unlinked.WaitTaint("Unreachable")
	api := proxy.Start(t, n.Cluster.Config)
	sh := newShell(t, api.Config())

	for _, command := range []string{"approve wipe", "approve removal", "approve reuse", "retire"} {
		sh.refused(command+" --yes "+bound.Name, "is Bound to "+n.Name+"/"+claim.Name)
		sh.refused(command+" --yes "+unlinked.Name, "cannot apply", "not at its path")
	}
	sh.refused("approve removal --yes "+free.Name, "still on the node")
	sh.refused("approve reuse --yes "+free.Name, "shows neither")
	sh.refused("unretire --yes "+free.Name, "is not retired")
	sh.refused("retire --yes nonesuch", "no volume nonesuch", "kubectl diskwarden list")
	sh.refused("approve erase "+free.Name, "say what to approve")
	sh.refused("retire --yes --node "+n.Name+" "+free.Name, "but not both")
	sh.refused("retire --yes --uid=x "+free.Name+" "+bound.Name, "--uid is for one volume")
	if writes := api.Writes(); writes > 0 {
		t.Errorf("the plugin sent %d writes", writes)
	}
}

func TestWaitReportsTheAgentsRefusal(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("a")
	n.Start()
	pv := settled(n.WaitOffered("a"))
	sh := shellFor(t, n, pv)
	// A cordoned PV does not show that it is clean; only the agent knows.
	sh.ok("cordon $PV")
	for range 2 {
		sh.refused("approve wipe $PV --yes --wait", "approve-wipe given", "was refused", "already offered as clean")
	}
}

func TestWaitReportsAnAgentThatIsDown(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	sh := shellFor(t, n, pv)
	n.Stop()

	said := sh.refused("approve wipe $PV --yes --wait --patience=1s", "has not answered", "to withdraw it")
	sh.refused("approve reuse $PV --yes", "one approval at a time")
	sh.refused("locate $PV --patience=1s", "slot file ", "has not answered")
	sh.refused("approve wipe $PV --wait --timeout=2s", "--timeout has passed")
	sh.start(regexp.MustCompile(`kubectl annotate.*`).FindString(said)).succeeds()
	expectNoApproval(t, pv)
	expectCanaries(t, d, d.Size())
}

// stalling starts a node with a disk that holds data, and whose wipe hangs half-way.
func stalling(t *testing.T) (*lab.Node, *disk.Faulty, *lab.PV) {
	n := lab.NewNode(t)
	d := n.FaultyDisk("a")
	d.Fill()
	n.Start()
	pv := settled(n.WaitTainted("a", "HoldsData"))
	d.Set(disk.Fault{HangWrites: disk.Range{Offset: d.Size() / 2, Length: disk.MiB}})
	return n, d, pv
}

func TestWaitShowsProgressAndOutlivesInterruptions(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	d := n.FaultyDisk("a", disk.Size(256*disk.MiB))
	d.Plant(0, disk.MiB)
	n.Configure("wiping", "bandwidth: 2Mi\n")
	n.Start()
	pv := settled(n.WaitTainted("a", "HoldsData"))
	api := proxy.Start(t, n.Cluster.Config)
	sh := newShell(t, api.Config())
	sh.set("PV", pv.Name)

	first := sh.atTerminal("exec kubectl diskwarden approve wipe $PV --yes --wait").await(" left")
	first.process.Signal(syscall.SIGINT)
	if bar := regexp.MustCompile(`\r\[[#.]{20}\] +\d+% erasing, [\d.]+[KM]iB/s, \w+ left`); !bar.MatchString(first.fails("the request stands")) {
		t.Errorf("there was no bar like %s", bar)
	}
	sh.ok("describe $PV", "Wiping(", "Wipe:", "erasing", "approve wipe "+pv.Name+" --wait")

	second := sh.start("kubectl diskwarden approve wipe $PV --wait").await("erasing")
	api.Down()
	n.Configure("wiping", "bandwidth: 0\n")
	n.Restart()
	pv.WaitOffered()
	api.Up()
	if said := second.succeeds("under way already", "is wiped"); strings.Contains(said, "\r") {
		t.Error("a log got a terminal's redrawing")
	}
	// The question of who the user is goes by POST too.
	if writes := api.Writes() - api.Count(proxy.On(http.MethodPost, "selfsubjectreviews")); writes != 1 {
		t.Errorf("the plugin sent %d writes, want 1", writes)
	}
}

func TestWaitStartsAfreshWhenItsWatchHasExpired(t *testing.T) {
	t.Parallel()
	n, _, pv := held(t)
	api := proxy.Start(t, n.Cluster.Config)
	api.Fail(proxy.Request.IsWatch, http.StatusGone)
	newShell(t, api.Config()).ok("approve reuse --yes --wait "+pv.Name, "Offered with whatever it holds")
}

func TestWaitReportsAFailedWipe(t *testing.T) {
	t.Parallel()
	n, d, pv := stalling(t)
	d.DropWrites(5*disk.MiB, disk.MiB)
	shellFor(t, n, pv).refused("approve wipe $PV --yes --wait", "is not wiped", "The wipe failed", "describe "+pv.Name)
}

func TestWaitReportsAStoppedWipe(t *testing.T) {
	t.Parallel()
	n, d, pv := stalling(t)
	waiting := shellFor(t, n, pv).start("kubectl diskwarden approve wipe $PV --yes --wait")
	n.Until("the wipe hangs", func() bool { return d.Traffic().Hanging > 0 })
	pv.Unannotate("diskwarden.io/wiping")
	waiting.fails("its wipe was stopped")
	d.Heal()
}

func TestAPVDeletedByHandIsNotCalledWiped(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"retire", "approve wipe"} {
		n, d, pv := stalling(t)
		sh := shellFor(t, n, pv)
		sh.ok(command+" $PV --yes --wait=false", "given", "describe "+pv.Name)
		n.Until("the wipe hangs", func() bool { return d.Traffic().Hanging > 0 })
		waiting := sh.start("kubectl diskwarden " + command + " $PV --wait --patience=1s").await("under way already")
		pv.ForceDelete()
		if said := waiting.fails("take the disk to hold data"); strings.Contains(said, "safe to pull") {
			t.Error("the disk was called safe to pull")
		}
		d.Heal()
	}
}

func TestReuseOffersTheData(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	shellFor(t, n, pv).ok("approve reuse $PV --yes --wait", "the next claim can read", "Offered with whatever it holds")
	if !pv.Offered() {
		t.Error("the wait ended before the PV was offered")
	}
	expectCanaries(t, d, d.Size())
}

func TestReuseLiftsOnlyAFaultThatHasPassed(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	d := n.Disk("a")
	smart := withSmartctl(t, n, "")
	n.Start()
	pv := settled(n.WaitOffered("a"))
	sh := shellFor(t, n, pv)
	smart.report(d, failingReport)
	pv.WaitTaint("DiskFailed")
	sh.refused("approve reuse $PV --yes --wait", "past faults will be forgotten", "is not offered", "has failed")

	smart.report(d, sataReport)
	n.Until("the new report is read", func() bool { _, found := n.Metric("diskwarden_disk_temperature_celsius"); return found })
	sh.ok("approve reuse $PV --yes --wait", "Proven clean and offered")
}

func TestRemovalOfADiskThatIsGone(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	d.Pull()
	pv.Wait("asks for removal", func(pv *corev1.PersistentVolume) bool {
		return pv.Labels["diskwarden.io/attention"] == "ApproveRemoval"
	})
	sh := shellFor(t, n, pv)
	sh.refused("retire $PV --yes", "cannot work on it now")
	sh.ok("locate $PV", "last seen there")
	sh.start(sh.describe("$PV").Next[0].Command+" --yes").succeeds("no wipe", pv.Name+" is removed")
	if pv.Exists() {
		t.Error("the wait ended before the PV was gone")
	}
}
