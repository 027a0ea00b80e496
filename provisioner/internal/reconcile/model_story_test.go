package reconcile_test

import (
	"os"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A restore does its harm only after a long story, such as a release, a wipe and
// a second tenant, and single steps drawn at random seldom get that far. These
// histories are made of whole chapters, on hardware that stays sound.
func TestPromisesHoldThroughRestores(t *testing.T) {
	setDefault(t, "rapid.nofailfile", "true")
	var total tally
	property := func(rt *rapid.T) {
		w := newWorld(rt, &total)
		defer w.close()
		w.faulty = w.draw("faults", 4) == 3
		chapters := w.chapters()
		for range 1 + w.draw("chapters", 50) {
			w.backUp()
			w.step(chapters)
		}
		w.converge()
	}
	checkStories(t, property, &total, 10)
	if t.Logf("%+v", total); !t.Failed() && min(total.wipes, total.etcdRestores, total.ledgerRestores, total.copies) < total.histories/4 {
		t.Error("the histories held too few wipes, restores or copies")
	}
}

// checkStories runs 400 seeded histories, or new ones until they have taken MODEL_STEPS/divisor steps.
func checkStories(t *testing.T, property func(*rapid.T), total *tally, divisor int) {
	t.Helper()
	steps, _ := strconv.Atoi(os.Getenv("MODEL_STEPS"))
	if steps <= 0 {
		setDefault(t, "rapid.seed", "1")
		setDefault(t, "rapid.checks", "400")
		rapid.Check(t, property)
		return
	}
	for total.steps < steps/divisor && !t.Failed() {
		rapid.Check(t, property)
	}
}

func (w *world) chapters() []action {
	then := func(do func()) func() {
		return func() {
			do()
			w.api.syncControllers()
			if w.draw("the agent keeps up", 6) < 5 {
				w.catchUp()
			}
		}
	}
	held := func(p *pv) bool { return p.Labels[marks.LabelAttention] != "" }
	released := func(p *pv) bool { return claimed(p) && !w.judge.bound(p) }
	chapters := []action{
		{"a tenant comes and writes", 10, then(w.onPV(bindable, func(p *pv) {
			w.api.edit(p, w.bind)
			if w.api.syncControllers(); w.api.pvs[p.Name] != nil && w.layouts.opens(w.node.diskOfPV(p)) {
				w.write(w.node.diskOfPV(p), w.api.pvs[p.Name].Spec.ClaimRef.UID)
			}
		}))},
		{"a tenant leaves", 10, then(w.onPV(w.judge.bound, func(p *pv) {
			delete(w.api.claims, p.Spec.ClaimRef.Name)
			w.node.diskOfPV(p).user = ""
		}))},
		{"the host borrows a disk", 2, then(w.onPV(bindable, w.borrow))},
		{"an admin re-opens a PV", 3, then(w.editPV(released, func(p *pv) { p.Spec.ClaimRef = nil }))},
		{"an admin hands a PV back", 2, then(w.editPV(released, func(p *pv) { p.Spec.ClaimRef.UID = "" }))},
		{"an admin approves", 5, w.editPV(held, func(p *pv) {
			p.Annotations[string(pick(w, "approval", marks.ApproveWipe, marks.ApproveWipe, marks.ApproveReuse))] = string(p.UID)
		})},
		{"an admin sets the policy", 1, w.editPV(anyPV, func(p *pv) {
			p.Spec.PersistentVolumeReclaimPolicy = pick(w, "policy", corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
		})},
		{"a disk grows", 1, then(func() { w.grow(pick(w, "disk", w.node.disks...)) })},
		{"kill -9", 1, w.kill},
		{"the agent catches up", 6, func() {
			if w.agent == nil {
				w.start()
			}
			w.catchUp()
		}},
	}
	restore := func(do func()) func() { return then(func() { do(); w.endOrphanedPods() }) }
	b := &w.backups
	return append(chapters,
		action{"etcd is restored", 5, restore(func() { w.restoreEtcd(pick(w, "snapshot", b.etcd...)) })},
		action{"the ledger is restored", 2, restore(func() { w.replaceLedger(pick(w, "copy", b.ledgers...)); w.start() })},
		action{"a PV is made from its export", 2, restore(func() {
			if len(b.manifests) > 0 {
				w.applyManifest(pick(w, "manifest", b.manifests...))
			}
		})},
	)
}

// backUp keeps this moment, so that a restore can go back to any.
func (w *world) backUp() {
	b := &w.backups
	if len(b.ledgers) > 0 && b.etcd[len(b.etcd)-1].version == w.api.version {
		return
	}
	w.snapshotEtcd()
	b.ledgers = append(b.ledgers, w.readLedgerFiles())
	b.manifests = append(b.manifests, slices.DeleteFunc(w.api.all(), func(p *pv) bool { return !w.api.managed(p) })...)
}

// catchUp lets everything run until it is quiet, or for long enough to finish a wipe.
func (w *world) catchUp() {
	w.survive(w.rescan)
	for rounds := 0; rounds < 20 && w.round(); rounds++ {
		w.judge.afterStep()
		w.backUp()
	}
}

// borrow has the host write to an offered disk, once the agent has seen it there.
func (w *world) borrow(p *pv) {
	d := w.node.diskOfPV(p)
	if d.user != "" || d.data != "" || len(w.jobs) > 0 {
		return
	}
	d.user = hostUser
	if w.catchUp(); w.api.pvs[p.Name] != nil && marks.TaintsOf(w.api.pvs[p.Name]).Has(marks.InUse) {
		w.write(d, hostUser)
	}
	d.user = ""
}

// endOrphanedPods ends each pod whose claim has no PV.
func (w *world) endOrphanedPods() {
	for _, d := range w.node.disks {
		if d.user != hostUser && !slices.ContainsFunc(w.api.all(), func(p *pv) bool { return w.judge.bound(p) && p.Spec.ClaimRef.UID == d.user }) {
			d.user = ""
		}
	}
}
