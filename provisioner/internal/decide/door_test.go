package decide

import (
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	firstDoor discovery.Door = "diskwarden.1111111111111111"
	laterDoor discovery.Door = "diskwarden.2222222222222222"
	nextDoor  discovery.Door = "diskwarden.3333333333333333"
)

// onFilesystem makes the volume a mounted one, and has its PV name its door.
func onFilesystem(fstype string) fact {
	return func(o *Observation) {
		o.Volume.Identity.Filesystem = discovery.FilesystemID{Type: fstype, Root: "/"}
		o.Record.Identity, o.Volume.NextDoor = o.Volume.Identity, nextDoor
		if o.PV != nil {
			o.PV.Spec.Local.Path, o.Volume.Top.Door = "/mnt/a/"+string(firstDoor), firstDoor
		}
	}
}

var onExt4 = onFilesystem("ext4")

func holding(top discovery.Top) fact { return func(o *Observation) { o.Volume.Top = top } }

func sharing(share Share) fact { return func(o *Observation) { o.Volume.Share = share } }

func init() {
	laterTenancy := holding(discovery.Top{Door: laterDoor})
	ownersLaterTenancy := func(o *Observation) {
		laterTenancy(o)
		o.Record.Tenant = ledger.Tenant{UID: "claim-uid", Name: "ns/db", Door: laterDoor}
	}
	withoutPVCases = append(withoutPVCases,
		when("a wiped directory that the last scan took for used", noPV, onExt4, sharing(Share{Even: 100})).then("share not allotted yet", Keep),
		when("a directory on a full filesystem", noPV, onExt4, sharing(Share{Even: 100, Allotted: true})).then("new volume", Publish, marks.NoRoom),
	)
	withPVCases = append(withPVCases,
		when("bound, and its door is gone", onExt4, bound, holding(discovery.Top{})).then("bound", Keep).saying("is gone"),
		when("bound, after a later tenancy", onExt4, bound, laterTenancy).then("bound", Keep).saying("has had a later tenancy"),
		when("bound, and its own data has a later door", onExt4, bound, seen, ownersLaterTenancy).then("bound to its own data, behind another door", HandOver),
		when("released, after a later tenancy", onExt4, released, laterTenancy).then("released, in doubt", Keep).saying(string(laterDoor)),
		when("a later tenancy's data is accepted", onExt4, holdingData, laterTenancy, with(marks.ApproveReuse), seen).
			then("accepted, and its door is missing", HandOver, marks.HoldsData),
		when("the same on a read-only mount", onExt4, holdingData, laterTenancy, readOnly, with(marks.ApproveReuse), seen).
			then("accepted, and its door is missing", Keep, marks.HoldsData).saying("read-only"),
		when("data beside its door is approved for reuse", onExt4, holdingData, holding(discovery.Top{Door: firstDoor, Loose: true}), with(marks.ApproveReuse)).
			then("approval cannot apply", Keep, marks.HoldsData),
		when("bound, with two doors", onExt4, bound, holding(discovery.Top{Loose: true, Unclear: true})).then("bound", Keep).saying("nothing to do"),
		when("a mounted volume is wiped on approval", onExt4, holdingData, with(marks.ApproveWipe), wiped).then("wiped, released or retiring", Remove, marks.HoldsData),
		when("an uncordoned directory", onExt4, showing(marks.Cordoned), sharing(Share{Even: 100})).then("share not allotted yet", Keep, marks.Cordoned),
		when("its filesystem has filled up", onExt4, sharing(Share{Even: 100, Allotted: true})).then("tainted", Keep, marks.NoRoom),
	)
}

func TestANewPVNamesANewDoorOrTheOneWithTheData(t *testing.T) {
	publishing := existingData(config.Publish)
	for name, c := range map[string]struct {
		facts []fact
		want  discovery.Door
	}{
		"empty":                   {[]fact{onExt4, checkedAs(true)}, nextDoor},
		"an empty tmpfs":          {[]fact{onFilesystem("tmpfs"), checkedAs(true)}, ""},
		"a device":                {[]fact{checkedAs(true)}, ""},
		"data behind a door":      {[]fact{onExt4, holding(discovery.Top{Door: firstDoor}), checkedAs(false)}, firstDoor},
		"data at the top":         {[]fact{onExt4, holding(discovery.Top{Loose: true}), checkedAs(false), publishing}, ""},
		"data beside an old door": {[]fact{onExt4, holding(discovery.Top{Door: firstDoor, DoorEmpty: true, Loose: true}), checkedAs(false)}, ""},
	} {
		if d := Decide(observe(append([]fact{stranger}, c.facts...)...)); d.Action != Publish || d.Door != c.want {
			t.Errorf("%s: the row %q gives %s with the door %q, want %q", name, d.Row, d.Action, d.Door, c.want)
		}
	}
}
