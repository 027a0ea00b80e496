package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

const severalVolumes = " (PV... | --node NODE | --class CLASS | --health HEALTH | -l SELECTOR)"

func oneVolume(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one volume: %s", cmd.UseLine())
	}
	return nil
}

func (c *cli) addFilter(cmd *cobra.Command, f *plugin.Filter) {
	flags := cmd.Flags()
	flags.StringVar(&f.Node, "node", "", "Only the volumes of this node")
	flags.StringVar(&f.Class, "class", "", "Only the volumes of this StorageClass")
	flags.StringSliceVar(&f.Health, "health", nil, "Only the volumes of this health, such as Failed,Missing")
	flags.StringVarP(&f.Selector, "selector", "l", "", "Only the volumes whose labels match, such as diskwarden.io/media=nvme")
	completeFlag(cmd, "node", c.values(func(v plugin.Volume) string { return v.Node }))
	completeFlag(cmd, "class", c.values(func(v plugin.Volume) string { return v.Class }))
	completeFlag(cmd, "health", choices(plugin.Healths()...))
}

func addOutput(cmd *cobra.Command, formats ...string) *plugin.Format {
	format := new(plugin.Format)
	cmd.Flags().StringVarP((*string)(format), "output", "o", "", fmt.Sprintf("Output format, one of %v", formats))
	completeFlag(cmd, "output", choices(formats...))
	return format
}

func addConsent(cmd *cobra.Command, consent *plugin.Consent) {
	cmd.Flags().BoolVarP(&consent.Yes, "yes", "y", false, "Do not ask; needed where there is no terminal")
	cmd.Flags().BoolVar(&consent.DryRun, "dry-run", false, "Show what would happen and have the API server check it; store nothing")
}

func (c *cli) newList() *cobra.Command {
	var filter plugin.Filter
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the volumes, with their disks, health and claims",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	c.addFilter(cmd, &filter)
	cmd.Flags().BoolVar(&filter.Attention, "attention", false, "Only what waits for a person")
	cmd.Flags().StringVarP(&filter.Namespace, "namespace", "n", "", "Only the volumes whose claim is, or last was, in this namespace")
	cmd.Flags().StringVar(&filter.Claim, "claim", "", "Only the volumes whose claim is, or last was, this NAMESPACE/NAME or NAME")
	noHeaders := cmd.Flags().Bool("no-headers", false, "Leave out the table's first line")
	format := addOutput(cmd, "wide", "name", "json", "yaml")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, _ []string) error {
		return p.List(ctx, filter, *format, !*noHeaders)
	})
	return cmd
}

func (c *cli) newDescribe() *cobra.Command {
	cmd := &cobra.Command{
		Use: "describe (VOLUME | pvc/NAME)", Short: "Show a volume from disk to pods, or why a claim is Pending, and the next command",
		Args: oneVolume, ValidArgsFunction: firstOnly(c.values(plugin.Volume.Ref)),
	}
	format := addOutput(cmd, "json", "yaml")
	rma := cmd.Flags().Bool("rma", false, "Print only what a vendor asks for to take the disk back")
	cmd.MarkFlagsMutuallyExclusive("rma", "output")
	namespace := cmd.Flags().StringP("namespace", "n", "", "The claim's namespace; by default, that of the context")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		ofContext, _, _ := c.kube.ToRawKubeConfigLoader().Namespace() // the same file has just given the connection
		subject := plugin.Subject{Ref: args[0], Namespace: cmp.Or(*namespace, ofContext, "default")}
		if *rma {
			return p.DescribeForReturn(ctx, subject)
		}
		return p.Describe(ctx, subject, *format)
	})
	return cmd
}

func (c *cli) newApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve wipe|removal|reuse|relink PV...", Short: "Allow the agent to wipe, remove, reuse or relink PVs",
		// Without this, a mistyped kind would print the help and exit with 0.
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say what to approve: approve wipe PV, approve removal PV, approve reuse PV or approve relink PV")
		},
	}
	cmd.AddCommand(
		c.newApproval(plugin.Wipe, "wipe", "Erase a volume that is held, and offer it again"),
		c.newApproval(plugin.Removal, "removal", "Remove, with no wipe, the PV of a disk that is gone for good"),
		c.newApproval(plugin.Reuse, "reuse", "Offer a volume with the data that it holds, or despite its past faults"),
		c.newApproval(plugin.Relink, "relink", "Tie a PV, even a Bound one, to its volume under new identifiers"),
	)
	return cmd
}

func (c *cli) newRetire() *cobra.Command {
	return c.newApproval(plugin.Retire, "retire", "Wipe and verify a volume, remove its PV, and say when the disk is safe to pull")
}

func (c *cli) newApproval(approval plugin.Approval, name, short string) *cobra.Command {
	r := plugin.Request{Approval: approval}
	var chosen plugin.Selection
	cmd := &cobra.Command{
		Use: name + severalVolumes, Short: short,
		ValidArgsFunction: c.volumes(func(v plugin.Volume) bool { return v.Retired == nil && v.Refusal(approval) == "" }),
		RunE: c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
			chosen.Volumes = args
			return p.Approve(ctx, chosen, r)
		}),
	}
	c.addFilter(cmd, &chosen.Filter)
	addConsent(cmd, &r.Consent)
	cmd.Flags().BoolVar(&r.Wait, "wait", approval == plugin.Retire, "Follow the PV until it is done, and show the progress")
	cmd.Flags().StringVar((*string)(&r.UID), "uid", "", "Refuse unless the PV has this UID")
	return cmd
}

func (c *cli) newErase() *cobra.Command {
	var consent plugin.Consent
	var chosen plugin.Selection
	cmd := &cobra.Command{
		Use: "erase VOLUME...", Short: "Erase the whole disk below a retired filesystem or partition, so that it is safe to pull",
		ValidArgsFunction: c.volumes(func(v plugin.Volume) bool { return v.Retired != nil && len(v.Retired.ToErase) > 0 }),
	}
	c.addFilter(cmd, &chosen.Filter)
	addConsent(cmd, &consent)
	wait := cmd.Flags().Bool("wait", true, "Follow the wipe until it is done, and show the progress")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		chosen.Volumes = args
		return p.Erase(ctx, chosen, consent, *wait)
	})
	return cmd
}

func (c *cli) newUnretire() *cobra.Command {
	var consent plugin.Consent
	cmd := &cobra.Command{
		Use: "unretire VOLUME", Short: "Take a retired volume back into use", Args: oneVolume,
		ValidArgsFunction: firstOnly(c.volumes(func(v plugin.Volume) bool { return v.Retired != nil })),
	}
	addConsent(cmd, &consent)
	wait := cmd.Flags().Bool("wait", true, "Wait until it has a PV again")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		return p.Unretire(ctx, args[0], consent, *wait)
	})
	return cmd
}

func (c *cli) newCordon() *cobra.Command {
	r := &plugin.Cordon{}
	cmd := c.cordonCommand(r, "cordon", "Keep volumes from new claims; a Bound one, from its release on")
	cmd.Flags().StringVar(&r.Reason, "reason", "", "A note for whoever finds the cordon")
	return cmd
}

func (c *cli) newUncordon() *cobra.Command {
	r := &plugin.Cordon{Lift: true}
	cmd := c.cordonCommand(r, "uncordon", "Offer cordoned volumes again")
	cmd.Flags().BoolVar(&r.All, "all", false, "With --node alone, also lift the cordons that were not put on the whole node")
	return cmd
}

func (c *cli) cordonCommand(r *plugin.Cordon, name, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + severalVolumes, Short: short,
		ValidArgsFunction: c.volumes(func(v plugin.Volume) bool { return v.Retired == nil && v.Cordoned == r.Lift }),
		RunE: c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
			r.Volumes = args
			return p.Cordon(ctx, *r)
		}),
	}
	c.addFilter(cmd, &r.Filter)
	cmd.Flags().BoolVar(&r.DryRun, "dry-run", false, "Have the API server check the change; store nothing")
	cmd.Flags().BoolVar(&r.Wait, "wait", true, "Wait until the agent has acted")
	return cmd
}

func (c *cli) newLocate() *cobra.Command {
	cmd := &cobra.Command{
		Use: "locate VOLUME", Short: "Light the bay of a volume's disk, and print its slot",
		Args: oneVolume, ValidArgsFunction: firstOnly(c.values(plugin.Volume.Ref)),
	}
	off := cmd.Flags().Bool("off", false, "Switch the LED off")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		return p.Locate(ctx, args[0], !*off)
	})
	return cmd
}
