package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/diskwarden/diskwarden/provisioner/controller"
	"github.com/diskwarden/diskwarden/provisioner/uninstall"
)

// addClusterFlags finds the cluster as kubectl does, and otherwise as a pod does.
func addClusterFlags(cmd *cobra.Command) clientcmd.ClientConfig {
	files, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	cmd.Flags().StringVar(&files.ExplicitPath, "kubeconfig", "", "kubeconfig file, in place of KUBECONFIG, ~/.kube/config or the pod's service account")
	cmd.Flags().StringVar(&overrides.CurrentContext, "context", "", "context of the kubeconfig")
	cmd.Flags().StringVar(&overrides.ClusterInfo.Server, "kube-api-endpoint", "", "URL of the API server, in place of the kubeconfig's")
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(files, overrides)
}

func noCluster(err error) error {
	return fmt.Errorf("cannot find the cluster; set --kubeconfig or KUBECONFIG: %w", err)
}

func newControllerCommand() *cobra.Command {
	o := controller.Options{Version: buildVersion()}
	cmd := &cobra.Command{
		Use: "controller", Aliases: []string{"node-cleanup"}, Args: cobra.NoArgs,
		Short: "Run the controller for the PVs of deleted Nodes, and for self-healing",
		Long: `Releases diskwarden's finalizer from the deleted PVs of Nodes that are gone, and
leaves a DiskRecord of each.

In the classes of --storageclass-names it also deletes such a Node's claims, its
Available PVs, and its Released PVs with policy Delete.

In the classes of --auto-replace-classes it moves a replica off a failed or missing
disk, if its claim is annotated diskwarden.io/auto-replace=true: it sets the PV to
Retain, evicts the pod and deletes the claim. No disk is wiped.`,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&o.Classes, "storageclass-names", nil, "StorageClasses whose claims and PVs are deleted with their Node")
	flags.DurationVar(&o.Delay, "pvc-deletion-delay", time.Minute, "how long a Node must stay gone before its claims or PVs are touched")
	flags.StringSliceVar(&o.AutoReplace.Classes, "auto-replace-classes", nil, "StorageClasses in which replicas that have opted in are moved off broken disks")
	flags.DurationVar(&o.AutoReplace.After, "auto-replace-after", 10*time.Minute, "how long a disk must be Failed or Missing, without a break, before its replica is moved")
	flags.IntVar(&o.AutoReplace.MaxFailures, "auto-replace-max-failures", 2, "stand back when more disks than this have failed within an hour of each other")
	flags.DurationVar(&o.Interval, "stale-pv-discovery-interval", 10*time.Second, "time between looks at the PVs")
	flags.DurationVar(&o.Resync, "resync", 10*time.Minute, "resync period of the caches")
	flags.IntVar(&o.Workers, "worker-threads", 10, "how many PVs are dealt with at once")
	flags.StringVar(&o.ListenAddress, "listen-address", ":8080", "address of the metrics and /healthz; empty serves nothing")
	flags.StringVar(&o.MetricsPath, "metrics-path", "/metrics", "route of the metrics")
	flags.BoolVar(&o.LeaderElect, "leader-elect", true, "work only while holding a Lease")
	flags.StringVar(&o.LeaseNamespace, "leader-election-namespace", "", "namespace of the Lease (default: MY_NAMESPACE, or that of the pod or context)")
	flags.StringVar(&o.LeaseName, "leader-election-name", "diskwarden-node-cleanup", "name of the Lease")
	cluster, logging := addClusterFlags(cmd), addLogFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Log, err = logging.logger(); err != nil {
			return err
		}
		if o.API, err = cluster.ClientConfig(); err != nil {
			return noCluster(err)
		}
		own, _, _ := cluster.Namespace() // it fails only where ClientConfig has
		o.LeaseNamespace = cmp.Or(o.LeaseNamespace, os.Getenv("MY_NAMESPACE"), own)
		return controller.Run(cmd.Context(), o)
	}
	return cmd
}

func newUninstallCommand() *cobra.Command {
	var o uninstall.Options
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Stop every agent and release every PV, before a rollback or a removal", Args: cobra.NoArgs,
		Long: `Deletes the agents' DaemonSets and takes diskwarden's finalizer off every PV of the
cluster. No data is touched, and pods keep their volumes.

So that the next provisioner offers no bad or dirty disk, taints stay, a retired
disk gets a tainted PV, and a PV whose wipe is unfinished gets the policy Retain.
It is safe to run again.`,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.DryRun, "dry-run", false, "say what would be done, and have the API server check it")
	flags.StringSliceVar(&o.Lift, "lift-taints", nil, "taints to lift, such as Cordoned; lifting HoldsData offers one tenant's data to the next")
	flags.BoolVar(&o.Force, "force", false, "go on beside agents that do not stop, and release PVs that were deleted while Bound")
	flags.DurationVar(&o.Timeout, "timeout", 2*time.Minute, "how long to wait for the agents to stop")
	cluster := addClusterFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.API, err = cluster.ClientConfig(); err != nil {
			return noCluster(err)
		}
		o.Out = cmd.OutOrStdout()
		return uninstall.Run(cmd.Context(), o)
	}
	return cmd
}
