// Command diskwarden is the node agent, and the commands that go with it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args)
	stop()
	if err == nil {
		return
	}
	if message := err.Error(); message != "" {
		fmt.Fprintln(os.Stderr, "diskwarden:", message)
	}
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) {
		os.Exit(coded.ExitCode())
	}
	os.Exit(1)
}

func run(ctx context.Context, argv []string) error {
	if isScript(argv[0]) {
		return runScript(ctx, argv)
	}
	root := newAgentCommand()
	root.SilenceUsage, root.SilenceErrors, root.Version = true, true, buildVersion()
	root.AddCommand(newCheckCommand(), newScanCommand(), newPlanCommand(), newRecordsCommand(), newControllerCommand(), newUninstallCommand(), newVersionCommand())
	root.SetArgs(withTwoDashes(root, argv[1:]))
	return root.ExecuteContext(ctx)
}

// buildVersion falls back on what go install records.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return version
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Tell which build this is", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			line := "diskwarden " + buildVersion()
			if info, ok := debug.ReadBuildInfo(); ok {
				line += " " + info.GoVersion
				for _, setting := range info.Settings {
					if setting.Key == "GOARCH" || setting.Key == "vcs.revision" {
						line += " " + setting.Value
					}
				}
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), line)
			return err
		},
	}
}
