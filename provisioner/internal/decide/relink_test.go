package decide

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

var flashed = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.2", Serial: "S"}}}

// reflashed gives the PV's disk another WWID.
func reflashed(o *Observation) {
	seeing(Other, discovery.Doubtful, 0)(o)
	o.Record.Identity.Disk.Serial = "S"
	o.Relink.Record = ledger.Record{ID: "new", Identity: flashed, Usage: usage.New()}
}

func resembling(known Lookalike) fact {
	return func(o *Observation) { known.Identity = flashed; o.Neighbours.Lookalike = known }
}

func readOnly(o *Observation) { o.Volume.Unwritable = "sda is read-only" }

func init() {
	approvedRelink := with(marks.ApproveRelink)
	strangersData := func(o *Observation) { o.Record.Usage = usage.New().Finding("ext4") }
	withoutPVCases = append(withoutPVCases,
		when("it may be a lost PV's disk", stranger, checkedAs(true), resembling(Lookalike{PV: "lost"})).then("may be a known volume", Keep).saying("the PV lost"),
		when("it may be a retired disk", stranger, resembling(Lookalike{Retired: "r1"})).then("may be a known volume", Keep).saying("unretire node/r1"),
		when("it may be a disk that was used, and a sample is blank", stranger, checkedAs(true), resembling(Lookalike{})).then("new volume", Publish, marks.HoldsData),
		when("blank and read-only", stranger, readInFull, readOnly).then("new volume", Publish, marks.Unreachable).saying("read-only"),
		when("read-only data, to be published", stranger, checkedAs(false), readOnly, existingData(config.Publish)).then("new volume", Publish),
	)
	withPVCases = append(withPVCases,
		when("bound, under new identifiers", bound, seen, reflashed).then("bound", Keep).saying("approve relink"),
		when("and relinked", bound, seen, reflashed, approvedRelink).then("approve-relink", Relink),
		when("relinked while offered", reflashed, approvedRelink).then("approve-relink", Relink, marks.DiskMissing, marks.HoldsData),
		when("relinked before the first look", bound, seen, seeing(NotYetSeen, discovery.Undecidable, 0), approvedRelink).then("bound", Keep),
		when("released, under new identifiers", released, ephemeral, reflashed).then("released, cannot be wiped now", Keep).saying("approve relink"),
		when("data that may be a known volume's", holdingData, existingData(config.Wipe), strangersData, resembling(Lookalike{})).
			then("tainted", Keep, marks.HoldsData).saying("under new identifiers"),

		when("unused, and formatted anew", reformatted).then("absence confirmed", Remove, marks.DiskMissing),
		when("held, and formatted anew", holdingData, reformatted).then("tainted", Keep, marks.DiskMissing, marks.HoldsData),
		when("cordoned, and formatted anew", annotated(marks.AnnCordon, "x"), reformatted).then("tainted", Keep, marks.DiskMissing, marks.Cordoned),
		when("offered, class removed", seeing(NotYetSeen, discovery.Present, 0), func(o *Observation) { o.Class = nil }).then("class not configured", Keep, marks.Unreachable),
		when("turned read-only", readOnly).then("tainted", Keep, marks.Unreachable).saying("read-only"),
		when("read-only, as its PV says", readOnly, func(o *Observation) {
			o.PV.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}
		}).then("offered", Keep),
		when("read-only data, reused", holdingData, readOnly, with(marks.ApproveReuse)).then("approve-reuse", Keep, marks.HoldsData),
		when("released, and read-only", released, readOnly).then("released, cannot be wiped now", Keep).saying("read-only"),
		when("wiped above a cache", func(o *Observation) { o.Record.Proven, o.Record.Remains = true, "dm-0 is a cache" }).then("offered", Keep).saying("may remain below it (dm-0"),
		when("wiped and read back", func(o *Observation) { o.Record.Proven = true }).then("offered", Keep).saying("Proven clean"),
	)
}

func TestRelinkIsRefusedWhereItCouldHandOverAnothersData(t *testing.T) {
	for why, obstacle := range map[string]fact{
		"already leads to its own":  func(o *Observation) { o.Volume.PathState = Here },
		"make its path lead to the": func(o *Observation) { o.Relink = RelinkTarget{} },
		"still on the node":         func(o *Observation) { o.Volume.Presence = discovery.Present },
		"the PV x has that volume":  func(o *Observation) { o.Relink.PV = "x" },
		"is retired":                func(o *Observation) { o.Relink.Record.Retired = new(marks.Retired) },
		"the claim ns/other":        func(o *Observation) { o.Relink.Record.Tenant.Name = "ns/other" },
		"lost one of the PV x":      func(o *Observation) { o.Relink.Resembles = "x" },
		"whose UID is other-uid": func(o *Observation) {
			o.Relink.Record = ledger.Record{Identity: flashed, Usage: used, Tenant: ledger.Tenant{UID: "other-uid"}}
		},
		"a mounted directory": func(o *Observation) { o.Relink.Record.Identity.Filesystem.Type = "xfs" },
		"may be an old one":   func(o *Observation) { o.Record.PV = ledger.Link{} },
	} {
		d := worded(observe(bound, seen, reflashed, with(marks.ApproveRelink), obstacle))
		if d.Action != Keep || len(d.Marks.Spent) != 1 || !strings.Contains(d.Event.Message, why) {
			t.Errorf("%s: the action is %s, with the event %q", why, d.Action, d.Event.Message)
		}
	}
}

func TestRelinkedVolumeKeepsItsPVAndCountsAsUsed(t *testing.T) {
	o := observe(reflashed, with(marks.ApproveRelink))
	d := Decide(o)
	r := d.Record
	if !d.Store || r.ID != "new" || !r.Identity.Equal(flashed) || r.PV.UID != o.PV.UID || !r.Usage.Is(usage.Used) || d.Marks.Lineage.Stamp != r.Stamp {
		t.Errorf("the record is %+v, and the PV's lineage %+v", r, d.Marks.Lineage)
	}
}

// A selector's link dangles once the identifiers have changed, which voids no intent.
func TestRelinkInMidWipeStartsTheWipeAnew(t *testing.T) {
	interrupted := func(o *Observation) { o.Wipe.Running, o.Volume.PathState = false, Nothing }
	o := observe(released, wiping, reflashed, interrupted, with(marks.ApproveRelink))
	for _, want := range []Row{"approve-relink", "intent no longer holds", "released, policy Delete", "intent holds"} {
		if d := worded(o); d.Row != want {
			t.Fatalf("the row is %q, want %q: %s", d.Row, want, d.Marks.Status)
		}
		seen(&o)
		o.Volume = Volume{PathState: Here, Identity: flashed, Size: 1 << 30, Presence: discovery.Present}
	}
}
