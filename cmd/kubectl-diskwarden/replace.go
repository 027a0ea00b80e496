package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (c *cli) newReplace() *cobra.Command {
	var r plugin.Replace
	cmd := &cobra.Command{
		Use: "replace (PV | --node NODE)", Short: "Move every replica off a volume's disk, or off a node, and keep the old data",
		Long: `Shows the applications on the disk, the health of all their replicas and the spares that fit,
and asks once. It then sets the policy Retain, cordons the disk, and moves one replica at a time:
it evicts the pod, deletes its claim, and waits until the new pod is Ready. A replica whose owner
has another way is handed off to that owner.

No data is copied: the application has to rebuild the replica from its others. Nothing is erased
until you run the retire command that it ends with.

After an interruption, the same command carries on.`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: firstOnly(c.values(plugin.Volume.Ref)),
	}
	addConsent(cmd, &r.Consent)
	flags := cmd.Flags()
	flags.StringVar(&r.Node, "node", "", "Move every replica off this node, with all of a pod's local claims together")
	flags.StringSliceVar(&r.Allow, "allow", nil, "Waive these checks, and no other: "+strings.Join(plugin.Checks(), ", "))
	force := flags.Bool("force", false, "Waive all three checks of --allow; a disruption budget still holds")
	keep := flags.Bool("keep-data", true, "Erase nothing; with =false, retire the disk once every new pod is Ready")
	flags.BoolVar(&r.GiveUp, "give-up", false, "End the unfinished moves where they are")
	flags.StringVar((*string)(&r.UID), "uid", "", "Refuse unless the PV has this UID")
	completeFlag(cmd, "node", c.values(func(v plugin.Volume) string { return v.Node }))
	completeFlag(cmd, "allow", choices(plugin.Checks()...))
	cmd.MarkFlagsMutuallyExclusive("node", "uid")
	for _, flag := range []string{"allow", "force", "keep-data"} {
		cmd.MarkFlagsMutuallyExclusive("give-up", flag)
	}
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		if r.Volume, r.Erase = strings.Join(args, ""), !*keep; *force {
			r.Allow = append(r.Allow, plugin.Checks()...)
		}
		return p.Replace(ctx, r)
	})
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
