package reconcile_test

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// brakes models the pause, and judges the agent on pauses, delays and rescues.
type brakes struct {
	*world
	// pause numbers the pause that is set, and is 0 if none is.
	pause, pauses int
	// watchable is false under a role that cannot watch. shown is what the watch has told.
	watchable, shown bool
	// holder is the object that pauses are set on, and shownOn the one that the watch has told of.
	holder, shownOn types.UID
	// orphaned has the PVs that waited for a pause whose holder has vanished, with their tenancy.
	orphaned map[tenancy]bool
	// passBegan is the pause that was set when the present pass began, and knownAtStart
	// the PVs that the agent had at its path. One that it meets on the way is left to the next pass.
	passBegan    int
	knownAtStart []pvcache.Known
	// heard has the pause that has lasted through a whole pass over each path.
	heard map[string]int
	// damaged disks have lost data to a wipe that the agent ordered, and rescued
	// PVs are reserved for the owner of their data.
	damaged map[*disk]tenancy
	rescued map[types.UID]bool
	// releasedAt is when each claim's PV first turned Released.
	releasedAt map[claimUID]time.Time
}

// tenancy is one claim's time on a PV, as far as no restore has blurred it.
type tenancy struct {
	pv, claim types.UID
	restores  int
}

func (b *brakes) tenancy(p *pv) tenancy {
	return tenancy{p.UID, p.Spec.ClaimRef.UID, b.tally.etcdRestores + b.tally.ledgerRestores}
}

// brakeTally counts what the histories went through.
type brakeTally struct{ pausedWipes, delayedWipes, rescuesInTime, rescuesTooLate, reservationsCleared, lostPauses int }

func newBrakes(w *world) *brakes {
	w.class.Wipe.Delay = pick(w, "delay", 0, 0, time.Minute)
	return &brakes{
		world: w, holder: "class", orphaned: map[tenancy]bool{}, watchable: w.draw("the role can watch", 3) < 2,
		heard: map[string]int{}, damaged: map[*disk]tenancy{}, rescued: map[types.UID]bool{}, releasedAt: map[claimUID]time.Time{},
	}
}

func (b *brakes) Known(string) decide.Pause {
	if b.shown {
		return decide.Pause{Why: "it is paused", Watched: true, Holders: marks.PauseHolders{Class: b.shownOn}}
	}
	return decide.Pause{}
}

func (b *brakes) Read(context.Context, string, bool) decide.Pause {
	switch err := b.api.read(); {
	case err != nil:
		return decide.Pause{Why: "it counts as paused"}
	case b.pause != 0:
		return decide.Pause{Why: "it is paused", Read: true, Holders: marks.PauseHolders{Class: b.holder}}
	default:
		return decide.Pause{Read: true, Unpaused: []types.UID{b.holder}}
	}
}

func (b *brakes) tellWatch() {
	if paused := b.watchable && b.pause != 0; paused != b.shown || b.shownOn != b.holder {
		if b.shown, b.shownOn = paused, b.holder; b.agent != nil {
			b.agent.EnqueueAll()
		}
	}
}

func (b *brakes) resume() { b.pause = 0; b.tellWatch() }

func (b *brakes) actions() []action {
	released := func(p *pv) bool { return b.api.managed(p) && marks.BindingOf(p) == marks.Released }
	return []action{
		{"pause", 2, func() {
			if b.pause == 0 {
				b.pauses++
				b.pause = b.pauses
				clear(b.orphaned) // whoever ends this pause ends it for them too
			}
		}},
		{"resume", 5, func() { b.pause = 0 }},
		{"the paused class is made anew", 1, b.losePause},
		{"the watch tells of the pause", 6, b.tellWatch},
		{"rescue", 4, b.onPV(released, b.rescue)},
	}
}

func (b *brakes) losePause() {
	if b.pause == 0 {
		return
	}
	for _, p := range b.api.all() {
		if b.judge.owedWipe(p) && marks.LineageOf(p).PausedBy.Class == b.holder && p.Annotations[marks.AnnPaused] != "" {
			b.orphaned[b.tenancy(p)] = true
			b.tally.lostPauses++
		}
	}
	b.pause, b.holder = 0, b.api.newUID()
}

// rescue makes the plugin's next write, and believes what the plugin believes.
func (b *brakes) rescue(p *pv) {
	d, claim := b.node.diskOfPV(p), p.Spec.ClaimRef
	switch {
	case p.Annotations[marks.AnnWiping] != "":
		b.api.edit(p, func(p *pv) { p.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
		return
	case p.Annotations[marks.AnnPartlyWiped] != "":
		b.tally.rescuesTooLate++
		return
	case b.damaged[d] == b.tenancy(p) && marks.LineageOf(p).Doubt.Claim != claim.UID:
		b.t.Fatalf("the rescue of %s looks to be in time, but a wipe has destroyed data", p.Name)
	}
	accepted := d.accepted
	b.api.edit(p, func(p *pv) {
		p.Spec.ClaimRef.UID = ""
		for _, approval := range marks.Approvals() {
			delete(p.Annotations, string(approval))
		}
	})
	// A rescue opens the data to its owner, and to nobody else.
	if d.data == claim.UID && b.judge.reservedForOwner(b.api.pvs[p.Name]) {
		d.accepted, b.rescued[p.UID] = accepted, true
		b.tally.rescuesInTime++
	}
}

func (b *brakes) noteEdit(old, edited *pv) {
	d := b.node.diskOfPV(old)
	if marks.BindingOf(edited) == marks.Released && b.releasedAt[edited.Spec.ClaimRef.UID].IsZero() {
		b.releasedAt[edited.Spec.ClaimRef.UID] = b.now
	}
	if old.Annotations[marks.AnnWiping] != edited.Annotations[marks.AnnWiping] {
		b.forgetDamage(old) // the PV can no longer tell
	}
	if !b.rescued[old.UID] || edited.Spec.ClaimRef != nil {
		return
	}
	if old.Spec.ClaimRef != nil {
		b.tally.reservationsCleared++
	}
	d.accepted = d.accepted || edited.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

// forgetDamage also covers what the wipe of the moment goes on to destroy.
func (b *brakes) forgetDamage(p *pv) {
	delete(b.damaged, b.node.diskOfPV(p))
	if o := b.judge.orders[p.Spec.Local.Path]; o != nil {
		o.stoppedByHand = true
	}
}

func (b *brakes) passBegins(path string) {
	b.passBegan, b.knownAtStart = b.pause, b.agent.PVs.At(reconcile.Path(path))
}

func (b *brakes) passEnded(path string, err error) {
	if err == nil && b.pausedThroughout() {
		if b.heard[path] != b.pause && len(b.jobs) > 0 {
			b.tally.pausedWipes++
		}
		b.heard[path] = b.pause
	}
	for _, p := range b.api.all() {
		known, _ := b.agent.PVs.Get(p.Name)
		seen := err == nil && known.PV != nil && known.PV.UID == p.UID && known.PV.ResourceVersion == p.ResourceVersion &&
			slices.ContainsFunc(b.knownAtStart, func(k pvcache.Known) bool { return k.PV.UID == p.UID })
		// A version that the pass met only in the answer to a failed request is left to the next.
		decidedOn := seen && slices.ContainsFunc(b.knownAtStart, func(k pvcache.Known) bool { return k.PV.ResourceVersion == p.ResourceVersion })
		// Before Kubernetes 1.29, only the watch can tell of a claim that has come and gone.
		told := !b.api.noPhaseTime || b.api.delivered == len(b.api.history)
		if decidedOn && told && b.rescued[p.UID] && p.Spec.ClaimRef == nil && p.DeletionTimestamp == nil && b.judge.leaks(p) && !b.node.diskOfPV(p).accepted {
			b.t.Fatalf("LEAK: %s was rescued for one claim, and the agent leaves it open to all", p.Name)
		}
		// Left to an action, this would hardly ever come before the owner's claim.
		if seen && b.rescued[p.UID] && bindable(p) && marks.StateOf(p) == marks.StateReserved && b.chance("its reservation is cleared", 2) {
			b.api.edit(p, func(p *pv) { p.Spec.ClaimRef = nil })
		}
		// Nor would a pause often vanish while a wipe waits for it.
		if seen && b.judge.owedWipe(p) && p.Annotations[marks.AnnPaused] != "" && b.chance("its pause vanishes", 8) {
			b.losePause()
		}
	}
}

func (b *brakes) pausedThroughout() bool { return b.pause != 0 && b.pause == b.passBegan }

func (b *brakes) agentUpdates(old, p *pv) {
	intent := marks.JSON[*marks.Intent](p, marks.AnnWiping)
	orders := ordersWipe(old, p)
	letsGo := slices.Contains(old.Finalizers, marks.Finalizer) && !slices.Contains(p.Finalizers, marks.Finalizer) && marks.ReservationOf(old) == nil
	if (orders || letsGo) && b.pausedThroughout() {
		b.t.Fatalf("PAUSE: the agent ordered the wipe of %s, or let it go", p.Name)
	}
	if orders && intent.Cause == marks.CauseReleased && b.orphaned[b.tenancy(p)] {
		b.t.Fatalf("PAUSE: the agent ordered the wipe of %s, though nobody had ended its pause", p.Name)
	}
	if delay := b.class.Wipe.Delay; orders && intent.Cause == marks.CauseReleased && delay > 0 {
		if waited := b.now.Sub(b.releasedAt[intent.ClaimUID]); waited < delay {
			b.t.Fatalf("DELAY: the wipe of %s was ordered %s after its release", p.Name, waited)
		}
		b.tally.delayedWipes++
	}
	if len(marks.TaintsOf(p)) > 0 && marks.ReservationOf(p) == nil {
		delete(b.rescued, p.UID)
	}
}

func (b *brakes) agentDeletes(p *pv) {
	if b.pausedThroughout() {
		b.t.Fatalf("PAUSE: the agent deleted %s", p.Name)
	}
}

func (b *brakes) agentErases(d *disk, path string) {
	if b.pause != 0 && b.heard[path] == b.pause {
		b.t.Fatalf("PAUSE: disk %s is still being erased", d.serial)
	}
	if o := b.judge.orders[path]; o != nil && !o.stoppedByHand {
		if p := b.api.pvs[o.name]; p != nil && p.UID == o.pv && claimed(p) && p.Annotations[marks.AnnWiping] != "" {
			// A claim that binds the PV in mid-wipe is told of the damage by an event.
			if p.Spec.ClaimRef.UID == o.terms.claim {
				b.damaged[d] = b.tenancy(p)
			}
		}
	}
}
