package tenancy_test

// A backup is old once neither witness has its stamp. Carrying it along in each state would
// multiply the states by the backups. So every PV that any history has had is restored in every
// state, and every record likewise. That is far more than one history can hold. What such a backup
// may have in common with the present is not searched, but listed in sharedIDs.

// archive has the old backups of one witness, and the states that they are restored in, each
// without that witness.
type archive struct {
	step    uint8
	backups []world
	targets []target
	known   map[world]bool
	restore func(w *world, from backup)
}

type target struct {
	world
	state int32
}

// old is the first of the ids that an old backup gets.
const old id = 50

func (s *search) restoreOldBackups(state int32, w world) {
	e, r := w.etcd, w.record
	e.opening, e.unwritten, e.newest = rewound, true, false
	if w.truth.ledger == knows {
		rest := world{record: r, truth: w.truth}
		rest.truth.etcd = forgot
		s.addTarget(&s.pvs, target{rest, state})
	}
	if w.truth.etcd == knows {
		rest := world{etcd: w.etcd, truth: w.truth}
		rest.truth.ledger = forgot
		s.addTarget(&s.records, target{rest, state})
	}
	if e.uid != 0 {
		s.addBackup(&s.pvs, world{etcd: e})
	}
	if r.stored {
		s.addBackup(&s.records, world{record: r})
	}
}

func (c *archive) isNew(w *world) bool {
	w.number()
	known := c.known[*w]
	c.known[*w] = true
	return !known
}

func (s *search) addTarget(c *archive, t target) {
	t.tidy()
	if c.isNew(&t.world) {
		c.targets = append(c.targets, t)
		for _, b := range c.backups {
			s.restore(c, t, b)
		}
	}
}

func (s *search) addBackup(c *archive, b world) {
	if c.isNew(&b) {
		c.backups = append(c.backups, b)
		for _, t := range c.targets {
			s.restore(c, t, b)
		}
	}
}

// restore tries both names, and each way in which the backup may agree with the other witness.
func (s *search) restore(c *archive, t target, b world) {
	for range 2 {
		b.swapNames()
		for _, shared := range sharedIDs(t.world, b) {
			w, from := t.world, backup{etcd: b.etcd, record: b.record}
			from.rename(shared)
			c.restore(&w, from)
			w.etcd.newest = b.record.stored && w.etcd.uid != 0 && w.etcd.uid != w.record.uid
			if w.claimHasOneName() {
				s.reach(t.state, c.step, w)
			}
		}
	}
}

// sharedIDs pairs ids of a backup with those of the present: none, the PV's UID, or all but the
// stamp. An old PV may also have the stamp that the record's is still to replace.
func sharedIDs(now, b world) [][][2]id {
	if r, e := b.record, now.etcd; r.stored {
		all := [][2]id{{r.uid, e.uid}, {r.claim, e.claim}, {r.since, e.since}, {r.version, e.since}, {r.incoming.id, e.order.id}}
		return [][][2]id{nil, all[:1], all}
	}
	e, r := b.etcd, now.record
	all := [][2]id{{e.stamp, r.previous}, {e.uid, r.uid}, {e.claim, r.claim}, {e.since, r.since}, {e.since, r.version}, {e.order.id, r.incoming.id}}
	if r.previous == r.stamp {
		return [][][2]id{nil, all[1:2], all[1:]}
	}
	return [][][2]id{nil, all[1:2], all[1:], all[:2], all}
}

// rename gives a backup ids of its own, but for those in the pairs.
func (b *backup) rename(pairs [][2]id) {
	e, r := b.etcd.ids(), b.record.ids()
	for _, ids := range [][]*id{e[:], r[:]} {
		for _, x := range ids {
			*x = renamed(*x, pairs)
		}
	}
}

func renamed(x id, pairs [][2]id) id {
	if x == 0 {
		return 0
	}
	for _, pair := range pairs {
		if pair[0] == x && pair[1] != 0 {
			return pair[1]
		}
	}
	return old + x
}

// claimHasOneName leaves out pairings that would give one claim two names.
func (w *world) claimHasOneName() bool {
	e := w.etcd
	switch {
	case e.claim == 0:
		return true
	case e.claim == w.truth.tenant && e.name != w.truth.data:
		return false
	default:
		return e.claim != w.record.claim || w.record.owner&^e.name == 0
	}
}
