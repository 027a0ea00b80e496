package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// neighbours gathers whatever else may have a hold on the volume's bytes. What
// takes a walk over the whole node is gathered only where it can matter.
func (s *step) neighbours() decide.Neighbours {
	o, id := &s.seen, s.identity
	n := decide.Neighbours{PVs: s.overlappingPVs(), Lookalike: s.lookalike()}
	if names := s.foreignAt(s.view, s.path, id); len(names) > 0 {
		n.Foreign = names
	}
	if o.PV == nil {
		n.Records = s.Ledger.Overlapping(id)
		n.Entries = s.view.Contenders(s.path,
			func(path Path) bool { return len(s.PVs.At(path)) == 0 },
			func(id discovery.Identity) bool { return s.Ledger.Lookup(id).Stored() })
	} else if id.IsFilesystem() && o.PV.Annotations[marks.AnnWiping] != "" && !o.Wipe.Running {
		n.OnFilesystem = s.onSameFilesystem()
	}
	if o.Class != nil && o.Class.ExistingData != config.Hold && o.Record.Usage.NeverOffered() {
		n.DamagedFile, n.UnseenPV, n.MissingPV = s.Ledger.Unclaimed(), s.unseenPV(), s.missingPV()
	}
	return n
}

func (s *step) overlappingPVs() []*corev1.PersistentVolume {
	var pvs []*corev1.PersistentVolume
	for _, other := range s.PVs.Overlapping(s.identity) {
		pvs = append(pvs, other.PV)
	}
	// Kubelet goes by the path: a Bound PV has whatever its path leads to.
	for _, path := range s.view.index.Overlapping(s.identity) {
		for _, other := range s.PVs.At(path) {
			if other.Identity.IsZero() || marks.BindingOf(other.PV) == marks.Bound {
				pvs = append(pvs, other.PV)
			}
		}
	}
	return slices.DeleteFunc(pvs, func(pv *corev1.PersistentVolume) bool { return s.seen.PV != nil && pv.Name == s.seen.PV.Name })
}

func (s *step) onSameFilesystem() (records []ledger.Record) {
	add := func(id discovery.Identity) {
		if id.SharesFilesystem(s.identity) && !id.Matches(s.identity) {
			records = append(records, s.Ledger.Lookup(id))
		}
	}
	for _, place := range s.view.Places {
		add(place.Volume.Identity)
	}
	for _, pv := range s.PVs.All() {
		add(pv.Identity)
	}
	return records
}

func (s *step) unseenPV() string {
	for _, other := range s.PVs.All() {
		if other.Identity.IsZero() && marks.BindingOf(other.PV) != marks.Unbound && !s.view.Places[marks.PathOf(other.PV)].Usable() {
			return other.PV.Name
		}
	}
	return ""
}

// missingPV goes by size alone, since a disk can come back with every identifier changed.
func (s *step) missingPV() string {
	sameSize := func(disk discovery.DiskID) bool {
		return slices.ContainsFunc(s.identity.Hardware(), func(own discovery.DiskID) bool { return own.Size == disk.Size && !own.Matches(disk) })
	}
	for _, other := range s.PVs.All() {
		claimed := marks.BindingOf(other.PV) != marks.Unbound || marks.ReservationOf(other.PV) != nil
		for _, disk := range other.Identity.Hardware() {
			if claimed && sameSize(disk) && s.lost(discovery.Identity{Region: discovery.Region{Disk: disk}}) {
				return other.PV.Name
			}
		}
	}
	return ""
}

// noteExposure records that a claimed PV's path leads to another volume.
// Kubelet goes by the path, so the tenant may have written there.
func (s *step) noteExposure() error {
	pv, id := s.seen.PV, s.place.Volume.Identity
	// No pod starts on a Released PV, so its exposure is recorded only once. A later proof
	// that the volume is clean then stays valid.
	released := marks.BindingOf(pv) == marks.Released
	if released && s.notes.get(pv.UID).exposed.Matches(id) {
		return nil
	}
	records := s.Ledger.Overlapping(id)
	if own := s.Ledger.Lookup(id); !own.Stored() {
		records = append(records, own)
	}
	for _, record := range records {
		if _, err := s.Ledger.Put(record.After(usage.Exposed)); err != nil {
			return err
		}
	}
	if released {
		s.notes.edit(pv.UID, func(n *notes) { n.exposed = id })
		s.enqueueOverlapping(id)
	}
	return nil
}
