package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (c *cli) scopedCommand(s *plugin.Scope, name, short, all string) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " (--node NODE | --class CLASS | --all)", Short: short,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().StringSliceVar(&s.Nodes, "node", nil, "These Nodes, in every class")
	cmd.Flags().StringSliceVar(&s.Classes, "class", nil, "These StorageClasses, on every node")
	cmd.Flags().BoolVar(&s.All, "all", false, all)
	completeFlag(cmd, "node", c.values(func(v plugin.Volume) string { return v.Node }))
	completeFlag(cmd, "class", c.values(func(v plugin.Volume) string { return v.Class }))
	return cmd
}

func (c *cli) newPause() *cobra.Command {
	var scope plugin.Scope
	cmd := c.scopedCommand(&scope, "pause", "Stop all wipes and removals; probes and taints go on", "Every StorageClass that has a PV of diskwarden's")
	reason := cmd.Flags().String("reason", "", "A note for whoever finds the pause")
	dryRun := cmd.Flags().Bool("dry-run", false, "Have the API server check the change; store nothing")
	wait := cmd.Flags().Bool("wait", true, "Wait until every running wipe has stopped")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, _ []string) error {
		return p.Pause(ctx, scope, *reason, *dryRun, *wait)
	})
	return cmd
}

func (c *cli) newResume() *cobra.Command {
	var scope plugin.Scope
	var consent plugin.Consent
	cmd := c.scopedCommand(&scope, "resume", "End a pause, and let wipes and removals go on", "Every Node and StorageClass that is paused")
	addConsent(cmd, &consent)
	cmd.Flag("yes").Usage = "Do not ask at a terminal"
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, _ []string) error {
		return p.Resume(ctx, scope, consent)
	})
	return cmd
}

func (c *cli) newRescue() *cobra.Command {
	var r plugin.Rescue
	cmd := &cobra.Command{
		Use: "rescue" + severalVolumes, Short: "Undo the deletion of a claim: keep its volume, with the data, for a claim of that name",
		ValidArgsFunction: c.volumes(plugin.Volume.Rescuable),
		RunE: c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
			r.Volumes = args
			return p.Rescue(ctx, r)
		}),
	}
	c.addFilter(cmd, &r.Filter)
	addConsent(cmd, &r.Consent)
	cmd.Flags().StringVarP(&r.Namespace, "namespace", "n", "", "Only the volumes whose last claim was in this namespace")
	cmd.Flags().StringVar(&r.Claim, "claim", "", "Keep the volume for this NAMESPACE/NAME, and not for its last claim")
	cmd.Flags().StringVar((*string)(&r.UID), "uid", "", "Refuse unless the PV has this UID")
	cmd.Flags().BoolVar(&r.Wait, "wait", true, "Wait until the agent has seen the reservation")
	return cmd
}
