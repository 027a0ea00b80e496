// Package pvcache owns the agent's copy of its node's PVs. It trusts a live
// read or a fresh list over anything it holds, since a restored API server
// counts its resourceVersions again from an earlier day. It makes no API calls.
package pvcache

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// tombstoneLife is far longer than a watch can lag.
const tombstoneLife = 10 * time.Minute

// Known is a PV with its identity decoded. Neither may be changed.
type Known struct {
	PV       *corev1.PersistentVolume
	Identity discovery.Identity
	// Unsure says that the watch has lost the PV, or cannot see it. Only a live
	// read tells what has become of it.
	Unsure bool
}

// Options is what a Cache is made of.
type Options struct {
	Now func() time.Time
	// Identify tells which volume a PV stands for.
	Identify func(*corev1.PersistentVolume) discovery.Identity
	// Changed is told of each PV that needs another look. It must not block.
	Changed func(pv Known, gone bool)
}

// Cache is safe for concurrent use.
type Cache struct {
	Options

	mu     sync.Mutex
	byName map[string]Known
	byPath map[marks.Path][]string
	index  discovery.Index[string]
	runs   map[types.UID]run
	// gone keeps a lagging watch from bringing back a PV that has ended.
	gone   map[types.UID]time.Time
	pruned time.Time
	// losses counts the times that the watch has lost sight of any PV.
	losses int
}

// New makes an empty Cache.
func New(o Options) *Cache {
	return &Cache{
		Options: o, byName: map[string]Known{}, byPath: map[marks.Path][]string{},
		runs: map[types.UID]run{}, gone: map[types.UID]time.Time{},
	}
}

type change struct {
	pv   Known
	gone bool
}

// update makes changes under the lock, and tells of them after it.
func (c *Cache) update(edit func() []change) {
	c.mu.Lock()
	changes := edit()
	c.mu.Unlock()
	for _, change := range changes {
		c.Changed(change.pv, change.gone)
	}
}

// Listed takes in a fresh list, with which a new watch begins.
func (c *Cache) Listed(pvs []*corev1.PersistentVolume) {
	c.update(func() (changes []change) {
		c.losses++
		clear(c.gone)
		clear(c.runs)
		// The list may come from a server that is behind, so it drops nothing.
		for name, known := range c.byName {
			known.Unsure = true
			c.byName[name] = known
			changes = append(changes, change{pv: known})
		}
		for _, pv := range pvs {
			c.extendRun(pv)
			changes = append(changes, c.set(pv)...)
		}
		return changes
	})
}

// Watched takes in a version that the watch or a search brought.
func (c *Cache) Watched(pv *corev1.PersistentVolume) {
	c.update(func() []change {
		if _, gone := c.gone[pv.UID]; gone {
			return nil
		}
		c.extendRun(pv)
		return c.setIfNewer(pv)
	})
}

// Unwatched takes in a PV that has left the watch: it has ended, or has lost
// its label.
func (c *Cache) Unwatched(pv *corev1.PersistentVolume) {
	c.update(func() []change {
		c.losses++
		delete(c.runs, pv.UID)
		known, had := c.byName[pv.Name]
		if !had || known.PV.UID != pv.UID {
			return nil
		}
		known.Unsure = true
		c.byName[pv.Name] = known
		return []change{{pv: known}}
	})
}

// Ask calls read, which asks the API server about one name or writes to it, and
// takes in the answer: a PV, or nil if the node has none of that name. It gives
// back the newest that is then known.
func (c *Cache) Ask(name string, read func() (*corev1.PersistentVolume, error)) (Known, error) {
	c.mu.Lock()
	earlier, losses := c.byName[name], c.losses
	c.mu.Unlock()
	pv, err := read()
	if err != nil {
		return Known{}, err
	}
	var now Known
	c.update(func() (changes []change) {
		// What the watch brought during the request may be newer than the answer.
		overtaken := c.byName[name].PV != earlier.PV
		switch {
		case pv == nil && earlier.PV != nil:
			changes = c.drop(earlier.PV)
		case pv == nil:
		case overtaken:
			changes = c.setIfNewer(pv)
		default:
			changes = c.set(pv)
		}
		if pv != nil {
			delete(c.gone, pv.UID)
			now = c.byName[name]
			if c.losses != losses {
				now.Unsure = true // it may have ended since the answer
				c.byName[name], changes = now, append(changes, change{pv: now})
			}
		}
		return changes
	})
	return now, nil
}

// Drop takes out a PV that has certainly ended.
func (c *Cache) Drop(pv *corev1.PersistentVolume) { c.update(func() []change { return c.drop(pv) }) }

func (c *Cache) setIfNewer(pv *corev1.PersistentVolume) []change {
	old, had := c.byName[pv.Name]
	if !had || pv.ResourceVersion != old.PV.ResourceVersion && !before(pv.ResourceVersion, old.PV.ResourceVersion) {
		return c.set(pv)
	}
	if old.PV.Status.LastPhaseTransitionTime == nil || old.PV.Status.Phase == corev1.VolumeAvailable {
		return []change{{pv: old}} // its run may have grown
	}
	return nil
}

func (c *Cache) set(pv *corev1.PersistentVolume) (changes []change) {
	if pv.ManagedFields != nil {
		pv.ManagedFields = nil // they are a third of its size, and an update without them keeps them
	}
	old, had := c.byName[pv.Name]
	if had {
		c.unlist(old.PV)
	}
	known := Known{PV: pv, Identity: c.Identify(pv), Unsure: pv.Labels[marks.LabelNode] == ""}
	c.byName[pv.Name] = known
	c.byPath[marks.PathOf(pv)] = append(c.byPath[marks.PathOf(pv)], pv.Name)
	c.index.Set(pv.Name, known.Identity)
	switch {
	case had && old.PV.UID != pv.UID:
		delete(c.runs, old.PV.UID)
		return []change{{old, true}, {pv: known}}
	case had && old.PV.ResourceVersion == pv.ResourceVersion:
		return nil
	default:
		return []change{{pv: known}}
	}
}

func (c *Cache) drop(pv *corev1.PersistentVolume) []change {
	now := c.Now()
	if now.Sub(c.pruned) > tombstoneLife {
		c.pruned = now
		maps.DeleteFunc(c.gone, func(_ types.UID, at time.Time) bool { return now.Sub(at) > tombstoneLife })
	}
	c.gone[pv.UID] = now
	delete(c.runs, pv.UID)
	old, had := c.byName[pv.Name]
	if !had || old.PV.UID != pv.UID {
		return nil
	}
	c.unlist(old.PV)
	delete(c.byName, pv.Name)
	c.index.Delete(pv.Name)
	return []change{{old, true}}
}

func (c *Cache) unlist(pv *corev1.PersistentVolume) {
	path := marks.PathOf(pv)
	if c.byPath[path] = slices.DeleteFunc(c.byPath[path], func(name string) bool { return name == pv.Name }); len(c.byPath[path]) == 0 {
		delete(c.byPath, path)
	}
}

// All lists the PVs by name.
func (c *Cache) All() []Known {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(slices.Sorted(maps.Keys(c.byName)))
}

// At lists the PVs that have a path. There should be one at most.
func (c *Cache) At(path marks.Path) []Known {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(slices.Sorted(slices.Values(c.byPath[path])))
}

// Get finds a PV by name.
func (c *Cache) Get(name string) (Known, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.byName[name]
	return known, ok
}

// Overlapping lists the PVs that stand for any of these bytes.
func (c *Cache) Overlapping(id discovery.Identity) []Known {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(c.index.Overlapping(id))
}

func (c *Cache) named(names []string) []Known {
	pvs := make([]Known, len(names))
	for i, name := range names {
		pvs[i] = c.byName[name]
	}
	return pvs
}
