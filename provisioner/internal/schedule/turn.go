package schedule

import (
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A job that works through a whole volume waits in the line of its disks. When there is room
// for it, its path alone is woken, and the turn is kept for it through that pass. Otherwise
// every waiting path would read its PV whenever a job ends, and all but one in vain.

// turn is a path's wish to start a job. Scheduler.mu guards it.
type turn struct {
	path   marks.Path
	volume discovery.Identity
	line   line
	// ticket orders the turns of all lines.
	ticket int
}

// line names the turns that wait for the same things, so that only the first need be looked at.
type line struct {
	disks discovery.HardwareKey
	kind  kind
}

// queued says why a job that works through the whole volume may not start now,
// or "": one runs on each physical disk, and only so many in all. It needs s.mu.
func (s *Scheduler) queued(path marks.Path, volume discovery.Identity, work kind) string {
	switch {
	case s.diskTaken(path, volume):
		return "another wipe or check on the same disk"
	case s.atLimit(path, work):
		return fmt.Sprintf("its turn, as wiping.parallel is %d", s.limit())
	default:
		return ""
	}
}

func (s *Scheduler) diskTaken(path marks.Path, volume discovery.Identity) bool {
	inTheWay := func(other discovery.Identity) bool { return other.Overlaps(volume) || ShareDisk(other, volume) }
	for other, at := range s.busy {
		if at == path || inTheWay(other.volume) {
			return true
		}
	}
	for at, other := range s.called {
		if at != path && inTheWay(other.volume) {
			return true
		}
	}
	return false
}

func (s *Scheduler) limit() int {
	if s.parallel != nil {
		return *s.parallel
	}
	return defaultWipes
}

func (s *Scheduler) limited(work kind) bool { return work == wiping || s.parallel != nil }

func (s *Scheduler) atLimit(path marks.Path, work kind) bool {
	taken, now := 0, s.Now()
	for other := range s.busy {
		if s.limited(other.kind) && now.Sub(other.rate.moved) < stallLimit {
			taken++
		}
	}
	for at, other := range s.called {
		if at != path && s.limited(other.line.kind) {
			taken++
		}
	}
	return s.limited(work) && taken >= s.limit()
}

// ShareDisk reports whether two volumes lie, at least in part, on one disk.
func ShareDisk(a, b discovery.Identity) bool {
	return slices.ContainsFunc(a.Hardware(), func(disk discovery.DiskID) bool { return slices.ContainsFunc(b.Hardware(), disk.Matches) })
}

// Await wakes the path when it has its turn: for the wipe of that intent, or with none, for a read.
func (s *Scheduler) Await(path marks.Path, volume discovery.Identity, intent *marks.Intent) {
	wanted := line{volume.HardwareKey(), reading}
	if intent != nil {
		wanted.kind = kindOf(*intent)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.waiting[path]; t != nil && t.line == wanted {
		return
	}
	called := s.called[path]
	s.withdraw(path)
	s.tickets++
	t, place := &turn{path: path, volume: volume, line: wanted, ticket: s.tickets}, len(s.lines[wanted])
	// Its pass may have looked just before it was called, which must not cost it its place.
	if called != nil && called.line == wanted {
		t.ticket, place = called.ticket, 0
	}
	s.waiting[path], s.lines[wanted] = t, slices.Insert(s.lines[wanted], place, t)
	s.callWaiting()
}

// BeginPass gives what ends a pass over the path. A turn that the pass was woken for, and
// has not used, then goes to the next in line.
func (s *Scheduler) BeginPass(path marks.Path) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	offered := s.called[path]
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if offered != nil && s.called[path] == offered {
			delete(s.called, path)
			s.callWaiting()
		}
	}
}

// occupy makes j the path's use of its turn. It needs s.mu, as do the functions below.
func (s *Scheduler) occupy(path marks.Path, j *job) {
	s.withdraw(path)
	s.busy[j] = path
}

func (s *Scheduler) withdraw(path marks.Path) {
	delete(s.called, path)
	t := s.waiting[path]
	if t == nil {
		return
	}
	delete(s.waiting, path)
	s.lines[t.line] = slices.DeleteFunc(s.lines[t.line], func(other *turn) bool { return other == t })
	if len(s.lines[t.line]) == 0 {
		delete(s.lines, t.line)
	}
}

// callWaiting hands out the turns that there is room for, oldest first.
func (s *Scheduler) callWaiting() {
	for t := s.nextTurn(); t != nil; t = s.nextTurn() {
		s.withdraw(t.path)
		s.called[t.path] = t
		s.Wake(t.path)
	}
}

func (s *Scheduler) nextTurn() (next *turn) {
	for _, turns := range s.lines {
		first := turns[0]
		older := next == nil || first.ticket < next.ticket
		if older && !s.atLimit(first.path, first.line.kind) && !s.diskTaken(first.path, first.volume) {
			next = first
		}
	}
	return next
}
