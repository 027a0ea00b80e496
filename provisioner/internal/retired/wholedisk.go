package retired

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// The wipe of a filesystem or a partition leaves the rest of its disk. To erase that, the
// whole disk gets a PV that is never offered, and is retired like any other volume. So this
// file writes to no disk, and every guard of a wipe applies.

// wholeDiskPrefix begins the name of such a PV's path, at which there is nothing on the node.
const wholeDiskPrefix = "retired-disk-"

// AskToErase gives a PV to each disk of a retired volume that is not sanitized yet.
func (r *Volumes) AskToErase(id string) error {
	record, err := r.record(id)
	if err != nil {
		return err
	}
	s := r.survey()
	drives, entry := s.drivesOf(record), s.judge(record)
	class := r.with.View().Config.Classes[entry.Class]
	switch {
	case entry.SafeToPull:
		return fmt.Errorf("%w: the disk of %s is erased already", ErrNotErasable, entry.PV)
	case len(entry.ToErase) == 0 || entry.InUse:
		return fmt.Errorf("%w: the disk of %s holds %s", ErrNotErasable, entry.PV, strings.Join(entry.SharedWith, "; "))
	case class == nil:
		return fmt.Errorf("%w: the class %s of %s is not in the configuration; add it again", ErrNotErasable, entry.Class, entry.PV)
	}
	defer r.with.Rescan()
	defer r.with.EnqueueAll() // a layout has to be taken apart first
	for _, drive := range drives {
		whole := r.with.Ledger.Lookup(drive.Identity)
		if whole.ToErase || r.survey().sanitized(drive.Identity, record) {
			continue
		}
		// As Used it is held whatever its class says, even if it is taken back.
		whole = whole.After(usage.UsedByHost)
		whole.ToErase, whole.Retired = true, &marks.Retired{
			ID: string(whole.ID), Class: class.Name, Path: filepath.Join(class.HostDir, wholeDiskPrefix+string(whole.ID)), Identity: drive.Identity,
		}
		if _, err := r.with.Ledger.Put(whole); err != nil {
			return err
		}
	}
	return nil
}

// ErrNotErasable is the fault of a request that waiting will not mend.
var ErrNotErasable = errors.New("nothing is erased")

// PlaceWholeDisks comes before the view is shown to any pass. A disk keeps its place once it
// is erased, so that a later write to it is noticed.
func (r *Volumes) PlaceWholeDisks(v *nodeview.View) {
	for _, record := range r.with.Ledger.Retired() {
		path, class := marks.Path(record.Retired.Path), v.Config.Classes[record.Retired.Class]
		name := filepath.Base(string(path))
		if name != wholeDiskPrefix+string(record.ID) || class == nil || v.LayoutOn(record.Identity) != nil {
			continue
		}
		hasEntry := slices.ContainsFunc(v.Overlapping(record.Identity), func(other marks.Path) bool {
			place := v.Places[other]
			return place.Publishable() && place.Volume.Identity.Matches(record.Identity)
		})
		if hasEntry && len(r.with.PVs.At(path)) == 0 {
			continue
		}
		for _, drive := range v.Hardware.Drives(record.Identity) {
			if drive.Identity.Matches(record.Identity) && drive.Size > 0 {
				v.Set(path, nodeview.Place{Entry: discovery.Entry{Name: name, Volume: drive}, Class: class, WholeDisk: true})
			}
		}
	}
}

// TakenBack holds for the place of a whole disk that has gone back into use since the scan.
func (r *Volumes) TakenBack(place nodeview.Place) bool {
	return place.WholeDisk && r.with.Ledger.Lookup(place.Volume.Identity).Retired == nil
}

// Watch notices writes to a disk that was safe to pull. It goes by the count of the whole
// disk, which no partition's count shows, and which needs no entry in a directory.
func (r *Volumes) Watch() error {
	seen, s := map[*discovery.BlockDevice]bool{}, r.survey()
	for _, record := range r.with.Ledger.Retired() {
		for _, drive := range s.drivesOf(record) {
			if seen[drive.Device] {
				continue
			}
			seen[drive.Device] = true
			whole, now := r.with.Ledger.Lookup(drive.Identity), r.with.Disks.Written(drive)
			switch {
			// The pass that ends a PV has to find the record as it left it.
			case whole.PV != ledger.Link{}, whole.Sealed.Left, now == discovery.Written{}:
				continue
			case now.MovedSince(whole.Sealed):
				whole.Sealed.Left = true
			case whole.Sealed == discovery.Written{} && whole.Stored() && r.survey().sanitized(drive.Identity, record):
				whole.Sealed = now
			default:
				continue
			}
			if _, err := r.with.Ledger.Put(whole); errors.Is(err, ledger.ErrChanged) {
				return r.Watch()
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// unseal is for a volume that goes back into use. It also drops the request to erase its disk, unless that has its PV.
func (r *Volumes) unseal(volume discovery.Identity) error {
	for _, whole := range r.with.Ledger.Overlapping(volume) {
		_, err := r.with.Ledger.Change(whole.ID, func(whole ledger.Record) (ledger.Record, error) {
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
