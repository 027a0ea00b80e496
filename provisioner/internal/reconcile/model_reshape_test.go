package reconcile_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A layout is built, used, broken and built again only over many of the agent's timers.
// These histories add chapters on layouts to those on restores, and let time pass in each.
func TestPromisesHoldThroughLayouts(t *testing.T) {
	setDefault(t, "rapid.nofailfile", "true")
	var total tally
	property := func(rt *rapid.T) {
		w := newWorldOf(rt, &total, true)
		defer w.close()
		w.faulty = w.draw("faults", 3) == 2
		chapters := w.layoutChapters()
		if w.draw("restores", 2) == 0 {
			chapters = slices.DeleteFunc(chapters, func(a action) bool { return strings.Contains(a.name, "restored") || strings.Contains(a.name, "export") })
		}
		for range 1 + w.draw("chapters", 40) {
			w.backUp()
			w.step(chapters)
		}
		w.converge()
	}
	checkStories(t, property, &total, 30)
	t.Logf("%+v", total)
	for what, count := range total.ofLayouts() {
		if count == 0 && !t.Failed() {
			t.Errorf("the histories held no %s", what)
		}
	}
}

func TestAStripeGoesOnWithoutADiskOnceThatIsCordoned(t *testing.T) {
	setDefault(t, "rapid.nofailfile", "true")
	setDefault(t, "rapid.seed", "1")
	cordoned := 0
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorldOf(rt, new(tally), true)
		defer w.close()
		w.faulty = false
		w.letTimePass(4)
		if !w.class.Prepare.Stripe || len(w.manager.files) > 0 {
			return
		}
		cordoned++
		for _, p := range w.api.all() {
			// As from a backup, so that only the ledger has anything to learn.
			w.api.edit(p, func(p *pv) {
				marks.SetAnnotation(p, marks.AnnCordon, "yes")
				marks.SetTaints(p, marks.TaintsOf(p).With(marks.Cordoned))
			})
		}
		w.converge()
	})
	if cordoned == 0 && !t.Failed() {
		t.Error("no stripe waited for a disk")
	}
}

func TestARestoredLedgerLearnsFromAPVThatItsDisksWereUsed(t *testing.T) {
	setDefault(t, "rapid.nofailfile", "true")
	setDefault(t, "rapid.seed", "1")
	learnt := 0
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorldOf(rt, new(tally), true)
		defer w.close()
		w.faulty = false
		disk := w.node.links["a"].identity()
		wasNew, backup := w.agent.Ledger.Lookup(disk).Usage.NeverOffered(), w.readLedgerFiles()
		w.letTimePass(4)
		onDisk := func(p *pv) bool { d := w.node.diskOfPV(p); return d.stack != nil && d.identity().Overlaps(disk) }
		if !wasNew || !slices.ContainsFunc(w.api.all(), onDisk) {
			return
		}
		learnt++
		w.replaceLedger(backup)
		w.start()
		w.catchUp()
		if u := w.agent.Ledger.Lookup(disk).Usage; u.Clean() || u.NeverOffered() {
			rt.Fatalf("a disk below a PV still counts as clean or new: %s", w.describe())
		}
	})
	if learnt == 0 && !t.Failed() {
		t.Error("no backup was from before a layout")
	}
}

func (w *world) layoutChapters() []action {
	then := func(do func()) func() {
		return func() {
			do()
			w.api.syncControllers()
			w.workOnLayouts()
		}
	}
	l := w.layouts
	onRaw := func(do func(*disk)) func() { return then(func() { do(pick(w, "disk", l.raw...)) }) }
	unclaimed := func(p *pv) bool { return !claimed(p) }
	needsHelp := func(p *pv) bool { return p.Labels[marks.LabelAttention] != "" }
	return slices.Concat(w.chapters(), l.actions(), w.keys.actions(), []action{
		{"the agent works on", 14, then(func() {})},
		{"the class changes, and its unused PVs are deleted", 6, then(func() {
			l.reshape()
			for _, p := range w.api.all() {
				if unclaimed(p) {
					w.api.edit(p, w.api.markDeleted)
				}
			}
		})},
		{"a member is pulled", 2, onRaw(l.pull)},
		{"a member returns", 3, onRaw(func(d *disk) {
			d.pulled = false
			l.sync()
		})},
		{"a member is replaced", 2, then(l.replace)},
		{"an admin gives a volume up", 8, then(w.editPV(needsHelp, func(p *pv) {
			approval := marks.ApproveWipe
			if w.node.diskOfPV(p).pulled {
				approval = marks.ApproveRemoval
			}
			p.Annotations[string(approval)] = string(p.UID)
		}))},
		{"a tenant leaves while a disk is away", 6, then(w.onPV(w.judge.bound, func(p *pv) {
			away := l.below(w.node.diskOfPV(p))
			l.pull(away)
			w.leaveAndApprove(p, marks.ApproveRemoval)
			away.pulled = w.draw("it stays away", 2) == 1
			l.sync()
		}))},
		{"a tenant leaves a volume whose key is lost", 2, then(w.onPV(w.judge.bound, func(p *pv) {
			w.keys.lose(w.node.diskOfPV(p))
			w.leaveAndApprove(p, marks.ApproveWipe)
		}))},
		{"an admin deletes a PV", 3, then(w.editPV(anyPV, w.api.markDeleted))},
	})
}

// leaveAndApprove releases a PV, and gives it an approval if it is still there a little later.
func (w *world) leaveAndApprove(p *pv, approval marks.Approval) {
	delete(w.api.claims, p.Spec.ClaimRef.Name)
	w.node.diskOfPV(p).user = ""
	w.workOnLayouts()
	w.editPV(func(now *pv) bool { return now.UID == p.UID }, func(p *pv) { p.Annotations[string(approval)] = string(p.UID) })()
	w.workOnLayouts()
}

// overtake has the host write to a disk or a volume between two steps of the work on a layout.
// The agent gets its watch's events, a scan and one pass in which to see the host there.
func (w *world) overtake() {
	entry := pick(w, "entry", w.entries...)
	d := w.node.at(discoveryDir + "/" + entry)
	if d == nil || d.label != nil || d.user != "" || d.data != "" || w.judge.hasPV(d) {
		return
	}
	// A build that has begun cannot tell the host's use of its disk from its own, and has only a sample to go by.
	if slices.ContainsFunc(w.manager.sorted(), func(f *file) bool { return f.stage == layout.Building && slices.Contains(f.members, d) }) {
		return
	}
	faulty := w.faulty
	w.faulty, d.user = false, hostUser
	w.survive(func() {
		w.deliver(len(w.api.history))
		w.rescan()
		w.pass(discoveryDir + "/" + entry)
		w.write(d, hostUser)
		d.forgotten = d.forgotten || !d.recorded || w.ledgerFails
		w.layouts.sync()
	})
	w.faulty, d.user = faulty, ""
}

// workOnLayouts gives the agent a minute or so. Left to chance, it would seldom be killed
// or overtaken just while a layout is worked on.
func (w *world) workOnLayouts() {
	for range 4 {
		if w.agent == nil {
			w.start()
		}
		w.advance(pick(w, "seconds", 13, 13, 13, 700))
		w.survive(w.rescan)
		for rounds := 0; rounds < 20 && w.round(); rounds++ {
			w.judge.afterStep()
			working := slices.ContainsFunc(w.manager.sorted(), func(f *file) bool { return f.busy })
			if !working {
				continue
			}
			switch w.draw("meanwhile", 24) {
			case 19, 20:
				w.overtake()
			case 21:
				w.keepBackUp()
			case 22:
				w.kill()
			case 23:
				return
			}
		}
	}
}

// keepBackUp keeps a moment at which no PV may have changed.
func (w *world) keepBackUp() { w.backups.ledgers = append(w.backups.ledgers, w.readLedgerFiles()) }
