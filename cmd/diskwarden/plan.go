package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/agent"
)

func newPlanCommand() *cobra.Command {
	o := agent.Options{Log: slog.New(slog.DiscardHandler)}
	var output string
	cmd := &cobra.Command{
		Use: "plan", Short: "Show what the agent would do now with each volume and PV, and why; changes nothing", Args: cobra.NoArgs,
		Long: `Run it in an agent's or an observer's pod. Elsewhere it needs root, MY_NODE_NAME,
KUBECONFIG and --config-dir.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "table" && output != "json" {
				return fmt.Errorf("--output %q is not known; use table or json", output)
			}
			if err := readEnvironment(&o); err != nil {
				return err
			}
			plan, err := agent.MakePlan(cmd.Context(), o)
			if err != nil {
				return err
			}
			if output == "table" {
				return printPlan(cmd.OutOrStdout(), plan)
			}
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return out.Encode(plan)
		},
	}
	addConfigDirFlag(cmd, &o.ConfigDir)
	addStateDirFlag(cmd, &o.StateDir)
	cmd.Flags().StringVarP(&output, "output", "o", "table", "table or json")
	return cmd
}

func printPlan(w io.Writer, plan agent.Plan) error {
	var volumes, wipes strings.Builder
	row := func(table *strings.Builder, cells ...string) {
		for i := range cells {
			cells[i] = cmp.Or(discovery.Printable(cells[i]), "-")
		}
		table.WriteString(strings.Join(cells, "\t") + "\n")
	}
	var count, reads, longest int64
	row(&volumes, "PATH", "PV", "PHASE", "CLAIM", "HEALTH", "WOULD", "THE STATUS THAT IT WOULD HAVE")
	row(&wipes, "PATH", "SIZE", "LAST CLAIM", "CAUSE", "METHOD", "ESTIMATE", "WAITS FOR")
	for _, v := range plan.Volumes {
		row(&volumes, v.Path, v.PV, string(v.Phase), v.Claim, v.Health, strings.Trim(fmt.Sprint(v.Steps), "[]"), v.Why)
		if v.Check != nil {
			reads, longest = reads+1, max(longest, v.Check.EstimatedSeconds)
		}
		if wipe := v.Wipe; wipe != nil {
			estimate := "unknown"
			count++
			if wipe.EstimatedSeconds > 0 {
				estimate = (time.Duration(wipe.EstimatedSeconds) * time.Second).String()
			}
			size := resource.NewQuantity(v.SizeBytes&^(1<<20-1), resource.BinarySI)
			row(&wipes, v.Path, size.String(), v.Claim, string(wipe.Cause), wipe.Method, estimate, wipe.WaitsFor)
		}
	}
	text := fmt.Sprintf("On the node %s:\n%s\n", plan.Node, &volumes)
	if reads > 0 {
		text += fmt.Sprintf("Devices that would be read in full before they are offered: %d. The longest takes about %s.\n", reads, time.Duration(longest)*time.Second)
	}
	if count == 0 {
		text += "No wipe would start.\n"
	} else {
		text += fmt.Sprintf("Wipes that would start: %d. Each destroys all that is on its volume.\n%s", count, &wipes)
	}
	for _, warning := range plan.Warnings {
		text += "warning: " + discovery.Printable(warning) + "\n"
	}
	_, err := io.WriteString(w, discovery.Columns(text, 2))
	return err
}
