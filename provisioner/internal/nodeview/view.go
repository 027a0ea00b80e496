// Package nodeview owns what one scan shows of the node, read through one
// configuration: which entry belongs to which class, and what lies beside it.
// It writes nothing, and speaks to no API server.
package nodeview

import (
	"cmp"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Path is an entry's path on the node.
type Path = marks.Path

// Hardware is the node's block devices at the time of a scan.
type Hardware interface {
	Find(id discovery.Identity) discovery.Presence
	// Dead says how the kernel has given up on a disk of the volume, if it has.
	Dead(id discovery.Identity) string
	Bay(disk *discovery.BlockDevice) discovery.Bay
	HoldsSystem(disk *discovery.BlockDevice) bool
	// Drives lists the whole devices that would leave the node with the volume's disks.
	Drives(id discovery.Identity) []discovery.Volume
	OtherNamespaces(disk discovery.DiskID) int
	// Deselected holds for a selector's link whose disk the class no longer picks.
	Deselected(entry discovery.Entry, class *config.Class) bool
	// Lookalikes lists the whole disks that may be a volume under new identifiers.
	Lookalikes(id discovery.Identity) []discovery.Identity
	// LastingName is a path in /dev that leads to the device after a reboot too, or "".
	LastingName(d *discovery.BlockDevice) string
	// Layouts lists what the agent has built, and CannotPrepare says why it cannot build a shape.
	Layouts() []layout.Status
	CannotPrepare(layout.Shape) error
}

// View is one scan, read through one configuration. It is never changed once a pass can see it.
type View struct {
	Config   *config.Config
	Hardware Hardware
	Places   map[Path]Place
	// ScannedAt is when the scan began.
	ScannedAt time.Time
	// Unlisted holds, by hostDir, why a directory could not be read.
	Unlisted map[string]error
	Layouts  []layout.Status
	// Shares has the part of each directory that shares its filesystem.
	Shares map[Path]decide.Share
	index  discovery.Index[Path]
}

// New assigns the entries of a scan to classes.
func New(cfg *config.Config, listings map[string]discovery.Listing, hardware Hardware, scannedAt time.Time) *View {
	v := &View{Config: cfg, ScannedAt: scannedAt, Hardware: hardware, Places: map[Path]Place{}, Unlisted: map[string]error{}, Layouts: hardware.Layouts()}
	for _, class := range cfg.SortedClasses() {
		listing := listings[class.MountDir]
		if listing.Err != nil {
			v.Unlisted[class.HostDir] = listing.Err
		}
		for _, entry := range listing.Entries {
			path := Path(filepath.Join(class.HostDir, entry.Name))
			place, seen := v.Places[path]
			if !seen {
				place.Entry, place.Seen = entry, filepath.Join(class.MountDir, entry.Name)
			}
			// The directory may itself be the root of a filesystem.
			stray := entry.Name == "lost+found" && entry.Err != nil
			untaken := place.Class == nil || place.Refusal != nil
			if untaken && !stray && v.admits(class, entry) {
				place.Class, place.Refusal = class, refusal(class, place.Entry)
			}
			v.Set(path, place)
		}
	}
	v.placeLayouts()
	return v
}

func (v *View) admits(class *config.Class, entry discovery.Entry) bool {
	takes := class.Applies() && class.Takes(entry.Name)
	return takes && (len(class.Devices) == 0 || !v.Hardware.Deselected(entry, class))
}

// Set puts a place at a path. It is only for a view that no pass can see yet.
func (v *View) Set(path Path, place Place) {
	v.Places[path] = place
	if place.Usable() {
		v.index.Set(path, place.Volume.Identity)
	} else {
		v.index.Delete(path)
	}
}

// Overlapping lists the entries that share bytes with a volume.
func (v *View) Overlapping(id discovery.Identity) []Path { return v.index.Overlapping(id) }

// ClassOfPV gives the class that manages pv, or nil. That is its own or, once
// that has been renamed or moved, the one that now covers its path.
func (v *View) ClassOfPV(pv *corev1.PersistentVolume) *config.Class {
	path := marks.PathOf(pv)
	dir := filepath.Dir(string(path))
	if own, ok := v.Config.Classes[pv.Spec.StorageClassName]; ok && own.HostDir == dir {
		return own
	}
	place := v.Places[path]
	if place.Class != nil {
		return place.Class
	}
	if !place.Prepared.IsZero() {
		return ClassOf(v.Config, place.Prepared.Status.Layout)
	}
	for _, class := range v.Config.SortedClasses() {
		if class.Applies() && class.HostDir == dir && class.Takes(filepath.Base(string(path))) {
			return class
		}
	}
	return nil
}

// Problem says why there is no volume at a path.
func (v *View) Problem(path Path) string {
	if err := cmp.Or(v.Places[path].Err, v.Unlisted[filepath.Dir(string(path))]); err != nil {
		return err.Error()
	}
	return "there is nothing at " + string(path)
}

// ChangedSince lists the paths at which a pass could now decide otherwise.
func (v *View) ChangedSince(old *View) []Path {
	var paths []Path
	for path, place := range v.Places {
		if !place.Same(old.Places[path]) || !place.Volume.Changed.Equal(old.Places[path].Volume.Changed) || place.Volume.Top != old.Places[path].Volume.Top {
			paths = append(paths, path)
		}
	}
	for path := range old.Places {
		if _, ok := v.Places[path]; !ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// Contenders lists the entry at path, and those that overlap it and could get a
// PV in its place.
func (v *View) Contenders(path Path, unclaimed func(Path) bool, recorded func(discovery.Identity) bool) (entries []decide.Entry) {
	for _, other := range v.index.Overlapping(v.Places[path].Volume.Identity) {
		place := v.Places[other]
		if other == path || place.Publishable() && unclaimed(other) {
			entries = append(entries, decide.Entry{Path: other, Free: len(place.Volume.Holders) == 0, Recorded: recorded(place.Volume.Identity)})
		}
	}
	return entries
}

// EntryFor finds an entry of some class that leads to these bytes.
func (v *View) EntryFor(id discovery.Identity) (Path, bool) {
	for _, path := range v.index.Overlapping(id) {
		if v.Places[path].Class != nil {
			return path, true
		}
	}
	return "", false
}
