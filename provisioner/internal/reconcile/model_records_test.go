package reconcile_test

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// records models the store of DiskRecords, and judges what the agent puts there.
type records struct {
	*world
	// endings has what was true when the agent let go of each PV.
	endings map[types.UID]ending
	stored  map[types.UID]bool
	// restores is how many of them the earlier histories had.
	restores int
}

type ending struct {
	// data is the tenant whose data the disk held, as far as the node could know.
	data types.UID
	// owed says that the volume left service: its disk was gone, or it was retired.
	owed bool
}

// recordTally counts what the histories went through.
type recordTally struct{ joinedWipes, cleanRecords, unwipedRecords int }

func newRecords(w *world) *records {
	return &records{world: w, endings: map[types.UID]ending{}, stored: map[types.UID]bool{}, restores: w.tally.etcdRestores + w.tally.ledgerRestores}
}

func (r *records) actions() []action {
	return []action{
		{"retire on release", 1, r.editPV(r.api.managed, func(p *pv) { p.Annotations[marks.AnnRetireOnRelease] = string(p.UID) })},
		{"deliver the records", 2, r.deliverAll},
	}
}

func (r *records) deliverAll() {
	r.survive(func() { _ = r.agent.Deliver(context.Background(), r.store) }) // what fails is kept
}

func (r *records) restored() bool { return r.tally.etcdRestores+r.tally.ledgerRestores != r.restores }

func (r *records) store(_ context.Context, record diskrecord.Spec) error {
	ended := r.endings[record.Volume.UID]
	if record.Outcome == diskrecord.Unwiped {
		r.tally.unwipedRecords++
	} else if r.tally.cleanRecords++; ended.data != "" && !r.restored() {
		r.t.Fatalf("FALSE RECORD: %s left with the data of %s, and its record says %s", record.Volume.Name, ended.data, record.Outcome)
	}
	if r.faulty && r.chance("the record is refused", 4) {
		return errors.New("refused")
	}
	r.stored[record.Volume.UID] = true
	return nil
}

func (r *records) agentLetsGo(p *pv) {
	d, intent := r.node.diskOfPV(p), marks.JSON[*marks.Intent](p, marks.AnnWiping)
	e := ending{owed: intent != nil && intent.Retire || approves(p, marks.ApproveRemoval) && d.pulled && d.absentWhenAsked && marks.HealthOf(p) == marks.Missing}
	if !d.forgotten && d.data != hostUser && d.data != previousOwner {
		e.data = d.data
	}
	r.endings[p.UID] = e
}

// atRest holds unless a restore has taken the ledger, or a PV, back in time.
func (r *records) atRest() {
	r.deliverAll()
	for uid, ended := range r.endings {
		if ended.owed && !r.stored[uid] && !r.restored() {
			r.t.Fatalf("LOST RECORD: the PV %s left service, and has no record", uid)
		}
	}
}

// joins reports whether a retirement has only joined the order that stood.
func (j *judge) joins(old, p *pv) bool {
	before, after := marks.JSON[*marks.Intent](old, marks.AnnWiping), marks.JSON[*marks.Intent](p, marks.AnnWiping)
	o := j.orders[p.Spec.Local.Path]
	if before == nil || after == nil || *before == *after || !after.Continues(*before) || o == nil {
		return false
	}
	if !approves(old, marks.ApproveRetire) && !marks.RetiresOnRelease(old) {
		j.t.Fatalf("the wipe of %s became a retirement that nobody asked for", p.Name)
	}
	o.intent = p.Annotations[marks.AnnWiping]
	j.everOrdered[o.intent] = o
	j.tally.joinedWipes++
	return true
}
