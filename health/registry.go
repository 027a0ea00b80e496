package health

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// registry is what is being watched: the volumes, the targets that are probed
// for them, and the records of their disks. It does no IO.
type registry struct {
	// These wake the loops that empty newcomers, untold and dirty.
	arrived, news, unsaved chan struct{}
	// stored is set if there is a Store to save histories in.
	stored bool

	// mu guards what follows, and all volumes, targets and records. It is never
	// held during IO. Every method but config and locked needs it.
	mu      sync.Mutex
	cfg     Config
	volumes map[string]*volume
	targets map[targetKey]*target
	records map[string]*record
	cap     predictionCap
	// newcomers are to be probed at once, the keys in untold have a new verdict,
	// and dirty records are to be saved.
	newcomers []*target
	untold    map[string]struct{}
	dirty     map[*record]struct{}
}

func newRegistry(cfg Config, stored bool) *registry {
	reg := &registry{
		arrived: make(chan struct{}, 1), news: make(chan struct{}, 1), unsaved: make(chan struct{}, 1), stored: stored, cfg: cfg,
		volumes: map[string]*volume{}, targets: map[targetKey]*target{}, records: map[string]*record{},
		untold: map[string]struct{}{}, dirty: map[*record]struct{}{},
	}
	reg.cap = predictionCap{reg: reg, predicted: map[*record]struct{}{}}
	return reg
}

func (reg *registry) locked(do func()) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	do()
}

func (reg *registry) config() Config {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.cfg
}

func (reg *registry) volume(key string) *volume {
	v := reg.volumes[key]
	if v == nil {
		v = &volume{key: key}
		reg.volumes[key] = v
	}
	return v
}

func (reg *registry) release(v *volume) {
	for _, t := range v.targets {
		t.leave(v, time.Now())
	}
	reg.retire(v.targets)
	v.targets = nil
}

// targetsOf finds or makes the targets of a volume.
func (reg *registry) targetsOf(v discovery.Volume) []*target {
	var targets []*target
	for _, d := range v.Stack {
		if d.Kind == discovery.KindPartition {
			continue
		}
		key := targetKey{name: d.Name, disk: d.Disk.Key(), num: d.Num, scope: pathScope(d)}
		if t := reg.target(key, d); !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	top := targets[0]
	key := targetKey{name: top.key.name, disk: top.key.disk}
	if v.Mount != nil {
		key.num, key.scope = v.Mount.Num, policy.FilesystemScope+v.Identity.Filesystem.UUID
	} else {
		key.num, key.scope = v.Device.Num, fmt.Sprint(tenantScope, v.Device.Partition.Start)
	}
	return append(targets, reg.target(key, top.device))
}

func (reg *registry) target(key targetKey, d *discovery.BlockDevice) *target {
	if t := reg.targets[key]; t != nil && t.device.Disk.Matches(d.Disk) {
		t.device = d
		if t.facts.Gone {
			reg.hasten(t) // the caller has just seen it, so it may be back
		}
		return t
	}
	r := reg.recordOf(d.Disk, d.Kind == discovery.KindDisk)
	t := &target{key: key, device: d, record: r, users: map[*volume]struct{}{}, facts: policy.Facts{Scope: key.scope}}
	if t.isDisk() {
		t.facts.SMART, t.facts.Pace = &r.smart, &r.pace
		r.id, r.name = d.Disk, d.Name
		if r.smart.Unsupported() {
			r.asked = time.Time{} // it may have moved to a controller that passes the commands on
		}
	}
	r.targets = append(r.targets, t)
	if r.physical && len(r.targets) == 1 {
		reg.cap.addDisk()
	}
	reg.targets[key] = t
	reg.hasten(t)
	return t
}

// hasten has a target probed without waiting for the next sweep.
func (reg *registry) hasten(t *target) {
	reg.newcomers = append(reg.newcomers, t)
	wake(reg.arrived)
}

// retire drops those of the targets that no volume uses any more. One with a
// round in flight stays until that ends, so that a hung disk never gets two.
func (reg *registry) retire(targets []*target) {
	for _, t := range targets {
		if len(t.users) > 0 || !t.began.IsZero() || !slices.Contains(t.record.targets, t) {
			continue
		}
		if reg.targets[t.key] == t {
			delete(reg.targets, t.key)
		}
		r := t.record
		r.targets = slices.DeleteFunc(r.targets, func(o *target) bool { return o == t })
		if r.physical && len(r.targets) == 0 {
			reg.cap.dropDisk(r)
		}
		reg.discard(r)
	}
}

func (reg *registry) recordOf(id discovery.DiskID, physical bool) *record {
	r := reg.records[id.Key()]
	if r == nil || !r.id.Matches(id) {
		r = &record{id: id, physical: physical, born: time.Now()}
		reg.records[id.Key()] = r
	}
	return r
}

// hold replaces the records that a volume keeps alive.
func (reg *registry) hold(v *volume, records []*record) {
	for _, r := range records {
		r.holders++
	}
	for _, r := range v.records {
		r.holders--
		reg.discard(r)
	}
	v.records = records
}

// discard drops a record that nothing uses. It keeps one that is not saved yet, as the
// store's copy would be stale.
func (reg *registry) discard(r *record) {
	_, dirty := reg.dirty[r]
	unused := r.holders == 0 && len(r.targets) == 0
	if !dirty && unused && reg.records[r.id.Key()] == r {
		delete(reg.records, r.id.Key())
	}
}
