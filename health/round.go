package health

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// reserve claims a target for a round, unless one is in flight.
func (s *scheduler) reserve(t *target) bool {
	s.reg.mu.Lock()
	defer s.reg.mu.Unlock()
	switch r := t.record; {
	case len(t.users) == 0, t.facts.Vacant && t.answered:
		return false
	case !t.began.IsZero():
		s.checkDeadline(t)
		return false
	case t.isDisk() && t.answered && r.awaitsSMART():
		return false
	}
	t.began = time.Now()
	return true
}

// awaitsSMART holds while a question to the drive is in flight, and not late.
func (r *record) awaitsSMART() bool { return r.asking && !r.overdue }

// wipePatience is how many timeouts a probe may take behind a wipe's requests.
const wipePatience = 30

// checkDeadline notices that a round in flight is hung.
func (s *scheduler) checkDeadline(t *target) {
	if t.began.IsZero() || !t.record.loaded {
		return
	}
	waited, limit := time.Since(t.began), s.reg.cfg.Timeout
	if waited < limit {
		return
	}
	switch {
	case s.frozenByNeighbour(t):
	case t.uses[Wiping] == 0:
		t.facts.Hung = t.facts.Hung || time.Since(t.wipedUntil) >= limit
	case !t.erasing(0):
		t.facts.Hung = t.facts.Hung || waited >= wipePatience*limit
	}
	if !t.answered && !t.facts.Hung {
		t.facts.ReadErr = errBehindWipe
	}
	t.answered = true
	s.reg.settle(t)
}

// frozenByNeighbour reports whether another namespace of an NVMe drive below t
// is being wiped. The kernel holds the IO of all of them during a Format.
func (s *scheduler) frozenByNeighbour(t *target) bool {
	below := []*target{t}
	if user := t.anyUser(); user != nil && !t.isDisk() {
		below = user.targets
	}
	for _, other := range s.reg.targets {
		if !other.erasing(s.reg.cfg.Timeout) {
			continue
		}
		if slices.ContainsFunc(below, func(b *target) bool { return b.device.Disk.OtherNamespaceOf(other.device.Disk) }) {
			return true
		}
	}
	return false
}

var errBehindWipe = errors.New("the first probe is waiting behind the wipe")

// round probes a reserved target, and then asks for SMART if that is due.
func (s *scheduler) round(ctx context.Context, t *target) {
	s.archive.load(t.record)
	p, ok := s.plan(t)
	if !ok {
		return
	}
	probe := kernel.Start(func() sighting {
		if t.isFilesystem() {
			return s.prober.filesystems(p, &t.probe)
		}
		return s.prober.device(ctx, p, &t.probe)
	})
	if _, answered := probe.Within(p.cfg.Timeout); !answered {
		s.reg.locked(func() { s.checkDeadline(t) })
	}
	seen := probe.Wait()
	if ctx.Err() == nil && s.report(t, p, seen) {
		s.smart.ask(ctx, t, seen)
	}
}

// plan is what a round needs to know, copied out from under the lock.
type plan struct {
	cfg        Config
	attachment discovery.Attachment
	volume     discovery.Volume
	position   KernelPosition
	suspect    discovery.Extent
	// read is false if the device is to be left alone this time.
	read, wiping, erasing bool
	// vacant and tenancy are those of a tenant's filesystems.
	vacant  bool
	tenancy int
}

func (s *scheduler) plan(t *target) (plan, bool) {
	s.reg.mu.Lock()
	defer s.reg.mu.Unlock()
	user, h := t.anyUser(), t.record.history
	if user == nil {
		t.began = time.Time{}
		s.reg.retire([]*target{t})
		return plan{}, false
	}
	if !t.answered && t.key.scope == "" {
		t.suspect = h.Suspect
	}
	p := plan{
		cfg: s.reg.cfg, attachment: discovery.Attachment{Device: t.device, Seq: t.attachment.Seq},
		volume: user.seen, suspect: t.suspect, read: s.readDue(t, user), vacant: t.facts.Vacant, tenancy: t.tenancy,
		wiping: t.uses[Wiping] > 0 || time.Since(t.wipedUntil) < s.reg.cfg.Interval, erasing: t.erasing(s.reg.cfg.Interval),
	}
	if i := slices.IndexFunc(h.Kernel, func(k KernelPosition) bool { return k.Boot == s.prober.boot && k.Name == t.device.Name }); i >= 0 {
		p.position = h.Kernel[i]
	}
	return p, true
}

func (s *scheduler) readDue(t *target, user *volume) bool {
	since := time.Since(t.read)
	if t.isDisk() {
		badMedium := slices.ContainsFunc(t.view.faults, func(f Fault) bool { return f.Code == ReasonMediumError })
		switch {
		case t.erasing(0):
			return false
		case t.facts.ReadErr != nil && badMedium && t.read.After(t.wipedUntil):
			return since >= s.reg.cfg.SMARTInterval // each retry stalls the drive for seconds
		default:
			return true
		}
	}
	// The layers on one disk take turns, so that a hundred logical volumes add
	// one read to each interval.
	sharers := 1
	for _, below := range user.targets {
		if below.isDisk() {
			mayBeAsleep := !below.answered && below.device.Rotational && blockdev.SpeaksSCSI(below.device)
			if below.facts.Standby || mayBeAsleep {
				return false
			}
			sharers = max(sharers, len(below.users))
		}
	}
	return t.facts.ReadErr != nil || sharers == 1 || since >= time.Duration(sharers)*s.reg.cfg.Interval-s.reg.cfg.Interval/2
}

// report takes in what a round saw. It tells whether to go on and ask for SMART.
func (s *scheduler) report(t *target, p plan, seen sighting) bool {
	s.reg.mu.Lock()
	defer s.reg.mu.Unlock()
	r, f, now, began := t.record, &t.facts, time.Now(), t.began
	t.began, t.answered, t.attachment = time.Time{}, true, seen.attachment
	if len(t.users) == 0 {
		s.reg.retire([]*target{t})
		return false
	}
	if t.isDisk() {
		t.measure(p, seen, now)
	}
	f.Gone, f.Hung, f.Stalled, f.Standby = seen.gone, seen.suspended, seen.stalled, seen.standby
	f.Status, f.Kernel, f.Filesystems = seen.status, seen.kernel, seen.filesystems
	// While no reads are made, the last read's error is dropped, or it would count as a
	// new one in every round.
	if seen.gone || p.erasing || errors.Is(f.ReadErr, errBehindWipe) {
		f.ReadErr = nil
	}
	if seen.read {
		t.read, f.ReadErr = now, seen.readErr
		if seen.readErr == nil && t.isDisk() {
			r.goodRead = now
		}
	}
	if t.suspect == p.suspect { // or else the patrol has just found something
		t.suspect = seen.suspect
	}
	if t.key.scope == "" {
		r.history.Suspect = t.suspect
	}
	if seen.position != (KernelPosition{}) {
		r.history.setKernelPosition(seen.position)
		r.history.KernelErrors += seen.kernelErrors
	}
	if seen.status.Counted {
		r.counted, r.ioErrors = true, seen.status.IOErrors
	}
	// Accept rested on the facts of the round before it. The first fresh round ends the
	// faults whose cause has passed since.
	if !t.acceptedAt.IsZero() && !began.Before(t.acceptedAt) {
		t.acceptedAt = time.Time{}
		r.history = r.history.with(policy.Reprieve(*f, r.history.past(), s.reg.cfg.limits(), now))
	}
	ask := t.isDisk() && !seen.gone && r.smartDue(s.reg.cfg)
	if ask {
		r.asking, r.overdue, r.asked = true, false, now
	}
	s.reg.settle(t)
	return ask
}
