package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func (s *step) retirement(d decide.Decision) *marks.Retired {
	pv := s.seen.PV.DeepCopy()
	maps.DeleteFunc(pv.Labels, func(key, _ string) bool { return strings.HasPrefix(key, marks.Prefix) })
	return &marks.Retired{
		FSType: pv.Spec.Local.FSType, AccessModes: pv.Spec.AccessModes, Labels: pv.Labels,
		ID: string(d.Record.ID), PV: pv.Name, PVUID: pv.UID, Class: pv.Spec.StorageClassName, Path: string(s.path), Mode: modeOf(pv),
		Capacity: *pv.Spec.Capacity.Storage(), Owner: pv.Annotations[marks.AnnProvisionedBy], Identity: d.Record.Identity,
		Disks: marks.JSON[[]marks.Disk](pv, marks.AnnDisks), Health: d.Marks.Health, At: s.seen.Now.UTC().Truncate(time.Second),
		Remains: d.Record.Wipe.Proof.Remains(),
	}
}

// Retired lists the retired volumes whose hardware is still on the node, and
// whose own PV is gone.
func (r *Reconciler) Retired() []marks.Retired {
	var list []marks.Retired
	for _, record := range r.Ledger.Retired() {
		if !hasPV(record) && r.onNode(record.Identity) {
			list = append(list, r.judgeRetired(record))
		}
	}
	return withVitalsOnce(list)
}

// hasPV holds for a retired volume whose last PV has yet to go, or to come.
func hasPV(record ledger.Record) bool { return record.ToErase || record.PV.UID == record.Retired.PVUID }

// judgeRetired says whether a retired volume's disks are safe to pull, and if not, what is left on them.
func (r *Reconciler) judgeRetired(record ledger.Record) marks.Retired {
	entry, drives := *record.Retired, r.View().Hardware.Drives(record.Identity)
	volumes, users := r.otherVolumesOn(record, drives), r.usersOf(drives)
	entry.SharedWith, entry.InUse = slices.Concat(volumes, users), len(users) > 0
	if r.coversDisks(record, entry.Disks) {
		entry.SafeToPull = len(entry.SharedWith) == 0
		return entry
	}
	entry.SafeToPull, entry.SharedWith = false, append(entry.SharedWith, r.unsanitized(record, drives))
	for _, drive := range drives {
		if len(volumes) == 0 && !r.sanitized(drive.Identity, record) {
			entry.ToErase = append(entry.ToErase, drive.Disks()[0].Disk.Key())
		}
	}
	return entry
}

// unsanitized names the likeliest part of a volume's disks that its wipe has not sanitized.
func (r *Reconciler) unsanitized(record ledger.Record, drives []discovery.Volume) string {
	written := slices.ContainsFunc(drives, func(d discovery.Volume) bool { return r.Ledger.Lookup(d.Identity).Sealed.Left })
	switch {
	case record.Identity.IsFilesystem() && !written:
		return "what a filesystem keeps outside its files, as in its journal"
	case written, !record.Usage.Clean():
		return "data that may have been written since its wipe"
	case record.Retired.Remains != "":
		return "copies that its wipe may not have reached (" + record.Retired.Remains + ")"
	case !record.Sanitized:
		return "blocks that its wipe may only have unmapped"
	default:
		return "space outside this volume that no wipe has covered"
	}
}

// maxNamed keeps the Node's annotation small.
const maxNamed = 5

func fewOf(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxNamed)]
}

// usersOf leaves out the disks of a layout, which the agent itself holds.
func (r *Reconciler) usersOf(drives []discovery.Volume) (users []string) {
	for _, drive := range drives {
		if l := r.View().LayoutOn(drive.Identity); l == nil || l.Condition == layout.Foreign {
			for _, holder := range drive.Holders {
				users = append(users, "something in use: "+holder.String())
			}
		}
	}
	return fewOf(users)
}

func (r *Reconciler) onNode(id discovery.Identity) bool {
	return len(r.View().index.Overlapping(id)) > 0 || len(id.Hardware()) > 0 && r.View().Hardware.Find(id) != discovery.Absent
}

// otherVolumesOn names what has to be retired too, or must stay, before the drives may be erased or pulled.
func (r *Reconciler) otherVolumesOn(record ledger.Record, drives []discovery.Volume) []string {
	var users []string
	live := func(id discovery.Identity) bool {
		onDrive := schedule.ShareDisk(id, record.Identity) || slices.ContainsFunc(drives, func(d discovery.Volume) bool { return schedule.ShareDisk(id, d.Identity) })
		if !onDrive {
			return false
		}
		other := r.Ledger.Lookup(id)
		return other.Retired == nil || hasPV(other) && !other.ToErase
	}
	for _, pv := range r.PVs.All() {
		if live(pv.Identity) {
			users = append(users, "the PV "+pv.PV.Name)
		}
	}
	v := r.View()
	for path, place := range v.Places {
		if id := place.Volume.Identity; place.Usable() && len(r.PVs.At(path)) == 0 && live(id) && !r.coveredByRetired(id) {
			users = append(users, "the entry "+string(path))
		} else if p := place.Prepared; !place.Usable() && !p.IsZero() && p.Layout == record.Prepared.Layout && len(r.PVs.At(path)) == 0 {
			if other := r.recordsOf(p.Status.Layout)[p.Number-1]; other.Retired == nil && !other.Usage.Clean() && p.key() != layout.KeyDestroyed {
				users = append(users, "the closed volume "+string(path))
			}
		}
	}
	for _, drive := range drives {
		for _, name := range r.foreignAt(v, "", drive.Identity) {
			users = append(users, "the PV "+name+", which diskwarden did not make")
		}
		if v.Hardware.HoldsSystem(drive.Device) {
			users = append(users, "the node's own files")
		}
	}
	return fewOf(users)
}

func (r *Reconciler) coveredByRetired(id discovery.Identity) bool {
	return slices.ContainsFunc(r.Ledger.Overlapping(id), func(record ledger.Record) bool { return record.Retired != nil })
}

// disksOf finds the disks of a closed volume too, through the entries of its members.
func (r *Reconciler) disksOf(id discovery.Identity) (disks []*discovery.BlockDevice) {
	v := r.View()
	for _, path := range v.index.Overlapping(id) {
		volume := v.Places[path].Volume
		if volume.Identity.Matches(id) {
			return volume.Disks()
		}
		if v.LayoutOn(volume.Identity) != nil {
			disks = append(disks, volume.Disks()...)
		}
	}
	return disks
}

// LightRetired switches the LEDs of a retired volume, and says where it is.
func (r *Reconciler) LightRetired(entry marks.Retired, on bool) string {
	return r.light(r.disksOf(entry.Identity), entry.Disks, on)
}

// Unretire takes a retired volume back into use. Its disk's present health
// becomes its baseline, or an old fault would retire it again.
func (r *Reconciler) Unretire(id string) error {
	record, err := r.retiredRecord(id)
	if err != nil {
		return err
	}
	for _, path := range r.View().index.Overlapping(record.Identity) {
		if r.Health.Verdict(string(path)).Probed {
			if err := r.Health.Accept(string(path)); err != nil {
				return err
			}
		}
	}
	record.Retired, record.ToErase, record.Cordon = nil, false, ledger.Cordon{}
	if _, err = r.Ledger.Put(record); err == nil {
		err = r.unseal(record.Identity)
	}
	r.EnqueueAll() // an encrypted volume is closed until it has a new key, and so is in no index
	return err
}

func (r *Reconciler) retiredRecord(id string) (ledger.Record, error) {
	for _, record := range r.Ledger.Retired() {
		if string(record.ID) == strings.TrimSpace(id) {
			return record, nil
		}
	}
	return ledger.Record{}, fmt.Errorf("%w: %q", ErrNotRetired, id)
}

// ErrNotRetired is the fault of an ID that names no retired volume.
var ErrNotRetired = fmt.Errorf("no volume in %s has this id", marks.AnnRetired)

// RecallRetired takes the Node's list into a ledger that was lost, so that a
// retired disk is not offered again after the node is re-imaged.
func (r *Reconciler) RecallRetired(list []marks.Retired) error {
	for _, entry := range list {
		record := r.Ledger.Lookup(entry.Identity)
		if record.Stored() || entry.Identity.IsZero() {
			continue
		}
		entry.ID, entry.SharedWith, entry.ToErase, entry.Located = string(record.ID), nil, nil, ""
		record = record.After(usage.Unwatched)
		record.Retired = &entry
		if _, err := r.Ledger.Put(record); err != nil {
			return err
		}
	}
	return nil
}
