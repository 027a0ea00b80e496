package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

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

// Place is one entry of a discovery directory.
type Place struct {
	discovery.Entry
	// Seen is where this process sees it.
	Seen string
	// Class is the class that would publish it; nil if none admits it.
	Class *config.Class
	// Refusal is why Class cannot, if it cannot.
	Refusal  error
	Prepared Prepared
	// WholeDisk marks the place of a retired disk that no directory has an entry for.
	WholeDisk bool
}

// Usable reports whether there is a volume at the place.
func (p Place) Usable() bool { return p.Name != "" && p.Err == nil }

// View is one scan, read through one configuration. It is never changed.
type View struct {
	Config   *config.Config
	Hardware Hardware
	Places   map[Path]Place
	// ScannedAt is when the scan began.
	ScannedAt time.Time
	// Unlisted holds, by hostDir, why a directory could not be read.
	Unlisted map[string]error
	index    discovery.Index[Path]
	layouts  []layout.Status
	shares   map[Path]decide.Share
}

// NewView assigns the entries of a scan to classes.
func NewView(cfg *config.Config, listings map[string]discovery.Listing, hardware Hardware, scannedAt time.Time) *View {
	v := &View{Config: cfg, ScannedAt: scannedAt, Hardware: hardware, Places: map[Path]Place{}, Unlisted: map[string]error{}, layouts: hardware.Layouts()}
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
			admitted := class.Takes(entry.Name) && !stray && (len(class.Devices) == 0 || !hardware.Deselected(entry, class))
			if (place.Class == nil || place.Refusal != nil) && admitted {
				place.Class, place.Refusal = class, refusal(class, place.Entry)
			}
			v.Places[path] = place
			if place.Usable() {
				v.index.Set(path, place.Volume.Identity)
			}
		}
	}
	v.placeLayouts()
	return v
}

func refusal(class *config.Class, e discovery.Entry) error {
	switch {
	case e.Err != nil:
		return e.Err
	case discovery.Printable(e.Name) != e.Name:
		return errors.New("its name holds a control character or is not UTF-8; rename it")
	case discovery.IsDoor(e.Name):
		return errors.New("its name is of the form that the agent gives to a tenant's directory; rename it")
	case isKernelName(class, e):
		return fmt.Errorf("another disk may have this name after a reboot; remove the class's hostDir, and select the disk with devices: [{%s}], or link it through /dev/disk/by-id", selectorFor(e.Volume))
	case e.Volume.Mount != nil && class.VolumeMode == corev1.PersistentVolumeBlock:
		return fmt.Errorf("%s is a mounted directory, but class %s has volumeMode Block; link the device instead", e.Volume.Path, class.Name)
	case e.Volume.Size == 0:
		return fmt.Errorf("%s reports a size of zero; mount a real filesystem there", e.Volume.Path)
	case e.Volume.Mount != nil && e.Volume.Mount.Type == "devtmpfs":
		return fmt.Errorf("%s is a directory of /dev, which lives in memory; link the device instead", e.Volume.Path)
	default:
		return nil
	}
}

// isKernelName holds for an entry that goes by a device's number or kernel name, and is
// no link of the admin's that could be pointed at a better one.
func isKernelName(class *config.Class, e discovery.Entry) bool {
	d, isLink := e.Volume.Device, e.Link != discovery.Link{}
	switch {
	case d == nil || e.Volume.Mount != nil:
		return false
	case inDev(Path(filepath.Join(class.HostDir, e.Name))):
		return e.Name == d.Name || e.Name == d.Num.String() || filepath.Base(class.HostDir) == "by-diskseq"
	default:
		return !isLink
	}
}

// selectorFor words a selector that picks the volume's disk and its like.
func selectorFor(v discovery.Volume) string {
	if disks := v.Disks(); len(disks) > 0 && disks[0].Disk.Model != "" {
		return fmt.Sprintf("model: [%q]", disks[0].Disk.Model)
	}
	return `byID: ["NAME"]`
}

// classOf gives the class that manages pv, or nil. That is its own or, once
// that has been renamed or moved, the one that now covers its path.
func (v *View) classOf(pv *corev1.PersistentVolume) *config.Class {
	path := marks.PathOf(pv)
	dir := filepath.Dir(string(path))
	if own := v.Config.Classes[pv.Spec.StorageClassName]; own != nil && own.HostDir == dir {
		return own
	}
	if place := v.Places[path]; place.Class != nil {
		return place.Class
	} else if !place.Prepared.IsZero() {
		return ClassOf(v.Config, place.Prepared.Status.Layout)
	}
	for _, class := range v.Config.SortedClasses() {
		if class.HostDir == dir && class.Takes(filepath.Base(string(path))) {
			return class
		}
	}
	return nil
}

// problem says why there is no volume at a path.
func (v *View) problem(path Path) string {
	if err := cmp.Or(v.Places[path].Err, v.Unlisted[filepath.Dir(string(path))]); err != nil {
		return err.Error()
	}
	return "there is nothing at " + string(path)
}

func (v *View) changedSince(old *View) []Path {
	var paths []Path
	for path, place := range v.Places {
		if !place.same(old.Places[path]) || !place.Volume.Changed.Equal(old.Places[path].Volume.Changed) || place.Volume.Top != old.Places[path].Volume.Top {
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

func (p Place) same(o Place) bool {
	a, b := p.Volume, o.Volume
	sameDevice := func(x, y *discovery.BlockDevice) bool {
		return x.Name == y.Name && x.Num == y.Num && x.Region == y.Region && x.ReadOnly == y.ReadOnly
	}
	sameMount := (a.Mount == nil) == (b.Mount == nil) && (a.Mount == nil || a.Mount.ID == b.Mount.ID && slices.Equal(a.Mount.Options, b.Mount.Options))
	sameEntry := p.Name == o.Name && p.Link == o.Link && (p.Class == nil) == (o.Class == nil) && errorText(p.Err) == errorText(o.Err)
	sameVolume := a.Identity.Equal(b.Identity) && a.Size == b.Size && slices.Equal(a.Holders, b.Holders) && slices.EqualFunc(a.Stack, b.Stack, sameDevice)
	return sameEntry && sameVolume && sameMount && p.Prepared.same(o.Prepared)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Contenders lists the entry at path, and those that overlap it and could get a
// PV in its place.
func (v *View) Contenders(path Path, unclaimed func(Path) bool, recorded func(discovery.Identity) bool) (entries []decide.Entry) {
	for _, other := range v.index.Overlapping(v.Places[path].Volume.Identity) {
		if place := v.Places[other]; other == path || place.Class != nil && place.Refusal == nil && unclaimed(other) {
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

func (v *View) describeDisks(volume discovery.Volume) []marks.Disk {
	var disks []marks.Disk
	for _, d := range volume.Disks() {
		// The paths of a multipath map are one disk.
		if key := d.Disk.Key(); !slices.ContainsFunc(disks, func(o marks.Disk) bool { return o.ID == key }) {
			disks = append(disks, marks.Disk{
				ID: key, Model: d.Disk.Model, Serial: d.Disk.Serial, Size: d.Size, Transport: d.Transport, Slot: v.Hardware.Bay(d).Name,
				OtherNamespaces: v.Hardware.OtherNamespaces(d.Disk),
			})
		}
	}
	slices.SortFunc(disks, func(a, b marks.Disk) int { return cmp.Compare(a.ID, b.ID) })
	return disks
}

func mediaOf(volume discovery.Volume) marks.Media {
	var media marks.Media
	for _, d := range volume.Disks() {
		switch {
		case d.Rotational:
			return marks.MediaHDD
		case d.Transport != discovery.TransportNVMe:
			media = marks.MediaSSD
		case media == "":
			media = marks.MediaNVMe
		}
	}
	return media
}
