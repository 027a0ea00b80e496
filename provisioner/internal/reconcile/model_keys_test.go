package reconcile_test

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// keys models prepare.Manager, in the histories whose class encrypts its two disks.
// Their data can be read for as long as their key exists, wherever that is.
type keys struct {
	*world
	vaults []*vault
}

// vault is one encrypted disk.
type vault struct {
	*disk
	layout.Layout
	stage layout.Stage
	key   layout.Key
	// closed says that the mapping is gone, and cannot be made without the key.
	closed, busy bool
}

type keyTally struct{ keysDestroyed, erasedWithoutDisk, lostKeysGivenUp, keysRenewedOnReturn int }

func newKeys(w *world) *keys {
	k := &keys{world: w}
	if w.draw("the class encrypts", 4) < 3 {
		return k
	}
	w.class.Prepare.Encrypt, w.node.links, w.entries = true, map[string]*disk{}, nil
	for i, d := range w.node.disks[:2] {
		l := layout.Layout{
			ID: uuid.UUID{15: byte(i + 1)}, Class: "fast", Dir: discoveryDir, Shape: w.class.Prepare.Shape, Members: []discovery.Identity{d.identity()}, PriorContents: layout.Zeros,
		}
		k.vaults = append(k.vaults, &vault{disk: d, Layout: l, stage: layout.Built, key: layout.KeyDestroyed, closed: true})
		w.node.links[l.Volumes()[0].Name()], w.entries = d, append(w.entries, l.Volumes()[0].Name())
	}
	return k
}

func (k *keys) inUse() bool { return len(k.vaults) > 0 }

// of gives nil for a plain disk.
func (k *keys) of(d *disk) *vault {
	if i := slices.IndexFunc(k.vaults, func(v *vault) bool { return v.disk == d }); i >= 0 {
		return k.vaults[i]
	}
	return nil
}

// opens reports whether a pod could be given the disk.
func (k *keys) opens(d *disk) bool {
	v := k.of(d)
	return v == nil || v.stage == layout.Built && (v.key == layout.KeyKept || v.key == layout.KeyMissing && !v.closed)
}

func (k *keys) actions() []action {
	if !k.inUse() {
		return nil
	}
	onKey := func(was layout.Key, do func(*vault)) func() {
		return func() {
			if v := pick(k.world, "disk", k.vaults...); v.key == was && v.stage == layout.Built && !v.busy {
				do(v)
			}
		}
	}
	return []action{
		{"a key is lost", 2, onKey(layout.KeyKept, func(v *vault) { v.key, v.closed = layout.KeyMissing, v.user == "" && k.draw("reboot", 2) == 1 })},
		{"a key is put back", 2, onKey(layout.KeyMissing, func(v *vault) { v.key = layout.KeyKept })},
	}
}

func (k *keys) standings() (all []layout.Status) {
	for _, v := range k.vaults {
		s := layout.Status{Layout: v.Layout, Stage: v.stage, Condition: layout.Whole, Busy: v.busy, Keys: []layout.Key{v.key}, Faults: []error{nil}}
		if v.pulled {
			s.Condition, s.Absent, s.Faults[0] = layout.Incomplete, v.Members, errors.New("its disk is not on the node")
		} else if !k.opens(v.disk) {
			s.Faults[0] = errors.New("it is closed")
		}
		all = append(all, s)
	}
	return all
}

func (k *keys) vault(v layout.Volume) *vault { return k.vaults[v.Layout[15]-1] }

func (k *keys) Key(v layout.Volume) layout.Key { return k.vault(v).key }
func (*keys) KeyFile(v layout.Volume) string   { return v.Name() + ".key" }

func (k *keys) Plan(layout.Layout, layout.Intent) error {
	k.t.Fatal("a layout was planned on a volume that is prepared already")
	return nil
}

func (*keys) Yield(discovery.Identity, layout.Volume) error { return nil }

// Start checks nothing that the real one leaves to its caller.
func (k *keys) Start(id uuid.UUID, intent layout.Intent, keeper prepare.Guard) error {
	if intent.Work != layout.Rekey {
		k.t.Fatalf("%s was ordered, though the layout is as its class asks and has no disk to free", intent.Work)
	}
	volume := layout.Volume{Layout: id, Number: intent.Volume}
	v := k.vault(volume)
	if v.busy {
		return nil
	}
	v.busy = true
	k.spawn(func(ctx context.Context) {
		defer func() { v.busy = false }()
		if k.pause(ctx) != nil || v.pulled || v.stage == layout.Built && v.key != layout.KeyDestroyed || keeper.MayWrite(ctx, intent) != nil {
			return
		}
		if v.data != "" {
			k.t.Fatalf("LOSS: disk %s is formatted over the data of %s", v.serial, v.data)
		}
		if keeper.Made(intent, volume, v.identity(), nil) == nil && k.pause(ctx) == nil {
			if v.stage == layout.Built {
				k.tally.keysRenewedOnReturn++
			}
			v.stage, v.key = layout.Built, layout.KeyKept
			k.rescan()
		}
	})
	return nil
}

// Erase pauses between its steps, so that anything can happen there.
func (k *keys) Erase(ctx context.Context, e prepare.Erasure) (usage.Evidence, error) {
	v, path := k.vault(e.Volume), discoveryDir+"/"+e.Volume.Name()
	order, missing := k.running.orders[path], v.key == layout.KeyMissing
	switch {
	case v.user != "":
		return nil, discovery.ErrInUse
	case v.busy, missing && (!e.Approved || v.pulled):
		return nil, errors.New("its key is missing, or its layout is busy")
	case missing && (order == nil || !order.approved):
		k.t.Fatalf("LOSS: the missing key of disk %s is replaced, and nobody approved that", v.serial)
	}
	v.busy = true
	defer func() { v.busy = false }()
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
	k.brakes.agentErases(v.disk, path)
	k.judge.agentErases(v.disk, order)
	if v.data != "" {
		k.tally.keysDestroyed++
		k.tally.wipes++
	}
	if missing {
		k.tally.lostKeysGivenUp++
	}
	v.key, v.data, v.accepted = layout.KeyDestroyed, "", false
	if err := k.pause(ctx); err != nil {
		return nil, err
	}
	if v.pulled || k.chance("the disk is dead", 6) {
		k.tally.erasedWithoutDisk++
	} else {
		v.key = layout.KeyKept
	}
	k.rescan()
	return evidence{v.identity(), cleaner.LevelKeyDestroyed}, nil
}

// agentEnds holds the agent to the wipe that needs no disk.
func (k *keys) agentEnds(p *pv) {
	v := k.of(k.node.diskOfPV(p))
	if v != nil && v.key == layout.KeyKept && v.data != "" && v.data != hostUser && !v.forgotten && k.judge.owedWipe(p) && !approves(p, marks.ApproveRemoval) {
		k.t.Fatalf("NO PROOF: %s left with the data of %s, though its key could have been destroyed", p.Name, v.data)
	}
}

func (k *keys) atRest() {
	for _, p := range k.api.all() {
		if v := k.of(k.node.diskOfPV(p)); v != nil && bindable(p) && k.api.managed(p) && v.key != layout.KeyKept {
			k.t.Fatalf("%s is offered, and its key is %s", p.Name, v.key)
		}
	}
}
