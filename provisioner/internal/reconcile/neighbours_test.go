package reconcile

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func TestADiskLosesItsProofWhenAPVIsFoundToReachIt(t *testing.T) {
	disk, other := discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}, discovery.Region{Disk: discovery.DiskID{WWID: "naa.2"}}
	clean := usage.New().After(usage.ReadInFull)
	volume := func(pv types.UID, below ...discovery.Region) ledger.Record {
		id := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{DMUUID: "LVM-1"}}, Below: below}
		return ledger.Record{ID: "volume", Identity: id, Usage: clean, PV: ledger.Link{UID: pv}}
	}
	retired := func(r ledger.Record) ledger.Record { r.Retired = &marks.Retired{}; return r }
	guard := marks.Taints{marks.RetiredDisk}
	for name, c := range map[string]struct {
		was, is ledger.Record
		taints  marks.Taints
		exposed bool
	}{
		"the record had no PV":             {volume("", disk), volume("a", disk), nil, true},
		"it had another":                   {volume("a", disk), volume("b", disk), nil, true},
		"its volume has spread":            {volume("a", other), volume("a", other, disk), nil, true},
		"it has spread to another disk":    {volume("a", disk), volume("a", disk, other), nil, false},
		"nothing is new":                   {volume("a", disk), volume("a", disk), nil, false},
		"it has no PV":                     {volume("a", disk), volume("", disk), nil, false},
		"the PV guards a retired volume":   {retired(volume("", disk)), retired(volume("a", disk)), guard, false},
		"whose whole disk was erased":      {retired(volume("", disk)).After(usage.UsedByHost), retired(volume("a", disk)).After(usage.UsedByHost), guard, false},
		"the volume is not retired":        {volume("", disk), volume("a", disk), guard, true},
		"a claim has had a retired volume": {retired(volume("", disk)), retired(volume("a", disk)).After(usage.WasClaimed), nil, true},
	} {
		pv := &corev1.PersistentVolume{}
		marks.SetTaints(pv, c.taints)
		s := &step{Reconciler: newStripeNode(t).r, seen: decide.Observation{PV: pv, Record: c.was}}
		below, err := s.Ledger.Put(ledger.Record{ID: "disk", Identity: discovery.Identity{Region: disk}, Usage: clean})
		testdisk.Must(t, err)
		_, err = s.store(c.is)
		testdisk.Must(t, err)
		if u := s.Ledger.Lookup(below.Identity).Usage; u.Clean() == c.exposed || u.NeverOffered() == c.exposed {
			t.Errorf("%s: the disk is %+v", name, u)
		}
	}
}
