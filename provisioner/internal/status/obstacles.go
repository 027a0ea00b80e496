package status

import (
	"cmp"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func (w wording) obstacle() string { return w.clause(w.r.Obstacle) }

// clause words an obstacle, and gives "" for none.
func (w wording) clause(obstacle decide.Obstacle) string {
	o := w.o
	switch obstacle {
	case decide.NoClass:
		return "its class is not in the configuration"
	case decide.KeyFileMissing:
		return "its key " + o.Prepared.KeyFile + " is missing"
	case decide.NotAtPath:
		return o.Volume.Problem
	case decide.OverlapsBetterRight:
		return "it overlaps " + rival(w.r.OutrankedBy)
	case decide.OverlapsProtected:
		return "it overlaps " + rival(w.r.Protected)
	case decide.SharedWithForeignPV:
		return "the PV " + w.foreignPV() + ", which diskwarden did not make, leads to the same volume (delete one of the two)"
	case decide.IntentReverted:
		return "something keeps removing the annotation " + marks.AnnWiping + " from the PV"
	case decide.JobUnfinished:
		return "the Job " + o.CleanupJob + " has not finished (wait for it, or delete it)"
	case decide.Unwritable:
		return o.Volume.Unwritable
	case decide.DataBeyondDoor:
		return "a claim would get only what is in " + w.path() + ", so first move the rest of the volume's data there"
	case decide.PartOfACopy:
		return "it holds only part of a copy"

	// What uses a volume.
	case decide.UsedUnseen:
		return "something on the node has claimed the device (see lsblk and fuser there)"
	case decide.UsedThroughOverlay:
		return "it carries " + o.Overlay.Names + ", and " + discovery.Users(o.Volume.Holders)[0].String()
	case decide.OverlayStays:
		return "it carries " + o.Overlay.Names + ", and " + o.Overlay.Stays
	case decide.UsedByHolder:
		return o.Volume.Holders[0].String()

	// What else voids an intent.
	case decide.VolumeIsAnothers:
		return "another PV has the same volume, and takes precedence"
	case decide.ClaimChanged:
		return "its claimRef changed"
	case decide.PolicyChanged:
		return "its reclaim policy changed to " + w.policy()
	case decide.PVInDoubt:
		return "the PV " + w.doubt()
	case decide.PhaseChanged:
		return "its phase changed"
	case decide.PathLeadsElsewhere:
		return "its path now leads to another volume"
	case decide.KeyLost:
		return "its key is missing"
	case decide.ClaimAsksForPV:
		return "a new claim asks for this PV by name"
	case decide.ExistingDataChanged:
		return "its class no longer says existingData: Wipe"
	case decide.BurnInFoundData:
		return "it holds " + cmp.Or(w.d.Record.Usage.Found(), "data")
	case decide.BurnInDiskFailed:
		return "its disk has failed (" + w.evidence() + ")"
	case decide.BurnInNotAsked:
		return "its class no longer says firstCheck: BurnIn"
	case decide.IntentUnrecorded:
		return "the ledger has no record of it"

	// What keeps existingData from being applied.
	case decide.EntryUnadmitted:
		return "its class no longer admits this entry"
	case decide.MayBeLookalike:
		return "it may be " + o.Neighbours.Lookalike.Identity.String() + " under new identifiers"
	case decide.MayHaveDamagedRecord:
		return "the damaged file " + o.Neighbours.DamagedFile + " may be its record"
	case decide.MayBeUnseenPVs:
		return "the disk of the PV " + o.Neighbours.UnseenPV + " was never seen, and may be this one"
	case decide.MayBeMissingPVs:
		return "the PV " + o.Neighbours.MissingPV + " has lost a disk of this size, which may be this one under new identifiers"

	// What else keeps a PV from being relinked.
	case decide.AlreadyAtPath:
		return "its path already leads to its own volume"
	case decide.NoTarget:
		return o.Volume.Problem + "; make its path lead to the volume first"
	case decide.ApprovalMayBeOld:
		return "the PV " + w.doubt() + ", so the approval may be an old one; give it again"
	case decide.TargetOfOtherKind:
		return "of its own volume and the one at its path, one is a device and the other a mounted directory"
	case decide.OwnStillOnNode:
		return "its own volume is still on the node; make its path lead to " + w.d.Record.Identity.String() + " again"
	case decide.TargetHasPV:
		return "the PV " + o.Relink.PV + " has that volume; delete one of the two"
	case decide.TargetResemblesAnother:
		return "that volume looks like the lost one of the PV " + o.Relink.Resembles + "; relink or remove that PV first"
	case decide.TargetRetired:
		return "that volume is retired; take it back first"
	case decide.TargetHasTenant:
		return "that volume holds the data of the claim " + o.Relink.Record.Tenant.Name
	case decide.TargetMayHaveTenant:
		return "that volume may hold the data of another claim, whose UID is " + string(o.Relink.Record.Tenant.UID)
	default:
		return w.copyClause(obstacle)
	}
}
