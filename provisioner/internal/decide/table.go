package decide

import "github.com/diskwarden/diskwarden/provisioner/internal/marks"

// Row names a row of the table.
type Row string

type row struct {
	name Row
	when func(*situation) bool
	then func(*situation) Decision
}

// withoutPV is the table for a volume that has no PV. The first row that
// applies decides.
var withoutPV = []row{
	{"paused", (*situation).paused, awaitResume},
	{"its layout has served", (*situation).layoutSpent, onLayout(TakeApart)},
	{"its layout is unfinished", (*situation).layoutUnfinished, onLayout(Finish)},
	{"no volume", (*situation).unseen, idle},
	{"retired", (*situation).leftRetired, leaveRetired},
	{"overlaps another volume", (*situation).outranked, leaveToRival},
	{"someone else's PV has it", (*situation).foreign, leaveToForeign},
	{"may be a known volume", (*situation).mayBeKnown, leaveToLookalike},
	{"its PV is another Node's", (*situation).disowned, awaitDisowned},
	{"ledger cannot be written", (*situation).ledgerBroken, awaitLedger},
	{"cleanup Job unfinished", (*situation).jobUnfinished, awaitJob},
	{"its layout is to be rebuilt", (*situation).toBeRebuilt, awaitRebuild},
	{"clean, and cannot be prepared yet", (*situation).awaitsOtherDisks, prepare},
	{"others' PVs not searched", (*situation).unsearched, search},
	{"not probed yet", (*situation).unprobed, idle},
	{"share not allotted yet", (*situation).awaitsShare, awaitShare},
	{"contents unknown", (*situation).needsSample, inspect},
	{"clean, and its class says prepare", (*situation).readyToPrepare, prepare},
	{"new volume", always, publish},
}

// withPV is the table for a PV. The first row that applies decides.
var withPV = []row{
	// These change only what the PV stands for, and where its path leads.
	{"approve-relink", (*situation).relinkApproved, relink},
	{"bound to its own data, behind another door", (*situation).ownerLockedOut, handOver},

	// A Bound volume is never written to, tainted or deleted.
	{"bound", (*situation).bound, report},

	// Stopping comes before anything that waits.
	{"intent no longer holds", (*situation).intentVoid, withdraw},
	{"paused", (*situation).paused, awaitPause},
	{"not looked at yet", (*situation).firstLookPending, wait},
	{"approval cannot apply", (*situation).approvalRefused, refuse},
	{"ledger cannot be written", (*situation).ledgerBroken, awaitLedger},
	{"to be retired, and the wipe will do", (*situation).retireJoinsWipe, joinWipe},
	{"wipe running", (*situation).wipeRunning, carryOn},
	{"wiped, to be offered again", (*situation).wipedToStay, keepWiped},

	// The only ways for a PV to leave.
	{"wiped, released or retiring", (*situation).wipedToLeave, removeWiped},
	{"absence confirmed", (*situation).absenceConfirmed, removeAbsent},
	{"found clean, and its class says prepare", (*situation).readForPreparing, removeUnused},
	{"deleted, no wipe owed", (*situation).freeToGo, letGo},

	{"class not configured", (*situation).unconfigured, leaveUnconfigured},
	{"just released, still in use", (*situation).usersMayBeLeaving, lookAgain},
	{"released, cannot be wiped now", (*situation).releasedBlocked, awaitVolume},
	{"wipe due, others' PVs not searched", (*situation).wipeUnsearched, search},

	// The only ways for a wipe to begin.
	{"approve-retire", approved(marks.ApproveRetire), intend(marks.CauseRetire)},
	{"intent holds, and its stack lies on another PV too", (*situation).overlayShared, awaitOtherWipes},
	{"intent holds", (*situation).wipeDue, wipe},
	{"approve-wipe", approved(marks.ApproveWipe), intend(marks.CauseApproved)},
	{"released, policy keeps the data", (*situation).retained, retain},
	{"released, in doubt", (*situation).releasedInDoubt, awaitApproval},
	{"released, within wipe.delay", (*situation).delayed, awaitDelay},
	{"released, policy Delete", (*situation).released, intend(marks.CauseReleased)},
	{"approve-reuse", approved(marks.ApproveReuse), reuse},
	{"existingData: Wipe", (*situation).existingDataToWipe, intend(marks.CauseExistingData)},
	{"its broken stripe was owed a wipe", (*situation).leftoverToWipe, intend(marks.CauseStripe)},
	{"unused, condemned, past retireAfter", (*situation).condemned, intend(marks.CauseCondemned)},
	{"firstCheck: BurnIn", (*situation).burnInDue, intend(marks.CauseBurnIn)},

	// What is left is unbound.
	{"accepted, and its door is missing", (*situation).acceptedWithoutDoor, handOver},
	{"share not allotted yet", (*situation).awaitsShare, awaitShare},
	{"contents to be checked", (*situation).needsCheck, inspect},
	{"tainted", (*situation).tainted, taint},
	{"offered, not sampled since the watch began", (*situation).needsRecheck, recheck},
	{"offered", always, offer},
}

// Decide gives the next step for one volume.
func Decide(o Observation) Decision {
	d := newSituation(o).decide()
	if d.Pausable && o.Pause.Set() {
		s := newSituation(o)
		s.heldByPause = true
		d = s.decide()
	}
	return d
}

func (s *situation) decide() Decision {
	table := withPV
	if s.PV == nil {
		table = withoutPV
	}
	for _, r := range table {
		if r.when(s) {
			d := r.then(s)
			d.Row = r.name
			return s.finish(d)
		}
	}
	panic("the last row of each table always applies")
}

// CurrentWipe names the wipe whose Job may stay: its intent holds and is not paused, or
// this process is still stopping it. It ignores o.CleanupJob, which is derived from it.
func CurrentWipe(o Observation) marks.WipeID {
	if o.PV.Annotations[marks.AnnWiping] == "" {
		return ""
	}
	if s := newSituation(o); s.intent != nil && (!s.intentVoid() && !s.Pause.Set() || s.Wipe.Running) {
		return s.intent.ID
	}
	return ""
}

func always(*situation) bool { return true }
