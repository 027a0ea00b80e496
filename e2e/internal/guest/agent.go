package guest

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

var agentCount atomic.Int64

// Agent is lab.Node's counterpart in the guest: the real binary with no pod
// around it, under a Node object, class and directories of its own. Several can
// share a guest, and all paths are the guest's.
type Agent struct {
	*lab.Class

	Args      []string // Change them before Start.
	Env       []string // NAME=value.
	ConfigDir string
	StateDir  string

	t          scope.T
	guest      *Guest
	kubeconfig string
	address    string
	runs       []*Job
	wanted     bool // It is meant to be running.
}

// NewAgent prepares an agent with no disks, which is yet to Start. Of the
// options, those that describe the class apply.
func (g *Guest) NewAgent(t scope.T, options ...lab.Option) *Agent {
	t.Helper()
	g.needCluster(t)
	number := agentCount.Add(1)
	name := fmt.Sprintf("guest%d", number)
	root := "/mnt/" + name
	a := &Agent{
		Class:     lab.NewClass(t, name, root+"/disks", append([]lab.Option{lab.On(g.Cluster)}, options...)...),
		ConfigDir: root + "/config", StateDir: root + "/state", kubeconfig: root + "/kubeconfig",
		t: t, guest: g, address: fmt.Sprintf("127.0.0.1:%d", 8000+number),
	}
	a.Args = []string{"--config-dir=" + a.ConfigDir, "--state-dir=" + a.StateDir, "--listen-address=" + a.address}
	a.CheckInWaits(a.checkAlive)
	lab.RegisterNode(t, g.Cluster, name)
	g.Run(t, "mkdir -p "+a.Dir+" "+a.StateDir)
	g.WriteKubeconfig(t, a.kubeconfig, g.Cluster.Config)
	a.Configure("storageClassMap", a.ConfigEntry())
	a.Configure("health", "interval: 2s\nsmartInterval: 2s\nabsenceGrace: 10s\n")
	return a
}

// Configure replaces one key of the agent's ConfigMap.
func (a *Agent) Configure(key, value string) {
	a.t.Helper()
	a.guest.WriteFile(a.t, a.ConfigDir+"/"+key, value)
}

// Link points an entry at a path in the guest, such as Disk.Path or /dev/sda.
func (a *Agent) Link(entry, target string) {
	a.t.Helper()
	a.guest.Run(a.t, fmt.Sprintf("ln -sfn %s %s", Quote(target), Quote(a.Path(entry))))
}

// Start starts the agent and does not wait. It does not survive a Reboot.
func (a *Agent) Start() {
	a.t.Helper()
	script := "exec " + a.program()
	for _, arg := range a.Args {
		script += " " + Quote(arg)
	}
	a.runs = append(a.runs, a.guest.Start(a.t, script))
	a.wanted = true
}

func (a *Agent) program() string {
	words := []string{"env", "MY_NODE_NAME=" + a.Name, "MY_NAMESPACE=" + a.Name, "KUBECONFIG=" + a.kubeconfig}
	for _, word := range append(a.Env, a.guest.Share(a.t, lab.AgentBinary(a.t))) {
		words = append(words, Quote(word))
	}
	return strings.Join(words, " ")
}

func (a *Agent) checkAlive() {
	a.t.Helper()
	if !a.wanted {
		return
	}
	select {
	case <-a.runs[len(a.runs)-1].done: // A reboot does not close it.
		a.t.Fatalf("the agent exited by itself")
	default:
	}
}

// Running reports whether the agent has been started and is still there.
func (a *Agent) Running() bool { return len(a.runs) > 0 && a.runs[len(a.runs)-1].Running() }

// Command runs a subcommand of the agent's binary, such as "check -o json".
func (a *Agent) Command(args string) (stdout string, status int) {
	a.t.Helper()
	return a.guest.Try(a.t, a.program()+" "+args)
}

// Stop sends SIGTERM, and expects the agent to exit with status 0.
func (a *Agent) Stop() {
	a.t.Helper()
	if status := a.end(syscall.SIGTERM); status != 0 {
		a.t.Fatalf("the agent answered SIGTERM with exit status %d", status)
	}
}

// Kill is kill -9.
func (a *Agent) Kill() { a.t.Helper(); a.end(syscall.SIGKILL) }

func (a *Agent) end(sig syscall.Signal) int {
	a.t.Helper()
	if !a.Running() {
		a.t.Fatalf("the agent is not running")
	}
	job := a.runs[len(a.runs)-1]
	a.wanted = false
	job.Signal(sig)
	return job.Wait(a.t)
}

// Logs is all that the agent has printed, over restarts.
func (a *Agent) Logs() string {
	var all strings.Builder
	for _, job := range a.runs {
		all.WriteString(job.Output())
	}
	return all.String()
}

// Get fetches a path from the agent. ok is false unless the status is 200.
func (a *Agent) Get(path string) (body string, ok bool) {
	a.t.Helper()
	body, status := a.guest.Try(a.t, "wget -q -O - "+Quote("http://"+a.address+path))
	return body, status == 0
}
