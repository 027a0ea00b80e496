// Package cluster runs a real Kubernetes control plane on loopback. It runs no
// kubelet, and never reads the user's own kubeconfig.
package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// ServiceIP is the address of the kubernetes Service. It lies in QEMU's private
// network, where the guest forwards it to the API server, so that in-cluster
// configuration works with no kube-proxy. Nothing on the host dials it.
const ServiceIP = "10.0.2.129"

const serviceRange = "10.0.2.128/25"

// Node lifecycle and pod garbage collection are left out: they would condemn
// the lab's nodes, most of which have no kubelet.
var controllers = []string{
	"persistentvolume-binder", "pv-protection", "pvc-protection", "garbagecollector",
	"namespace", "serviceaccount", "root-ca-cert-publisher", "clusterrole-aggregation",
	"daemonset", "statefulset", "deployment", "replicaset", "job", "disruption", "ephemeral-volume",
}

// Cluster is etcd, the API server, the controller manager and the scheduler.
type Cluster struct {
	Config     *rest.Config // The administrator's, without rate limits.
	Client     kubernetes.Interface
	Kubeconfig string // File that holds Config.
	Port       int    // The API server's, on 127.0.0.1.

	dir                    string
	ca                     *credential
	etcdClients, etcdPeers string
	apiCommand             []string
	api                    *proc.Process
	servers                map[tools.Tool]*proc.Process
}

// Start starts a control plane that lives until t ends. RBAC, the Node
// authorizer and admission policies are on. apiServerFlags override defaults.
func Start(t scope.T, apiServerFlags ...string) *Cluster {
	t.Helper()
	c := &Cluster{dir: sandbox.Dir(t, "cluster"), Port: proc.Port(t), ca: newAuthority(t), servers: map[tools.Tool]*proc.Process{}}
	admin := c.ca.user(t, "admin", "system:masters")
	c.Config = c.configFor(admin)
	c.Client = Connect(t, c.Config)
	c.Kubeconfig = WriteKubeconfig(t, c.Config)

	c.etcdClients, c.etcdPeers = fmt.Sprintf("http://127.0.0.1:%d", proc.Port(t)), fmt.Sprintf("http://127.0.0.1:%d", proc.Port(t))
	c.startEtcd(t)

	serving := c.ca.server(t)
	caFile := c.write(t, "ca.crt", c.ca.certPEM)
	tokenKey := c.write(t, "tokens.key", newAuthority(t).keyPEM)
	c.apiCommand = append([]string{
		"--etcd-servers=" + c.etcdClients,
		"--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", c.Port),
		"--advertise-address=" + ServiceIP, "--service-cluster-ip-range=" + serviceRange, "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + c.write(t, "serving.crt", serving.certPEM),
		"--tls-private-key-file=" + c.write(t, "serving.key", serving.keyPEM),
		"--client-ca-file=" + caFile,
		"--kubelet-client-certificate=" + c.write(t, "admin.crt", admin.certPEM),
		"--kubelet-client-key=" + c.write(t, "admin.key", admin.keyPEM),
		"--kubelet-preferred-address-types=Hostname",
		"--authorization-mode=Node,RBAC", "--allow-privileged",
		"--enable-admission-plugins=NodeRestriction", "--disable-admission-plugins=TaintNodesByCondition",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + tokenKey, "--service-account-signing-key-file=" + tokenKey,
	}, apiServerFlags...)
	t.Cleanup(c.StopAPIServer)
	c.StartAPIServer(t)
	c.startControllers(t)
	return c
}

func (c *Cluster) etcdDir() string { return filepath.Join(c.dir, "etcd") }

func (c *Cluster) startEtcd(t scope.T) {
	t.Helper()
	c.run(t, tools.Etcd, "--data-dir="+c.etcdDir(),
		"--listen-client-urls="+c.etcdClients, "--advertise-client-urls="+c.etcdClients,
		"--listen-peer-urls="+c.etcdPeers, "--initial-advertise-peer-urls="+c.etcdPeers, "--initial-cluster=default="+c.etcdPeers)
}

func (c *Cluster) startControllers(t scope.T) {
	t.Helper()
	client := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"}
	c.run(t, tools.Scheduler, client...)
	c.run(t, tools.ControllerManager, append(client,
		"--controllers="+strings.Join(controllers, ","), "--root-ca-file="+filepath.Join(c.dir, "ca.crt"), "--pvclaimbinder-sync-period=1s",
		"--flex-volume-plugin-dir="+filepath.Join(c.dir, "flex"))...)
	c.await(t, "the controller manager works", func() bool {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
}

// StopAPIServer kills the API server. Stored objects stay. Use it only on a
// cluster that no other test shares.
func (c *Cluster) StopAPIServer() {
	if c.api != nil {
		c.api.Kill()
		c.api = nil
		delete(c.servers, tools.APIServer)
	}
}

// StartAPIServer starts it again at the same address, until t ends.
func (c *Cluster) StartAPIServer(t scope.T) {
	t.Helper()
	c.api = c.run(t, tools.APIServer, c.apiCommand...)
	c.await(t, "the API server is ready", func() bool {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
	})
}

// RestartAPIServer breaks every connection and empties the watch cache.
func (c *Cluster) RestartAPIServer(t scope.T) {
	t.Helper()
	c.StopAPIServer()
	c.StartAPIServer(t)
}

// CA is the certificate, in PEM, that signs the API server and all its users.
func (c *Cluster) CA() []byte { return c.ca.certPEM }

// Command prepares kubectl or helm to run as the administrator.
func (c *Cluster) Command(t scope.T, tool tools.Tool, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(tools.Path(t, tool), args...)
	cmd.Env = []string{"KUBECONFIG=" + c.Kubeconfig, "HOME=" + c.dir, "PATH=" + os.Getenv("PATH")}
	return cmd
}

// Kubectl runs kubectl, which must succeed, and returns what it printed.
func (c *Cluster) Kubectl(t scope.T, args ...string) string {
	t.Helper()
	return output(t, c.Command(t, tools.Kubectl, args...))
}

// Helm runs helm, which must succeed, and returns what it printed.
func (c *Cluster) Helm(t scope.T, args ...string) string {
	t.Helper()
	return output(t, c.Command(t, tools.Helm, args...))
}

// Apply applies YAML manifests.
func (c *Cluster) Apply(t scope.T, manifests string) {
	t.Helper()
	cmd := c.Command(t, tools.Kubectl, "apply", "--validate=false", "-f", "-")
	cmd.Stdin = strings.NewReader(manifests)
	output(t, cmd)
}

func output(t scope.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := proc.Output(t.Context(), cmd)
	scope.Must(t, err)
	return out
}

func (c *Cluster) run(t scope.T, tool tools.Tool, args ...string) *proc.Process {
	t.Helper()
	cmd := exec.Command(tools.Path(t, tool), args...)
	// etcd 3.4 starts on arm64 only when asked. The user's ETCD_ variables stay out.
	cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
	c.servers[tool] = proc.Start(t, c.log(tool), cmd)
	return c.servers[tool]
}

func (c *Cluster) await(t scope.T, what string, cond func() bool) {
	t.Helper()
	scope.Within(t, 2*scope.Patience, what, func() bool {
		for tool, server := range c.servers {
			if !server.Running() {
				t.Fatalf("%s exited: %v\n%s", tool, server.Wait(), proc.Tail(c.log(tool), 20))
			}
		}
		return cond()
	})
}

func (c *Cluster) log(tool tools.Tool) string { return filepath.Join(c.dir, string(tool)+".log") }

func (c *Cluster) write(t scope.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(c.dir, name)
	scope.Must(t, os.WriteFile(path, content, 0o600))
	return path
}
