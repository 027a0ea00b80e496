package tenancy_test

import "github.com/diskwarden/diskwarden/provisioner/internal/usage"

// This file has all that can happen, beside a pass of the agent. The reclaim policy and the
// approvals are not events: an admin can change them at any moment, so each pass is tried with each.

type event struct {
	name string
	when func(w *world) bool
	then func(w *world)
}

// life is what tenants and admins do.
var life = []event{
	claimBinds(a), claimBinds(b), claimIsDeleted, binderRuns, isRescuedFor(a), isRescuedFor(b), claimRefIsCleared,
	{"the pod of a claim that came back writes", cameBack, (*world).podWrites},
}

// edits take the PV out of its history.
var edits = []event{
	upstreamTakesOver,
	{"it is deleted by force", hasPV, func(w *world) { w.etcd, w.truth.etcd = etcd{}, forgot }},
	{"it is made anew from its export", isFree, func(w *world) {
		w.etcd.uid, w.etcd.since, w.etcd.phase, w.etcd.newest, w.truth.etcd = fresh, fresh, pending, true, forgot
	}},
	{"an old claimRef is applied over it", isFree, func(w *world) {
		w.etcd.tainted, w.etcd.name, w.etcd.claim, w.etcd.opening, w.truth.etcd = false, a, fresh, asUsual, forgot
		w.etcd.enter(released)
	}},
}

// copies make the volume a spare. The other agent is always ready. The plugin's last step
// takes the order off, and reserves the PV in the same write.
var copies = []event{copyIsOrdered, copyIsGivenUp, copyIsHandedOver}

var copyIsOrdered = event{"it is made the spare for a claim named ns/a", func(w *world) bool { return isFree(w) && w.etcd.order.id == 0 }, func(w *world) {
	w.etcd.order = copyOrder{fresh, a}
}}

var copyIsGivenUp = event{"the order of the copy is taken off", func(w *world) bool { return w.etcd.order.id != 0 }, func(w *world) { w.etcd.order = copyOrder{} }}

var copyIsHandedOver = event{"the copy is reserved for its claim", func(w *world) bool { return isFree(w) && w.etcd.order.id != 0 }, func(w *world) {
	isRescuedFor(w.etcd.order.claim).then(w)
	w.etcd.order = copyOrder{}
}}

// recentBackups have the record's stamp. backups_test.go restores the older ones.
var recentBackups = []event{
	{"etcd is backed up", hasNoBackup, func(w *world) {
		w.backup = backup{etcd: w.etcd, knows: w.truth.etcd == knows, mayWipe: w.truth.mayWipe}
	}},
	{"the ledger is backed up", hasNoBackup, func(w *world) { w.backup = backup{record: w.record, knows: w.truth.ledger == knows} }},
	{"etcd is restored", func(w *world) bool { return w.backup.etcd.uid != 0 }, func(w *world) { w.restoreEtcd(w.backup) }},
	{"the ledger is restored", func(w *world) bool { return w.backup.record.stored }, func(w *world) { w.restoreLedger(w.backup) }},
	// Both are backed up now, the volume is wiped later, and both are then restored. All that is left
	// of that is a blank disk. A later tenant in place of the wipe would be outside the bound.
	{"both are restored to before a wipe", func(w *world) bool { return w.truth.data != 0 }, func(w *world) { w.truth = truth{} }},
}

// calm has people who wait for the agent, except where the manual says that they need not.
var calm = []event{
	binderRuns,
	claimBinds(a).onlyIf(mayBindCalmly), claimBinds(b).onlyIf(mayBindCalmly),
	claimIsDeleted.onlyIf(func(w *world) bool { return w.caughtUp || !w.inherited }),
	isRescuedFor(a).onlyIf(mayRescue(a)), isRescuedFor(b).onlyIf(mayRescue(b)),
	claimRefIsCleared.onlyIf(func(w *world) bool { return w.caughtUp && isInTime(w) }),
	upstreamTakesOver.onlyIf(func(w *world) bool { return !w.record.stored && !hasPV(w) }),
	copyIsOrdered.onlyIf(func(w *world) bool { return w.caughtUp && w.etcd.bindableBy(anyone) && w.truth.data == 0 }), copyIsGivenUp,
	copyIsHandedOver.onlyIf(func(w *world) bool { return w.caughtUp && w.record.copied && w.etcd.intent.id == 0 }),
	ledgerIsLost.onlyIf(func(w *world) bool { return w.caughtUp && w.etcd.lives }),
}

func claimBinds(name names) event {
	return event{"a claim named " + claims[name] + " binds and writes", func(w *world) bool { return w.etcd.bindableBy(name) }, func(w *world) {
		w.inherited = w.truth.data != 0 || usages[w.record.usage] == usage.Accepted
		w.claimGetsDisk(name)
		e := &w.etcd
		e.name, e.claim, e.lives, e.opening, e.unwritten = name, fresh, true, asUsual, true
		e.enter(bound)
		w.podWrites()
	}}
}

var claimIsDeleted = event{"the claim is deleted", func(w *world) bool { return w.etcd.lives }, func(w *world) {
	w.etcd.lives = false
	w.etcd.enter(released)
}}

// binderRuns follows the PV's creation, or an edit of its claimRef.
var binderRuns = event{"the binder sets the phase", func(w *world) bool { return isFree(w) && w.etcd.phase != w.etcd.duePhase() }, func(w *world) {
	if w.etcd.phase == pending {
		w.etcd.phase = w.etcd.duePhase() // in the second of its creation
		return
	}
	w.etcd.enter(w.etcd.duePhase())
}}

func isRescuedFor(name names) event {
	return event{"it is reserved for " + claims[name], isFree, func(w *world) {
		w.etcd.tainted, w.etcd.name, w.etcd.claim, w.etcd.opening = false, name, 0, asUsual
		w.truth.adminReserves(name)
	}}
}

// claimRefIsCleared passes nothing on if it takes off a taint.
var claimRefIsCleared = event{"its claimRef is cleared", func(w *world) bool { return isFree(w) && !w.etcd.bindableBy(anyone) }, func(w *world) {
	e := &w.etcd
	e.opening = cleared
	if e.tainted {
		e.opening = asUsual
	}
	e.tainted, e.name, e.claim = false, 0, 0
}}

var marksAreStripped = event{"its marks are stripped", func(w *world) bool { return w.etcd.label != unlabelled }, func(w *world) {
	w.etcd.annotations, w.truth.etcd = annotations{}, max(w.truth.etcd, missed)
}}

var ledgerIsLost = event{"the ledger is lost", func(w *world) bool { return w.record.stored }, func(w *world) { w.restoreLedger(backup{}) }}

var upstreamTakesOver = event{"another provisioner wipes the volume and makes its PV", func(w *world) bool { return !w.etcd.lives }, func(w *world) {
	w.etcd, w.truth = etcd{uid: fresh, since: fresh, newest: true}, truth{}
}}

func (e event) onlyIf(also func(*world) bool) event {
	return event{e.name, func(w *world) bool { return e.when(w) && also(w) }, e.then}
}

func hasPV(w *world) bool       { return w.etcd.uid != 0 }
func isFree(w *world) bool      { return hasPV(w) && !w.etcd.lives }
func hasNoBackup(w *world) bool { return w.etcd.stamp != 0 && w.backup == backup{} }

// mayBindCalmly leaves out the instant in which the agent is about to taint the PV.
func mayBindCalmly(w *world) bool { return w.caughtUp || w.truth.data == 0 && w.inStep() }

// mayRescue lets a claim have its own data back once the ledger has that claim.
func mayRescue(name names) func(*world) bool {
	return func(w *world) bool {
		own := name == w.etcd.name && w.record.claim == w.etcd.claim
		return isInTime(w) && (own || w.caughtUp)
	}
}

// isInTime holds for a Released PV whose data no wipe has touched.
func isInTime(w *world) bool {
	untouched := w.etcd.intent.id == 0 && usages[w.record.usage] != usage.PartlyWiped
	return w.etcd.claim != 0 && untouched
}

func (e etcd) duePhase() phase {
	if e.claim == 0 {
		return available
	}
	return released
}

func (e *etcd) enter(p phase) { e.phase, e.since = p, fresh+1 }
