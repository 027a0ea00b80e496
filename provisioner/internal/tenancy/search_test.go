package tenancy_test

import (
	"fmt"
	"hash/maphash"
	"slices"
)

// search goes through the states breadth first, so that the history of a fault is a shortest
// one. It knows a state, and a view, by a hash of 64 bits.
type search struct {
	scope
	seed   maphash.Seed
	states []state
	known  map[uint64]int32
	// queue has the states that are yet to be tried.
	queue []world
	// passes has where each view's writes are in writes.
	passes       map[uint64]span
	writes       []write
	steps        []string
	pvs, records archive
	outOfBound   int
}

type state struct {
	// step is how it was first reached from another state, as an index of steps.
	step uint8
	from int32
	// onward is the next state on the way to a clean offer, or arrived.
	onward int32
}

const arrived = -1

type span struct {
	from, to      int32
	checks, sends bool
}

// The steps that are not among the events.
const (
	newDisk uint8 = iota
	newDiskWithData
	oldEtcd
	oldLedger
	firstEvent
)

func newSearch(sc scope) *search {
	s := &search{scope: sc, seed: maphash.MakeSeed(), known: map[uint64]int32{}, passes: map[uint64]span{}}
	s.steps = []string{"the disk is new", "the disk is new, and holds data", "etcd is restored to an old backup", "the ledger is restored to an old backup"}
	for _, e := range sc.events {
		s.steps = append(s.steps, e.name)
	}
	for _, admin := range sc.settings {
		under := "under " + string(policies[admin.retain]) + []string{"", " and approve-wipe", " and approve-reuse"}[admin.approval]
		s.steps = append(s.steps, under+" the agent dies in a pass", under+" the agent makes a pass")
	}
	s.pvs = archive{step: oldEtcd, known: map[world]bool{}, restore: (*world).restoreEtcd}
	s.records = archive{step: oldLedger, known: map[world]bool{}, restore: (*world).restoreLedger}
	return s
}

func (s *search) run() error {
	s.reach(-1, newDisk, world{caughtUp: true})
	s.reach(-1, newDiskWithData, world{truth: truth{data: anyone, etcd: missed, ledger: missed}, caughtUp: true})
	for at := int32(0); len(s.queue) > 0; at++ {
		w := s.queue[0]
		s.queue = s.queue[1:]
		if err := s.try(at, w); err != nil {
			return err
		}
	}
	return s.findWaysOn()
}

// reach gives the number of a state, and queues it if it is new.
func (s *search) reach(from int32, step uint8, w world) int32 {
	if s.promptBinder && binderRuns.when(&w) {
		w.number()
		binderRuns.then(&w)
	}
	w.tidy()
	if !w.truth.withinBound() {
		s.outOfBound++
		return from
	}
	if !s.calm {
		w.caughtUp, w.inherited = false, false
	}
	w.number()
	// The agent cannot see what was allowed, so a state that allows less has every leak and loss of this one.
	allowed, hash := w.truth.openTo, uint64(0)
	for less := range allowed + 1 {
		if less&^allowed != 0 || s.calm && less != allowed {
			continue
		}
		w.truth.openTo = less
		hash = maphash.Comparable(s.seed, w)
		if at, known := s.known[hash]; known {
			return at
		}
	}
	s.known[hash] = int32(len(s.states))
	s.states, s.queue = append(s.states, state{step: step, from: from}), append(s.queue, w)
	return s.known[hash]
}

// try applies every event and every pass to one state. Its way on is the first of these that
// changes anything: a copy is given up, the claim is deleted, the binder runs, the agent makes a pass, and an admin
// approves the wipe.
func (s *search) try(at int32, w world) error {
	if s.oldBackups {
		s.restoreOldBackups(at, w)
	}
	onward := s.tryEvents(at, w)
	for i, admin := range s.settings {
		if w.etcd.uid == 0 && admin != (settings{}) {
			continue
		}
		reached, err := s.tryPass(at, w, i)
		if err != nil {
			return fmt.Errorf("%w, after:%s\n\t%s", err, s.history(at), s.steps[s.passStep(i)+1])
		}
		if onward != at || admin.retain || admin.approval == approveReuse {
			continue
		}
		onward = reached
		if reached == at && w.offeredBlank() {
			onward = arrived
		}
	}
	s.states[at].onward = onward
	return nil
}

func (w *world) offeredBlank() bool {
	return w.truth.data == 0 && w.etcd.bindableBy(max(w.etcd.name, a))
}

func (s *search) tryEvents(at int32, w world) (onward int32) {
	onward = at
	next := new(world)
	for i, e := range s.events {
		*next = w
		if !e.when(next) {
			continue
		}
		e.then(next)
		next.caughtUp = false
		edited := next.etcd != w.etcd && next.etcd.since == w.etcd.since
		if edited && s.before129 && hasPV(next) {
			next.etcd.since = fresh + 1 // it stands for the resourceVersion
		}
		reached := s.reach(at, firstEvent+uint8(i), *next)
		if e.name == claimIsDeleted.name || e.name == binderRuns.name || e.name == copyIsGivenUp.name {
			onward = reached
		}
	}
	return onward
}

func (s *search) passStep(setting int) uint8 { return firstEvent + uint8(len(s.events)+2*setting) }

// tryPass gives the state after a whole pass in which any check of the contents ends.
func (s *search) tryPass(at int32, w world, setting int) (int32, error) {
	v := view{etcd: w.etcd, record: w.record, settings: s.settings[setting]}
	v.etcd.opening, v.etcd.unwritten = asUsual, false
	if s.calm && !v.settings.retain {
		w.etcd.opening = asUsual // only the policy Retain, throughout, passes data on
	}
	w.passBegins(v.settings)
	p := s.passOf(v)
	reached, err := s.follow(at, w, setting, p)
	if err != nil || !p.checks {
		return reached, err
	}
	v.check = findsData
	if w.truth.data == 0 {
		v.check = findsNothing
	}
	return s.follow(at, w, setting, s.passOf(v))
}

func (s *search) passOf(v view) span {
	hash := maphash.Comparable(s.seed, v)
	found, known := s.passes[hash]
	if !known {
		p := agent{phaseTimes: !s.before129, copies: s.copies}.pass(v)
		found = span{int32(len(s.writes)), int32(len(s.writes) + len(p.writes)), p.checks, p.sends}
		s.passes[hash], s.writes = found, append(s.writes, p.writes...)
	}
	return found
}

// follow puts a pass before the judge, and lets the agent die after each of its writes.
func (s *search) follow(at int32, w world, setting int, p span) (int32, error) {
	admin, was, writes := s.settings[setting], w.etcd, s.writes[p.from:p.to]
	if err := w.judgeSend(); p.sends && err != nil {
		return at, err
	}
	for i, write := range writes {
		if err := w.judgeReceive(); write.receives && err != nil {
			return at, err
		}
		if write.receives {
			w.truth = truth{data: was.order.claim, copy: was.order.id, partial: !write.completes}
		}
		if err := w.judgeWipe(admin); write.destroys && err != nil {
			return at, err
		}
		// After a wipe has begun, or a claim has had it, it is data like any other.
		w.truth.partial = w.truth.partial && !write.destroys && !was.lives
		if write.blanks {
			w.truth = truth{}
		}
		if write.etcd.uid == was.uid {
			write.etcd.opening, write.etcd.unwritten = w.etcd.opening, w.etcd.unwritten
		}
		w.etcd, w.record, w.caughtUp = write.etcd, write.record, false
		if i < len(writes)-1 {
			s.reach(at, s.passStep(setting), w)
		}
	}
	w.passEnds(admin.approval != 0 && !writes[len(writes)-1].spends)
	err := w.judgeOffer()
	if err == nil && s.calm {
		err = w.judgeCalm(was, admin)
	}
	w.caughtUp = true
	return s.reach(at, s.passStep(setting)+1, w), err
}

// findWaysOn follows each state's way on, and fails if one goes in a circle.
func (s *search) findWaysOn() error {
	var way []int32
	for start := range int32(len(s.states)) {
		way = way[:0]
		for at := start; s.states[at].onward != arrived; at = s.states[at].onward {
			if slices.Contains(way, at) {
				return fmt.Errorf("%w, after:%s", errNoWayOn, s.history(at))
			}
			way = append(way, at)
		}
		for _, at := range way {
			s.states[at].onward = arrived
		}
	}
	return nil
}

func (s *search) history(at int32) string {
	if at < 0 {
		return ""
	}
	return s.history(s.states[at].from) + "\n\t" + s.steps[s.states[at].step]
}
