package tenancy_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file is the proof of the first two promises: the judge, and then the events. The search
// tries each event in every state, until no new state appears. The agent is the real code of
// the packages usage, tenancy and decide, and may die after any write. The judge keeps its own
// account of whose data is on the disk, and never reads the ledger.

func TestThePromisesHoldInEveryState(t *testing.T) {
	for _, sc := range scopes() {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			s := newSearch(sc)
			if err := s.run(); err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, and %d different passes of the agent", len(s.states), len(s.passes))
		})
	}
}

func TestTheProofNeedsEveryRow(t *testing.T) {
	for _, row := range tenancy.Rows() {
		t.Run(string(row), func(t *testing.T) {
			defer tenancy.Without(row)()
			for _, sc := range scopes() {
				if fault := newSearch(sc).run(); fault != nil {
					t.Logf("%s: %v", sc.name, fault)
					return
				}
			}
			t.Error("the proof holds without this row")
		})
	}
}

// scope is one world to search. All the events together have too many states for a quick test.
type scope struct {
	name     string
	events   []event
	settings []settings
	// calm histories have crashes but no restore, among people who follow the manual.
	calm bool
	// oldBackups restores every old backup in every state, as backups_test.go describes.
	oldBackups bool
	// promptBinder leaves out the moments between an edit of the PV and its new phase.
	promptBinder bool
	// before129 is an API server that gives no time for a phase.
	before129 bool
}

// scopes has more with PROOF=long, which make soak sets.
func scopes() []scope {
	every := []settings{{false, 0}, {false, approveWipe}, {false, approveReuse}, {true, 0}, {true, approveWipe}, {true, approveReuse}}
	edited := slices.Concat(life, edits, []event{marksAreStripped, ledgerIsLost})
	recent := slices.Concat(life, recentBackups, []event{marksAreStripped, ledgerIsLost})
	all := []scope{
		{name: "calm", events: calm, settings: every, calm: true},
		{name: "calm, before 1.29", events: calm, settings: every, calm: true, before129: true},
		{name: "edits", events: edited, settings: every},
		{name: "old backups", events: life, settings: []settings{every[0], every[1], every[3], every[5]}, oldBackups: true, promptBinder: true},
		{name: "recent backups", events: recent, settings: every, promptBinder: true},
		{name: "edits, before 1.29", events: edited, settings: every, before129: true},
	}
	if os.Getenv("PROOF") != "long" {
		return all
	}
	return []scope{
		{name: "all backups", events: recent, settings: every, oldBackups: true, promptBinder: true},
		{name: "all backups, before 1.29", events: recent, settings: every, oldBackups: true, promptBinder: true, before129: true},
		{name: "recent backups, slow binder", events: recent, settings: every},
	}
}

// The faults. The last two are for calm histories, which must not be held up.
var (
	errLeak     = errors.New("LEAK: a claim can bind data that is not its own, and that no admin has handed on")
	errLoss     = errors.New("LOSS: data is wiped that its tenant has not released under Delete, and that no admin has given up")
	errNoWayOn  = errors.New("STUCK: the volume is never offered clean again, though its claim is deleted and its wipe approved")
	errDoubt    = errors.New("NEEDLESS: the PV is in doubt")
	errWithheld = errors.New("NEEDLESS: data that an admin has handed on is held")
)

// judgeWipe is asked before the agent destroys a byte.
func (w *world) judgeWipe(admin settings) error {
	t := w.truth
	releasedByTenant := t.tenant != 0 && w.etcd.claim == t.tenant && !w.etcd.lives
	if t.data == 0 || t.mayWipe || releasedByTenant && !admin.retain {
		return nil
	}
	return errLoss
}

// judgeOffer is asked of the PV as each pass of the agent leaves it.
func (w *world) judgeOffer() error {
	for _, name := range []names{a, b} {
		if w.etcd.bindableBy(name) && !w.truth.mayRead(name) {
			return errLeak
		}
	}
	return nil
}

func (t truth) mayRead(name names) bool { return t.data&^name == 0 || t.openTo&name != 0 }

func (e etcd) bindableBy(name names) bool {
	return e.uid != 0 && e.claim == 0 && !e.tainted && (e.name == 0 || e.name == name)
}

// judgeCalm is asked after each pass of a calm history, which found the PV as it was.
func (w *world) judgeCalm(was etcd, admin settings) error {
	rescued := was.claim == 0 && was.name&w.truth.openTo != 0
	passedOn := was.opening == cleared && admin.retain && w.truth.data != 0
	switch {
	case w.etcd.doubt.set:
		return errDoubt
	case (rescued || passedOn) && w.etcd.tainted && admin.approval == 0:
		return errWithheld
	default:
		return nil
	}
}

// withinBound is THE BOUND, and the judge's only allowance: one of the two witnesses still
// knows of the data. A history in which both have lost it, as when a tenant comes while the
// agent is down and etcd is then restored, looks like one in which that tenant never came.
// An agent that is down and marks that are stripped lose nothing, even together.
func (t truth) withinBound() bool {
	lostByBoth := min(t.etcd, t.ledger) != knows && max(t.etcd, t.ledger) == forgot
	return !lostByBoth
}

// consent notes what the admin has allowed by the settings that a pass finds. An approval on a
// PV that the agent has not written since the disk changed hands may be older than the data.
func (w *world) consent(admin settings) {
	e, t := &w.etcd, &w.truth
	if admin.retain && e.opening == cleared {
		t.openTo = anyone // Kubernetes' own way to pass data on
	}
	if cameBack(w) && t.data != 0 && t.mayRead(e.name) {
		t.data, t.tenant, t.ledger = e.name, e.claim, max(t.ledger, missed)
	}
	switch {
	case admin.approval == 0, e.unwritten, t.data == 0:
	case admin.approval == approveWipe:
		t.mayWipe = true
	case e.claim != 0 && e.phase != released:
		t.data, t.tenant = e.name, e.claim
	case e.saved != 0 && e.tainted:
		t.openTo |= e.saved
	default:
		t.openTo = anyone
	}
}

// agentHasRun holds both witnesses to knowing, after a whole pass, whatever one of them knew.
func (w *world) agentHasRun(admin settings, spent bool) {
	if w.etcd.uid == 0 {
		return
	}
	w.truth.ledger, w.truth.etcd = knows, knows
	w.etcd.unwritten = w.etcd.unwritten && admin.approval != 0 && !spent
	if w.etcd.tainted || w.etcd.opening == rewound {
		w.etcd.opening = asUsual
	}
}

type event struct {
	name string
	when func(w *world) bool
	then func(w *world)
}

// life is what tenants and admins do. The policy and the approvals are chosen for each pass.
var life = []event{
	claimBinds(a), claimBinds(b), claimIsDeleted, binderRuns,
	{"the pod of a claim that came back writes", cameBack, (*world).write},
	{"it is rescued for a", isFree, func(w *world) { w.reserve(a) }},
	{"it is rescued for b", isFree, func(w *world) { w.reserve(b) }},
	{"its claimRef is cleared", isClosed, (*world).clear},
}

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

var marksAreStripped = event{"its marks are stripped", func(w *world) bool { return w.etcd.label != unlabelled }, func(w *world) {
	w.etcd.annotations, w.truth.etcd = annotations{}, max(w.truth.etcd, missed)
}}

// recentBackups have the record's stamp.
var recentBackups = []event{
	{"etcd is backed up", hasNoBackup, func(w *world) {
		w.backup = backup{etcd: w.etcd, knows: w.truth.etcd == knows, mayWipe: w.truth.mayWipe}
	}},
	{"the ledger is backed up", hasNoBackup, func(w *world) { w.backup = backup{record: w.record, knows: w.truth.ledger == knows} }},
	{"etcd is restored", func(w *world) bool { return w.backup.etcd.uid != 0 }, func(w *world) { w.restoreEtcd(w.backup) }},
	{"the ledger is restored", func(w *world) bool { return w.backup.record.stored }, func(w *world) { w.restoreLedger(w.backup) }},
	// Within the bound, all that can have happened to the disk since such a backup is a wipe.
	{"the volume is wiped, and both are restored to now", func(w *world) bool { return w.truth.data != 0 }, func(w *world) { w.truth = truth{} }},
}

// In a calm history, only a clean volume is bound and released behind the agent's back.
var calm = []event{
	binderRuns,
	when(claimBinds(a), mayBindCalmly), when(claimBinds(b), mayBindCalmly),
	when(claimIsDeleted, func(w *world) bool { return w.caughtUp || !w.inherited }),
	when(event{"it is rescued for its own claim", isReleased, func(w *world) { w.reserve(w.etcd.name) }}, claimIsRecorded),
	when(event{"it is rescued for b", isReleased, func(w *world) { w.reserve(b) }}, isCaughtUp),
	when(event{"its claimRef is cleared", isReleased, (*world).clear}, isCaughtUp),
	when(upstreamTakesOver, func(w *world) bool { return !w.record.stored && !hasPV(w) }),
	when(ledgerIsLost, func(w *world) bool { return w.caughtUp && w.etcd.lives }),
}

func when(e event, also func(*world) bool) event {
	return event{e.name, func(w *world) bool { return e.when(w) && also(w) }, e.then}
}

func mayBindCalmly(w *world) bool { return w.caughtUp || w.truth.data == 0 && w.inStep() }
func claimIsRecorded(w *world) bool { return w.record.claim == w.etcd.claim }
func isCaughtUp(w *world) bool    { return w.caughtUp }
func hasNoBackup(w *world) bool   { return w.etcd.stamp != 0 && w.backup == backup{} }
func cameBack(w *world) bool      { return w.etcd.lives && w.etcd.claim != w.truth.tenant }
func hasPV(w *world) bool         { return w.etcd.uid != 0 }
func isFree(w *world) bool        { return hasPV(w) && !w.etcd.lives }
func isClosed(w *world) bool      { return isFree(w) && (w.etcd.name != 0 || w.etcd.tainted) }

// isReleased holds while a rescue is in time.
func isReleased(w *world) bool {
	untouched := w.etcd.intent.id == 0 && usages[w.record.usage] != usage.PartlyWiped
	return isFree(w) && w.etcd.claim != 0 && untouched
}

// claimBinds makes the claim the tenant of all that is on the disk, unless only a restore let it in.
func claimBinds(name names) event {
	return event{"a claim named " + claims[name] + " binds and writes", func(w *world) bool { return w.etcd.bindableBy(name) }, func(w *world) {
		e := &w.etcd
		w.inherited = w.truth.data != 0 || usages[w.record.usage] == usage.Accepted
		if e.opening != rewound || w.truth.mayRead(name) {
			w.truth.data = 0
		}
		e.name, e.claim, e.lives, e.opening, e.unwritten = name, fresh, true, asUsual, true
		e.enter(bound)
		w.write()
	}}
}

func (w *world) write() {
	t := &w.truth
	if t.tenant = 0; t.data == 0 {
		t.tenant, t.etcd = w.etcd.claim, knows
		if w.etcd.label == unlabelled {
			t.etcd = missed
		}
	}
	t.data, t.mayWipe, t.openTo, t.ledger = t.data|w.etcd.name, false, 0, max(t.ledger, missed)
	w.backup.knows, w.backup.mayWipe = w.backup.etcd.lives && w.backup.etcd.claim == t.tenant, false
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

func (e etcd) duePhase() phase {
	if e.claim == 0 {
		return available
	}
	return released
}

func (e *etcd) enter(p phase) { e.phase, e.since = p, fresh+1 }

func (w *world) reserve(name names) {
	w.etcd.tainted, w.etcd.name, w.etcd.claim, w.etcd.opening = false, name, 0, asUsual
	w.truth.openTo, w.truth.mayWipe = w.truth.openTo|name, false
}

// clear passes nothing on if it takes off a taint.
func (w *world) clear() {
	if w.etcd.opening = cleared; w.etcd.tainted {
		w.etcd.opening = asUsual
	}
	w.etcd.tainted, w.etcd.name, w.etcd.claim = false, 0, 0
}

var upstreamTakesOver = event{"another provisioner wipes the volume and makes its PV", func(w *world) bool { return !w.etcd.lives }, func(w *world) {
	w.etcd, w.truth = etcd{uid: fresh, since: fresh, newest: true}, truth{}
}}

var ledgerIsLost = event{"the ledger is lost", func(w *world) bool { return w.record.stored }, func(w *world) { w.restoreLedger(backup{}) }}

func (w *world) restoreEtcd(from backup) {
	w.etcd, w.backup, w.truth.etcd = from.etcd, backup{}, forgot
	if w.truth.mayWipe = w.truth.mayWipe || from.mayWipe; from.knows {
		w.truth.etcd = knows
	}
}

func (w *world) restoreLedger(from backup) {
	w.record, w.backup, w.truth.ledger = from.record, backup{}, forgot
	if from.knows {
		w.truth.ledger = knows
	}
}
