package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (c *cli) newReplace() *cobra.Command {
	var r plugin.Replace
	cmd := &cobra.Command{
		Use: "replace PV", Short: "Move every replica off a volume's disk, wipe the disk, and say when it is safe to pull",
		Long: `Shows the workloads on the disk, the spares that fit and what will be lost, and asks once.
It then evicts one replica at a time, deletes its claim, and waits until the new pod is Ready.
No data is copied: the application has to rebuild the replica from its others.

After an interruption, the same command carries on.`,
		Args: oneVolume, ValidArgsFunction: firstOnly(c.values(plugin.Volume.Ref)),
		RunE: c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
			r.Volume = args[0]
			return p.Replace(ctx, r)
		}),
	}
	addConsent(cmd, &r.Consent)
	cmd.Flags().BoolVar(&r.Force, "force", false, "Go on with no spare, a damaged or unready sibling, or an owner that makes no new claim; a disruption budget still holds")
	cmd.Flags().BoolVar(&r.KeepData, "keep-data", false, "Retain and cordon the old volumes, and wipe nothing")
	cmd.Flags().StringVar((*string)(&r.UID), "uid", "", "Refuse unless the PV has this UID")
	return cmd
}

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
	flags.StringVar(&filter.Outcome, "outcome", "", "Only the records with this outcome: Wiped, Unwiped or Unused")
	flags.DurationVar(&filter.OlderThan, "older-than", 0, "Only the records of volumes that left longer ago than this, such as 8760h")
	completeFlag(cmd, "outcome", choices("Wiped", "Unwiped", "Unused"))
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
