package status

import (
	"cmp"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

const plugin = "kubectl diskwarden "

// commands gives the plugin's commands for one volume.
type commands Names

func (c commands) onPV(verb string) string { return plugin + verb + " " + c.PV }

func (c commands) approveWipe() string    { return c.onPV("approve wipe") }
func (c commands) approveReuse() string   { return c.onPV("approve reuse") }
func (c commands) approveRemoval() string { return c.onPV("approve removal") }
func (c commands) approveRelink() string  { return c.onPV("approve relink") }
func (c commands) retire() string         { return c.onPV("retire") }
func (c commands) uncordon() string       { return c.onPV("uncordon") }
func (c commands) rescue() string         { return c.onPV("rescue") }
func (c commands) replace() string        { return c.onPV("replace") }

// rescueFor reserves the volume for a claim, which is given as namespace/name.
func (c commands) rescueFor(claim string) string {
	return c.rescue() + " --claim " + cmp.Or(claim, "NAMESPACE/NAME")
}

func (c commands) unretire(id ledger.ID) string {
	return plugin + "unretire " + c.Node + "/" + string(id)
}
