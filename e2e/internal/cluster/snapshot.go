package cluster

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// Snapshot is a file that etcdctl has saved.
type Snapshot string

// Snapshot saves etcd as it is now.
func (c *Cluster) Snapshot(t scope.T) Snapshot {
	t.Helper()
	file := filepath.Join(sandbox.Dir(t, "snapshot"), "etcd.db")
	etcdctl(t, "--endpoints="+c.etcdClients, "snapshot", "save", file)
	return Snapshot(file)
}

// Restore stops the control plane, puts etcd back, and starts it again at the
// same address. Use it only on a cluster that no other test shares.
func (c *Cluster) Restore(t scope.T, snapshot Snapshot) {
	t.Helper()
	for tool, server := range c.servers {
		server.Kill()
		delete(c.servers, tool)
	}
	scope.Must(t, os.RemoveAll(c.etcdDir()))
	etcdctl(t, "snapshot", "restore", string(snapshot), "--data-dir="+c.etcdDir(),
		"--initial-advertise-peer-urls="+c.etcdPeers, "--initial-cluster=default="+c.etcdPeers)
	c.startEtcd(t)
	c.StartAPIServer(t)
	c.startControllers(t)
}

func etcdctl(t scope.T, args ...string) {
	t.Helper()
	cmd := exec.Command(tools.Path(t, tools.Etcdctl), args...)
	cmd.Env = []string{} // the user's ETCDCTL_ variables stay out
	output(t, cmd)
}
