package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
)

// checkExit ends "check" with a code. A verdict has no cause to print.
type checkExit struct {
	code  int
	cause error
}

func (e checkExit) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e checkExit) Unwrap() error { return e.cause }
func (e checkExit) ExitCode() int { return e.code }

// The codes of verdicts are those of monitoring plugins.
var verdictCodes = map[health.State]int{health.Degraded: 1, health.Failed: 2, health.Missing: 2, health.Unknown: 3}

const checkNotMade = 4

type checkFlags struct {
	config         health.Config
	reports, types []string
	output         string
}

func newCheckCommand() *cobra.Command {
	flags := checkFlags{config: health.DefaultConfig()}
	command := &cobra.Command{
		Use:   "check [DEVICE...]",
		Short: "Judge the health of disks, with no cluster",
		Long: `Judge the health of disks by the agent's policy. It only reads, and needs no cluster.

A DEVICE is a block device or a mount point. With none, and no --smartctl-json,
every disk of this machine is checked.

The exit code tells the worst verdict: 0 Healthy, 1 Degraded, 2 Failed or
Missing, 3 Unknown. It is 4 if the check could not be made.`,
		Example: `  diskwarden check
  diskwarden check /dev/sda --smartctl-type megaraid,0 --smartctl-type megaraid,1
  smartctl --json -x /dev/sda | diskwarden check --smartctl-json - -o json`,
		Args:          cobra.ArbitraryArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, devices []string) error {
			worst, err := flags.run(command, devices)
			if err != nil {
				return checkExit{checkNotMade, err}
			}
			if code := verdictCodes[worst]; code != 0 {
				return checkExit{code: code}
			}
			return nil
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return checkExit{checkNotMade, err} })
	set := command.Flags()
	set.StringArrayVar(&flags.reports, "smartctl-json", nil, "judge every report in this `file` of smartctl --json output, or - for standard input; may be repeated")
	set.StringArrayVar(&flags.types, "smartctl-type", nil, "ask smartctl, with this device `type`; repeat it for each member of a RAID volume")
	set.StringVarP(&flags.output, "output", "o", "table", "the `format`: table or json")
	set.DurationVar(&flags.config.Timeout, "timeout", flags.config.Timeout, "how long a probe may go unanswered")
	return command
}

func (f *checkFlags) run(command *cobra.Command, devices []string) (health.State, error) {
	if f.output != "table" && f.output != "json" {
		return "", fmt.Errorf("--output is %q; use table or json", f.output)
	}
	if len(f.types) > 0 {
		if len(devices) == 0 {
			return "", errors.New("--smartctl-type needs a DEVICE; name the disk that it is for")
		}
		f.config.Smartctl.Disks = []health.SmartctlDisk{{Match: "*", Types: f.types}}
	}
	err := f.config.Validate()
	if err != nil {
		return "", err
	}
	var results health.Results
	if len(devices) > 0 || len(f.reports) == 0 {
		if results, err = health.Check(command.Context(), discovery.Local(), f.config, devices); err != nil {
			return "", err
		}
	}
	for _, name := range f.reports {
		found, err := f.checkReports(command, name)
		if err != nil {
			return "", err
		}
		results = append(results, found...)
	}
	if f.output == "json" {
		return results.Worst(), results.WriteJSON(command.OutOrStdout())
	}
	return results.Worst(), results.WriteTable(command.OutOrStdout())
}

func (f *checkFlags) checkReports(command *cobra.Command, name string) (health.Results, error) {
	if name == "-" {
		return health.CheckSmartctlReports("standard input", command.InOrStdin(), f.config)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	results, err := health.CheckSmartctlReports(name, file, f.config)
	return results, errors.Join(err, file.Close())
}
