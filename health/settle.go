package health

import (
	"time"

	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// New facts travel one way: the policy changes a record's history, that changes
// the views of its targets, and those change the verdicts of their volumes.

// settle judges a target by its latest facts, and passes on what changed.
func (reg *registry) settle(t *target) {
	r := t.record
	if len(t.users) == 0 || !r.loaded {
		return
	}
	past, notes := policy.Judge(t.facts, r.history.past(), reg.cfg.limits(), time.Now())
	r.history, t.notes = r.history.with(past), notes
	t.facts.Kernel = policy.KernelNews{}
	reg.spread(r)
}

// settleTenancy follows the coming or going of a device's tenant. Its filesystems' faults
// leave with it at once, or they would have a sound disk retired with its wipe.
func (reg *registry) settleTenancy(t *target) {
	vacant := t.uses[Claimed] == 0
	if vacant == t.facts.Vacant {
		return
	}
	t.tenancy++
	t.facts = policy.Facts{Scope: t.key.scope, Vacant: vacant}
	reg.settle(t)
	reg.hasten(t)
}

// settleDisk follows news of the disk as a whole, on each of its paths.
func (reg *registry) settleDisk(r *record) {
	for _, path := range r.targets {
		if path.isDisk() && path.answered {
			reg.settle(path)
		}
	}
}

// spread follows a change of a record's history.
func (reg *registry) spread(r *record) {
	reg.cap.weigh(r)
	reg.show(r)
}

func (reg *registry) show(r *record) {
	reg.noteChange(r)
	for _, t := range r.targets {
		if next := t.look(); !next.equal(t.view) {
			t.view = next
			for v := range t.users {
				reg.conclude(v)
			}
		}
	}
}

// conclude brings a volume's verdict up to date with its targets.
func (reg *registry) conclude(v *volume) {
	if verdict := v.judge(); !verdict.Equal(v.verdict) {
		v.verdict = verdict
		reg.untold[v.key] = struct{}{}
		wake(reg.news)
	}
}

func (reg *registry) noteChange(r *record) {
	if _, dirty := reg.dirty[r]; !dirty && reg.stored && r.history.differsMaterially(r.saved) {
		reg.dirty[r] = struct{}{}
		wake(reg.unsaved)
	}
}
