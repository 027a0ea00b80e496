package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// neighbours gathers whatever else may have a hold on the volume's bytes. What
// takes a walk over the whole node is gathered only where it can matter.
func (s *step) neighbours() decide.Neighbours {
	o, id := &s.seen, s.identity
	own := func(pv *corev1.PersistentVolume) bool { return o.PV != nil && pv.Name == o.PV.Name }
	n := decide.Neighbours{PVs: slices.DeleteFunc(s.view.PVsOn(id, s.PVs), own), Lookalike: s.lookalike(), Foreign: s.Foreign.At(s.view, s.path, id)}
	if o.PV == nil {
		n.Records = s.Ledger.Overlapping(id)
		n.Entries = s.view.Contenders(s.path,
			func(path Path) bool { return len(s.PVs.At(path)) == 0 },
			func(id discovery.Identity) bool { return s.Ledger.Lookup(id).Stored() })
	} else if id.IsFilesystem() && o.PV.Annotations[marks.AnnWiping] != "" && !o.Wipe.Running {
		n.FilesystemInService = s.view.AnyOnSameFilesystem(id, s.PVs, func(other discovery.Identity) bool {
			return decide.StaysInService(s.Ledger.Lookup(other))
		})
	}
	if o.Class != nil && o.Class.ExistingData != config.Hold && o.Record.Usage.NeverOffered() {
		n.DamagedFile, n.UnseenPV, n.MissingPV = s.Ledger.Unclaimed(), s.view.UnseenPV(s.PVs), s.view.MissingPV(id, s.PVs)
	}
	return n
}

// store writes the volume's record, after those that its PV exposes.
func (s *step) store(record ledger.Record) (ledger.Record, error) {
	if err := s.noteOn(s.newlyReached(record), usage.Exposed); err != nil {
		return record, err
	}
	return s.Ledger.Put(record)
}

// newlyReached lists the other volumes whose bytes the record's PV reaches, unknown to the ledger
// until now: the PV is new to the record, or its volume has spread. They may have missed a tenant.
func (s *step) newlyReached(record ledger.Record) []ledger.Record {
	was := s.seen.Record
	samePV := record.ID == was.ID && record.PV.UID == was.PV.UID
	if record.PV.UID == "" || tenancy.GuardsRetired(s.seen.PV, record) || samePV && record.Identity.Equal(was.Identity) {
		return nil
	}
	return slices.DeleteFunc(s.sharingBytes(record), func(other ledger.Record) bool { return samePV && other.Identity.Overlaps(was.Identity) })
}

// sharingBytes leaves out the PV's former record too, since a relink ends that by itself.
func (s *step) sharingBytes(record ledger.Record) []ledger.Record {
	own := func(other ledger.Record) bool { return other.ID == record.ID || other.ID == s.seen.Record.ID }
	return slices.DeleteFunc(s.Ledger.Overlapping(record.Identity), own)
}

func (s *step) noteOn(records []ledger.Record, event usage.Event) error {
	for _, record := range records {
		if _, err := s.Ledger.Put(record.After(event)); err != nil {
			return err
		}
	}
	return nil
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
	if err := s.noteOn(records, usage.Exposed); err != nil {
		return err
	}
	if released {
		s.notes.edit(pv.UID, func(n *notes) { n.exposed = id })
		s.enqueueOverlapping(id)
	}
	return nil
}
