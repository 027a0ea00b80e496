// Command kubectl-diskwarden is the kubectl plugin: its flags and wiring.
// Package plugin does the work.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

// version is set by the linker in a release.
var version string

func main() {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	// Reading a fleet makes mostly garbage, and by default that may grow as large as all that is kept.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	root := newRoot()
	root.SetArgs(arguments(os.Args))
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		// An error may quote the API server, and so whatever an object holds.
		for line := range strings.Lines("error: " + err.Error()) {
			fmt.Fprintln(os.Stderr, discovery.Printable(strings.TrimSuffix(line, "\n")))
		}
		os.Exit(1)
	}
}

// cli holds the flags that all commands share.
type cli struct {
	kube      *genericclioptions.ConfigFlags
	chunkSize int64
	patience  time.Duration
	timeout   time.Duration
}

func newRoot() *cobra.Command {
	c := &cli{kube: genericclioptions.NewConfigFlags(true)}
	// Only some commands take a namespace, each in its own sense, and nothing is cached.
	c.kube.Namespace, c.kube.CacheDir = nil, nil
	root := &cobra.Command{
		Use: "kubectl-diskwarden", Short: "See, approve and replace the local disks that diskwarden manages",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl diskwarden"},
		Example: `  kubectl diskwarden list --attention
  kubectl diskwarden describe PV
  kubectl diskwarden replace PV`,
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	c.kube.AddFlags(flags)
	flags.Int64Var(&c.chunkSize, "chunk-size", 500, "How many objects to list in one request; 0 lists all at once")
	flags.DurationVar(&c.patience, "patience", time.Minute, "How long an agent may take to answer; it does not limit a wipe")
	flags.DurationVar(&c.timeout, "timeout", 0, "How long the whole command may take; 0 is no limit")
	completeFlag(root, "context", c.contexts)
	root.AddCommand(
		c.newList(), c.newSummary(), c.newDescribe(), c.newApprove(), c.newRetire(), c.newErase(), c.newUnretire(),
		c.newCordon(), c.newUncordon(), c.newLocate(), newCompletion(),
		c.newPause(), c.newResume(), c.newRescue(), c.newReplace(), c.newRecords(),
	)
	return root
}

func (c *cli) connect(cmd *cobra.Command) (*plugin.Plugin, error) {
	api, err := c.kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot find the cluster; check --kubeconfig and --context: %w", err)
	}
	api.UserAgent = "kubectl-diskwarden/" + version
	api.WarningHandler = rest.NewWarningWriter(cmd.ErrOrStderr(), rest.WarningWriterOptions{Deduplicate: true})
	o := plugin.Options{
		API: api, ChunkSize: c.chunkSize, Patience: c.patience,
		IOStreams: genericiooptions.IOStreams{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), ErrOut: cmd.ErrOrStderr()},
	}
	// Never a credential: suggested commands get pasted into tickets.
	for _, name := range []string{"kubeconfig", "context", "cluster", "server", "user", "as"} {
		if flag := cmd.Flag(name); flag.Changed {
			o.ClusterFlags = append(o.ClusterFlags, "--"+name+"="+flag.Value.String())
		}
	}
	return plugin.New(o)
}

// run connects, and applies --timeout.
func (c *cli) run(body func(context.Context, *plugin.Plugin, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := c.connect(cmd)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		if c.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, c.timeout, errors.New("--timeout has passed"))
			defer cancel()
		}
		return body(ctx, p, args)
	}
}
