package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

func TestMain(m *testing.M) { lab.Main(m) }

// run is a demo with a temporary folder of its own, by which its traces are known.
type run struct {
	t        *testing.T
	process  *proc.Process
	tmp, log string
}

func start(t *testing.T, cmd *exec.Cmd) *run {
	r := &run{t: t, tmp: sandbox.Dir(t, "tmp"), log: filepath.Join(sandbox.Dir(t, "log"), "demo")}
	scope.Must(t, os.Chmod(r.tmp, 0o777))
	cmd.Env = append(cmd.Environ(), "TMPDIR="+r.tmp)
	r.process = proc.Start(t, r.log, cmd)
	t.Cleanup(func() { t.Log(r.output()) })
	return r
}

func makeDemo(t *testing.T, args ...string) *run {
	if err := disk.FaultyAvailable(); err != nil {
		scope.Skip(t, err.Error())
	}
	cmd := exec.Command("make", append([]string{"-C", tools.Checkout(t), "demo"}, args...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "LAB_AGENT="+lab.AgentBinary(t))
	return start(t, cmd)
}

func (r *run) output() string { return proc.Tail(r.log, 1000) }

func (r *run) waitFor(text string) {
	r.t.Helper()
	scope.Within(r.t, 10*time.Minute, "the demo says "+text, func() bool {
		ended := !r.process.Running()
		said := strings.Contains(r.output(), text)
		if ended && !said {
			r.t.Fatalf("the demo ended with %v before it said %q", r.process.Wait(), text)
		}
		return said
	})
}

func (r *run) expectInOrder(texts ...string) {
	r.t.Helper()
	rest := r.output()
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			r.t.Fatalf("the demo did not go on to say %q", text)
		}
	}
}

// end waits for the demo to exit after cause, and checks that it left nothing.
func (r *run) end(cause func()) error {
	r.t.Helper()
	media := readAll("/sys/block/loop*/loop/backing_file", r.tmp)
	cause()
	scope.Until(r.t, "the demo exits", func() bool { return !r.process.Running() })
	if files, _ := filepath.Glob(r.tmp + "/*"); len(files) > 0 {
		r.t.Errorf("files are left: %v", files)
	}
	scope.Until(r.t, "the demo's processes are gone", func() bool { return len(readAll("/proc/[0-9]*/cmdline", r.tmp)) == 0 })
	for _, medium := range media {
		// Only the path within the demo's tmpfs outlasts its unmounting.
		own := regexp.MustCompile(`/disk-\d+`).FindString(medium)
		scope.Until(r.t, "the demo's loop devices are gone", func() bool { return len(readAll("/sys/block/loop*/loop/backing_file", own)) == 0 })
	}
	return r.process.Wait()
}

func (r *run) ctrlC() { r.process.SignalGroup(syscall.SIGINT) }

// readAll returns the contents of those matching files that contain text.
func readAll(pattern, text string) (contents []string) {
	files, _ := filepath.Glob(pattern)
	for _, file := range files {
		if content, _ := os.ReadFile(file); strings.Contains(string(content), text) {
			contents = append(contents, string(content))
		}
	}
	return contents
}

func TestDemoTellsItsStoryAndStaysUntilCtrlC(t *testing.T) {
	r := makeDemo(t, "KEEP=1")
	r.waitFor("Press Ctrl-C")
	r.expectInOrder("Offered", "holds 33554432 bytes", "Bound", "Released", "finds 0 bytes", "safe to pull: 48Mi", "PullDisk", "Tainted(DiskFailed)", "is pulled", "96Mi",
		"StatefulSet node2/db", "db-1 is Ready", "Do not pull", "safe to pull: 16Mi", "--copy", "db-2 is Ready", "on both disks", "OUTCOME", "node2/data-db-1   Wiped")

	hints := regexp.MustCompile(`(?s)export KUBECONFIG=.*list -o wide`).FindString(r.output())
	if table := proc.Run(t, "sh", "-euc", hints); strings.Count(table, "\nnode1 ") != 3 {
		t.Errorf("the printed commands show\n%s\nwant the recycled PV, the new one and the tainted one", table)
	}
	_ = r.end(r.ctrlC) // make reports the interrupt.
}

func TestCtrlCInMidDemoLeavesNothing(t *testing.T) {
	r := makeDemo(t)
	r.waitFor("A tenant claims")
	if attached := disk.AttachedIn(r.tmp); len(attached) != 3 {
		t.Fatalf("the demo has the loop devices %v, want three", attached)
	}
	if err := r.end(r.ctrlC); err == nil {
		t.Error("an interrupted demo reported success")
	}
	r.expectInOrder("Cleaning up.")
}

func TestDemoWithoutRootSaysWhatItLeftOut(t *testing.T) {
	// The checkout may be closed to other users, so the demo gets a copy of what it needs.
	dir := sandbox.Dir(t, "checkout")
	scope.Must(t, os.WriteFile(filepath.Join(dir, "go.mod"), nil, 0o644))
	const crd = "deploy/chart/files/diskrecords.yaml"
	proc.Run(t, "install", "-D", filepath.Join(tools.Checkout(t), crd), filepath.Join(dir, crd))
	plugin := tools.Build(t, "./cmd/kubectl-diskwarden", filepath.Join(dir, "kubectl-diskwarden"))
	env := []string{"PATH=" + dir, "K8S_BIN=" + dir, "LAB_AGENT=" + filepath.Join(dir, "agent"), "LAB_PLUGIN=" + plugin}
	proc.Run(t, "install", lab.AgentBinary(t), filepath.Join(dir, "agent"))
	for _, tool := range []tools.Tool{tools.Etcd, tools.APIServer, tools.ControllerManager, tools.Scheduler, tools.Kubectl} {
		proc.Run(t, "install", tools.Path(t, tool), filepath.Join(dir, string(tool)))
	}
	args := []string{tools.Build(t, "./e2e/demo", filepath.Join(dir, "demo"))}
	if disk.Available() == nil {
		proc.Need(t, "util-linux", "setpriv")
		args = slices.Insert(args, 0, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep")
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, env
	if err := sandbox.CanMount(); err != nil {
		scope.Skip(t, err.Error())
	}

	r := start(t, cmd)
	r.waitFor("Cleaning up.")
	scope.Must(t, r.end(func() {}))
	r.expectInOrder("tmpfs", "Bound", "Released", "finds 0 bytes", "Tainted(Unreachable)", "restore", "approve removal", "Left out, because loop devices need root")
}
