package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/diskwarden/diskwarden/provisioner/agent"
)

func newAgentCommand() *cobra.Command {
	var o agent.Options
	cmd := &cobra.Command{
		Use:   "diskwarden",
		Short: "Publish local disks as PersistentVolumes, watch their health, and wipe them with proof",
		Long: `With no command, diskwarden is the node agent. It needs MY_NODE_NAME, and
KUBECONFIG outside a pod. Cleanup Jobs use MY_NAMESPACE and JOB_CONTAINER_IMAGE,
and copies from other nodes MY_POD_IP.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.ListenAddress, "listen-address", ":8080", "address of the metrics and health routes")
	flags.Uint16Var(&o.CopyPort, "copy-port", 8479, "first of the 8 ports on which copies from other nodes are received, on the host of --listen-address")
	flags.StringVar(&o.MetricsPath, "metrics-path", "/metrics", "route of the metrics")
	flags.DurationVar(&o.DiscoveryPeriod, "discovery-period", 10*time.Second, "longest time between scans; changes are noticed at once")
	flags.DurationVar(&o.ConfigSyncPeriod, "config-sync-period", 5*time.Second, "time between looks at the configuration")
	addConfigDirFlag(cmd, &o.ConfigDir)
	addStateDirFlag(cmd, &o.StateDir)
	logging := addLogFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Log, err = logging.logger(); err != nil {
			return err
		}
		if o.DiscoveryPeriod <= 0 || o.ConfigSyncPeriod <= 0 {
			return errors.New("--discovery-period and --config-sync-period must be above zero")
		}
		if err := readEnvironment(&o); err != nil {
			return err
		}
		return agent.Run(cmd.Context(), o)
	}
	return cmd
}

func readEnvironment(o *agent.Options) (err error) {
	o.NodeName, o.PodIP = os.Getenv("MY_NODE_NAME"), os.Getenv("MY_POD_IP")
	if o.NodeName == "" {
		return errors.New("MY_NODE_NAME is not set; set it to the name of this Node, in a pod from spec.nodeName")
	}
	o.Namespace, o.Version = cmp.Or(os.Getenv("MY_NAMESPACE"), "default"), buildVersion()
	o.JobImage, o.JobPullSecrets = os.Getenv("JOB_CONTAINER_IMAGE"), os.Getenv("JOB_IMAGE_PULL_SECRETS")
	o.API, err = findAPI(os.Getenv("KUBECONFIG"))
	return err
}

// findAPI finds the API server: through a kubeconfig file if one is named, and
// otherwise as a pod does.
func findAPI(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("cannot use the kubeconfig %s: %w", kubeconfig, err)
		}
		return api, nil
	}
	api, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot find the API server; outside a pod, set KUBECONFIG: %w", err)
	}
	return api, nil
}

func addConfigDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "config-dir", "/etc/provisioner/config", "directory of the configuration, one file per key")
}

func addStateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", "/var/lib/diskwarden", "directory of the ledger; it must outlive the pod")
}

// withTwoDashes lets long flags have one dash, as under upstream's flag parser.
func withTwoDashes(root *cobra.Command, args []string) []string {
	cmd := root
	if len(args) > 0 {
		if sub, _, err := root.Find(args[:1]); err == nil {
			cmd = sub
		}
	}
	out := make([]string, len(args))
	for i, arg := range args {
		out[i] = arg
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		if strings.HasPrefix(arg, "-") && (cmd.Flags().Lookup(name) != nil || name == "help") {
			out[i] = "-" + arg
		}
	}
	return out
}
