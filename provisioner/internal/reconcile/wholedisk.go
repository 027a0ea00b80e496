package reconcile

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// The wipe of a filesystem or a partition leaves the rest of its disk. To erase that, the
// whole disk gets a PV that is never offered, and is retired like any other volume. So this
// file writes to no disk, and every guard of a wipe applies.

// wholeDiskPrefix begins the name of such a PV's path, at which there is nothing on the node.
const wholeDiskPrefix = "retired-disk-"

// AskToErase gives a PV to each disk of a retired volume that is not sanitized yet.
func (r *Reconciler) AskToErase(id string) error {
	record, err := r.retiredRecord(id)
	if err != nil {
		return err
	}
	entry := r.judgeRetired(record)
	class := r.View().Config.Classes[entry.Class]
	switch {
	case entry.SafeToPull:
		return fmt.Errorf("%w: the disk of %s is erased already", ErrNotErasable, entry.PV)
	case len(entry.ToErase) == 0 || entry.InUse:
		return fmt.Errorf("%w: the disk of %s holds %s", ErrNotErasable, entry.PV, strings.Join(entry.SharedWith, "; "))
	case class == nil:
		return fmt.Errorf("%w: the class %s of %s is not in the configuration; add it again", ErrNotErasable, entry.Class, entry.PV)
	}
	defer r.Rescan()
	defer r.EnqueueAll() // a layout has to be taken apart first
	for _, drive := range r.View().Hardware.Drives(record.Identity) {
		whole := r.Ledger.Lookup(drive.Identity)
		if whole.ToErase || r.sanitized(drive.Identity, record) {
			continue
		}
		// As Used it is held whatever its class says, even if it is taken back.
		whole = whole.After(usage.UsedByHost)
		whole.ToErase, whole.Retired = true, &marks.Retired{
			ID: string(whole.ID), Class: class.Name, Path: filepath.Join(class.HostDir, wholeDiskPrefix+string(whole.ID)), Identity: drive.Identity,
		}
		if _, err := r.Ledger.Put(whole); err != nil {
			return err
		}
	}
	return nil
}

// ErrNotErasable is the fault of a request that waiting will not mend.
var ErrNotErasable = errors.New("nothing is erased")

// placeWholeDisks comes before the view is shown to any pass. A disk keeps its place once it
// is erased, so that a later write to it is noticed.
func (r *Reconciler) placeWholeDisks(v *View) {
	for _, record := range r.Ledger.Retired() {
		path, class := Path(record.Retired.Path), v.Config.Classes[record.Retired.Class]
		name := filepath.Base(string(path))
		if name != wholeDiskPrefix+string(record.ID) || class == nil || v.LayoutOn(record.Identity) != nil {
			continue
		}
		hasEntry := slices.ContainsFunc(v.index.Overlapping(record.Identity), func(other Path) bool {
			place := v.Places[other]
			return place.Class != nil && place.Refusal == nil && place.Volume.Identity.Matches(record.Identity)
		})
		if hasEntry && len(r.PVs.At(path)) == 0 {
			continue
		}
		for _, drive := range v.Hardware.Drives(record.Identity) {
			if drive.Identity.Matches(record.Identity) && drive.Size > 0 {
				v.Places[path] = Place{Entry: discovery.Entry{Name: name, Volume: drive}, Class: class, WholeDisk: true}
				v.index.Set(path, drive.Identity)
			}
		}
	}
}

// outlived holds for the place of a disk that has been taken back since the scan.
func (s *step) outlived() bool {
	return s.place.WholeDisk && s.Ledger.Lookup(s.place.Volume.Identity).Retired == nil
}

// WatchRetired notices writes to a disk that was safe to pull. It goes by the count of the whole
// disk, which no partition's count shows, and which needs no entry in a directory.
func (r *Reconciler) WatchRetired() error {
	seen := map[*discovery.BlockDevice]bool{}
	for _, record := range r.Ledger.Retired() {
		for _, drive := range r.View().Hardware.Drives(record.Identity) {
			if seen[drive.Device] {
				continue
			}
			seen[drive.Device] = true
			whole, now := r.Ledger.Lookup(drive.Identity), r.Disks.Written(drive)
			switch {
			// The pass that ends a PV has to find the record as it left it.
			case whole.PV != ledger.Link{}, whole.Sealed.Left, now == discovery.Written{}:
				continue
			case now.MovedSince(whole.Sealed):
				whole.Sealed.Left = true
			case whole.Sealed == discovery.Written{} && whole.Stored() && r.sanitized(drive.Identity, record):
				whole.Sealed = now
			default:
				continue
			}
			if _, err := r.Ledger.Put(whole); errors.Is(err, ledger.ErrChanged) {
				return r.WatchRetired()
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// unseal is for a volume that goes back into use. It also drops the request to erase its disk, unless that has its PV.
func (r *Reconciler) unseal(volume discovery.Identity) error {
	for _, whole := range r.Ledger.Overlapping(volume) {
		_, err := r.Ledger.Change(whole.ID, func(whole ledger.Record) (ledger.Record, error) {
			if !whole.Sealed.Left {
				whole.Sealed = discovery.Written{}
			}
			if whole.ToErase && whole.PV.Name == "" {
				whole.Retired, whole.ToErase = nil, false
			}
			return whole, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sanitized reports whether verified wipes have sanitized all of a whole disk, and nothing has
// written to it since. own is the record that is leaving; every other counts only once it is retired.
func (r *Reconciler) sanitized(disk discovery.Identity, own ledger.Record) bool {
	done := func(record ledger.Record) bool {
		if record.ID == own.ID {
			return own.Wiped().Sanitized
		}
		return record.Retired != nil && record.Wiped().Sanitized
	}
	whole, l := r.Ledger.Lookup(disk), r.View().LayoutOn(disk)
	switch {
	case whole.Sealed.Left:
		return false
	case l == nil:
		return done(whole)
	}
	// What lies between a layout's volumes was blank when it was built, and no tenant can reach it.
	for i, record := range r.recordsOf(l.Layout) {
		keyless := l.Pristine && l.Encrypt && r.Layouts.Key(l.Volumes()[i]) == layout.KeyDestroyed
		if !done(record) && !keyless {
			return false
		}
	}
	return slices.ContainsFunc(l.Members, disk.Matches)
}

// coversDisks reports whether all that would leave with a volume's disks is sanitized.
func (r *Reconciler) coversDisks(own ledger.Record, disks []marks.Disk) bool {
	var wholes []discovery.Identity
	for _, drive := range r.View().Hardware.Drives(own.Identity) {
		wholes = append(wholes, drive.Identity)
	}
	for _, disk := range own.Identity.Hardware() {
		whole := discovery.Identity{Region: discovery.Region{Disk: disk}}
		if slices.ContainsFunc(wholes, whole.Overlaps) {
			continue
		}
		// Nothing is known of the other namespaces of a drive that has left.
		if slices.ContainsFunc(disks, func(d marks.Disk) bool { return d.ID == disk.Key() && d.OtherNamespaces > 0 }) {
			return false
		}
		wholes = append(wholes, whole)
	}
	return len(wholes) > 0 && !slices.ContainsFunc(wholes, func(whole discovery.Identity) bool { return !r.sanitized(whole, own) })
}
