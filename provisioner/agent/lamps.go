package agent

import (
	"errors"
	"maps"
	"sync"

	"github.com/diskwarden/diskwarden/discovery"
)

// lamps remembers the bays that the agent has lit. Once a disk is pulled,
// nothing else leads to its bay, and the LED would point at its replacement.
type lamps struct {
	mu  sync.Mutex
	lit map[discovery.Bay]discovery.Identity
}

func (l *lamps) set(bay discovery.Bay, disk discovery.Identity, on bool) error {
	// An enclosure that answers late still switches its LED.
	err := bay.Light(on)
	if err != nil && !errors.Is(err, discovery.ErrPending) {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lit == nil {
		l.lit = map[discovery.Bay]discovery.Identity{}
	}
	l.lit[bay] = disk
	if !on {
		delete(l.lit, bay)
	}
	return err
}

// darkenEmpty switches off the bays whose disk has left.
func (l *lamps) darkenEmpty(inventory *discovery.Inventory) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.lit, func(bay discovery.Bay, disk discovery.Identity) bool {
		left := inventory.Find(disk) == discovery.Absent
		if left {
			go bay.Light(false) //nolint:errcheck // Some LEDs go with their disk, and the scan must not wait.
		}
		return left
	})
}
