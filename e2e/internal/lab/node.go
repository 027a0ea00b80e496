package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// FastHealth is a new Node's health key: the agent's timers, shortened.
const FastHealth = "interval: 1s\nabsenceGrace: 3s\n"

// Settle is long enough for Holds to span several of a new Node's discovery
// passes and probes, and its absenceGrace.
const Settle = 5 * time.Second

var nodeCount atomic.Int64

// Node is a Node object, its directories and its agent. Node, StorageClass and
// the claims' namespace all have the same Name.
type Node struct {
	*Class
	*Agent

	Scratch   string // For the test's own files and mounts.
	ConfigDir string
	StateDir  string
	Proxy     *proxy.Proxy // Between agent and API server.

	t scope.T
}

// NewNode makes a node with no disks, whose agent is yet to Start.
func NewNode(t scope.T, options ...Option) *Node {
	t.Helper()
	name := fmt.Sprintf("node%d", nodeCount.Add(1))
	root := sandbox.Dir(t, name)
	mkdir := func(name string) string {
		scope.Must(t, os.Mkdir(filepath.Join(root, name), 0o755))
		return filepath.Join(root, name)
	}
	n := &Node{
		Class:   NewClass(t, name, mkdir("disks"), options...),
		Scratch: mkdir("scratch"), ConfigDir: mkdir("config"), StateDir: mkdir("state"),
		t: t,
	}
	n.Register()
	n.Configure("storageClassMap", n.ConfigEntry())
	n.Configure("health", FastHealth)

	identity := n.Cluster.Config
	if n.settings.identity != nil {
		identity = n.settings.identity(name)
	}
	n.Proxy = proxy.Start(t, identity)
	if !n.settings.direct {
		identity = n.Proxy.Config()
	}
	n.Agent = newAgent(t, filepath.Join(root, "agent.log"), proc.Port(t))
	n.Env = []string{"MY_NODE_NAME=" + name, "MY_NAMESPACE=" + name, "KUBECONFIG=" + cluster.WriteKubeconfig(t, identity)}
	n.Args = append(n.Args, "--config-dir="+n.ConfigDir, "--state-dir="+n.StateDir, "--discovery-period=1s")
	n.CheckInWaits(n.checkAlive)
	return n
}

// SecondAgent is another agent for the same node and directories, yet to Start.
func (n *Node) SecondAgent() *Agent {
	second := newAgent(n.t, filepath.Join(n.Scratch, "second.log"), proc.Port(n.t))
	second.Env, second.Args = n.Env, slices.Concat(n.Args, second.Args)
	return second
}

// Register creates the Node object again, after Unregister.
func (n *Node) Register() { n.t.Helper(); RegisterNode(n.t, n.Cluster, n.Name) }

// RegisterNode creates a Node object that has no kubelet, with room for the
// scheduler to place pods. It is deleted when t ends.
func RegisterNode(t scope.T, c *cluster.Cluster, name string) {
	t.Helper()
	room := corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("110"), corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("16Gi"),
	}
	_, err := c.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	scope.Must(t, err)
	t.Cleanup(func() { _ = c.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}) })
}

// Unregister deletes the Node object.
func (n *Node) Unregister() {
	n.t.Helper()
	scope.Must(n.t, n.Cluster.Client.CoreV1().Nodes().Delete(n.t.Context(), n.Name, metav1.DeleteOptions{}))
}

// Object returns the Node object.
func (n *Node) Object() *corev1.Node {
	n.t.Helper()
	node, err := n.Cluster.Client.CoreV1().Nodes().Get(n.t.Context(), n.Name, metav1.GetOptions{})
	scope.Must(n.t, err)
	return node
}

// PatchNode applies a JSON merge patch to the Node object.
func (n *Node) PatchNode(patch string) {
	n.t.Helper()
	_, err := n.Cluster.Client.CoreV1().Nodes().Patch(n.t.Context(), n.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	scope.Must(n.t, err)
}

// Configure replaces one key of the agent's ConfigMap, atomically.
func (n *Node) Configure(key, value string) {
	n.t.Helper()
	staged := filepath.Join(n.Scratch, ".config")
	scope.Must(n.t, errors.Join(os.WriteFile(staged, []byte(value), 0o644), os.Rename(staged, filepath.Join(n.ConfigDir, key))))
}

// Disk plugs in a new disk and links it as an entry.
func (n *Node) Disk(entry string, options ...disk.Option) *disk.Disk {
	n.t.Helper()
	d := disk.New(n.t, options...)
	n.Link(entry, d)
	return d
}

// FaultyDisk is Disk for one that can be made to misbehave.
func (n *Node) FaultyDisk(entry string, options ...disk.Option) *disk.Faulty {
	n.t.Helper()
	d := disk.NewFaulty(n.t, options...)
	n.Link(entry, d)
	return d
}

// MountedDisk plugs in a new disk and mounts ext4 on it at Path(entry).
func (n *Node) MountedDisk(entry string, options ...disk.Option) *disk.Disk {
	n.t.Helper()
	d := disk.New(n.t, options...)
	d.Mount(n.Path(entry))
	return d
}

// Tmpfs mounts a filesystem as an entry, and returns its path. It needs no root.
func (n *Node) Tmpfs(entry string) string {
	n.t.Helper()
	return sandbox.Tmpfs(n.t, n.Path(entry), disk.DefaultSize)
}

// Link points an entry at a disk or partition, atomically replacing an old link.
func (n *Node) Link(entry string, device interface{ Path() string }) {
	n.t.Helper()
	staged := filepath.Join(n.Scratch, ".link")
	scope.Must(n.t, errors.Join(os.Symlink(device.Path(), staged), os.Rename(staged, n.Path(entry))))
}

// Unlink removes an entry's link. The disk stays plugged in.
func (n *Node) Unlink(entry string) {
	n.t.Helper()
	scope.Must(n.t, os.Remove(n.Path(entry)))
}

// Unmount unmounts an entry, and leaves its empty folder.
func (n *Node) Unmount(entry string) { n.t.Helper(); sandbox.Unmount(n.t, n.Path(entry)) }

const secretFile = "secret"

// DataDir is where a mounted entry's tenant writes: behind its door, if it has one.
func (n *Node) DataDir(entry string) string {
	doors, _ := filepath.Glob(filepath.Join(n.Path(entry), doorPrefix+"*")) // the pattern is sound
	return append(doors, n.Path(entry))[0]
}

// WriteSecret leaves a tenant's file in a mounted entry.
func (n *Node) WriteSecret(entry string) {
	n.t.Helper()
	file, err := os.OpenFile(filepath.Join(n.DataDir(entry), secretFile), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	scope.Must(n.t, err)
	_, err = file.WriteString(disk.Canary)
	scope.Must(n.t, errors.Join(err, file.Close()))
}

// HasSecret reports whether the file of WriteSecret is there, intact.
func (n *Node) HasSecret(entry string) bool {
	n.t.Helper()
	content, err := os.ReadFile(filepath.Join(n.DataDir(entry), secretFile))
	if !errors.Is(err, os.ErrNotExist) {
		scope.Must(n.t, err)
	}
	return string(content) == disk.Canary
}
