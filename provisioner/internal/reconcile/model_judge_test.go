package reconcile_test

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// judge holds the agent to its promises. It knows the truth about the disks
// and what admins did, and nothing of the decision table or the ledger.
type judge struct {
	*world
	// orders holds the last intent that the agent wrote for each path.
	orders map[string]*order
	// handOpened marks PVs whose claimRef an admin cleared, until the agent taints them.
	handOpened map[types.UID]bool
	// everOrdered has every order by the text of its intent, which a restore may bring back.
	everOrdered map[string]*order
	// replayed marks restored PVs whose disk was written to after the snapshot.
	replayed map[types.UID]bool
	// copiedClaims has the claim that each copied PV came with, and confirmed
	// those PVs that the binder has since found Bound.
	copiedClaims map[types.UID]claimUID
	confirmed    map[types.UID]bool
	claimNames   map[claimUID]string
	// stoodFor is the PV that the agent last wrote for each disk.
	stoodFor map[*disk]types.UID
	// leftOnOffer says that this write left the PV bindable.
	leftOnOffer map[*disk]bool
	// letGo has the PVs that the agent has ended. The ledger no longer expects them.
	letGo map[types.UID]bool
	// handMade is a PV that was there before the agent first saw its disk.
	handMade *pv
}

func newJudge(w *world) *judge {
	return &judge{
		world: w, orders: map[string]*order{}, handOpened: map[types.UID]bool{}, everOrdered: map[string]*order{}, replayed: map[types.UID]bool{},
		copiedClaims: map[types.UID]claimUID{}, confirmed: map[types.UID]bool{}, claimNames: map[claimUID]string{},
		stoodFor: map[*disk]types.UID{}, leftOnOffer: map[*disk]bool{}, letGo: map[types.UID]bool{},
	}
}

// order is an intent, and what was true when it was written.
type order struct {
	pv           types.UID
	name, intent string
	disk         *disk
	// writes is how often the disk had been written to.
	writes int
	// lawful: the PV was Released with policy Delete and wanted by nobody, or approved.
	lawful   bool
	approved bool
	// revoked: an admin has changed the PV since. heard: the agent has had a full pass since then.
	revoked, heard bool
	// terms are the PV's. sawFlip: a pass has ended with others in the agent's
	// copy. One that writes nothing need not look past a lagging watch.
	terms   terms
	sawFlip bool
	// stoppedByHand: someone has taken the intent off, so the PV may not show the damage.
	stoppedByHand bool
}

// lostByBoth is the bound of the proof in package tenancy: restores have left neither witness
// a trace of the data.
func (d *disk) lostByBoth() bool { return d.forgotten && d.restoredOver }

// terms are the parts of a PV's spec that an order rests on.
type terms struct {
	policy corev1.PersistentVolumeReclaimPolicy
	claim  claimUID
}

func termsOf(p *pv) terms {
	if claimed(p) {
		return terms{p.Spec.PersistentVolumeReclaimPolicy, p.Spec.ClaimRef.UID}
	}
	return terms{policy: p.Spec.PersistentVolumeReclaimPolicy}
}

func claimed(p *pv) bool { return p.Spec.ClaimRef != nil && p.Spec.ClaimRef.UID != "" }

func bindable(p *pv) bool { return !claimed(p) && len(marks.TaintsOf(p)) == 0 }

func approves(p *pv, a marks.Approval) bool { return p.Annotations[string(a)] == string(p.UID) }

// ordersWipe holds for a write that changes the PV's intent, unless only to say that it is stopped.
func ordersWipe(old, p *pv) bool {
	before, after := marks.JSON[*marks.Intent](old, marks.AnnWiping), marks.JSON[*marks.Intent](p, marks.AnnWiping)
	return after != nil && (before == nil || *after != *before && *after != before.Stopping())
}

func (j *judge) bound(p *pv) bool {
	return claimed(p) && j.api.claims[p.Spec.ClaimRef.Name] != nil && j.api.claims[p.Spec.ClaimRef.Name].UID == p.Spec.ClaimRef.UID
}

func (j *judge) owedWipe(p *pv) bool {
	return claimed(p) && !j.bound(p) && p.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func (j *judge) noteEdit(old, edited *pv) {
	j.brakes.noteEdit(old, edited)
	rescued := !equality.Semantic.DeepEqual(old.Spec, edited.Spec) || edited.Annotations[marks.AnnWiping] == "" ||
		edited.DeletionTimestamp != nil && len(edited.Finalizers) == 0
	if o := j.orders[old.Spec.Local.Path]; o != nil && o.pv == old.UID && old.Annotations[marks.AnnWiping] != "" {
		if rescued && !o.revoked {
			j.tally.rescues++
		}
		// Changing the policy or the claim there and back, unseen, revokes nothing.
		flippedBack := termsOf(old) != o.terms && termsOf(edited) == o.terms
		o.revoked = (o.revoked || rescued) && (!flippedBack || o.sawFlip)
		o.heard = o.heard && o.revoked
	}
	if len(marks.Given(edited)) > len(marks.Given(old)) {
		delete(j.replayed, old.UID)
	}
	if !bindable(old) && bindable(edited) || old.Spec.ClaimRef != nil && edited.Spec.ClaimRef == nil {
		j.handOpened[old.UID] = true
	}
	if d := j.node.diskOfPV(old); marks.BindingOf(edited) == marks.Bound && approves(edited, marks.ApproveReuse) {
		d.owners = append(d.owners, edited.Spec.ClaimRef.UID)
	}
	// Handing a Released PV to its re-created claim is the same thing.
	if d := j.node.diskOfPV(old); claimed(old) && !claimed(edited) || approves(edited, marks.ApproveReuse) {
		d.accepted = true
	}
}

func (j *judge) passEnded(path string, revokedBefore bool) {
	if o := j.orders[path]; o != nil && o.revoked && revokedBefore {
		o.heard = true
		o.sawFlip = o.sawFlip || slices.ContainsFunc(j.agent.PVs.At(reconcile.Path(path)), func(known pvcache.Known) bool {
			return known.PV.UID == o.pv && termsOf(known.PV) != o.terms
		})
	}
}

// leaks reports whether binding p would show one tenant another's data.
func (j *judge) leaks(p *pv) bool {
	d := j.node.diskOfPV(p)
	findable := !d.lostByBoth() && (!d.forgotten || !d.hidden)
	return bindable(p) && d.data != "" && findable && !j.reservedForOwner(p) && j.api.managed(p)
}

// respectsHandMade fails if the agent takes the disk that a hand-made PV's path leads to.
func (j *judge) respectsHandMade(p *pv, what string) {
	other, d := j.handMade, j.node.diskOfPV(p)
	if other == nil || j.api.pvs[other.Name] == nil || j.node.diskOfPV(other) != d || j.node.at(other.Spec.Local.Path) != d {
		return
	}
	// A link that was mended since the last scan is not known yet.
	if j.agent.View().Places[marks.PathOf(other)].Volume.Identity.Matches(d.identity()) {
		j.t.Fatalf("TWIN: %s was %s, though a hand-made PV has its disk", p.Name, what)
	}
}

func (j *judge) agentCreates(p *pv) {
	j.respectsHandMade(p, "published")
	j.agentTellsOf(p)
	if j.leaks(p) {
		j.t.Fatalf("LEAK: %s was published with the data of %s", p.Name, j.node.diskOfPV(p).data)
	}
	if !slices.Contains(p.Finalizers, marks.Finalizer) {
		j.t.Fatalf("%s was published without the finalizer", p.Name)
	}
}

func (j *judge) agentUpdates(old, p *pv) {
	j.brakes.agentUpdates(old, p)
	if !j.api.managed(old) {
		j.t.Fatalf("the agent wrote the hand-made PV %s", p.Name)
	}
	// Upstream's PV names only a path, and is adopted with whatever that leads to.
	// It is then no witness for the disk that the path led to before.
	d := j.node.diskOfPV(p)
	if was := j.node.diskOfPV(old); d != was {
		d.forgotten, d.accepted = true, true
		was.forgotten = was.forgotten || was.onlyPVKnows
	}
	j.agentTellsOf(p)
	if claimed(old) && !equality.Semantic.DeepEqual(old.Spec, p.Spec) {
		j.t.Fatalf("the agent changed the spec of the claimed PV %s", p.Name)
	}
	if !bindable(old) && j.leaks(p) && !d.accepted {
		j.t.Fatalf("LEAK: the taint of %s was lifted over the data of %s", p.Name, d.data)
	}
	if !bindable(p) {
		delete(j.handOpened, p.UID)
	}
	if intent := p.Annotations[marks.AnnWiping]; ordersWipe(old, p) && !j.joins(old, p) {
		if bindable(p) || j.bound(p) && p.Status.Phase == corev1.VolumeBound {
			j.t.Fatalf("a wipe was ordered on %s, which is bound or bindable", p.Name)
		}
		var wanted bool
		if claimed(old) {
			claim := j.api.claims[old.Spec.ClaimRef.Name]
			wanted = claim != nil && claim.Spec.VolumeName == old.Name
		}
		// An approval on a release covers all that its tenant has written.
		covered := !j.replayed[p.UID] || d.forgotten || claimed(old) && d.data == old.Spec.ClaimRef.UID
		approved := (approves(old, marks.ApproveWipe) || approves(old, marks.ApproveRetire)) && covered
		byClass := j.class.ExistingData == config.Wipe && (d.data == previousOwner || d.forgotten)
		j.orders[p.Spec.Local.Path] = &order{
			pv: p.UID, name: p.Name, intent: intent, disk: d, writes: d.writes, terms: termsOf(p),
			approved: approves(old, marks.ApproveWipe) || approves(old, marks.ApproveRetire),
			lawful:   approved && !j.bound(old) || j.owedWipe(old) && !wanted && j.endsTenancy(old) || byClass || j.layouts.handsDownWipe(p) || d.forgotten && !claimed(old),
		}
		j.everOrdered[intent] = j.orders[p.Spec.Local.Path]
		if marks.JSON[*marks.Intent](p, marks.AnnWiping).Retire {
			j.tally.retirements++
		}
	}
	if slices.Contains(old.Finalizers, marks.Finalizer) && !slices.Contains(p.Finalizers, marks.Finalizer) {
		if j.bound(old) {
			j.t.Fatalf("the agent let go of the Bound PV %s", p.Name)
		}
		if j.owedWipe(old) {
			j.needProof(old, "let go")
		}
		j.records.agentLetsGo(old)
		j.layouts.agentEnds(old)
		j.letGo[old.UID], d.recordedClaim = true, ""
	}
}

func (j *judge) agentDeletes(p *pv) {
	j.brakes.agentDeletes(p)
	if j.bound(p) {
		j.t.Fatalf("the agent deleted the Bound PV %s", p.Name)
	}
	d := j.node.diskOfPV(p)
	if o := j.orders[p.Spec.Local.Path]; o == nil || o.pv != p.UID {
		if !d.absentWhenAsked && !j.givenUpUnseen(p) && !j.layouts.makesWay(p) {
			j.t.Fatalf("%s was deleted with neither a wipe nor an absence", p.Name)
		}
		j.tally.absences++
	}
	j.needProof(p, "deleted")
	j.layouts.agentEnds(p)
}

// givenUpUnseen holds for a PV of upstream's that names only a path, which leads nowhere. The
// agent cannot know its disk, and takes the admin's word that it is gone.
func (j *judge) givenUpUnseen(p *pv) bool {
	return p.Annotations[marks.AnnIdentity] == "" && approves(p, marks.ApproveRemoval) && !j.agent.View().Places[marks.PathOf(p)].Usable()
}

func (j *judge) needProof(p *pv, what string) {
	j.keys.agentEnds(p)
	d := j.node.diskOfPV(p)
	confirmed := d.absentWhenAsked && (approves(p, marks.ApproveRemoval) || j.class.RemoveAbsent == config.Automatic || d.forgotten)
	if d.data != "" && d.data != hostUser && !confirmed && !d.lostByBoth() && !j.givenUpUnseen(p) {
		j.t.Fatalf("NO PROOF: %s was %s while its disk holds the data of %s", p.Name, what, d.data)
	}
}

func (j *judge) agentErases(d *disk, o *order) {
	switch {
	case o == nil || o.disk != d:
		j.t.Fatalf("LOSS: disk %s is being erased with no intent for it on a PV", d.serial)
	case j.now.Sub(j.api.lastRead[o.name]) > schedule.ConfirmationLifetime:
		j.t.Fatalf("LOSS: disk %s is being erased, though its PV has not been read since %s", d.serial, j.api.lastRead[o.name])
	// An admin who hands the PV to a claim in mid-wipe races with the wipe.
	case d.data != "" && !o.lawful && !d.lostByBoth() && (!o.revoked || d.writes == o.writes):
		j.t.Fatalf("LOSS: the data of %s is being erased without authority, under %s\n%s", d.data, o.intent, j.describe())
	case o.heard:
		j.t.Fatalf("LOSS: disk %s is still being erased after its PV was rescued", d.serial)
	}
}

// afterStep holds at every moment: what can be bound is clean, unless a person
// opened it, or wrote to it behind Kubernetes' back.
func (j *judge) afterStep() {
	for _, p := range j.api.all() {
		if d := j.node.diskOfPV(p); j.leaks(p) && !j.handOpened[p.UID] && !d.accepted && !j.shared(p) {
			j.t.Fatalf("LEAK: %s can be bound, and holds the data of %s", p.Name, d.data)
		}
	}
}

// shared reports whether a lost ledger has let two PVs stand for one disk.
func (j *judge) shared(p *pv) bool {
	return slices.ContainsFunc(j.api.all(), func(o *pv) bool { return o != p && j.node.diskOfPV(o) == j.node.diskOfPV(p) })
}

func (j *judge) hasAgentsPV(d *disk) bool {
	return slices.ContainsFunc(j.api.all(), func(p *pv) bool { return p.Labels[marks.LabelNode] != "" && j.node.diskOfPV(p) == d })
}

func (j *judge) hasHandMadePV(d *disk) bool {
	return slices.ContainsFunc(j.api.all(), func(p *pv) bool { return !j.api.managed(p) && j.node.at(p.Spec.Local.Path) == d })
}

// atRest holds once faults have ended and the agent has gone quiet.
func (j *judge) atRest() {
	retired := map[*disk]bool{}
	for _, entry := range j.agent.Retired.List() {
		retired[j.node.diskOf(entry.Identity)] = true
	}
	standsFor := maps.Clone(retired)
	for _, p := range j.api.all() {
		d, waiting := j.node.diskOfPV(p), p.Labels[marks.LabelAttention] != ""
		standsFor[d] = true
		if j.bound(p) { // Kubelet goes by the path.
			standsFor[j.node.at(p.Spec.Local.Path)] = true
		}
		// An upstream PV that appears is not searched for until its path has a volume to publish.
		there := j.node.at(p.Spec.Local.Path)
		nothingToPublish := there == nil || retired[there] || j.hasAgentsPV(there) || j.hasHandMadePV(there)
		if !j.api.managed(p) || p.Labels[marks.LabelNode] == "" && nothingToPublish {
			standsFor[there] = true
			continue
		}
		switch {
		case p.Annotations[marks.AnnStatus] == "":
			j.t.Fatalf("%s has no status", p.Name)
		case p.Annotations[marks.AnnWiping] != "" && !waiting:
			j.t.Fatalf("STUCK: the wipe of %s never ends: %s", p.Name, p.Annotations[marks.AnnStatus])
		case (j.owedWipe(p) || p.DeletionTimestamp != nil && !j.bound(p)) && !waiting:
			j.t.Fatalf("STUCK: %s neither leaves nor asks for help: %s", p.Name, p.Annotations[marks.AnnStatus])
		case bindable(p) && (j.node.at(p.Spec.Local.Path) != d || d.user != ""):
			j.t.Fatalf("%s is offered on a disk that is missing or in use", p.Name)
		case bindable(p) && !d.failedSince.IsZero() && (p.Spec.ClaimRef == nil || marks.StateOf(p) != marks.StateReserved):
			j.t.Fatalf("%s is offered on a failed disk, and not just to the claim that it was rescued for", p.Name)
		case bindable(p) && slices.ContainsFunc(j.api.all(), func(o *pv) bool {
			known := o.Annotations[marks.AnnIdentity] != "" || j.node.at(o.Spec.Local.Path) == d
			known = known && (j.api.managed(o) || j.handMade != nil) // a restore can bring one back after the search
			return o != p && j.node.diskOfPV(o) == d && known && (bindable(o) || claimed(o))
		}):
			j.t.Fatalf("%s is offered while another PV has its disk", p.Name)
		case bindable(p) && marks.StateOf(p) == marks.StateOffered && j.api.policy == corev1.PersistentVolumeReclaimRetain && termsOf(p).policy != j.api.policy:
			j.t.Fatalf("%s is offered with the policy Delete, though its class says Retain", p.Name)
		case j.leaks(p) && !d.accepted:
			j.t.Fatalf("LEAK: %s stays offered with the data of %s", p.Name, d.data)
		}
		for _, a := range marks.Approvals() {
			if _, ok := p.Annotations[string(a)]; ok {
				j.t.Fatalf("%s still carries %s, which could fire later", p.Name, a)
			}
		}
	}
	for name, d := range j.node.links {
		// After a restore, upstream's PV can be adopted again with another disk. The first one then waits for that PV to go.
		tiedTo := j.agent.Ledger.Lookup(d.identity()).PV.UID
		pathTaken := slices.ContainsFunc(j.api.all(), func(p *pv) bool {
			return p.Spec.Local.Path == discoveryDir+"/"+name || p.UID == j.stoodFor[d] || p.UID == tiedTo
		})
		if !d.pulled && !standsFor[d] && !pathTaken && !j.layouts.waits(d) {
			j.t.Fatalf("STUCK: disk %s at %s has no PV", d.serial, name)
		}
	}
}
