package reconcile_test

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// The agent can be held only to what one of its two witnesses still knows. The
// judge works that out from the agent's writes to the API server, which follow
// its writes to the ledger, and from what was restored.

// agentTellsOf notes that the agent has written a PV, and so has recorded what
// the PV shows.
func (j *judge) agentTellsOf(p *pv) {
	d := j.node.diskOfPV(p)
	j.stoodFor[d], j.leftOnOffer[d] = p.UID, bindable(p)
	delete(j.letGo, p.UID)
	unidentified := p.Annotations[marks.AnnIdentity] == "" // and so in no record
	if d.hadPV = true; j.ledgerFails || unidentified || j.sharedWithAnother(p) {
		return
	}
	d.recorded = true
	if claimed(p) && slices.Contains(d.owners, p.Spec.ClaimRef.UID) {
		d.recordedClaim = p.Spec.ClaimRef.UID
		d.onlyPVKnows = d.onlyPVKnows && d.data != d.recordedClaim
	}
	// A wipe's proof covers what its claim wrote before, and only a restore lets that claim write again.
	if p.Annotations[marks.AnnWiping] != "" {
		d.recordedClaim = ""
	}
}

func (j *judge) sharedWithAnother(p *pv) bool {
	return slices.ContainsFunc(j.api.all(), func(o *pv) bool { return o.UID != p.UID && j.node.diskOfPV(o) == j.node.diskOfPV(p) })
}

func (j *judge) ledgerRestored() {
	for _, d := range j.node.disks {
		d.recorded, d.recordedClaim, d.onlyPVKnows = false, "", true
		d.forgotten = d.forgotten || d.data == hostUser && !j.showsData(d) || d.restoredOver || !j.hasPV(d)
	}
}

func (j *judge) hasPV(d *disk) bool {
	return slices.ContainsFunc(j.api.all(), func(p *pv) bool { return j.node.diskOfPV(p) == d })
}

func (j *judge) showsData(d *disk) bool {
	return slices.ContainsFunc(j.api.all(), func(p *pv) bool { return j.node.diskOfPV(p) == d && len(marks.TaintsOf(p)) > 0 })
}

// pvEnded is for a PV that left by anyone's write.
func (j *judge) pvEnded(p *pv) {
	d := j.node.diskOfPV(p)
	// The ledger misses a PV only while it expects one.
	missed := d.recorded && !j.letGo[p.UID] && !j.letGo[j.stoodFor[d]]
	d.forgotten = d.forgotten || d.onlyPVKnows && !missed
	d.restoredOver = d.data != ""
}

func (j *judge) etcdRestored(s etcdSnapshot) {
	j.handMade = nil
	for _, d := range j.node.disks {
		if d.writes != s.writes[d] || d.data != "" {
			d.restoredOver = true
			d.forgotten = d.forgotten || d.onlyPVKnows
		}
	}
	for _, o := range j.orders {
		p := j.api.pvs[o.name]
		o.revoked = o.revoked || p == nil || p.Annotations[marks.AnnWiping] != o.intent
	}
	for _, p := range j.api.all() {
		d := j.node.diskOfPV(p)
		// A copy that the agent has yet to sign looks newly made, and a claim of the owner's name may have it.
		if _, copied := j.copiedClaims[p.UID]; copied && marks.LineageOf(p).UID != p.UID && j.bound(p) && j.reservedForOwner(p) {
			d.owners = append(d.owners, p.Spec.ClaimRef.UID)
		}
		j.handOpened[p.UID] = true
		j.replayed[p.UID] = d.writes != s.writes[d]
		if old := j.everOrdered[p.Annotations[marks.AnnWiping]]; old != nil && (j.orders[p.Spec.Local.Path] != old || old.revoked) {
			again := *old
			again.revoked, again.heard = false, false
			again.lawful = old.lawful && !j.replayed[p.UID] || d.forgotten
			j.orders[p.Spec.Local.Path] = &again
		}
		if approves(p, marks.ApproveReuse) && !j.replayed[p.UID] {
			d.accepted = true
		}
	}
}

func (j *judge) copyMade(p *pv) {
	d := j.node.diskOfPV(p)
	j.handOpened[p.UID], d.restoredOver = true, true
	d.forgotten = d.forgotten || d.onlyPVKnows
	j.copiedClaims[p.UID] = termsOf(p).claim
}

func (j *judge) manifestApplied(p, manifest *pv) {
	if p == nil {
		return
	}
	d := j.node.diskOfPV(p)
	d.restoredOver, d.forgotten = true, d.forgotten || d.onlyPVKnows
	j.brakes.forgetDamage(p) // the manifest may be older than the wipe
	// The admin has put this PV together, and so answers for an approval that is left on it.
	delete(j.replayed, p.UID)
	// Putting a living claim's own claimRef back binds it, as only the binder can tell.
	if claimed(manifest) && j.bound(p) {
		d.owners = append(d.owners, p.Spec.ClaimRef.UID)
	}
}

// binderConfirms is the moment at which a claim really has the volume.
func (j *judge) binderConfirms(p *pv) {
	if _, copied := j.copiedClaims[p.UID]; copied {
		d := j.node.diskOfPV(p)
		d.owners = append(d.owners, p.Spec.ClaimRef.UID)
		j.confirmed[p.UID] = true
	}
}

// endsTenancy reports whether a release of p gives up the data on its disk.
func (j *judge) endsTenancy(p *pv) bool {
	d, claim := j.node.diskOfPV(p), p.Spec.ClaimRef.UID
	if j.copiedClaims[p.UID] == claim && !j.confirmed[p.UID] && p.Labels[marks.LabelNode] != "" {
		return false
	}
	return slices.Contains(d.owners, claim) || d.forgotten
}

// reservedForOwner holds for a PV that only a claim of its data's own name can bind.
func (j *judge) reservedForOwner(p *pv) bool {
	ref := p.Spec.ClaimRef
	return ref != nil && slices.ContainsFunc(j.node.diskOfPV(p).owners, func(owner claimUID) bool { return j.claimNames[owner] == ref.Name })
}
