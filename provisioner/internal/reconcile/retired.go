package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func (s *step) retirement(d decide.Decision) *pvmeta.Retired {
	pv := s.seen.PV.DeepCopy()
	maps.DeleteFunc(pv.Labels, func(key, _ string) bool { return strings.HasPrefix(key, pvmeta.Prefix) })
	return &pvmeta.Retired{
		FSType: pv.Spec.Local.FSType, AccessModes: pv.Spec.AccessModes, Labels: pv.Labels,
		ID: string(d.Record.ID), PV: pv.Name, PVUID: pv.UID, Class: pv.Spec.StorageClassName, Path: string(s.path), Mode: modeOf(pv),
		Capacity: *pv.Spec.Capacity.Storage(), Owner: pv.Annotations[pvmeta.AnnProvisionedBy], Identity: d.Record.Identity,
		Disks: pvmeta.JSON[[]pvmeta.Disk](pv, pvmeta.AnnDisks), Health: d.Marks.Health, At: s.seen.Now.UTC().Truncate(time.Second),
		Remains: d.Record.Wipe.Proof.Remains(),
	}
}

// Retired lists the retired volumes whose hardware is still on the node, and
// whose own PV is gone.
func (r *Reconciler) Retired() []pvmeta.Retired {
	var list []pvmeta.Retired
	for _, record := range r.Ledger.Retired() {
		if record.PV.UID == record.Retired.PVUID || !r.onNode(record.Identity) {
			continue
		}
		entry := *record.Retired
		entry.SharedWith = r.stillUsing(record)
		entry.SafeToPull = len(entry.SharedWith) == 0
		list = append(list, entry)
	}
	return withVitalsOnce(list)
}

func (r *Reconciler) onNode(id discovery.Identity) bool {
	return len(r.View().index.Overlapping(id)) > 0 || len(id.Hardware()) > 0 && r.View().Hardware.Find(id) != discovery.Absent
}

// stillUsing names what keeps a retired volume's disks from being pulled.
func (r *Reconciler) stillUsing(record ledger.Record) []string {
	var users []string
	if record.Usage.HoldsData() {
		users = append(users, "data written since its wipe")
	}
	if remains := record.Retired.Remains; remains != "" {
		users = append(users, "copies that its wipe may not have reached ("+remains+")")
	} else if len(record.Identity.Below) > 0 && r.Ledger.UncheckedWipe(record.Identity) != (cleaner.Report{}) {
		users = append(users, "data that an earlier release may have left in the layers below it (unretire it, and retire it again)")
	}
	live := func(id discovery.Identity) bool {
		other := r.Ledger.Lookup(id)
		return schedule.ShareDisk(id, record.Identity) && (other.Retired == nil || other.PV.UID == other.Retired.PVUID)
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
			if other := r.recordsOf(p.Standing.Layout)[p.Number-1]; other.Retired == nil && !other.Usage.Clean() && p.key() != layout.KeyDestroyed {
				users = append(users, "the closed volume "+string(path))
			}
		}
	}
	if slices.ContainsFunc(r.disksOf(record.Identity), v.Hardware.HoldsSystem) {
		users = append(users, "the node's own files")
	}
	slices.Sort(users)
	return users[:min(len(users), 10)]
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
func (r *Reconciler) LightRetired(entry pvmeta.Retired, on bool) string {
	return r.light(r.disksOf(entry.Identity), entry.Disks, on)
}

// Unretire takes a retired volume back into use. Its disk's present health
// becomes its baseline, or an old fault would retire it again.
func (r *Reconciler) Unretire(id string) error {
	records := r.Ledger.Retired()
	i := slices.IndexFunc(records, func(record ledger.Record) bool { return string(record.ID) == strings.TrimSpace(id) })
	if i < 0 {
		return fmt.Errorf("%w: %q", ErrNotRetired, id)
	}
	record := records[i]
	for _, path := range r.View().index.Overlapping(record.Identity) {
		if r.Health.Verdict(string(path)).Probed {
			if err := r.Health.Accept(string(path)); err != nil {
				return err
			}
		}
	}
	record.Retired, record.Cordon = nil, ledger.Cordon{}
	_, err := r.Ledger.Put(record)
	r.EnqueueAll() // an encrypted volume is closed until it has a new key, and so is in no index
	return err
}

// ErrNotRetired is the fault of an ID that names no retired volume.
var ErrNotRetired = fmt.Errorf("no volume in %s has this id", pvmeta.AnnRetired)

// RecallRetired takes the Node's list into a ledger that was lost, so that a
// retired disk is not offered again after the node is re-imaged.
func (r *Reconciler) RecallRetired(list []pvmeta.Retired) error {
	for _, entry := range list {
		record := r.Ledger.Lookup(entry.Identity)
		if record.Stored() || entry.Identity.IsZero() {
			continue
		}
		entry.ID, entry.SharedWith, entry.Located = string(record.ID), nil, ""
		record = record.After(usage.Unwatched)
		record.Retired = &entry
		if _, err := r.Ledger.Put(record); err != nil {
			return err
		}
	}
	return nil
}
