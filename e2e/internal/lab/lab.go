// Package lab is where scenarios start: a node with disks and the real agent,
// on a control plane that all nodes share. It sees the agent only from outside,
// as an operator does, and imports none of its code.
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestReleasedDiskIsWiped(t *testing.T) {
//		t.Parallel()
//		n := lab.NewNode(t)
//		d := n.Disk("a")
//		n.Start()
//		pv := n.WaitOffered("a")
//		claim := pv.Bind()
//		d.Fill()
//		claim.Release()
//		pv.WaitRecycled()
//		if left := d.Canaries(); left > 0 {
//			t.Errorf("offered with %d bytes of the last tenant", left)
//		}
//	}
//
// A verb that cannot do its job fails the test, so none returns an error.
// LAB_AGENT names an agent binary to use in place of building ./cmd/diskwarden,
// and LAB_VERBOSE=1 prints the agent's log after tests that pass too.
package lab

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// interruptedStatus is what a shell reports for Ctrl-C.
const interruptedStatus = 130

// lifetime is the context of everything that is Shared.
var lifetime = context.Background()

// Main is the whole of a TestMain. It runs the tests in the sandbox, and exits.
func Main(m interface{ Run() int }) {
	enter()
	os.Exit(leave(m.Run()))
}

// Program is the whole of a main function. It runs body in the sandbox, cleans
// up, on Ctrl-C too, and exits. What main does before it happens twice, so that
// should be no more than parsing flags.
func Program(body func(scope.T)) {
	enter()
	// Never stopped: a second Ctrl-C, or a closed pipe, must not cut the cleanup short.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	lifetime = ctx
	status := interruptedStatus
	err := scope.Run(ctx, func(t scope.T) {
		body(t)
		status = 0 // A body that waits for Ctrl-C and returns has ended as it meant to.
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(leave(status))
}

func enter() {
	disk.ServeIfAsked()
	sandbox.Enter()
}

var shared struct {
	sync.Mutex
	scopes []*scope.Scope
}

func leave(status int) int {
	shared.Lock()
	defer shared.Unlock()
	for i := len(shared.scopes) - 1; i >= 0; i-- {
		if err := shared.scopes[i].Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	return status
}

// Shared turns build into a fixture that is made on first use and lives until
// the process ends. If build fails, so does every user.
func Shared[V any](build func(scope.T) V) func(scope.T) V {
	once := sync.OnceValues(func() (value V, err error) {
		s := scope.New(lifetime)
		err = s.Do(func(t scope.T) { value = build(t) })
		shared.Lock()
		defer shared.Unlock()
		shared.scopes = append(shared.scopes, s)
		if err == nil {
			err = lifetime.Err()
		}
		return value, err
	})
	return func(t scope.T) V {
		t.Helper()
		value, err := once()
		scope.Must(t, err)
		return value
	}
}

// Cluster returns the control plane that nodes share by default.
func Cluster(t scope.T) *cluster.Cluster {
	t.Helper()
	return sharedCluster(t)
}

// AgentBinary returns the path of the diskwarden executable.
func AgentBinary(t scope.T) string {
	t.Helper()
	return sharedAgent(t)
}

// PluginBinary returns the path of the kubectl-diskwarden executable.
func PluginBinary(t scope.T) string {
	t.Helper()
	return sharedPlugin(t)
}

var sharedPlugin = Shared(func(t scope.T) string {
	return tools.Build(t, "./cmd/kubectl-diskwarden", filepath.Join(sandbox.Dir(t, "plugin"), "kubectl-diskwarden"))
})

var sharedCluster = Shared(func(t scope.T) *cluster.Cluster {
	c := cluster.Start(t)
	InstallCRD(t, c) // or releases that are installed at once would race to own it
	return c
})

// InstallCRD has a cluster serve DiskRecords.
func InstallCRD(t scope.T, c *cluster.Cluster) {
	t.Helper()
	c.Kubectl(t, "apply", "--server-side", "-f", filepath.Join(tools.Checkout(t), "deploy/chart/files/diskrecords.yaml"))
	scope.Until(t, "DiskRecords are served", func() bool {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/apis/diskwarden.io/v1/diskrecords").Do(t.Context()).Error() == nil
	})
}

var sharedAgent = Shared(func(t scope.T) string {
	if named := os.Getenv("LAB_AGENT"); named != "" {
		if info, err := os.Stat(named); err != nil || info.IsDir() || !filepath.IsAbs(named) {
			t.Fatalf("LAB_AGENT must be the absolute path of an executable, and %q is not", named)
		}
		return named
	}
	return tools.Build(t, "./cmd/diskwarden", filepath.Join(sandbox.Dir(t, "agent"), "diskwarden"))
})
