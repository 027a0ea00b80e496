package status

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// sentence has one case for each reason code, in the order of decide/reason.go.
func (w wording) sentence() line {
	switch w.r.Code {
	case decide.NothingToSay:
		return say()
	case decide.AsBefore:
		return line{marks.Attention(w.o.PV.Labels[marks.LabelAttention]), w.o.PV.Annotations[marks.AnnStatus]}
	case decide.AwaitsFirstLook:
		return say("The agent is waiting for the first scan and probe of its disk.")
	case decide.SearchFailed:
		return ask(marks.NeedsConfig, "Nothing is wiped or offered until the cluster has been searched for other PVs on this volume, which is tried again: ",
			w.o.Search.Error, ".")
	case decide.LedgerUnwritable:
		return ask(marks.NeedsConfig, "Nothing is wiped or offered: ", w.o.LedgerFault, ".")
	case decide.ClassMissing:
		return ask(marks.NeedsConfig, "It is neither checked nor wiped, as no class in storageClassMap covers it; add class ", w.class(),
			" with hostDir for ", w.path(), " again.")
	case decide.AwaitsShare:
		return say("Its share of its filesystem is being worked out.")
	case decide.BeingRelinked:
		return say("It is being tied to its volume's new identifiers.")
	case decide.HandingOver:
		return say("Its data is being given the directory that this PV names.")
	case decide.HandOverUnwritable:
		return ask(marks.NeedsPath, "Its data cannot be given the directory that this PV names: ", w.o.Volume.Unwritable, ".")
	case decide.HandOverFailed:
		return ask(marks.NeedsPath, "Its path leads nowhere (", w.o.Content.Error, "); the agent tries again.")
	case decide.BeingRemoved:
		return say("It is being removed.")
	case decide.AwaitsFinalizers:
		return say("It is being removed, and waits for the finalizers ", w.otherFinalizers(), "; check that their controllers run.")

	// A volume that gets no PV.
	case decide.NoPVRetired:
		return say("Not offered: it is retired; pull it if kubectl diskwarden list says PullDisk, or to take it back, run ",
			w.run.unretire(w.d.Record.ID), ".")
	case decide.NoPVTied:
		return say("Not offered: the ledger ties it to the PV ", w.r.OutrankedBy.Name,
			" at another path, so it may hold that PV's data; delete that PV once its data may go, and see its status if it stays.")
	case decide.NoPVOverlaps:
		return say("Not offered: it overlaps ", rival(w.r.OutrankedBy), "; remove one of the two entries.")
	case decide.NoPVForeign:
		return say("Not offered: the PV ", w.foreignPV(), ", which diskwarden did not make, leads to it; delete that PV to have the volume managed.")
	case decide.NoPVMayBeKnown:
		return say("Not offered: it may be the volume of the PV ", w.o.Neighbours.Lookalike.PV,
			" under new identifiers; if it is, make that PV's path lead to it and run ", w.onLookalike().approveRelink(), "; if it is not, run ",
			w.onLookalike().approveRemoval(), ".")
	case decide.NoPVMayBeRetired:
		return say("Not offered: it may be the retired volume ", string(w.o.Neighbours.Lookalike.Retired),
			" under new identifiers; pull it, or to take it back, run ", w.run.unretire(w.o.Neighbours.Lookalike.Retired), ".")
	case decide.NoPVOtherNode:
		return say("Not offered: its PV ", w.d.Record.PV.Name, " still exists, but names another Node; delete that PV once its data may go.")
	case decide.NoPVObstructed:
		return say("Not offered: ", w.obstacle(), ".")
	case decide.NoPVUntilRebuilt:
		return say("Not offered: ", w.outdatedLayout(), ", and it is rebuilt as soon as the other PVs on its disks are deleted.")
	case decide.BeingPrepared:
		return say("It is being prepared, as ", w.o.Raw.Becomes, ".")
	case decide.NotPreparedYet:
		return say("Not prepared yet: ", w.o.Raw.Awaits, ".")
	case decide.PreparingPaused:
		return say("It is not prepared for now, as ", w.o.Pause.Why, ".")

	// A Bound PV.
	case decide.BoundWell:
		return say("Bound", w.caveats(), "; nothing to do.")
	case decide.BoundCopying:
		return w.sourceLine()
	case decide.BoundCordoned:
		return say("Bound", w.caveats(), "; it is cordoned, and will not be offered again after its release.")
	case decide.BoundToRetire:
		return say("Bound", w.caveats(), "; the wipe that follows its release retires it.")
	case decide.BoundDegraded:
		return say("Bound", w.caveats(), "; plan to replace the disk.")
	case decide.BoundClassMissing:
		return ask(marks.NeedsConfig, "Bound, but not checked, as no class in storageClassMap covers it; add class ", w.class(), " again.")
	case decide.BoundStale:
		return say("Bound, but the PV ", w.doubt(),
			", and the volume may have been wiped or given to another claim since; check its data, and then run ", w.run.approveReuse(), ", or its release waits for an approval.")
	case decide.BoundStaleAndShutOut:
		return ask(marks.NeedsPath, "Bound, but the PV ", w.doubt(),
			", and the volume may have been given to another claim since, so its path leads nowhere; delete the claim, and the volume is held.", w.ifDataIsOwn())
	case decide.BoundOutOfReach:
		return ask(marks.NeedsNewDisk, "Bound, but its disk has failed and cannot be reached (", w.whyOutOfReach(),
			"); mend that, or move the workload with ", w.run.replace(), ".")
	case decide.BoundOpenWithoutKey:
		return ask(marks.NeedsKey, "Bound, but its key ", w.o.Prepared.KeyFile,
			" is missing, so its data is lost at the next reboot; put the file back, or copy the data now.")
	case decide.BoundKeyMissing:
		return ask(marks.NeedsKey, "Bound, but it cannot be opened, as its key ", w.o.Prepared.KeyFile, " is missing; put the file back.")
	case decide.BoundClosed:
		return ask(marks.NeedsPath, "Bound, but it is not open: ", w.whyClosed(), ".")
	case decide.BoundLookalike:
		return ask(marks.NeedsRelinkApproval, "Bound, but its ", w.lookalike(), ", or else move the workload and delete the claim.")
	case decide.BoundMissing:
		return ask(marks.NeedsNewDisk, "Bound, but its disk is missing (", w.o.Volume.Problem, "); put the disk back, or move the workload with ",
			w.run.replace(), ".")
	case decide.BoundUnreachable:
		return ask(marks.NeedsPath, "Bound, but unreachable (", w.o.Volume.Problem, "); restore ", w.path(), ".")
	case decide.BoundDoorGone:
		return ask(marks.NeedsPath, "Bound, but no pod can start on it, as its directory ", w.path(), " is gone; put that back, or delete the claim.")
	case decide.BoundBehindAnotherDoor:
		return ask(marks.NeedsPath, "Bound, but no pod can start on it, as its volume has had a later tenancy, whose data is in ",
			string(w.o.Volume.Top.Door), "; delete the claim, and the volume is held.")
	case decide.BoundFailed:
		return ask(marks.NeedsNewDisk, "Bound, but its disk has failed (", w.evidence(), "); move the workload with ", w.run.replace(),
			". If you just delete the claim instead, ", afterRelease[w.r.Next], ".")
	case decide.BoundStuckLoop:
		loop, _ := decide.StuckLoop(w.o.Volume.Holders)
		return ask(marks.NeedsFreeing, "Bound, but a pod that had it cannot end: ", loop.Use, ". The agent leaves a Bound volume alone, so ", loop.Remedy, ". That keeps the data.")

	// A volume that is lost or closed, and whose PV is not Bound.
	case decide.LostOutOfReach:
		return ask(marks.NeedsNewDisk, "Its disk has failed and cannot be reached (", w.whyOutOfReach(),
			"), so it cannot be wiped; mend that, or pull the disk.")
	case decide.LostKeyMissing:
		return ask(marks.NeedsKey, "Held, as its key ", w.o.Prepared.KeyFile, " is missing; put the file back, or to give up its data, run ",
			w.run.approveWipe(), ".")
	case decide.LostKeyDestroyed:
		return ask(marks.NeedsWipeApproval, "Held, as a wipe that was stopped has destroyed its key; to give it a new one, run ", w.run.approveWipe(),
			".")
	case decide.LostClosed:
		return ask(marks.NeedsPath, "Held, as ", w.whyClosed(), ".")
	case decide.LostUnwritable:
		return ask(marks.NeedsPath, "Held, as ", w.o.Volume.Unwritable, ".")
	case decide.LostLookalike:
		return ask(marks.NeedsRelinkApproval, "Its ", w.lookalike(), ", or else if its own is gone for good, run ", w.run.approveRemoval(), ".")
	case decide.LostNeverSeen:
		return ask(marks.NeedsRemovalApproval, "Its disk was never seen (", w.o.Volume.Problem, "); restore ", w.path(),
			", or if the disk is gone for good, run ", w.run.approveRemoval(), ".")
	case decide.LostWithinGrace:
		return say("Its disk is not on the node (", w.o.Volume.Problem, "); the PV is removed once it has been gone for ", w.o.AbsenceGrace.String(),
			".")
	case decide.LostGone:
		return ask(marks.NeedsRemovalApproval, "Its volume is gone (", w.o.Volume.Problem, "); bring it back, or if it is gone for good, run ",
			w.run.approveRemoval(), ".")
	case decide.LostPath:
		return ask(marks.NeedsPath, "Its disk is on the node, but not at its path (", w.o.Volume.Problem, "); make ", w.path(), " lead to ",
			w.d.Record.Identity.String(), " again.")
	case decide.LostUnreachable:
		return ask(marks.NeedsPath, "Its volume cannot be reached (", w.o.Volume.Problem, "); the agent carries on once that is mended.")

	// A Released PV that is not being wiped.
	case decide.ReleasedUsersLeaving:
		return say("Released; it waits a moment for its last user to let go of it.")
	case decide.ReleasedInUse:
		return ask(marks.NeedsFreeing, "Released, but not wiped while ", w.obstacle(), ".")
	case decide.ReleasedObstructed:
		return ask(marks.NeedsFreeing, "Released, but not wiped: ", w.obstacle(), ".")
	case decide.ReleasedRetained:
		return ask(marks.NeedsWipeApproval, "Released with policy ", w.policy(), ", so its data is kept; to erase it, run ", w.run.approveWipe(), ".")
	case decide.ReleasedPartlyWiped:
		return ask(marks.NeedsWipeApproval, "Released with policy ", w.policy(),
			", so a wipe was stopped part-way, and what is left of its data is kept; to erase it, run ", w.run.approveWipe(), ".")
	case decide.ReleasedBeforeAdoption:
		return ask(marks.NeedsWipeApproval, "Not wiped: it was released before diskwarden first saw its disk, and the disk may hold other data by now; to erase it, run ",
			w.run.approveWipe(), ".")
	case decide.ReleasedInDoubt:
		return ask(marks.NeedsWipeApproval, "Not wiped: the PV ", w.doubt(), ", so its release does not start a wipe.", w.whoseData(),
			" To give the data back, run ", w.run.rescueFor(w.r.Claim), "; to erase it, run ",
			w.run.approveWipe(), ".")
	case decide.ReleasedBehindAnotherDoor:
		return ask(marks.NeedsWipeApproval, "Not wiped: its volume has had a later tenancy, whose data is in ", string(w.o.Volume.Top.Door),
			"; to give that back, run ", w.run.rescueFor(""), ", or to erase it, run ", w.run.approveWipe(), ".")
	case decide.ReleasedAndAskedFor:
		return ask(marks.NeedsWipeApproval, "Not wiped: a new claim ", w.claim(), " asks for it by name; to hand it over, run ", w.run.rescue(),
			" or remove spec.claimRef.uid, or to erase it, run ", w.run.approveWipe(), ".")
	case decide.ReleasedDelayed:
		return say("Released, and its data is kept until ", timestamp(w.r.At), ", as its class has wipe.delay; to erase it now, run ",
			w.run.approveWipe(), ". To undo the release, run: ", w.run.rescue())

	// A pause.
	case decide.Paused:
		return say(w.paused())
	case decide.PausedRescuable:
		return say(w.paused(), " To undo the release, run: ", w.run.rescue())
	case decide.PauseStopsWipe:
		return say("Its wipe is being stopped, as ", w.o.Pause.Why, ".")

	// A wipe.
	case decide.WipeUnderWay:
		return say("It is being wiped, as ", w.cause(), "; once that is verified it is ", afterWipe[w.r.Next], ".")
	case decide.WipeUnderWayOnFailedDisk:
		return say("It is being wiped, as ", w.cause(), "; once that is verified it is retired if its disk is still Failed, and otherwise ",
			afterWipe[w.r.Next], ".")
	case decide.WipeQueued:
		return say("It is to be wiped, as ", w.cause(), ", and waits for ", w.o.Wipe.Queued, ".")
	case decide.WipeAwaitsOverlay:
		return ask(marks.NeedsFreeing, "Not wiped yet: ", w.o.Wipe.Error, "; the agent keeps trying.")
	case decide.WipeAwaitsOtherPV:
		return ask(marks.NeedsFreeing, "Not wiped yet: it carries ", w.o.Overlay.Names, ", and that stack also lies on the PV ", w.o.Overlay.Awaits,
			"; it is taken down once that PV is being wiped too, so see its status.")
	case decide.WipeFailed:
		return ask(marks.NeedsWipeRepair, "The wipe failed and is repeated (", w.o.Wipe.Error,
			"); mend the cause, or pull and destroy the disk and then run ", w.run.approveRemoval(), ".")
	case decide.WipeOfKeyFailed:
		return ask(marks.NeedsWipeRepair, "The wipe failed and is repeated (", w.o.Wipe.Error,
			"); mend the cause, or pull the disk, since destroying its key does not need it.")
	case decide.WipeEnded:
		return say("The wipe was stopped because ", w.obstacle(), "; ", w.harm(), ".")
	case decide.WipeEnding:
		return say("The wipe is being stopped because ", w.obstacle(), "; ", w.harm(), ".")
	case decide.WipeJobEnding:
		return say("The wipe in the Job ", w.o.CleanupJob, " is being stopped because ", w.obstacle(), "; ", w.harm(), ".")
	case decide.BurnInOwed:
		return say("It is to be burnt in, as its class says firstCheck: BurnIn; it is ", w.onceClean(), " if it passes.")
	case decide.BurnInQueued:
		return say("It is to be burnt in, and waits for ", w.o.Wipe.Queued, ".")
	case decide.BurnInUnderWay:
		return say("It is being burnt in, which takes ", about(w.o.Volume.BurnInTime),
			": it is read, and if it is blank, written with a pattern, read again and zeroed; it is ", w.onceClean(), " if it passes.")

	// A check of the contents.
	case decide.CheckOfSample:
		return say("Its contents are being checked; it is offered if they are clean.")
	case decide.CheckInFull:
		return say("Its contents are being checked in full, which takes ", about(w.r.Takes),
			", as the node does not know all that was written to it; it is ", w.onceClean(), " if they are clean.")
	case decide.CheckQueued:
		return say("It has to be read in full before it is offered, which takes ", about(w.r.Takes), ", and waits for ", w.o.Content.Queued, ".")
	case decide.CheckFailed:
		return ask(marks.NeedsWipeApproval, "Not proven clean, as its contents cannot be checked (", w.o.Content.Error,
			"); the check is repeated, or run ", w.run.approveWipe(), ".")

	// A tainted PV.
	case decide.HeldFailed:
		return ask(marks.NeedsNewDisk, "Its disk has failed (", w.evidence(), "); to wipe and retire it, run ", w.run.retire(), ".")
	case decide.HeldCondemned:
		return ask(marks.NeedsNewDisk, "Its disk has failed (", w.evidence(), "); it is wiped and retired at ", timestamp(w.r.At),
			", or to do that now, run ", w.run.retire(), ".")
	case decide.HeldOutranked:
		return ask(marks.NeedsFreeing, "Held, as it overlaps ", rival(w.r.OutrankedBy), "; remove one of the two entries and delete its PV.")
	case decide.HeldOverlaid:
		return ask(marks.NeedsWipeApproval, "Held, as ", w.obstacle(), "; to have ", w.o.Overlay.Names, " taken down and the volume erased, run ",
			w.run.approveWipe(), ".")
	case decide.HeldObstructed:
		return ask(marks.NeedsFreeing, "Held, as ", w.obstacle(), ".")
	case decide.HeldToErase:
		return ask(marks.NeedsWipeApproval, "It stands for the whole of a disk whose volumes are retired; to erase all of that disk, run ",
			w.run.retire(), ". To leave it as it is, delete this PV.")
	case decide.HeldRetired:
		return say("Its disk is retired; pull it if kubectl diskwarden list says PullDisk, or to take it back, run ", w.run.unretire(w.d.Record.ID),
			".")
	case decide.HeldForCopy:
		return w.spareLine()
	case decide.CopyEnding:
		return say("Its copy is being stopped.")
	case decide.HeldPartlyCopied:
		return ask(marks.NeedsWipeApproval, "Held, as it has part of a copy that was not finished; to erase that, run ", w.run.approveWipe(), ".")
	case decide.HeldPartlyWiped:
		return w.heldForData("a wipe was stopped part-way")
	case decide.HeldUnproven:
		return w.heldForData("it is not yet proven clean")
	case decide.HeldTenantData:
		return w.heldForData("it was used by the claim " + w.r.Claim + " and has not been wiped since" + w.laterWriter())
	case decide.HeldInDoubt:
		return w.heldForData("it may hold data, and the PV " + w.doubt())
	case decide.HeldDespiteExistingData:
		return w.heldForData("it holds data, and existingData is not applied because " + w.obstacle())
	case decide.HeldFoundData:
		return w.heldForData("it holds data (found " + w.d.Record.Usage.Found() + ")")
	case decide.HeldUsed:
		return w.heldForData("it was used and has not been wiped since")
	case decide.HeldUnzeroedPool:
		return ask(marks.NeedsConfig, "Held, as its tenant could read what other volumes have left in its pool (", w.o.Content.Error,
			"); run lvchange -Zy on the pool, or to accept that, give its class unzeroedPools: Offer.")
	case decide.HeldNoRoom:
		return ask(marks.NeedsConfig, "Held, as its filesystem's free space is promised to other PVs; it is offered once there is room, or give it a project quota, or give its class capacity: Whole.")
	case decide.HeldPlainDisk:
		return ask(marks.NeedsConfig, "Held, as it is a plain disk, and its class says prepare; to have it prepared, delete the PVs on its disk.")
	case decide.HeldOutdatedLayout:
		return ask(marks.NeedsConfig, "Held, as ", w.outdatedLayout(), "; to have it prepared, delete the PVs on its disk.")
	case decide.HeldDegraded:
		return say("Its disk is degraded (", w.evidence(),
			"), and its class says degradedDisks: Withhold; it is offered again if that clears, or to wipe and retire it, run ", w.run.retire(), ".")
	case decide.HeldCordoned:
		return say("Cordoned; to offer it again, run ", w.run.uncordon(), ".")

	// A PV that a claim can bind.
	case decide.OfferedEncrypted:
		return say("Encrypted with a new key and offered", w.caveats(), "; nothing to do.")
	case decide.OfferedWithRemains:
		return say("Wiped and offered", w.caveats(), w.copiesBelow(), "; nothing to do.")
	case decide.OfferedProven:
		return say("Proven clean and offered", w.caveats(), "; nothing to do.")
	case decide.OfferedSampled:
		return say("Offered as clean, since a sample of it is blank", w.caveats(), "; nothing to do.")
	case decide.OfferedWiped:
		return say("Wiped as its class asks, and offered", w.caveats(), "; nothing to do.")
	case decide.OfferedWithData:
		return say("Offered with whatever it holds, as an admin chose", w.caveats(), "; nothing to do.")
	case decide.ReservedClean:
		return say("Clean, and reserved for the claim ", w.r.Claim, w.caveats(), w.copiesBelow(),
			"; create that claim, or remove spec.claimRef to offer it to any.")
	case decide.ReservedWithData:
		return say("Reserved with its data for the claim ", w.r.Claim, ", as an admin chose", w.caveats(), "; create that claim to use it.")
	case decide.ReservedOnFailedDisk:
		return ask(marks.NeedsNewDisk, "Reserved with its data for the claim ", w.r.Claim, ", though its disk has failed (", w.evidence(),
			"); create that claim to save what still reads.")
	default:
		return line{}
	}
}
