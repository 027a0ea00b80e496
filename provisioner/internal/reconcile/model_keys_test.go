package reconcile_test

import (
	"context"
	"errors"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// keys models the keys of encrypted volumes, whose data can be read for as long as their
// key exists, wherever that is.
type keys struct{ *world }

type keyTally struct{ keysDestroyed, erasedWithoutDisk, lostKeysGivenUp, keysRenewedOnReturn int }

func (k *keys) actions() []action {
	if !k.layouts.inUse {
		return nil
	}
	onDisk := func(do func(*disk)) func() { return func() { do(pick(k.world, "disk", k.layouts.existing()...)) } }
	return []action{{"a key is lost", 3, onDisk(k.lose)}, {"a key is put back", 4, onDisk(k.putBack)}}
}

// idleWith holds for a volume of a built layout whose key is so, and that no job works on.
func (k *keys) idleWith(v *disk, key layout.Key) bool {
	if v.key != key {
		return false
	}
	f, stored := k.manager.files[v.stack.ID]
	return stored && f.stage == layout.Built && !f.busy
}

func (k *keys) lose(v *disk) {
	if k.idleWith(v, layout.KeyKept) {
		v.key, v.closed = layout.KeyMissing, v.user == "" && k.draw("reboot", 2) == 1
	}
}

func (k *keys) putBack(v *disk) {
	if k.idleWith(v, layout.KeyMissing) {
		v.key = layout.KeyKept
	}
}

func (k *keys) volume(v layout.Volume) *disk {
	stacks := k.layouts.stacks
	return stacks[slices.IndexFunc(stacks, func(s *stack) bool { return s.ID == v.Layout })].volumes[v.Number-1]
}

func (k *keys) Key(v layout.Volume) layout.Key { return k.volume(v).key }
func (*keys) KeyFile(v layout.Volume) string   { return v.Name() + ".key" }

func (k *keys) destroy(v *disk) {
	v.key, v.data, v.accepted = layout.KeyDestroyed, "", false
	k.layouts.sync()
}

// Erase pauses between its steps, so that anything can happen there.
func (k *keys) Erase(ctx context.Context, e prepare.Erasure) (usage.Evidence, error) {
	f, v, path := k.manager.files[e.Volume.Layout], k.volume(e.Volume), discoveryDir+"/"+e.Volume.Name()
	order, missing := k.running.orders[path], v.key == layout.KeyMissing
	switch {
	case v.user != "":
		return nil, discovery.ErrInUse
	case f == nil, f.busy, missing && (!e.Approved || v.pulled):
		return nil, errors.New("its key is missing, or its layout is busy")
	case missing && (order == nil || !order.approved):
		k.t.Fatalf("LOSS: the missing key of disk %s is replaced, and nobody approved that", v.serial)
	}
	f.busy = true
	defer func() { f.busy = false }()
	err := e.Begin()
	if err == nil {
		err = k.pause(ctx)
	}
	if err == nil && v.user != "" {
		err = discovery.ErrInUse
	}
	if err != nil {
		return nil, err
	}
	k.brakes.agentErases(v, path)
	k.judge.agentErases(v, order)
	if v.data != "" {
		k.tally.keysDestroyed++
		k.tally.wipes++
	}
	if missing {
		k.tally.lostKeysGivenUp++
	}
	k.destroy(v)
	if err := k.pause(ctx); err != nil {
		return nil, err
	}
	if v.pulled || k.chance("the disk is dead", 6) {
		k.tally.erasedWithoutDisk++
	} else {
		v.key, v.closed = layout.KeyKept, false
	}
	k.rescan()
	return evidence{v.identity(), cleaner.LevelKeyDestroyed}, nil
}

// agentEnds holds the agent to the wipe that needs no disk. That takes the layout's file, and
// after a restore only the disks can show which of two layouts they hold.
func (k *keys) agentEnds(p *pv) {
	v := k.node.diskOfPV(p)
	tenants := v.data != "" && v.data != hostUser && !v.forgotten
	due := k.judge.owedWipe(p) && !approves(p, marks.ApproveRemoval)
	if v.key != layout.KeyKept || !tenants || !due {
		return
	}
	diskGone := slices.ContainsFunc(v.stack.members, func(d *disk) bool { return d.pulled })
	if k.manager.files[v.stack.ID] != nil || !diskGone {
		k.t.Fatalf("NO PROOF: %s left with the data of %s, though its key could have been destroyed", p.Name, v.data)
	}
}

func (k *keys) atRest() {
	for _, p := range k.api.all() {
		key := k.node.diskOfPV(p).key
		keyless := key != "" && key != layout.KeyKept
		if keyless && bindable(p) && k.api.managed(p) {
			k.t.Fatalf("%s is offered, and its key is %s", p.Name, key)
		}
	}
}
