package agent

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// settleTime is how long a new device must stay free before a selector takes
// it, so that udev, multipathd, md and boot scripts get there first.
const settleTime = 5 * time.Second

// linker keeps the links of the classes that have device selectors.
type linker struct {
	*agent
	// freeSince is keyed by link name.
	freeSince map[string]time.Time
	// settled is set while no selected device waits for its link.
	settled atomic.Bool
}

func (l *linker) makeDirectories(cfg *config.Config) {
	for _, class := range cfg.Classes {
		if len(class.Devices) > 0 {
			_ = os.MkdirAll(class.MountDir, 0o755) // the scan reports a directory that is missing
		}
	}
}

// maintain links what has settled, and says when the next device will have.
func (l *linker) maintain(view *nodeview.View, inventory *discovery.Inventory) (due time.Duration) {
	classes := slices.DeleteFunc(view.Config.SortedClasses(), func(c *config.Class) bool { return len(c.Devices) == 0 })
	if len(classes) == 0 {
		l.settled.Store(true)
		return 0
	}
	l.removeDeadLinks(view)
	freeSince := map[string]time.Time{}
	for _, c := range inventory.Candidates() {
		class := view.Config.ClassSelecting(c)
		_, reached := view.EntryFor(c.Device.Identity())
		if l.restore(view, classes, c) || reached {
			continue
		}
		if class == nil || len(c.Unfit) > 0 || view.LayoutOn(c.Device.Identity()) != nil {
			continue
		}
		since, seen := l.freeSince[c.LinkName()]
		if !seen {
			since = time.Now()
		}
		freeSince[c.LinkName()] = since
		if left := settleTime - time.Since(since); left <= 0 {
			l.link(c, class)
		} else if due == 0 || left < due {
			due = left
		}
	}
	l.freeSince = freeSince
	l.settled.Store(len(freeSince) == 0)
	return due
}

// restore reports whether a selector's PV has the disk, or may. It makes that PV's
// link lead to the disk again, whatever a tenant or a new kernel has done since.
func (l *linker) restore(view *nodeview.View, classes []*config.Class, c discovery.Candidate) bool {
	id := c.Device.Identity()
	linkOf := func(pv pvcache.Known) string {
		dir, name := filepath.Split(string(marks.PathOf(pv.PV)))
		if i := slices.IndexFunc(classes, func(class *config.Class) bool { return class.HostDir == filepath.Clean(dir) }); i >= 0 && discovery.IsSelectorLink(name) {
			return filepath.Join(classes[i].MountDir, name)
		}
		return ""
	}
	for _, pv := range l.reconciler.PVs.Overlapping(id) {
		link := linkOf(pv)
		if link == "" || !pv.Identity.Matches(id) {
			continue
		}
		// A link that still leads to its disk is mended only for NVMe, where it may go through
		// a name made of an EUI, which can vanish or move.
		if !view.Places[marks.PathOf(pv.PV)].Volume.Identity.Matches(id) || c.Device.Transport == discovery.TransportNVMe && !id.Weak() {
			if changed, err := c.Mend(link); err != nil {
				l.Log.Error("cannot mend the link of a selected device; the class's mountDir must be writable", "link", link, "error", err)
			} else if changed {
				l.Log.Info("link mended", "link", link, "device", c.Device.Name, "through", c.Names[0])
			}
		}
		return true
	}
	return slices.ContainsFunc(l.reconciler.PVs.Lookalikes(id), func(pv pvcache.Known) bool {
		return linkOf(pv) != "" && view.Hardware.Find(pv.Identity) != discovery.Present
	})
}

func (l *linker) link(c discovery.Candidate, class *config.Class) {
	if err := c.Link(class.MountDir); err != nil {
		l.Log.Error("cannot link a selected device; the class's mountDir must be writable", "device", c.Device.Name, "class", class.Name, "error", err)
		return
	}
	l.Log.Info("device selected", "device", c.Device.Name, "class", class.Name, "link", c.LinkName())
}

// removeDeadLinks keeps the link of a PV, so that its disk may return.
func (l *linker) removeDeadLinks(view *nodeview.View) {
	for path, place := range view.Places {
		bySelector := place.Class != nil && len(place.Class.Devices) > 0 && place.Prepared.IsZero()
		if !bySelector || place.Usable() || len(l.reconciler.PVs.At(path)) > 0 {
			continue
		}
		if err := discovery.RemoveDeadLink(filepath.Join(place.Class.MountDir, place.Name)); err != nil {
			l.Log.Warn("cannot remove the link of a disk that is gone", "path", path, "error", err)
		}
	}
}
