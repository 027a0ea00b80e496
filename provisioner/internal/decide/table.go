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
	{"paused", isPaused, awaitResume},
	{"its layout has served", layoutSpent, onLayout(TakeApart)},
	{"its layout is unfinished", layoutUnfinished, onLayout(Finish)},
	{"no volume", isUnseen, idle},
	{"retired", staysRetired, leaveRetired},
	{"overlaps another volume", (*situation).outranked, leaveToRival},
	{"someone else's PV has it", (*situation).foreign, leaveToForeign},
	{"may be a known volume", mayBeKnown, leaveToLookalike},
	{"its PV is another Node's", isDisowned, awaitDisowned},
	{"ledger cannot be written", ledgerBroken, awaitLedger},
	{"cleanup Job unfinished", (*situation).jobUnfinished, awaitJob},
	{"its layout is to be rebuilt", toBeRebuilt, awaitRebuild},
	{"clean, and cannot be prepared yet", awaitsOtherDisks, prepare},
	{"others' PVs not searched", (*situation).unsearched, search},
	{"not probed yet", isUnprobed, idle},
	{"share not allotted yet", awaitsShare, awaitShare},
	{"contents unknown", needsSample, inspect},
	{"clean, and its class says prepare", readyToPrepare, prepare},
	{"new volume", always, publish},
}

// withPV is the table for a PV. The first row that applies decides.
var withPV = []row{
	// These change only whose the PV is, what it stands for, and where its path leads.
	{"approve-reuse, for a claim in doubt", admissionApproved, admit},
	{"approve-relink", relinkApproved, relink},
	{"bound to its own data, behind another door", ownerLockedOut, giveDoor},

	// No row after these two applies to a Bound PV, so its data is never written to, and it is never tainted or deleted.
	{"bound, and to be copied", sendDue, send},
	{"bound", (*situation).bound, report},

	// Stopping comes before anything that waits.
	{"intent no longer holds", intentVoid, withdraw},
	{"taken as the spare of a copy", receiveDue, receive},
	{"a copy is ending", copyRunning, awaitCopyEnd},
	{"paused", isPaused, awaitPause},
	{"not looked at yet", firstLookPending, wait},
	{"approved just after its release, still in use", approvalAwaitsUsers, lookAgain},
	{"approval cannot apply", approvalRefused, refuse},
	{"ledger cannot be written", ledgerBroken, awaitLedger},
	{"to be retired, and the wipe will do", retireJoinsWipe, joinWipe},
	{"wipe running", wipeRunning, carryOn},
	{"wiped, to be offered again", wipedToStay, keepWiped},

	// The only ways for a PV to leave.
	{"wiped, released or retiring", wipeFinished, removeWiped},
	{"absence confirmed", absenceConfirmed, removeAbsent},
	{"found clean, and its class says prepare", readForPreparing, removeUnused},
	{"deleted, no wipe owed", freeToGo, letGo},

	{"class not configured", isUnconfigured, leaveUnconfigured},
	{"just released, still in use", wipeAwaitsUsers, lookAgain},
	{"released, cannot be wiped now", releasedBlocked, awaitVolume},
	{"wipe due, others' PVs not searched", wipeUnsearched, search},

	// Only a row that gives intend orders a wipe, and only "intent holds" starts one.
	// Their conditions are in grounds.go. The proof reaches those for a release and for approve-wipe.
	{"approve-retire", approved(marks.ApproveRetire), intend(marks.CauseRetire)},
	{"intent holds, and its stack lies on another PV too", overlayShared, awaitOtherWipes},
	{"intent holds", wipeDue, wipe},
	{"approve-wipe", approved(marks.ApproveWipe), intend(marks.CauseApproved)},
	{"released, policy keeps the data", (*situation).retained, retain},
	{"released, in doubt", (*situation).releasedInDoubt, awaitApproval},
	{"released, within wipe.delay", isDelayed, awaitDelay},
	{"released, policy Delete", releaseOrdersWipe, intend(marks.CauseReleased)},
	{"approve-reuse", approved(marks.ApproveReuse), reuse},
	{"existingData: Wipe", existingDataToWipe, intend(marks.CauseExistingData)},
	{"its broken stripe was owed a wipe", leftoverToWipe, intend(marks.CauseStripe)},
	{"unused, condemned, past retireAfter", isCondemned, intend(marks.CauseCondemned)},
	{"firstCheck: BurnIn", burnInDue, intend(marks.CauseBurnIn)},

	// What is left is unbound. A PV is tainted whenever its usage is not Bindable: see taintsOf. Only "offered" lifts
	// the last taint, except that "class not configured" lifts a cordon if taintsOf finds nothing else.
	{"accepted, and its door is missing", acceptedWithoutDoor, giveDoor},
	{"share not allotted yet", awaitsShare, awaitShare},
	{"contents to be checked", needsCheck, inspect},
	{"tainted", isTainted, taint},
	{"offered, not sampled since the watch began", needsRecheck, recheck},
	{"offered", always, offer},
}

// Decide gives the next step for one volume. It words nothing: package status does that.
func Decide(o Observation) Decision {
	pv := readPV(o.PV, o.Claim)
	d := firstRow(newSituation(&o, pv))
	if d.Pausable && o.Pause.Set() {
		s := newSituation(&o, pv)
		s.heldByPause = true
		d = firstRow(s)
	}
	return d
}

func firstRow(s *situation) Decision {
	table := withPV
	if s.PV == nil {
		table = withoutPV
	}
	for _, r := range table {
		if r.when(s) {
			d := r.then(s)
			d.Row = r.name
			finish(s, &d)
			return d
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
	s := newSituation(&o, readPV(o.PV, o.Claim))
	if s.intent == nil {
		return ""
	}
	mayGoOn := !intentVoid(s) && !s.Pause.Set()
	if mayGoOn || s.Wipe.Running {
		return s.intent.ID
	}
	return ""
}
