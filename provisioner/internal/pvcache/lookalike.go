package pvcache

import "github.com/diskwarden/diskwarden/discovery"

// Lookalikes lists the PVs that may stand for these bytes under other identifiers.
func (c *Cache) Lookalikes(id discovery.Identity) []Known {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(c.index.MayOverlap(id))
}
