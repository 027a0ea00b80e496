// Package policy owns the judging of a disk: pure functions from facts, the
// disk's past and the time to the reasons that stand. It imports nothing that
// does IO, reads a clock or takes a lock.
package policy

import (
	"slices"
	"time"
)

// judgement collects the findings of one call of Judge.
type judgement struct {
	cfg   Limits
	now   time.Time
	past  Past
	found []Fault
	// notes say why something could not be judged. They are not remembered.
	notes []Fault
}

// Judge is the policy. It gives the next past, whose faults are the reasons
// that stand, and notes on what could not be probed. It changes nothing.
func Judge(f Facts, h Past, cfg Limits, now time.Time) (Past, []Fault) {
	j := &judgement{cfg: cfg, now: now, past: h.clone()}
	if f.Gone {
		j.forgiveDeparture(f)
		j.note(ReasonGone, Missing, "the device is gone, or another has taken its name")
		return j.past, j.notes
	}
	if f.Vacant {
		j.past.forgetTenant(f.Scope)
		return j.past, nil
	}
	j.judgeReads(f)
	j.judgeLinks(f)
	j.judgeLayer(f)
	j.judgeKernel(f)
	j.judgeFilesystems(f)
	j.judgePace(f)
	if f.SMART != nil {
		j.judgeSMART(f)
	}
	j.remember(f)
	j.past.noteEnded(h.Faults, now)
	return j.past, j.notes
}

func (j *judgement) find(scope, subject string, code ReasonCode, state State, evidence Evidence, text string) {
	j.add(Fault{Reason: Reason{code, state, text}, Evidence: evidence, Scope: scope, Subject: subject})
}

func (j *judgement) add(fault Fault) {
	fault.Since, fault.Seen = Stamp(j.now), j.now
	// The probe and the kernel log often tell of the same thing.
	if !slices.ContainsFunc(j.found, fault.sameCause) {
		j.found = append(j.found, fault)
	}
}

func (f Fault) sameCause(o Fault) bool {
	return f.Code == o.Code && f.Scope == o.Scope && f.Subject == o.Subject && f.Evidence == o.Evidence && f.State == o.State
}

func (j *judgement) note(code ReasonCode, state State, text string) {
	j.notes = append(j.notes, Fault{Reason: Reason{code, state, text}, Evidence: Current})
}

// departure is how long a disk that is being pulled may fail before it is gone.
const departure = time.Minute

// forgiveDeparture drops the errors that pulling a sound disk causes.
func (j *judgement) forgiveDeparture(f Facts) {
	j.past.Faults = slices.DeleteFunc(j.past.Faults, func(old Fault) bool {
		justFailed := old.State == Failed && j.now.Sub(old.Since) < departure
		return old.Scope == f.Scope && justFailed && !old.Evidence.condemns()
	})
}

// remember merges the findings into the past, and ends what has passed.
func (j *judgement) remember(f Facts) {
	var faults []Fault
	for _, old := range j.past.Faults {
		switch i := slices.IndexFunc(j.found, old.sameCause); {
		case i >= 0:
			// The first sector or temperature stands, so that the text is steady.
			if old.Evidence != Transient && old.Code != ReasonMediumError {
				old.Text = j.found[i].Text
			}
			old.Seen, old.Mount = j.now, j.found[i].Mount
			j.found = slices.Delete(j.found, i, i+1)
		case !f.owns(old), old.Evidence.condemns():
		case f.Standby, f.unread(), f.SMART != nil && f.SMART.silentOn(old):
			old.Seen = j.now // silence is no sign of recovery
		case j.awaitsMount(f, old):
		case old.Evidence == Current, j.now.Sub(old.Seen) >= j.cfg.QuietPeriod:
			continue
		}
		faults = append(faults, old)
	}
	faults = append(faults, j.found...)
	j.past.Faults = faults
}

// Accept gives the past after an admin has accepted a target as it is. What
// still holds comes back with the next judgement.
func Accept(f Facts, h Past, cfg Limits, now time.Time) Past {
	next := h.clone()
	next.Faults = slices.DeleteFunc(next.Faults, func(old Fault) bool { return f.owns(old) && old.Mount == "" })
	accept := func(counter string, value int64) {
		next.setBaseline(counter, Baseline{Value: value, Since: Stamp(now), Accepted: value})
	}
	for _, fs := range f.Filesystems {
		if fs.Mounted() {
			accept(errorCounter(f.Scope, fs), fs.Errors)
		}
	}
	if f.Status.Paths > 0 {
		accept(pathsCounter, f.Status.Paths)
	}
	if f.SMART != nil {
		for _, m := range f.SMART.Members {
			for counter, value := range m.counters() {
				accept(m.counterKey(counter), value)
			}
		}
	}
	next, _ = Judge(f, next, cfg, now)
	for i, fault := range next.Faults {
		if old := slices.IndexFunc(h.Faults, func(o Fault) bool { return o.Reason == fault.Reason }); old >= 0 {
			next.Faults[i].Since = h.Faults[old].Since
		}
	}
	next.noteEnded(h.Faults, now)
	return next
}

// Reprieve ends the faults of reads and of the kernel whose cause does not hold
// now, without waiting for the quiet period.
func Reprieve(f Facts, h Past, cfg Limits, now time.Time) Past {
	afresh, _ := Judge(f, Past{}, cfg, now)
	next := h.clone()
	next.Faults = slices.DeleteFunc(next.Faults, func(old Fault) bool {
		holds := slices.ContainsFunc(afresh.Faults, func(n Fault) bool { return n.Code == old.Code })
		mayPass := old.Evidence == Transient || old.Code == ReasonMediumError
		return f.owns(old) && !holds && mayPass
	})
	next.noteEnded(h.Faults, now)
	return next
}
