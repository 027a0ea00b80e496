package volume

import (
	"regexp"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Step is one thing that a person could do next.
type Step struct {
	Why string `json:"why"`
	// Command is empty for work on the node or in the config.
	Command string `json:"command,omitempty"`
}

// Shell writes commands to be pasted. It holds the flags that chose the
// cluster, so that a pasted command cannot reach another.
type Shell []string

var needsNoQuotes = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Kubectl is a kubectl command line.
func (s Shell) Kubectl(args ...string) string {
	words := slices.Concat([]string{"kubectl"}, args, s)
	for i, word := range words {
		words[i] = quoted(word)
	}
	return strings.Join(words, " ")
}

func quoted(word string) string {
	if needsNoQuotes.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Plugin is a command line of this plugin.
func (s Shell) Plugin(args ...string) string {
	return s.Kubectl(append([]string{"diskwarden"}, args...)...)
}

// Next lists what a person could do about v, the usual choice first.
func (s Shell) Next(v Volume) []Step {
	step := func(why string, args ...string) Step { return Step{why, s.Plugin(append(args, v.Ref())...)} }
	approve := func(why, what string) Step { return Step{why, s.Plugin("approve", what, v.Name, "--wait")} }
	withData := func(why string) Step { return Step{why, s.Plugin("replace", v.Name, "--copy")} }
	switch {
	case v.Retired != nil:
		back := step("Or take it back into use", "unretire")
		if v.Attention == NeedsPulling {
			return []Step{step("Light its bay, then pull the disk", "locate"), back}
		}
		if v.Attention == NeedsErasing {
			return []Step{s.Erase(v), back}
		}
		return []Step{{"Retire whatever else is on its disk", s.Plugin("list", "--node", v.Node, "-o", "wide")}, back}
	case v.Move != nil:
		return s.moveSteps(v)
	case v.NodeDown && v.Bound():
		return []Step{
			{Why: "Bring the Node " + v.Node + " back if you can; its replicas then start again with their data"},
			s.OutOfService(v.Node), {"Then move its replicas to other nodes", s.Plugin("replace", "--node", v.Node)},
		}
	case v.NodeGone && v.Bound():
		return []Step{step("If the Node will not return, move the replica to another", "replace")}
	case v.NodeGone:
		return []Step{{"If the Node will not return, remove the PV; the controller then records it and lets it go", s.DeletePVs(v.Name)}}
	case v.Stale != "":
		first := Step{"See why its agent is silent", s.Kubectl("get", "pods", "--all-namespaces", "-l", "diskwarden.io/component=agent", "--field-selector", "spec.nodeName="+v.Node)}
		v.Stale = ""
		return append([]Step{first}, s.Next(v)...)
	case v.Paused != "" && v.AwaitsWipe():
		return []Step{s.rescue("If it was released by mistake, keep its data", v), {"Or see what would go on if the pauses ended", s.Plugin("resume", "--all", "--dry-run")}}
	case v.Paused != "":
		return []Step{{"See what would go on if the pauses ended", s.Plugin("resume", "--all", "--dry-run")}}
	case v.AwaitsWipe():
		return []Step{s.rescue("If it was released by mistake, keep its data", v), approve("Or end the wait, and erase it now", "wipe")}
	case v.Attention == marks.NeedsPath, v.Attention == marks.NeedsFreeing:
		return []Step{{Why: "On the node " + v.Node + ", do what the status says; the agent then carries on"}}
	case v.Attention == marks.NeedsRelinkApproval:
		return []Step{approve("If the status names the same volume twice, tie the PV to its new identifiers", "relink")}
	case v.Attention == marks.NeedsKey && v.Bound():
		return []Step{{Why: "On the node " + v.Node + ", put back the key file that the status names"}}
	case v.Attention == marks.NeedsKey:
		return []Step{{Why: "On the node " + v.Node + ", put back the key file that the status names"}, approve("Or give up its data", "wipe")}
	case v.Taints.Shown() == marks.Unprepared:
		return []Step{{"It holds no data; to have its disk prepared, delete the PVs on it", s.DeletePVs(v.Name)}}
	case v.Attention == marks.NeedsConfig:
		return []Step{{Why: "Mend what the status names; the agent then carries on"}}
	case v.Bound() && v.Attention == marks.NeedsNewDisk && v.Health != Missing:
		return []Step{step("Move its replica to another disk", "replace"), withData("Or, while the disk still reads, take its data along, as a lone replica must")}
	case v.Bound() && v.Attention == marks.NeedsNewDisk:
		return []Step{step("Move its replica to another disk", "replace")}
	case v.Bound() && v.ClaimInDoubt:
		return []Step{approve("If the data is this claim's, end the doubt", "reuse")}
	case v.Bound() && v.Health == Degraded && !v.Cordoned:
		return []Step{step("Keep the disk from the next claim", "cordon"), step("Or replace it now", "replace"), withData("Or replace it and take its data along")}
	case v.Bound() && v.Health == Degraded:
		return []Step{withData("To replace the disk before it fails, take its data to a spare")}
	case v.Bound():
		return nil
	case v.Attention == marks.NeedsRemovalApproval && v.Health != Missing:
		return []Step{{Why: "On the node " + v.Node + ", restore " + v.Entry}, approve("Or, if the volume is gone for good, remove its PV", "removal")}
	case v.Attention == marks.NeedsRemovalApproval:
		return []Step{approve("If the disk is gone for good, remove its PV", "removal"), step("Or see where it last was", "locate")}
	case v.Attention == marks.NeedsWipeRepair:
		return []Step{step("If the cause cannot be mended, find the disk, pull it and destroy it", "locate"), approve("Then remove its PV", "removal")}
	case v.Wipe != nil && v.Wipe.Retire:
		return []Step{step("Follow the wipe until the disk is safe to pull", "retire")}
	case v.Wipe != nil && v.Wipe.Cause == marks.CauseBurnIn:
		return nil
	case v.Wipe != nil:
		return []Step{approve("Follow the wipe", "wipe")}
	case v.WholeDisk:
		return []Step{step("Erase the whole disk for pulling", "retire")}
	case v.State == marks.StateReserved && v.ReservedFor != nil && v.Health == Failed:
		return []Step{{Why: "Create the claim " + v.ReservedFor.String() + ", which then gets what still reads"}, step("Or wipe the disk for pulling", "retire")}
	case v.Attention == marks.NeedsNewDisk:
		return []Step{step("Wipe the disk for pulling", "retire"), approve("Or, if the fault was not the disk's, keep it", "reuse")}
	case v.heldForItsData() && v.ReservedFor != nil && !v.PartlyWiped:
		return []Step{s.rescue("Keep its data", v), approve("Or erase it", "wipe")}
	case v.heldForItsData():
		return []Step{approve("Erase it", "wipe"), approve("Or offer it with its data", "reuse")}
	case v.Attention == marks.NeedsWipeApproval && v.Claim != nil && v.CordonReason == BeingReplaced:
		return []Step{step("Once its data is no longer needed, wipe the disk for pulling", "retire"), s.rescue("Or keep its data", v)}
	case v.Attention == marks.NeedsWipeApproval && v.Claim != nil && !v.PartlyWiped:
		return []Step{approve("Once its data is no longer needed, erase it", "wipe"), s.rescue("Or keep its data", v)}
	case v.State == marks.StateReserved && v.ReservedFor != nil:
		return []Step{{Why: "Create the claim " + v.ReservedFor.String() + ", which then gets the data"}, approve("Or, if nobody needs it, erase it", "wipe")}
	case v.Attention == marks.NeedsWipeApproval:
		return []Step{approve("Once its data is no longer needed, erase it", "wipe")}
	case v.Cordoned:
		return []Step{step("Offer it again", "uncordon"), step("Or wipe the disk for pulling", "retire")}
	case v.Health == Degraded:
		return []Step{step("To replace the disk before it fails, wipe it for pulling", "retire")}
	case v.State == marks.StateUnverified:
		return []Step{approve("To have it proven clean, erase it", "wipe")}
	default:
		return nil
	}
}

func (v Volume) heldForItsData() bool {
	return v.Attention == marks.NeedsWipeApproval && v.Taints.Shown() == marks.HoldsData
}

// Erase is the step for a retired volume whose wipe has left a part of its disk.
func (s Shell) Erase(v Volume) Step {
	why := "To erase the whole disk"
	if v.Retired.InUse {
		why = "Once nothing on " + v.Node + " uses it, erase the whole disk"
	}
	return Step{why, s.Plugin("erase", v.Ref())}
}

// DeletePVs is the command for PVs whose Node is gone, where no agent would act
// on an approval.
func (s Shell) DeletePVs(names ...string) string {
	return s.Kubectl(slices.Concat([]string{"delete", "pv"}, names, []string{"--wait=false"})...)
}
