package main

import (
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/agent"
)

func newRecordsCommand() *cobra.Command {
	var stateDir, pv, serial string
	cmd := &cobra.Command{
		Use: "records", Short: "Print this node's wipe records as JSON, oldest first", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			records, err := agent.WipeRecords(stateDir, pv, serial)
			if records == nil {
				return err
			}
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return errors.Join(out.Encode(records), err)
		},
	}
	addStateDirFlag(cmd, &stateDir)
	cmd.Flags().StringVar(&pv, "pv", "", "only the wipes of the PV with this name or UID")
	cmd.Flags().StringVar(&serial, "serial", "", "only the wipes of the disk with this serial number")
	return cmd
}
