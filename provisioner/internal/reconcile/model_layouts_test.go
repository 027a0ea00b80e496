package reconcile_test

import (
	"maps"
	rand "math/rand/v2"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// layouts has the truth about what is built on the disks, in the histories whose class
// prepares them. Each volume of a layout is a disk of the model too, so the judge follows
// its data like any other's.
type layouts struct {
	*world
	inUse  bool
	stacks []*stack
	// raw are the disks that can be pulled.
	raw []*disk
}

// stack is one layout as it is, whatever the agent believes of it.
type stack struct {
	layout.Layout
	members, volumes []*disk
	// formed is set from when each member has its label until one loses it, and open while
	// the kernel has it put together.
	formed, open bool
}

// part is what a disk has to do with layouts.
type part struct {
	// label is the layout whose label a raw disk has, and stack the one that a volume is of.
	label, stack *stack
	key          layout.Key
	// closed says that the mapping is gone, and cannot be made without the key.
	closed bool
	// owed says that its data's PV left without the wipe that it was due.
	owed bool
}

type layoutTally struct {
	stripes, partitioned, encrypted, allThree                   int
	rebuilt, brokenUp, abandoned, reshapes, replacedMembers     int
	crashesInBuild, crashesInTakeApart, resumedBuilds, voided   int
	erasures, keptWithData, inheritedWipes, recalls, oldLayouts int
}

func (t tally) ofLayouts() map[string]int {
	return map[string]int{
		"stripes": t.stripes, "partitions": t.partitioned, "encrypted layouts": t.encrypted, "encrypted partitions on a stripe": t.allThree,
		"changes of shape": t.reshapes, "outdated layouts taken apart": t.rebuilt, "broken layouts taken apart": t.brokenUp,
		"abandoned builds": t.abandoned, "stripes with a replaced member": t.replacedMembers, "resumed builds": t.resumedBuilds,
		"crashes in a build": t.crashesInBuild, "crashes in taking apart": t.crashesInTakeApart, "intents that turned void": t.voided,
		"erased labels": t.erasures, "layouts that left their data": t.keptWithData, "wipes that a stripe handed down": t.inheritedWipes,
		"destroyed keys": t.keysDestroyed, "erasures without the disk": t.erasedWithoutDisk,
		"lost keys that were given up": t.lostKeysGivenUp, "new keys for disks that returned": t.keysRenewedOnReturn,
		"layouts recalled from a PV": t.recalls, "restored layout files": t.oldLayouts,
	}
}

var shapes = []layout.Shape{
	{Encrypt: true}, {Stripe: true}, {Partitions: 2}, {Stripe: true, Encrypt: true}, {Stripe: true, Partitions: 2},
	{Partitions: 2, Encrypt: true}, {Stripe: true, Partitions: 2, Encrypt: true},
}

func newLayouts(w *world, inUse bool) *layouts {
	l := &layouts{world: w, inUse: inUse, raw: slices.Clone(w.node.disks)}
	// A layout's ID names its paths, and so decides the order of passes.
	uuid.SetRand(rand.NewChaCha8([32]byte{}))
	if inUse {
		w.class.Prepare.Shape = pick(w, "shape", append(shapes, shapes[0], shapes[1])...)
		w.node.links["b"] = pick(w, "second disk", l.raw[1], l.raw[1], l.raw[1], l.raw[2])
	}
	return l
}

func (l *layouts) actions() []action {
	if !l.inUse {
		return nil
	}
	return []action{
		{"the class gets another shape", 2, l.reshape},
		{"a disk is replaced", 1, l.replace},
		{"a few seconds pass", 8, func() { l.advance(13) }},
		{"the layouts' files are restored", 1, func() {
			if len(l.backups.ledgers) > 0 {
				l.kill()
				l.manager.restore(pick(l.world, "copy", l.backups.ledgers...).layouts)
			}
		}},
	}
}

// reshape makes a new configuration, as the agent's scans never change the one they have.
func (l *layouts) reshape() {
	cfg, class := *l.config, *l.class
	class.Prepare.Shape = pick(l.world, "shape", append(shapes, layout.Shape{})...)
	class.Prepare.MinDisks = 0
	cfg.Classes = map[string]*config.Class{class.Name: &class}
	l.config, l.class = &cfg, &class
	l.tally.reshapes++
}

// replace pulls a disk, and links a new one.
func (l *layouts) replace() {
	if len(l.raw) < 5 {
		l.pull(l.node.links[pick(l.world, "entry", "a", "b")])
		d := &disk{serial: string(rune('A' + len(l.raw)))}
		l.raw, l.node.disks, l.node.links[strings.ToLower(d.serial)] = append(l.raw, d), append(l.node.disks, d), d
		l.sync()
	}
}

// below is the raw disk that something happens to when it happens to d.
func (l *layouts) below(d *disk) *disk {
	if d.stack == nil {
		return d
	}
	return pick(l.world, "member", d.stack.members...)
}

func (l *layouts) pull(d *disk) {
	d.pulled, d.user = true, ""
	l.sync()
}

// existing leaves out the volumes that are no more.
func (l *layouts) existing() []*disk {
	return slices.DeleteFunc(slices.Clone(l.node.disks), func(d *disk) bool { return d.stack != nil && !d.stack.formed })
}

// opens reports whether a pod could be given the disk.
func (l *layouts) opens(d *disk) bool {
	if d.stack == nil {
		return !l.held(d)
	}
	keyed := d.key == layout.KeyKept || d.key == layout.KeyMissing && !d.closed
	return d.stack.open && (keyed || !d.stack.Encrypt)
}

// held reports whether the kernel has a raw disk for an array, a mapping or a partition in use.
func (*layouts) held(d *disk) bool {
	s := d.label
	return s != nil && s.open && (s.Stripe || s.Encrypt || s.inUse())
}

func (s *stack) inUse() bool {
	return slices.ContainsFunc(s.volumes, func(v *disk) bool { return v.stack == s && v.user != "" })
}

func (s *stack) complete() bool {
	return !slices.ContainsFunc(s.members, func(d *disk) bool { return d.pulled })
}

func (s *stack) labelled() bool {
	return !slices.ContainsFunc(s.members, func(d *disk) bool { return d.label != s })
}

// newStack gives a planned layout its volumes. A plain partition is known by its disk and
// its start, so it is the same volume in each layout that has it.
func (l *layouts) newStack(planned layout.Layout) *stack {
	s := &stack{Layout: planned}
	var below []discovery.Region
	for _, member := range planned.Members {
		s.members, below = append(s.members, l.node.diskOf(member)), append(below, member.Region)
	}
	s.PartitionBytes = int64(min(s.Partitions, 1)) << 28
	for _, v := range s.Volumes() {
		id := planned.Members[0]
		if s.Stripe {
			id = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{MDUUID: s.ID.String(), Slot: "md/" + s.ID.String()}}, Below: below}
		}
		if s.Partitions > 0 {
			id.Partition = s.Extent(v)
		}
		if s.Encrypt {
			id = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{DMUUID: v.Name(), Slot: "dm/" + v.Name()}}, Below: append([]discovery.Region{id.Region}, id.Below...)}
		}
		d := l.node.diskOf(id)
		if d == nil {
			d = &disk{serial: v.Name(), id: id, pulled: true, part: part{stack: s, closed: true}}
			l.node.disks = append(l.node.disks, d)
		}
		if s.Encrypt {
			d.key = layout.KeyMissing
		}
		s.volumes = append(s.volumes, d)
	}
	l.stacks = append(l.stacks, s)
	return s
}

// form makes the volumes, once each member has its label. Plain ones show what their disks held.
func (l *layouts) form(s *stack) {
	if s.formed || !s.labelled() {
		return
	}
	s.formed = true
	for _, v := range s.volumes {
		v.stack, v.owed = s, false
		for _, member := range s.members {
			if member.data != "" && !s.Encrypt {
				v.inherit(member)
				v.hidden = true
			}
		}
	}
	l.sync()
}

// inherit gives a disk the data of another that shares its bytes. A claim that was
// handed the disk with that very data stays among its owners.
func (d *disk) inherit(from *disk) {
	if d.data != from.data {
		d.writes++
		d.owners, d.forgotten, d.accepted, d.restoredOver, d.onlyPVKnows = nil, false, false, false, false
	}
	d.owners = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.owners, from.owners))))
	d.data, d.forgotten = from.data, d.forgotten || from.forgotten
}

// overwritten is for a disk that anything but a layout's own work has written to. A raw
// one loses its label, and its layout's other disks keep their part of the data.
func (l *layouts) overwritten(d *disk) {
	s := d.label
	d.label = nil
	if s != nil && s.formed {
		s.formed, s.open = false, false
		for _, v := range s.volumes {
			v.data, v.user, v.accepted = "", "", false
		}
	}
	l.sync()
}

// sync works out what follows from the state of the raw disks and of the volumes.
func (l *layouts) sync() {
	if !l.inUse {
		return
	}
	for _, s := range l.stacks {
		s.open = s.open && s.formed && s.complete()
		for i, v := range s.volumes {
			name := s.Volumes()[i].Name()
			delete(l.node.links, name)
			if v.stack != s {
				continue
			}
			v.pulled = !s.formed || !s.complete()
			if !s.open {
				v.user, v.closed = "", true
			}
			if s.open || l.manager.files[s.ID] != nil && s.formed {
				l.node.links[name] = v
			}
		}
		if s.formed {
			s.spread()
		}
	}
	l.entries = slices.Sorted(maps.Keys(l.node.links))
}

// spread puts on each member the data of the volume whose loss or leak would be the worst.
func (s *stack) spread() {
	rank := func(v *disk) int { return slices.Index([]bool{v.data == "", v.forgotten, v.owed, true}, true) }
	worst := slices.MaxFunc(s.volumes, func(a, b *disk) int { return rank(a) - rank(b) })
	for _, member := range s.members {
		member.inherit(worst)
		member.hidden, member.owed = true, worst.owed
	}
}

// agentDestroys judges a write to a disk, or the end of its key, that no PV's intent has ordered.
func (l *layouts) agentDestroys(d *disk, work layout.Work) {
	lawful := d.forgotten || d.owed && work == layout.TakeApart
	if d.data != "" && !lawful {
		l.t.Fatalf("LOSS: %s destroys the data of %s on %s", work, d.data, d.serial)
	}
	// A PV that a restore brings back may go unseen for a few seconds.
	for _, p := range l.api.all() {
		if l.node.diskOfPV(p) == d && l.judge.stoodFor[d] == p.UID && !l.records.restored() {
			l.t.Fatalf("LOSS: %s writes to %s, which the PV %s has", work, d.serial, p.Name)
		}
	}
}

// agentEnds notes a wipe that a stripe's disks are to get in its place.
func (l *layouts) agentEnds(p *pv) {
	d, o := l.node.diskOfPV(p), l.judge.orders[p.Spec.Local.Path]
	ordered := o != nil && o.pv == p.UID && o.lawful
	if d.stack != nil && (ordered || l.judge.owedWipe(p)) {
		d.owed = true
		l.sync()
	}
}

// handsDownWipe holds for a raw disk whose data is that of a stripe which was due a wipe.
func (l *layouts) handsDownWipe(p *pv) bool {
	d := l.node.diskOfPV(p)
	inherited := l.inUse && d.stack == nil && marks.JSON[*marks.Intent](p, marks.AnnWiping).Cause == marks.CauseStripe
	if inherited && d.owed {
		l.tally.inheritedWipes++
	}
	return inherited && (d.owed || d.forgotten)
}

// makesWay holds for a PV that may leave with neither a wipe nor an absence: that of a blank
// disk which is to be prepared, or of a volume that is no more.
func (l *layouts) makesWay(p *pv) bool {
	d := l.node.diskOfPV(p)
	if d.stack != nil {
		return !d.stack.formed || p.Spec.Local.Path != discoveryDir+"/"+d.stack.Volumes()[slices.Index(d.stack.volumes, d)].Name()
	}
	return l.inUse && !claimed(p) && (!bindable(p) || l.judge.handOpened[p.UID])
}

// waits reports whether a disk has a true reason for having no PV.
func (l *layouts) waits(d *disk) bool {
	switch {
	case !l.inUse:
		return false
	case d.stack != nil:
		return d.key == layout.KeyMissing || l.manager.files[d.stack.ID] == nil || l.blocked(d.stack.members)
	default:
		return l.manager.has(d) || l.class.Prepare.Stripe && (d.data == "" || d.forgotten) || l.blocked([]*disk{d})
	}
}

// blocked reports whether the host, a PV or a retired volume has a part of one of these disks.
func (l *layouts) blocked(members []*disk) bool {
	has := func(id discovery.Identity) bool {
		return slices.ContainsFunc(members, func(d *disk) bool { return id.Overlaps(d.identity()) })
	}
	if slices.ContainsFunc(l.existing(), func(d *disk) bool { return d.user == hostUser && has(d.identity()) }) {
		return true
	}
	return slices.ContainsFunc(l.api.all(), func(p *pv) bool { return has(l.node.diskOfPV(p).identity()) }) ||
		slices.ContainsFunc(l.agent.Retired.List(), func(r marks.Retired) bool { return has(r.Identity) })
}

// atRest holds the agent to finishing or dropping what it has begun.
func (l *layouts) atRest() {
	for _, f := range l.manager.sorted() {
		free := f.complete() && !slices.ContainsFunc(f.members, func(d *disk) bool { return d.user != "" })
		if f.stage != layout.Built && free && !l.blocked(f.members) {
			l.t.Fatalf("STUCK: the layout %s stays %s", f.ID, f.stage)
		}
	}
}
