package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/agent"
)

func newScanCommand() *cobra.Command {
	var configDir, stateDir, output string
	cmd := &cobra.Command{
		Use: "scan", Short: "Show every device and entry, the class that takes it, and why not; changes nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "table" && output != "json" {
				return fmt.Errorf("--output %q is not known; use table or json", output)
			}
			survey, err := agent.TakeSurvey(cmd.Context(), configDir, stateDir, readEnvironment)
			if err != nil {
				return err
			}
			if output == "table" {
				return printSurvey(cmd.OutOrStdout(), survey)
			}
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return out.Encode(survey)
		},
	}
	addConfigDirFlag(cmd, &configDir)
	addStateDirFlag(cmd, &stateDir)
	cmd.Flags().StringVarP(&output, "output", "o", "table", "table or json")
	return cmd
}

func printSurvey(w io.Writer, survey agent.Survey) error {
	var text strings.Builder
	section := func(title string, findings []agent.Finding) {
		text.WriteString(title + "\tMODEL\tSERIAL\tSIZE\tCLASS\tWHY NOT\n")
		for _, f := range findings {
			class := f.Class
			if f.Prepare != "" {
				class += " (" + f.Prepare + ")"
			}
			fmt.Fprintf(&text, "%s\t%s\t%s\t%s\t%s\t%s\n", f.Name, cmp.Or(f.Model, "-"), cmp.Or(f.Serial, "-"),
				resource.NewQuantity(f.Size&^(1<<20-1), resource.BinarySI), cmp.Or(class, "-"), discovery.Printable(cmp.Or(strings.Join(f.Reasons, "; "), "-")))
		}
	}
	section("DEVICE", survey.Devices)
	text.WriteString("\n")
	section("ENTRY", survey.Entries)
	for _, warning := range survey.Warnings {
		text.WriteString("warning: " + discovery.Printable(warning) + "\n")
	}
	_, err := io.WriteString(w, discovery.Columns(text.String(), 2))
	return err
}
