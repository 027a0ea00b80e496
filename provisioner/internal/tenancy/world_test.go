package tenancy_test

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// The world has one disk, one PV name, and claims of two names. This file has its states.

// id stands for a UID, a stamp, the time of a phase or an order to wipe. Only equality
// counts, so the search numbers them anew after each event. 0 is none.
type id uint8

// fresh is the first of the ids that no numbered state has.
const fresh id = 100

// names is a set of claim names, and mostly has one.
type names uint8

const (
	a names = 1 << iota
	b
	anyone = a | b
)

type phase uint8

const (
	pending phase = iota
	available
	bound
	released
)

type approval uint8

const (
	approveWipe approval = iota + 1
	approveReuse
)

// label is as much of the label diskwarden.io/state as any rule reads.
type label uint8

const (
	unlabelled label = iota
	saysUnclaimed
	saysClaimed
	saysReserved
	saysWiping
)

// etcd is the PV and its claim.
type etcd struct {
	uid   id
	phase phase
	// since is the time of the phase, or before Kubernetes 1.29 the resourceVersion.
	since id
	// newest says that the PV was created after every PV that the ledger knows.
	newest bool

	// The claimRef is a taint, or has a name. With a name alone it is a reservation.
	tainted bool
	name    names
	// claim is the UID in the claimRef. The PV is Bound while that claim lives, and Released afterwards.
	claim id
	lives bool
	annotations

	// The judge's notes on the PV, which a restore puts back with it.
	opening opening
	// unwritten says that the disk has changed hands since the agent last wrote the PV.
	unwritten bool
}

// opening is how the claimRef came to be as it is.
type opening uint8

const (
	asUsual opening = iota
	// cleared: an admin has taken a claim or a reservation off.
	cleared
	// rewound: it is from before the data, and nobody has touched it since the restore.
	rewound
)

// settings are what an admin can change at any moment, and so are chosen anew for each pass.
type settings struct {
	retain   bool
	approval approval
}

// annotations are all that goes when the marks are stripped.
type annotations struct {
	label label
	// listed is the annotation of the taints, and saved the reservation behind them.
	listed bool
	// copying says that the taint is a spare's.
	copying       bool
	order         copyOrder
	saved         names
	signed, stamp id
	doubt         doubt
	intent        intent
}

// copyOrder makes the PV the spare for the data of a claim on another disk.
type copyOrder struct {
	id    id
	claim names
}

type doubt struct {
	set   bool
	claim id
}

type intent struct {
	id, uid, claim, since id
	approved, retain      bool
}

type stage uint8

const (
	creating stage = iota + 1
	live
	leaving
)

// record is the volume's file in the ledger.
type record struct {
	stored bool
	// usage is an index of usages.
	usage              uint8
	stamp, previous    id
	needsStamp         bool
	owner, reservedFor names
	stage              stage
	uid, claim         id
	released           bool
	since, version     id
	doubt              doubt
	wipe               id
	wiped              bool
	incoming           copyOrder
	copied             bool
}

// usages are those that the world can reach.
var usages = []usage.State{usage.Unconfirmed, usage.Clean, usage.Accepted, usage.Used, usage.PartlyWiped, usage.PartlyCopied}

// world is one state. It has at most one recent backup, of either witness.
type world struct {
	etcd   etcd
	record record
	truth  truth
	backup backup
	// Only calm histories keep track of these: nothing has happened since a whole pass of the
	// agent, and the tenant was given another claim's data.
	caughtUp, inherited bool
}

type backup struct {
	etcd   etcd
	record record
	// knows says that its witness knew of the data which is on the disk now.
	knows, mayWipe bool
}

// The rest of this file keeps the search small, by merging states that have the same future.

func (e *etcd) ids() [11]*id {
	return [...]*id{&e.uid, &e.since, &e.claim, &e.signed, &e.stamp, &e.doubt.claim, &e.intent.id, &e.intent.uid, &e.intent.claim, &e.intent.since, &e.order.id}
}

func (r *record) ids() [9]*id {
	return [...]*id{&r.stamp, &r.previous, &r.uid, &r.claim, &r.since, &r.version, &r.doubt.claim, &r.wipe, &r.incoming.id}
}

func (w *world) names() [14]*names {
	return [...]*names{
		&w.etcd.name, &w.etcd.saved, &w.record.owner, &w.record.reservedFor, &w.truth.data, &w.truth.openTo,
		&w.backup.etcd.name, &w.backup.etcd.saved, &w.backup.record.owner, &w.backup.record.reservedFor,
		&w.etcd.order.claim, &w.record.incoming.claim, &w.backup.etcd.order.claim, &w.backup.record.incoming.claim,
	}
}

// number gives the one form of all the worlds that differ only in their ids and names.
func (w *world) number() {
	var numbers [256]id
	var last id
	renumber := func(ids []*id) {
		for _, x := range ids {
			if *x != 0 && numbers[*x] == 0 {
				last++
				numbers[*x] = last
			}
			*x = numbers[*x]
		}
	}
	e, r, oldE, oldR := w.etcd.ids(), w.record.ids(), w.backup.etcd.ids(), w.backup.record.ids()
	renumber(e[:])
	renumber(r[:])
	renumber([]*id{&w.truth.tenant, &w.truth.copy})
	renumber(oldE[:])
	renumber(oldR[:])
	for _, first := range w.names() {
		if *first == b {
			w.swapNames()
		}
		if *first == a {
			return
		}
	}
}

func (w *world) swapNames() {
	for _, set := range w.names() {
		if *set == a || *set == b {
			*set ^= anyone
		}
	}
}

// tidy forgets what can have no effect any more.
func (w *world) tidy() {
	e, t, old := &w.etcd, &w.truth, &w.backup
	if t.data == 0 {
		*t, e.opening, e.unwritten = truth{}, asUsual, false
		old.knows, old.mayWipe, old.etcd.opening, old.etcd.unwritten = false, false, asUsual, false
	}
	// No PV can name a claim again whose id nothing refers to.
	if t.tenant != e.claim && t.tenant != w.record.claim && t.tenant != old.etcd.claim {
		t.tenant = 0
	}
	if t.copy != e.order.id && t.copy != w.record.incoming.id && t.copy != old.etcd.order.id {
		t.copy = 0
	}
	if e.intent.id == 0 && old.etcd.intent.id == 0 {
		t.mayWipe = false
	}
	if e.claim != 0 || e.name != 0 {
		e.saved = 0
	}
	// An intent that names a UID or a time which is gone is void, whatever else it says.
	if i := &e.intent; i.id != 0 && (i.uid != e.uid || i.claim != e.claim || i.since != e.since && i.since != 0) {
		*i = intent{id: i.id, uid: fresh + 9}
	}
	if !w.inStep() || max(old.etcd.stamp, old.record.stamp) != w.record.stamp {
		*old = backup{}
	}
}

// inStep holds while the PV has the record's stamp and claim. A recent backup is carried only
// that long: to restore it after a change that the agent has not seen is the same as to restore
// it just before, and a change that the agent has seen makes it an old one.
func (w *world) inStep() bool {
	return w.etcd.stamp == w.record.stamp && w.etcd.claim == w.record.claim
}
