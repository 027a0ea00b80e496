package decide

import (
	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file picks the reason code where one row has several. No action depends on the choice.

func backgroundOf(s *situation) Background {
	return Background{OutrankedBy: s.outrankedBy, Protected: s.protected, Doubt: doubtOf(s).Why, Degraded: isDegraded(s), Outdated: s.Prepared.Outdated()}
}

func aboutOwner(s *situation, code Code) Reason {
	return Reason{Code: code, Claim: s.Record.Tenant.Name, Contested: s.Record.Owner != s.Record.Tenant.Name}
}

// boundReason also gives the warning that the claim is owed, if any.
func boundReason(s *situation) (Reason, EventReason) {
	const failed, missing, unreachable = EventReason(marks.DiskFailed), EventReason(marks.DiskMissing), EventReason(marks.Unreachable)
	_, stuck := StuckLoop(s.Volume.Holders)
	doorless := doorsOf(s).lacking()
	switch {
	case s.Class == nil:
		return Reason{Code: BoundClassMissing}, ""
	case s.inDoubt() && s.behindAnotherDoor():
		return Reason{Code: BoundBehindAnotherDoor}, HistoryDisputed
	case s.inDoubt() && (s.Volume.Closed || doorless):
		return Reason{Code: BoundStaleAndShutOut}, HistoryDisputed
	case s.inDoubt():
		return Reason{Code: BoundStale}, HistoryDisputed
	case firstLookPending(s) && marks.StateOf(s.PV) == marks.StateBound:
		return Reason{Code: AsBefore}, ""
	case needsReplacing(s):
		return Reason{Code: BoundOutOfReach}, failed
	case s.closed():
		return Reason{Code: closedCode(s)}, unreachable
	case relinkOf(s).likely():
		return Reason{Code: BoundLookalike}, missing
	case presenceOf(s).missing():
		return Reason{Code: BoundMissing}, missing
	case s.Volume.PathState == Nothing:
		return Reason{Code: BoundUnreachable}, unreachable
	case s.isSource():
		return Reason{Code: BoundCopying}, ""
	case s.failed():
		return Reason{Code: BoundFailed, Next: fateAfterRelease(s)}, failed
	case s.behindAnotherDoor():
		return Reason{Code: BoundBehindAnotherDoor}, unreachable
	case doorless:
		return Reason{Code: BoundDoorGone}, unreachable
	case stuck:
		return Reason{Code: BoundStuckLoop}, UnmapBlocked
	case isDegraded(s):
		return Reason{Code: BoundDegraded}, DiskDegraded
	case s.retiresOnRelease():
		return Reason{Code: BoundToRetire}, ""
	case s.cordoned():
		return Reason{Code: BoundCordoned}, ""
	default:
		return Reason{Code: BoundWell}, ""
	}
}

// fateAfterRelease is for a Bound volume on a failed disk.
func fateAfterRelease(s *situation) Fate {
	switch {
	case !s.policyDeletes():
		return ToBeRetained
	case s.Verdict.Condemned || s.retiresOnRelease():
		return ToBeRetired
	default:
		return ToBeOffered
	}
}

// unboundReason explains the gravest taint, or the offer if there is none.
func unboundReason(s *situation, gravest marks.Taint) Reason {
	switch gravest {
	case marks.DiskMissing, marks.Unreachable:
		return Reason{Code: lossCode(s)}
	case marks.DiskFailed:
		return failureReason(s)
	case marks.InUse:
		return useReason(s)
	case marks.RetiredDisk:
		if s.Record.ToErase {
			return Reason{Code: HeldToErase}
		}
		return Reason{Code: HeldRetired}
	case marks.Copying:
		return Reason{Code: HeldForCopy}
	case marks.HoldsData:
		return dataReason(s)
	case marks.UnzeroedPool:
		return checkReason(s)
	case marks.NoRoom:
		return Reason{Code: HeldNoRoom}
	case marks.Unprepared:
		if s.prepared() {
			return Reason{Code: HeldOutdatedLayout}
		}
		return Reason{Code: HeldPlainDisk}
	case marks.DiskDegraded:
		return Reason{Code: HeldDegraded}
	case marks.Cordoned:
		return Reason{Code: HeldCordoned}
	default:
		return offerReason(s)
	}
}

func failureReason(s *situation) Reason {
	if !s.here() {
		return Reason{Code: lossCode(s)}
	}
	if left, ok := retireIn(s); ok {
		return Reason{Code: HeldCondemned, At: s.Now.Add(left)}
	}
	return Reason{Code: HeldFailed}
}

func useReason(s *situation) Reason {
	switch {
	case s.outranked():
		return Reason{Code: HeldOutranked}
	case awaitsOnlyApproval(s):
		return Reason{Code: HeldOverlaid, Obstacle: userOf(s.Volume.Holders, s.Overlay)}
	default:
		return Reason{Code: HeldObstructed, Obstacle: s.obstacle()}
	}
}

func dataReason(s *situation) Reason {
	u := s.Record.Usage
	switch {
	case u.Is(usage.PartlyWiped):
		return Reason{Code: HeldPartlyWiped}
	case u.Is(usage.PartlyCopied):
		return Reason{Code: HeldPartlyCopied}
	case !u.HoldsData():
		return Reason{Code: HeldUnproven}
	case s.Record.Tenant.Name != "":
		return aboutOwner(s, HeldTenantData)
	case s.inDoubt():
		return Reason{Code: HeldInDoubt}
	case whyNotExistingData(s) != "":
		return Reason{Code: HeldDespiteExistingData, Obstacle: whyNotExistingData(s)}
	case u.Found() != "":
		return Reason{Code: HeldFoundData}
	default:
		return Reason{Code: HeldUsed}
	}
}

func offerReason(s *situation) Reason {
	u := s.Record.Usage
	switch {
	case u.Clean() && s.reservation() != "":
		return Reason{Code: ReservedClean, Claim: s.reservation()}
	case u.Is(usage.Clean):
		return Reason{Code: cleanCode(&s.Record, s.encrypted())}
	case u.Is(usage.Residue):
		return Reason{Code: OfferedWiped}
	case isRescued(s) && s.failed():
		return Reason{Code: ReservedOnFailedDisk, Claim: s.reservation()}
	case s.Record.PV.ReservedFor != "":
		return Reason{Code: ReservedWithData, Claim: s.Record.PV.ReservedFor}
	default:
		return Reason{Code: OfferedWithData}
	}
}

// cleanCode says how a volume is known to be clean.
func cleanCode(r *ledger.Record, encrypted bool) Code {
	switch {
	case encrypted:
		return OfferedEncrypted
	case r.Remains != "":
		return OfferedWithRemains
	case r.Proven || r.Identity.IsFilesystem():
		return OfferedProven
	case r.OnlySampled():
		return OfferedSampled
	default:
		return OfferedWiped
	}
}

// lossCode is for a PV that is not Bound, and whose volume is not at its path or cannot be used.
func lossCode(s *situation) Code {
	presence := presenceOf(s)
	switch {
	case needsReplacing(s) && !presence.removable():
		return LostOutOfReach
	case s.closed():
		return closedCode(s)
	case s.here():
		return LostUnwritable
	case relinkOf(s).likely() && !approves(s, marks.ApproveRemoval):
		return LostLookalike
	case s.Record.Identity.IsZero():
		return LostNeverSeen
	case presence.absent() && removedAfterGrace(s):
		return LostWithinGrace
	case presence.absent() || presence.removable():
		return LostGone
	case s.Volume.Presence == discovery.Present:
		return LostPath
	default:
		return LostUnreachable
	}
}

// removedAfterGrace holds for the PV of an absent disk that needs no further word from an admin.
func removedAfterGrace(s *situation) bool {
	switch {
	case approves(s, marks.ApproveRemoval):
		return true
	case s.inDoubt(), s.moving:
		return false
	case s.Class.RemoveAbsent == config.Automatic:
		return true
	default:
		return cleanAndUnbound(s) && !s.Record.Identity.Weak() && !s.outranked()
	}
}

// closedCode is for a volume of a layout whose disks are on the node.
func closedCode(s *situation) Code {
	switch {
	case s.bound() && s.keyMissing() && s.here():
		return BoundOpenWithoutKey
	case s.bound() && s.keyMissing():
		return BoundKeyMissing
	case s.bound():
		return BoundClosed
	case s.keyMissing():
		return LostKeyMissing
	case keyOf(s).destroyed():
		return LostKeyDestroyed
	default:
		return LostClosed
	}
}

func checkReason(s *situation) Reason {
	depth, _ := checkOf(s).depth()
	switch {
	case onUnzeroedPool(s):
		return Reason{Code: HeldUnzeroedPool}
	case s.Content.Error != "":
		return Reason{Code: CheckFailed}
	case s.Record.BurnIn.Owed:
		return Reason{Code: BurnInOwed}
	case depth == cleaner.Whole:
		return Reason{Code: CheckInFull, Takes: readEstimate(s)}
	default:
		return Reason{Code: CheckOfSample}
	}
}

func wipeReason(s *situation) Reason {
	w := s.Wipe
	if w.OverlayStands && w.Running && w.Progress != nil {
		w.Failure = Failure{} // this attempt is past the overlay that the last one waited for
	}
	queued := w.Queued != "" && !w.Running
	switch {
	case w.OverlayStands:
		return Reason{Code: WipeAwaitsOverlay}
	case w.Error != "" && s.encrypted():
		return Reason{Code: WipeOfKeyFailed}
	case w.Error != "":
		return Reason{Code: WipeFailed}
	case isBurnIn(s.intent) && queued:
		return Reason{Code: BurnInQueued}
	case isBurnIn(s.intent):
		return Reason{Code: BurnInUnderWay}
	case queued:
		return Reason{Code: WipeQueued}
	case s.failed() && !s.intent.Retire:
		return Reason{Code: WipeUnderWayOnFailedDisk, Next: fateAfterWipe(s)}
	default:
		return Reason{Code: WipeUnderWay, Next: fateAfterWipe(s)}
	}
}

func fateAfterWipe(s *situation) Fate {
	switch {
	case s.intent.Retire:
		return ToBeRetired
	case s.cordoned():
		return ToStayCordoned
	case s.Raw.Wanted:
		return ToBePrepared
	default:
		return ToBeOffered
	}
}
