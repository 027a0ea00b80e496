// Package retired owns the volumes that have left service while their disks are still on
// the node: whether those are safe to pull, and the requests to erase them or take them
// back. It writes only to the ledger.
package retired

import (
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/foreign"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/led"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Health is the part of health.Monitor that is used here.
type Health interface {
	Verdict(key string) health.Verdict
	Accept(key string) error
}

// Disks switches LEDs, and reads a device's count of writes now.
type Disks interface {
	led.Lights
	Written(discovery.Volume) discovery.Written
}

// Keys reads the state of a volume's key now.
type Keys interface {
	Key(layout.Volume) layout.Key
}

// Options is what Volumes is made of.
type Options struct {
	Ledger  *ledger.Ledger
	PVs     nodeview.PVs
	Foreign *foreign.Finder
	Health  Health
	Disks   Disks
	Keys    Keys
	// View is the last scan.
	View func() *nodeview.View
	// Rescan asks for a new View, and EnqueueAll for a pass over every path.
	Rescan, EnqueueAll func()
}

// Volumes is the node's retired volumes. All of its state is in the ledger.
type Volumes struct{ with Options }

// New makes a Volumes.
func New(o Options) *Volumes { return &Volumes{o} }

// List gives the retired volumes whose hardware is still on the node, and
// whose own PV is gone.
func (r *Volumes) List() []marks.Retired { return r.listAllBut(hasPV) }

// LastList is List for an agent that will not return, and so cannot wait to see a deleted PV go.
func (r *Volumes) LastList() []marks.Retired { return r.listAllBut(r.keepsPV) }

func (r *Volumes) listAllBut(guarded func(ledger.Record) bool) []marks.Retired {
	var list []marks.Retired
	s := r.survey()
	for _, record := range r.with.Ledger.Retired() {
		if !guarded(record) && r.onNode(record.Identity) {
			list = append(list, s.judge(record))
		}
	}
	return withVitalsOnce(list)
}

// hasPV holds for a retired volume whose last PV has yet to go, or to come.
func hasPV(record ledger.Record) bool { return record.ToErase || record.PV.UID == record.Retired.PVUID }

// keepsPV is hasPV, unless that PV is deleted already.
func (r *Volumes) keepsPV(record ledger.Record) bool {
	stays := func(known pvcache.Known) bool {
		return known.PV.UID == record.Retired.PVUID && known.PV.DeletionTimestamp == nil
	}
	return record.ToErase || slices.ContainsFunc(r.with.PVs.At(marks.Path(record.Retired.Path)), stays)
}

func (r *Volumes) onNode(id discovery.Identity) bool {
	return len(r.with.View().Overlapping(id)) > 0 || len(id.Hardware()) > 0 && r.with.View().Hardware.Find(id) != discovery.Absent
}

// Light switches the LEDs of a retired volume, and says where it is.
func (r *Volumes) Light(entry marks.Retired, on bool) string {
	v := r.with.View()
	return led.Switch(r.with.Disks, v.Hardware, v.DisksOf(entry.Identity), entry.Disks, on)
}

// TakeBack takes a retired volume back into use. Its disk's present health
// becomes its baseline, or an old fault would retire it again.
func (r *Volumes) TakeBack(id string) error {
	record, err := r.record(id)
	if err != nil {
		return err
	}
	for _, path := range r.with.View().Overlapping(record.Identity) {
		if r.with.Health.Verdict(string(path)).Probed {
			if err := r.with.Health.Accept(string(path)); err != nil {
				return err
			}
		}
	}
	record.Retired, record.ToErase, record.Cordon = nil, false, ledger.Cordon{}
	if _, err = r.with.Ledger.Put(record); err == nil {
		err = r.unseal(record.Identity)
	}
	r.with.EnqueueAll() // an encrypted volume is closed until it has a new key, and so is in no index
	return err
}

func (r *Volumes) record(id string) (ledger.Record, error) {
	for _, record := range r.with.Ledger.Retired() {
		if string(record.ID) == strings.TrimSpace(id) {
			return record, nil
		}
	}
	return ledger.Record{}, fmt.Errorf("%w: %q", ErrNotRetired, id)
}

// ErrNotRetired is the fault of an ID that names no retired volume.
var ErrNotRetired = fmt.Errorf("no volume in %s has this id", marks.AnnRetired)

// Recall takes the Node's list into a ledger that was lost, so that a
// retired disk is not offered again after the node is re-imaged.
func (r *Volumes) Recall(list []marks.Retired) error {
	for _, entry := range list {
		record := r.with.Ledger.Lookup(entry.Identity)
		if record.Stored() || entry.Identity.IsZero() {
			continue
		}
		entry.ID, entry.SharedWith, entry.ToErase, entry.Located = string(record.ID), nil, nil, ""
		record = record.After(usage.Unwatched)
		record.Retired = &entry
		if _, err := r.with.Ledger.Put(record); err != nil {
			return err
		}
	}
	return nil
}

// withVitalsOnce leaves each disk's vitals on its first entry alone, since all of
// a Node's annotations must fit in 256 KiB and a disk can have many volumes.
func withVitalsOnce(list []marks.Retired) []marks.Retired {
	seen := map[string]bool{}
	for i := range list {
		list[i].Disks = slices.Clone(list[i].Disks)
		for j, disk := range list[i].Disks {
			if seen[disk.ID] {
				list[i].Disks[j].Vitals = marks.Vitals{}
			}
			seen[disk.ID] = true
		}
	}
	return list
}
