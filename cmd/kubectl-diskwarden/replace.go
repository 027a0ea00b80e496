package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/replace"
)

func (c *cli) newReplace() *cobra.Command {
	var r replace.Request
	cmd := &cobra.Command{
		Use: "replace (PV | --node NODE)", Short: "Move every replica off a volume's disk, or off a node, and keep the old data",
		Long: `Shows the applications on the disk, the health of all their replicas and the spares that fit,
and asks once. It then sets the policy Retain, cordons the disk, and moves one replica at a time:
it evicts the pod, deletes its claim, and waits until the new pod is Ready. A replica whose owner
has another way is handed off to that owner.

The application has to rebuild the replica from its others, unless you give --copy. The agents then
copy each volume to a spare, and the claim comes back there under its name. Nothing is erased until
you run the retire command that it ends with.

After an interruption, the same command carries on.`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: firstOnly(c.values(plugin.Volume.Ref)),
	}
	addConsent(cmd, &r.Consent)
	flags := cmd.Flags()
	flags.StringVar(&r.Node, "node", "", "Move every replica off this node, with all of a pod's local claims together")
	flags.StringSliceVar(&r.Allow, "allow", nil, "Waive these checks, and no other: "+strings.Join(replace.Checks(), ", ")+"; "+replace.Unreadable+" lets a copy go without what cannot be read")
	flags.BoolVar(&r.Copy, "copy", false, "Take each replica's data along to its spare")
	force := flags.Bool("force", false, "Waive all three checks of --allow; a disruption budget still holds")
	keep := flags.Bool("keep-data", true, "Erase nothing; with =false, retire the disk once every new pod is Ready")
	flags.BoolVar(&r.GiveUp, "give-up", false, "End the unfinished moves where they are; a copy goes back to its old volume")
	flags.StringVar((*string)(&r.UID), "uid", "", "Refuse unless the PV has this UID")
	completeFlag(cmd, "node", c.values(func(v plugin.Volume) string { return v.Node }))
	completeFlag(cmd, "allow", choices(append(replace.Checks(), replace.Unreadable)...))
	cmd.MarkFlagsMutuallyExclusive("node", "uid")
	for _, flag := range []string{"allow", "force", "keep-data"} {
		cmd.MarkFlagsMutuallyExclusive("give-up", flag)
	}
	cmd.RunE = c.run(func(ctx context.Context, p *plugin.Plugin, args []string) error {
		r.Volume, r.Erase = strings.Join(args, ""), !*keep
		if *force {
			r.Allow = append(r.Allow, replace.Checks()...)
		}
		return replace.Run(ctx, p, r)
	})
	return cmd
}
