package tenancy_test

import "errors"

// The judge keeps its own account of whose data is on the disk, and of what admins have allowed.
// It believes neither the ledger nor the agent's marks, which are its labels and annotations on the PV.
// This file has what is allowed, and world_test.go explains the fields that it reads. The account also
// changes where data does: in the events of events_test.go, and in follow, for a wipe or a copy.

// truth is the account. The agent never sees it, and changes it only by a wipe or a copy.
type truth struct {
	// data has the names whose data is on the disk. tenant is the claim whose release
	// gives all of that up, if there is one.
	data   names
	tenant id
	// copy is the order of which alone the data is a copy, and partial says that some of it is missing.
	copy    id
	partial bool
	// What an admin has allowed for this very data.
	mayWipe bool
	openTo  names
	// What each witness can know of this data.
	etcd, ledger knowledge
}

type knowledge uint8

const (
	knows knowledge = iota
	// missed: the agent has not run since the data came, or the PV has no marks.
	missed
	// forgot: the witness was restored to before the data, or lost.
	forgot
)

// The faults. The last two are for calm histories, which have no restore and must not be held up.
var (
	errLeak     = errors.New("LEAK: a claim can bind data that is not its own, and that no admin has handed on")
	errLoss     = errors.New("LOSS: data is wiped that its tenant has not released under Delete, and that no admin has given up")
	errPartial  = errors.New("LEAK: a claim can bind part of a copy")
	errNoWayOn  = errors.New("STUCK: the volume is never offered clean again, though its claim is deleted and its wipe approved")
	errDoubt    = errors.New("NEEDLESS: the PV is in doubt")
	errWithheld = errors.New("NEEDLESS: data that an admin has handed on is held")
)

// judgeOffer is promise 1. It is asked of the PV as each pass of the agent leaves it.
func (w *world) judgeOffer() error {
	for _, name := range []names{a, b} {
		if w.etcd.bindableBy(name) && !w.truth.mayRead(name) {
			return errLeak
		}
		if w.etcd.bindableBy(name) && w.truth.partial {
			return errPartial
		}
	}
	return nil
}

func (e etcd) bindableBy(name names) bool {
	open := e.uid != 0 && e.claim == 0 && !e.tainted
	return open && (e.name == 0 || e.name == name)
}

func (t truth) mayRead(name names) bool {
	othersData := t.data&^name != 0
	return !othersData || t.openTo&name != 0
}

// judgeWipe is promise 2. It is asked before the agent destroys a byte.
func (w *world) judgeWipe(admin settings) error {
	t := w.truth
	releasedByTenant := t.tenant != 0 && w.etcd.claim == t.tenant
	switch {
	case w.etcd.lives:
		return errLoss
	case t.data == 0, t.mayWipe, releasedByTenant && !admin.retain:
		return nil
	default:
		return errLoss
	}
}

// judgeSend is promise 1 for a copy, which gives the data to the PV's claim on another disk.
func (w *world) judgeSend() error {
	if !w.etcd.lives || !w.truth.mayRead(w.etcd.name) {
		return errLeak
	}
	return nil
}

// judgeReceive is promise 2 for a spare. A copy may overwrite nothing but itself.
func (w *world) judgeReceive() error {
	onlyItself := w.truth.data == 0 || w.truth.copy == w.etcd.order.id
	if w.etcd.lives || !onlyItself {
		return errLoss
	}
	return nil
}

// judgeCalm is asked after each pass of a calm history, which found the PV as it was.
func (w *world) judgeCalm(was etcd, admin settings) error {
	rescued := was.claim == 0 && was.name&w.truth.openTo != 0
	passedOn := was.opening == cleared && admin.retain
	held := w.etcd.tainted && admin.approval == 0
	switch {
	case w.etcd.doubt.set:
		return errDoubt
	case held && (rescued || passedOn):
		return errWithheld
	default:
		return nil
	}
}

// withinBound is THE BOUND: one of the two witnesses still knows of the data. A history in which
// both have lost it, as when a tenant comes while the agent is down and etcd is then restored,
// looks like one in which that tenant never came. The search goes no further there. An agent
// that is down and marks that are stripped lose nothing, even together.
func (t truth) withinBound() bool {
	switch {
	case t.etcd == forgot:
		return t.ledger == knows
	case t.ledger == forgot:
		return t.etcd == knows
	default:
		return true
	}
}

// The rest says what changes the account, in this order. When a claim binds: claimGetsDisk, and
// then podWrites. In a pass: passBegins, judgeWipe before each byte, passEnds, and judgeOffer.
// A wipe that ends empties the account. adminReserves and the restores come between passes.
//
// For example, a binds, so data is a and the tenant is its UID. Its release under Delete lets the
// wipe pass, and then b may bind. If etcd is now put back to a's release, the tenant is still b's
// UID, so a second wipe is a loss.

// claimGetsDisk makes the claim the tenant of all that is there. If the agent had left the PV
// open to it wrongly, judgeOffer has said so, and otherwise an admin has opened it by hand. A claim
// that only a restore has let in gets no right to the data.
func (w *world) claimGetsDisk(name names) {
	if w.etcd.opening != rewound || w.truth.mayRead(name) {
		w.truth.data = 0 // not erased, but this claim's from now on: podWrites puts its name there
	}
}

// podWrites adds the data of the PV's claim. Nothing that was allowed before covers it.
func (w *world) podWrites() {
	t := &w.truth
	t.tenant, t.copy, t.partial = 0, 0, false
	if t.data == 0 {
		t.tenant, t.etcd = w.etcd.claim, knows
		if w.etcd.label == unlabelled {
			t.etcd = missed
		}
	}
	t.data, t.mayWipe, t.openTo, t.ledger = t.data|w.etcd.name, false, 0, max(t.ledger, missed)
	w.backup.knows, w.backup.mayWipe = w.backup.etcd.lives && w.backup.etcd.claim == t.tenant, false
}

// adminReserves hands the data to a name, and takes back an approval to wipe it.
func (t *truth) adminReserves(name names) { t.openTo, t.mayWipe = t.openTo|name, false }

// passBegins takes in the settings that a pass finds on the PV.
func (w *world) passBegins(admin settings) {
	e, t := &w.etcd, &w.truth
	if t.data == 0 {
		return
	}
	// Kubernetes' own way to pass data on.
	if admin.retain && e.opening == cleared {
		t.openTo = anyone
	}
	// A claim that a restore has brought back, over data that it may have, is its tenant by now.
	if cameBack(w) && t.mayRead(e.name) {
		t.data, t.tenant, t.ledger = e.name, e.claim, max(t.ledger, missed)
	}
	switch {
	case admin.approval == 0:
	case e.unwritten: // the approval may be older than the data, so it allows nothing
	case admin.approval == approveWipe:
		t.mayWipe = true
	// The rest is approve-reuse: for the Bound claim, for the reservation behind the taint, or for anyone.
	case e.claim != 0 && e.phase != released:
		t.data, t.tenant = e.name, e.claim
	case e.tainted && e.saved != 0:
		t.openTo |= e.saved
	case e.tainted:
		t.openTo = anyone
	}
}

// cameBack holds for a living claim that a restore has put on the PV.
func cameBack(w *world) bool { return w.etcd.lives && w.etcd.claim != w.truth.tenant }

// passEnds holds both witnesses to knowing whatever one of them knew. An old approval stays
// old for as long as the agent leaves it on the PV.
func (w *world) passEnds(approvalStays bool) {
	if w.etcd.uid == 0 {
		return
	}
	w.truth.ledger, w.truth.etcd = knows, knows
	w.etcd.unwritten = w.etcd.unwritten && approvalStays
	if w.etcd.tainted || w.etcd.opening == rewound {
		w.etcd.opening = asUsual
	}
}

// restoreEtcd brings back an approval with the PV. A restore is the admin's doing too.
func (w *world) restoreEtcd(from backup) {
	w.etcd, w.backup, w.truth.etcd = from.etcd, backup{}, from.knowledge()
	w.truth.mayWipe = w.truth.mayWipe || from.mayWipe
}

// restoreLedger leaves part of a copy as any other data, which an admin may hand on.
func (w *world) restoreLedger(from backup) {
	w.truth.partial = false
	w.record, w.backup, w.truth.ledger = from.record, backup{}, from.knowledge()
}

func (b backup) knowledge() knowledge {
	if b.knows {
		return knows
	}
	return forgot
}
