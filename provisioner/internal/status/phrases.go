package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file has the parts that several sentences share.

var causes = map[marks.Cause]string{
	marks.CauseReleased:     "it was released with policy Delete",
	marks.CauseApproved:     "an admin approved it",
	marks.CauseRetire:       "an admin retired it",
	marks.CauseExistingData: "its class says existingData: Wipe",
	marks.CauseStripe:       "it was part of a stripe that was owed a wipe",
	marks.CauseCondemned:    "its disk is failing and unused",
}

var afterWipe = map[decide.Fate]string{
	decide.ToBeOffered:    "offered again",
	decide.ToBePrepared:   "prepared",
	decide.ToStayCordoned: "kept cordoned",
	decide.ToBeRetired:    "retired",
}

// afterRelease is for a Bound volume on a failed disk.
var afterRelease = map[decide.Fate]string{
	decide.ToBeOffered:  "it is wiped, and offered again if the fault has passed by then",
	decide.ToBeRetired:  "it is wiped and retired",
	decide.ToBeRetained: "its data is kept until a wipe is approved",
}

var rivalKinds = map[decide.RivalKind]string{
	decide.RivalPV:      "the PV",
	decide.RivalEntry:   "the entry",
	decide.RivalRetired: "the retired volume",
	decide.RivalTie:     "the recorded PV",
}

func rival(r decide.Rival) string { return rivalKinds[r.Kind] + " " + r.Name }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// about words an estimate. The PV's progress has the time that is left at the real speed.
func about(estimate time.Duration) string {
	return "about " + duration.HumanDuration(max(estimate, time.Second))
}

func (w wording) path() string      { return w.o.PV.Spec.Local.Path }
func (w wording) class() string     { return fmt.Sprintf("%q", w.o.PV.Spec.StorageClassName) }
func (w wording) policy() string    { return string(w.o.PV.Spec.PersistentVolumeReclaimPolicy) }
func (w wording) foreignPV() string { return w.o.Neighbours.Foreign[0] }
func (w wording) cause() string     { return causes[w.d.Marks.Intent.Cause] }

func (w wording) whyOutOfReach() string { return cmp.Or(w.o.Volume.Failure, w.o.Volume.Problem) }
func (w wording) whyClosed() string     { return cmp.Or(w.o.Volume.Problem, "it is closed") }

// onLookalike gives the commands for the PV whose lost volume this one may be.
func (w wording) onLookalike() commands {
	return commands{Node: w.run.Node, PV: w.o.Neighbours.Lookalike.PV}
}

// claim is the one that the PV's claimRef names.
func (w wording) claim() string {
	ref := w.o.PV.Spec.ClaimRef
	if ref == nil {
		return ""
	}
	return ref.Namespace + "/" + ref.Name
}

func (w wording) otherFinalizers() string {
	others := slices.DeleteFunc(slices.Clone(w.o.PV.Finalizers), func(f string) bool { return f == marks.Finalizer })
	return strings.Join(others, ", ")
}

func (w wording) evidence() string {
	if len(w.o.Verdict.Reasons) == 0 {
		return "no reason given"
	}
	return w.o.Verdict.Reasons[0].Text
}

// caveats are remarks on the disk that belong in the status, but do not block the volume.
func (w wording) caveats() string {
	var notes []string
	if w.r.Degraded {
		notes = append(notes, "its disk is degraded: "+w.evidence())
	}
	if w.r.Outdated {
		notes = append(notes, w.outdatedLayout()+", which takes effect once its disks hold no data and have no PV")
	}
	if w.d.Record.Identity.Weak() {
		notes = append(notes, "its identity is weak")
	}
	if w.o.Volume.Unguarded != "" {
		notes = append(notes, w.o.Volume.Unguarded)
	}
	if len(notes) == 0 {
		return ""
	}
	return " (" + strings.Join(notes, "; ") + ")"
}

func (w wording) outdatedLayout() string {
	return "it was prepared as " + w.o.Prepared.Status.String() + ", but its class now says " + w.o.Prepared.Wants.String()
}

// copiesBelow is a clause on what the last wipe could not reach.
func (w wording) copiesBelow() string {
	if w.d.Record.Remains == "" {
		return ""
	}
	return ", though copies may remain below it (" + w.d.Record.Remains + ")"
}

func (w wording) heldForData(why string) line {
	return ask(marks.NeedsWipeApproval, "Held, as ", why, "; to erase it, run ", w.run.approveWipe(), ", or to offer it as it is, run ", w.run.approveReuse(), ".")
}

// doubt completes "The PV ...".
func (w wording) doubt() string {
	switch w.r.Doubt {
	case marks.OtherPV:
		return "is not the one that the node's ledger has for its volume, as when it is from a backup"
	case marks.OtherClaim:
		return "names a claim that the agent did not see come in by an offer or a rescue"
	case marks.PauseLost:
		return "waited for a pause that nobody ended, as its Node or StorageClass was deleted"
	default:
		return "tells another history than the node's ledger, as after a restore of either"
	}
}

// laterWriter is a clause to follow the tenant's name.
func (w wording) laterWriter() string {
	if !w.r.Contested {
		return ""
	}
	return ", and others may have written to it"
}

func (w wording) whoseData() string {
	if w.r.Claim == "" {
		return ""
	}
	return " It holds the data of the claim " + w.r.Claim + w.laterWriter() + "."
}

func (w wording) lookalike() string {
	return fmt.Sprintf("volume is not found as %s, and %s may be the same one under new identifiers; if it is, run %s",
		w.d.Record.Identity, w.o.Relink.Record.Identity, w.run.approveRelink())
}

func (w wording) paused() string {
	return "It is neither wiped nor removed for now, and approvals wait, as " + w.o.Pause.Why + ". The agent carries on when the pause ends."
}

func (w wording) harm() string {
	if w.r.Destroyed {
		return "part of the data is destroyed"
	}
	return "no data was destroyed"
}

func (w wording) onceClean() string {
	switch {
	case w.o.Raw.Becomes != "":
		return "prepared, as " + w.o.Raw.Becomes + ","
	case w.o.Raw.Wanted:
		return "prepared"
	default:
		return "offered"
	}
}

// ifDataIsOwn is for a claim that is shut out. A door that is gone is not opened that way.
func (w wording) ifDataIsOwn() string {
	if !w.o.Volume.Closed {
		return ""
	}
	return " If the data is this claim's after all, run " + w.run.approveReuse() + "."
}
