package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func (c *cli) newSummary() *cobra.Command {
	cmd := &cobra.Command{
		Use: "summary", Short: "Show capacity, missing spares, failures by model, and the disks that wear out or are slow",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	node := cmd.Flags().String("node", "", "Only this node")
	class := cmd.Flags().String("class", "", "Only this StorageClass")
	completeFlag(cmd, "node", c.values(func(v plugin.Volume) string { return v.Node }))
	completeFlag(cmd, "class", c.values(func(v plugin.Volume) string { return v.Class }))
	format := addOutput(cmd, "json", "yaml")
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, _ []string) error {
		return p.Summary(ctx, *node, *class, *format)
	})
	return cmd
}
