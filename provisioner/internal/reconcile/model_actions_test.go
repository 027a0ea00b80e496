package reconcile_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// action is one thing that can happen. Weight is how often, against the others.
type action struct {
	name   string
	weight int
	do     func()
}

func (w *world) actions() []action {
	return slices.Concat(w.agentActions(), w.tenantActions(), w.adminActions(), w.hardwareActions(), w.restoreActions(), w.brakes.actions(), w.records.actions(), w.keys.actions(), w.layouts.actions())
}

func (w *world) step(actions []action) {
	w.tally.steps++
	w.perform(actions)
	w.judge.afterStep()
}

func (w *world) perform(actions []action) {
	total := 0
	for _, a := range actions {
		total += a.weight
	}
	n := w.draw("action", total)
	for _, a := range actions {
		if n -= a.weight; n < 0 {
			w.t.Log("== ", a.name)
			a.do()
			w.t.Log(w.describe())
			return
		}
	}
}

// interfere lets someone else write between two of the agent's calls.
func (w *world) interfere() {
	if w.chance("interference", 12) {
		w.perform(slices.Concat(w.tenantActions(), w.adminActions(), w.brakes.actions(), []action{{"controllers", 10, w.api.syncControllers}}))
	}
}

func (w *world) agentActions() []action {
	alive := func(run func()) func() { return func() { w.survive(run) } }
	return []action{
		{"everything takes a turn", 40, func() { w.round() }},
		{"controllers", 10, w.api.syncControllers},
		{"the watch brings an event", 8, alive(func() { w.deliver(1) })},
		{"scan", 12, alive(w.rescan)},
		{"pass", 20, alive(func() { w.pass(discoveryDir + "/" + pick(w, "entry", w.entries...)) })},
		{"a job moves on", 8, alive(func() {
			if len(w.jobs) > 0 {
				w.runJob(pick(w, "job", w.jobs...))
			}
		})},
		{"time passes", 6, func() { w.advance(pick(w, "seconds", 3, 3, 60, 700, 90000)) }},
		{"kill -9", 1, w.kill},
		{"start", 12, func() {
			if w.agent == nil {
				w.start()
			}
		}},
		{"the watch breaks", 1, func() { w.api.watching = false }},
		{"the Node is registered again", 1, func() {
			w.nodeUID = types.UID(fmt.Sprintf("%08d-0000-0000-0000-000000000000", w.api.version))
			w.survive(w.tellOfNode)
		}},
		{"unretire", 1, alive(func() {
			for _, entry := range w.agent.Retired.List() {
				_ = w.agent.Retired.TakeBack(entry.ID) // the ledger may refuse the write
			}
		})},
	}
}

// onPV makes an action that happens to one PV for which when holds.
func (w *world) onPV(when func(*pv) bool, do func(*pv)) func() {
	return func() {
		if pvs := slices.DeleteFunc(w.api.all(), func(p *pv) bool { return !when(p) }); len(pvs) > 0 {
			do(pick(w, "pv", pvs...))
		}
	}
}

func (w *world) editPV(when func(*pv) bool, how func(*pv)) func() {
	return w.onPV(when, func(p *pv) { w.api.edit(p, how) })
}

func anyPV(*pv) bool { return true }

func (w *world) newClaim(name, volume string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: w.api.newUID()}}
	claim.Spec.VolumeName, w.api.claims[name] = volume, claim
	w.judge.claimNames[claim.UID] = name
	return claim
}

func (w *world) tenantActions() []action {
	released := func(p *pv) bool { return claimed(p) && w.api.claims[p.Spec.ClaimRef.Name] == nil }
	return []action{
		{"bind", 14, w.editPV(bindable, w.bind)},
		{"a pod starts and writes", 14, w.onPV(w.judge.bound, func(p *pv) {
			// A pod waits for its PV to be Bound.
			if d := w.node.diskOfPV(p); w.node.at(p.Spec.Local.Path) == d && p.Status.Phase == corev1.VolumeBound {
				w.write(d, p.Spec.ClaimRef.UID)
			}
		})},
		{"the claim is deleted", 10, w.onPV(w.judge.bound, func(p *pv) {
			delete(w.api.claims, p.Spec.ClaimRef.Name)
			if d := w.node.diskOfPV(p); d.user == p.Spec.ClaimRef.UID && w.draw("the pod was deleted by force", 4) < 3 {
				d.user = ""
			}
		})},
		{"a process lets go of a disk", 6, func() { pick(w, "disk", w.layouts.existing()...).user = "" }},
		{"the claim is re-created", 2, w.onPV(released, func(p *pv) { w.newClaim(p.Spec.ClaimRef.Name, p.Name) })},
	}
}

// bind is the binder's least careful path: whatever the phase, Terminating too.
func (w *world) bind(p *pv) {
	name := fmt.Sprint("claim-", w.api.uids)
	if p.Spec.ClaimRef != nil {
		name = p.Spec.ClaimRef.Name
	}
	claim := w.api.claims[name]
	if claim == nil {
		claim = w.newClaim(name, p.Name)
	}
	p.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: name, UID: claim.UID}
	d := w.node.diskOfPV(p)
	d.owners = append(d.owners, claim.UID)
}

func (w *world) write(d *disk, by claimUID) {
	if len(w.jobs) > 0 {
		w.tally.racingWrites++
	}
	d.writes++
	d.user, d.data, d.owners, d.accepted, d.hidden = by, by, []claimUID{by}, false, w.draw("hidden", 4) > 0
	d.forgotten = d.forgotten && !d.recorded
	d.onlyPVKnows, d.restoredOver = d.recordedClaim != by, false
	d.owed = false
	w.layouts.overwritten(d)
}

func (w *world) adminActions() []action {
	free := func(p *pv) bool { return p.Spec.ClaimRef != nil && !w.judge.bound(p) }
	return []action{
		{"flip the policy", 3, w.editPV(anyPV, func(p *pv) {
			p.Spec.PersistentVolumeReclaimPolicy = pick(w, "policy", corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
		})},
		{"the class gets another policy", 1, func() {
			w.api.policy = pick(w, "policy", corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
			if w.agent != nil {
				w.agent.EnqueueAll()
			}
		}},
		{"clear the claimRef", 2, w.editPV(free, func(p *pv) { p.Spec.ClaimRef = nil })},
		{"clear the claimRef's UID", 1, w.editPV(free, func(p *pv) { p.Spec.ClaimRef.UID = "" })},
		{"delete the PV", 2, w.editPV(anyPV, w.api.markDeleted)},
		{"delete the PV by force", 1, w.editPV(anyPV, w.api.forceDelete)},
		{"a PV is made by hand", 2, w.makePVByHand},
		{"approve", 8, w.editPV(w.api.managed, func(p *pv) {
			approval := pick(w, "approval", append(marks.Approvals(), marks.ApproveWipe, marks.ApproveWipe)...)
			p.Annotations[string(approval)] = string(p.UID)
			if w.draw("stale", 5) == 4 {
				p.Annotations[string(approval)] = "00000000-uid"
			}
		})},
		{"cordon or uncordon", 1, w.editPV(anyPV, func(p *pv) { marks.SetAnnotation(p, marks.AnnCordon, pick(w, "cordon", "", "", "yes")) })},
		{"stop the wipe", 1, w.editPV(anyPV, func(p *pv) { delete(p.Annotations, marks.AnnWiping) })},
	}
}

func (w *world) hardwareActions() []action {
	onDisk := func(do func(*disk)) func() { return func() { do(pick(w, "disk", w.layouts.existing()...)) } }
	// The links of prepared volumes are the agent's own.
	plain := func(do func()) func() {
		return func() {
			if !w.layouts.inUse {
				do()
			}
		}
	}
	return []action{
		{"a disk fails", 1, onDisk(func(d *disk) { w.node.setFailed(d, w.now) })},
		{"a disk recovers", 2, onDisk(func(d *disk) { w.node.setFailed(d, time.Time{}) })},
		{"a disk is pulled", 2, onDisk(func(d *disk) { w.layouts.pull(w.layouts.below(d)) })},
		{"a disk returns", 4, onDisk(func(d *disk) {
			w.layouts.below(d).pulled = false
			w.layouts.sync()
		})},
		{"a disk grows", 1, onDisk(w.grow)},
		{"an admin writes to a spare", 1, plain(w.onPV(w.isSpare, w.writeToSpare))},
		{"a link is pointed at a disk", 1, plain(onDisk(func(d *disk) { w.node.links[pick(w, "entry", w.entries...)] = d }))},
		{"a link is lost", 1, plain(func() { delete(w.node.links, pick(w, "entry", w.entries...)) })},
		{"the links are mended", 3, plain(func() {
			for _, p := range w.api.all() {
				w.node.links[strings.TrimPrefix(p.Spec.Local.Path, discoveryDir+"/")] = w.node.diskOfPV(p)
			}
		})},
		{"the host takes a disk", 1, onDisk(func(d *disk) {
			if d.user == "" && !d.pulled && len(w.jobs) == 0 && w.layouts.opens(d) {
				d.user = hostUser
			}
		})},
		// What the host writes before the agent has seen it there, nobody can know of.
		{"the host writes", 3, w.onPV(func(p *pv) bool { return marks.TaintsOf(p).Has(marks.InUse) }, func(p *pv) {
			if d := w.node.diskOfPV(p); d.user == hostUser && d.data == "" {
				w.write(d, hostUser)
				// A second PV of the disk is InUse for that alone, so only the count of writes may tell.
				if w.judge.shared(p) {
					d.strayWrites++
				}
			}
		})},
	}
}

func (w *world) isSpare(p *pv) bool {
	d := w.node.diskOfPV(p)
	offered := bindable(p) && marks.StateOf(p) == marks.StateOffered && w.judge.leftOnOffer[d]
	return offered && d.data == "" && len(w.jobs) == 0 && d.recorded
}

// writeToSpare leaves data that no sample finds, and that only the count of writes tells of.
func (w *world) writeToSpare(p *pv) {
	d := w.node.diskOfPV(p)
	d.data, d.hidden, w.judge.handOpened[p.UID] = hostUser, true, true
	d.writes++
	d.strayWrites++
	w.tally.strayWrites++
	w.enqueue(p.Spec.Local.Path)
}

// grow adds bytes to a disk. On one that is offered, they hold somebody's data.
func (w *world) grow(d *disk) {
	if w.layouts.inUse {
		return // a mapping keeps its size
	}
	d.grown += 1 << 20
	w.tally.growths++
	for _, p := range w.api.all() {
		if w.node.diskOfPV(p) == d && w.isSpare(p) {
			d.data, d.hidden, w.judge.handOpened[p.UID] = hostUser, true, true
			d.writes++
		}
	}
	w.survive(w.rescan)
}

// describe is for the log of a failing history.
func (w *world) describe() fmt.Stringer { return portrait{w} }

type portrait struct{ *world }

func (w portrait) String() string {
	var text strings.Builder
	for _, p := range w.api.all() {
		fmt.Fprintf(&text, "\n  pv %s %s disk=%s %s %s deleted=%t claim=%s wiping=%t %s: %s", p.Spec.Local.Path, p.UID, w.node.diskOfPV(p).serial, p.Status.Phase,
			p.Spec.PersistentVolumeReclaimPolicy, p.DeletionTimestamp != nil, claimOf(p), p.Annotations[marks.AnnWiping] != "", p.Annotations[marks.AnnLineage],
			marks.TaintsOf(p).String()+" "+p.Annotations[marks.AnnStatus])
	}
	for _, name := range slices.Sorted(maps.Keys(w.node.links)) {
		if d := w.node.links[name]; d != nil {
			fmt.Fprintf(&text, "\n  link %s %s", name, d.serial)
		}
	}
	for _, d := range w.node.disks {
		fmt.Fprintf(&text, "\n  disk %s", d)
	}
	for _, f := range w.manager.sorted() {
		fmt.Fprintf(&text, "\n  layout %s %s %s %s busy=%t formed=%t open=%t intent=%+v", f.ID, f.Shape, f.stage, f.condition, f.busy, f.formed, f.open, f.intent)
	}
	if w.agent != nil {
		for _, r := range w.agent.Ledger.All() {
			fmt.Fprintf(&text, "\n  record %s %v stamp=%d/%d owner=%s %+v wipe=%s done=%t retired=%t", r.Identity, r.Usage, r.Stamp, r.Previous, r.Owner, r.PV, r.Wipe.Intent.ID, r.Wipe.Done(), r.Retired != nil)
		}
	}
	return text.String()
}

func (d *disk) String() string {
	text := fmt.Sprintf("%s user=%s data=%s owners=%v writes=%d recordedClaim=%s key=%s", d.serial, d.user, d.data, d.owners, d.writes, d.recordedClaim, d.key)
	if d.label != nil {
		text += " label=" + d.label.ID.String()
	}
	flags := map[string]bool{
		"pulled": d.pulled, "failed": !d.failedSince.IsZero(), "hidden": d.hidden, "hadPV": d.hadPV, "recorded": d.recorded, "onlyPVKnows": d.onlyPVKnows,
		"restoredOver": d.restoredOver, "forgotten": d.forgotten, "accepted": d.accepted, "absentWhenAsked": d.absentWhenAsked, "owed": d.owed,
	}
	maps.DeleteFunc(flags, func(_ string, set bool) bool { return !set })
	return fmt.Sprint(text, " ", slices.Sorted(maps.Keys(flags)))
}

func claimOf(p *pv) string {
	if ref := p.Spec.ClaimRef; ref != nil {
		return ref.Name + "/" + string(ref.UID)
	}
	return "none"
}
