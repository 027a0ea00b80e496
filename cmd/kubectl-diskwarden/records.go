package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (c *cli) newRecords() *cobra.Command {
	var filter plugin.RecordFilter
	var consent plugin.Consent
	cmd := &cobra.Command{
		Use: "records", Short: "List the records of volumes that have left service, or print their certificates of erasure",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.Node, "node", "", "Only the records of this node")
	flags.StringVar(&filter.Serial, "serial", "", "Only the records of the disk with this serial number")
	flags.StringVar(&filter.Claim, "claim", "", "Only the records whose last claim was this NAMESPACE/NAME, or NAME")
	flags.StringVar(&filter.PV, "pv", "", "Only the records of the PV with this name or UID")
	flags.StringVar(&filter.Outcome, "outcome", "", "Only the records with this outcome: Wiped, VolumeWiped, Unwiped or Unused")
	flags.DurationVar(&filter.OlderThan, "older-than", 0, "Only the records of volumes that left longer ago than this, such as 8760h")
	completeFlag(cmd, "outcome", choices("Wiped", "VolumeWiped", "Unwiped", "Unused"))
	prune := flags.Bool("prune", false, "Delete the records that match; takes --older-than")
	noHeaders := flags.Bool("no-headers", false, "Leave out the first line of the table or CSV")
	format := addOutput(cmd, "json", "yaml", "csv", "certificate")
	addConsent(cmd, &consent)
	cmd.MarkFlagsMutuallyExclusive("prune", "output")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, _ []string) error {
		switch {
		case *prune:
			return p.PruneRecords(ctx, filter, consent)
		case consent != plugin.Consent{}:
			return errors.New("--yes and --dry-run go with --prune")
		default:
			return p.Records(ctx, filter, *format, !*noHeaders)
		}
	})
	return cmd
}
