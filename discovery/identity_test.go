package discovery

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestDisksMatchByTheirStrongestCommonIdentifier(t *testing.T) {
	weak := DiskID{Weak: true, Slot: "a", Size: 8, Boot: "1", DiskSeq: 5}
	with := func(d DiskID, change func(*DiskID)) DiskID { change(&d); return d }
	for name, c := range map[string]struct {
		a, b DiskID
		same bool
	}{
		"moved and grown":              {DiskID{WWID: "w", Slot: "a", Size: 1}, DiskID{WWID: "w", Slot: "b", Size: 2}, true},
		"another disk in the slot":     {DiskID{WWID: "w", Slot: "a"}, DiskID{WWID: "x", Slot: "a"}, false},
		"a new kernel shows the NGUID": {DiskID{WWID: "w"}, DiskID{NGUID: "n", WWID: "w"}, true},
		"a new kernel rewords a WWID":  {DiskID{NGUID: "n", WWID: "w"}, DiskID{NGUID: "n", WWID: "x"}, true},
		"a namespace made anew":        {DiskID{NGUID: "n", Serial: "s", Namespace: 1}, DiskID{NGUID: "o", Serial: "s", Namespace: 1}, false},
		"another namespace":            {DiskID{Serial: "s", Namespace: 1}, DiskID{Serial: "s", Namespace: 2}, false},
		"a serial of another model":    {DiskID{Model: "m", Serial: "s"}, DiskID{Model: "n", Serial: "s"}, false},
		"a bridge's WWID":              {DiskID{WWID: "w", Serial: "s"}, DiskID{WWID: "w", Serial: "t"}, false},
		"nothing in common":            {DiskID{WWID: "w"}, DiskID{Serial: "s"}, false},
		"equal text of two kinds":      {DiskID{DMUUID: "u"}, DiskID{MDUUID: "u"}, false},
		"another part of a file":       {DiskID{BackingFile: "f"}, DiskID{BackingFile: "f", BackingOffset: 512}, false},
		"weak, unchanged":              {weak, weak, true},
		"weak, after a reboot":         {weak, with(weak, func(d *DiskID) { d.Boot, d.DiskSeq = "2", 9 }), true},
		"weak, replugged":              {weak, with(weak, func(d *DiskID) { d.DiskSeq++ }), false},
		"weak, in another slot":        {weak, with(weak, func(d *DiskID) { d.Slot = "b" }), false},
		"weak, grown in place":         {weak, with(weak, func(d *DiskID) { d.Size++ }), true},
		"weak, larger after a reboot":  {weak, with(weak, func(d *DiskID) { d.Size, d.Boot = 9, "2" }), false},
		"weak against identified":      {weak, DiskID{WWID: "w", Slot: "a", Size: 8}, false},
	} {
		if c.a.Matches(c.b) != c.same || c.b.Matches(c.a) != c.same {
			t.Errorf("%s: want %t both ways", name, c.same)
		}
	}
	if (Identity{}).Matches(Identity{}) {
		t.Error("two volumes that were never identified match")
	}
}

func TestVolumesMatchAndOverlap(t *testing.T) {
	disk := func(wwid string, start, size int64) Region { return Region{DiskID{WWID: wwid}, Extent{start, size}} }
	whole, first, second := disk("a", 0, 0), disk("a", 10, 10), disk("a", 20, 10)
	mapped := func(uuid string, below ...Region) Identity {
		return Identity{Region: Region{Disk: DiskID{DMUUID: uuid}}, Below: below}
	}
	mounted := func(uuid, root string) Identity {
		return Identity{Region: first, Filesystem: FilesystemID{Type: "ext4", UUID: uuid, Root: root}}
	}
	file := func(offset int64) Identity {
		return Identity{Region: Region{Disk: DiskID{BackingFile: "f", BackingOffset: offset, Size: 10}}}
	}
	for name, c := range map[string]struct {
		a, b                    Identity
		match, overlap, replace bool
	}{
		"disk and partition":          {a: Identity{Region: whole}, b: Identity{Region: first}, overlap: true},
		"adjacent partitions":         {a: Identity{Region: first}, b: Identity{Region: second}},
		"a grown partition":           {a: Identity{Region: first}, b: Identity{Region: disk("a", 10, 30)}, match: true, overlap: true},
		"one place on two disks":      {a: Identity{Region: first}, b: Identity{Region: disk("b", 10, 10)}},
		"two logical volumes":         {a: mapped("1", first), b: mapped("2", first)},
		"logical volume and its disk": {a: mapped("1", first), b: Identity{Region: whole}, overlap: true},
		"and another partition":       {a: mapped("1", first), b: Identity{Region: second}},
		"a moved logical volume":      {a: mapped("1", first), b: mapped("1", second), match: true, overlap: true},
		"filesystem and its device":   {a: mounted("u", "/"), b: Identity{Region: first}, overlap: true},
		"nested directories":          {a: mounted("u", "/a"), b: mounted("u", "/a/b"), overlap: true},
		"directories of like names":   {a: mounted("u", "/a"), b: mounted("u", "/ab")},
		"mkfs ran again":              {a: mounted("u", "/"), b: mounted("v", "/"), replace: true},
		"shared bytes of a file":      {a: file(0), b: file(9), overlap: true},
		"other bytes of a file":       {a: file(0), b: file(10)},
	} {
		for _, p := range [][2]Identity{{c.a, c.b}, {c.b, c.a}} {
			if m, o, r := p[0].Matches(p[1]), p[0].Overlaps(p[1]), p[0].Reformats(p[1]); m != c.match || o != c.overlap || r != c.replace {
				t.Errorf("%s: matches %t, overlaps %t, reformats %t", name, m, o, r)
			}
		}
	}
}

// PVs and ledgers of earlier versions hold this text.
func TestIdentityKeepsItsJSONForm(t *testing.T) {
	const stored = `{"disk":{"wwid":"w","model":"m","serial":"s","weak":true,"slot":"p","size":9,"boot":"b","diskseq":3},` +
		`"partition":{"start":1,"size":2},"filesystem":{"type":"xfs","uuid":"u","root":"/"},"below":[{"disk":{"nguid":"n","eui":"e","namespace":1}},` +
		`{"disk":{"dmUUID":"d"}},{"disk":{"mdUUID":"r"}},{"disk":{"backingFile":"f","backingOffset":4}}]}`
	var id Identity
	if err := json.Unmarshal([]byte(stored), &id); err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(id); string(again) != stored {
		t.Errorf("it is written back as %s", again)
	}
	if got, want := id.String(), "xfs u at / on partition at byte 1 of wwid:w slot:p"; got != want {
		t.Errorf("it is described as %q, want %q", got, want)
	}
}

// anyIdentity draws from so few values that most pairs are related.
func anyIdentity(t *rapid.T) Identity {
	pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "text") }
	number := func(most int64) int64 { return rapid.Int64Range(0, most).Draw(t, "number") }
	region := func() (r Region) {
		if r.Disk.Size = 4 + number(1); number(3) == 0 {
			r.Disk.BackingFile, r.Disk.BackingOffset = pick("f", "g"), 3*number(2)
		} else {
			r.Disk.WWID, r.Disk.Serial, r.Disk.Slot = pick("", "w", "x", "nvme.1"), pick("", "s", "t"), pick("a", "b")
			r.Disk.Machine, r.Disk.Label = pick("", "", "m", "n"), pick("", "", "", "zvol:a", "zvol:b")
			r.Disk.Weak = r.Disk.strongest() == "" || number(3) == 0
		}
		if number(1) == 0 {
			r.Partition = Extent{1 + number(2), 1 + number(1)}
		}
		return r
	}
	var id Identity
	kind := pick("disk", "disk", "dm", "btrfs", "tmpfs")
	switch kind {
	case "disk":
		id.Region = region()
	case "dm":
		id.Disk, id.Below = DiskID{DMUUID: pick("1", "2")}, []Region{region(), region()}
	case "btrfs":
		id.Below = []Region{region()}
	}
	if id.Disk == (DiskID{}) || number(1) == 0 {
		id.Filesystem = FilesystemID{Type: kind, UUID: pick("u", "v"), Root: pick("/", "/a", "/a/b", "/ab")}
		if id.Disk != (DiskID{}) && number(3) == 0 {
			id.Filesystem.UUID = "" // the kernel does not tell it for every type
		}
	}
	return id
}

func TestIndexFindsExactlyWhatOverlaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var index Index[string]
		filed := map[string]Identity{}
		for range 30 {
			name, id := fmt.Sprint(rapid.IntRange(0, 12).Draw(t, "name")), anyIdentity(t)
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(filed)), func(name string) bool {
				other := filed[name]
				if id.Overlaps(other) != other.Overlaps(id) || id.MayOverlap(other) != other.MayOverlap(id) || id.Matches(other) && !id.Overlaps(other) {
					t.Fatalf("overlap is one-sided, or a match is no overlap: %#v and %#v", id, other)
				}
				return !id.Overlaps(other)
			})
			if got := index.Overlapping(id); !slices.Equal(got, want) {
				t.Fatalf("the index finds %v, want %v, for %#v among %#v", got, want, id, filed)
			}
			want = slices.DeleteFunc(slices.Sorted(maps.Keys(filed)), func(name string) bool { return !id.MayOverlap(filed[name]) })
			if got := index.MayOverlap(id); !slices.Equal(got, want) {
				t.Fatalf("the index finds the lookalikes %v, want %v, for %#v among %#v", got, want, id, filed)
			}
			if rapid.IntRange(0, 4).Draw(t, "delete") == 0 {
				index.Delete(name)
				delete(filed, name)
			} else {
				index.Set(name, id)
				filed[name] = id
			}
		}
		for name := range filed {
			index.Delete(name)
		}
		if len(index.buckets) > 0 {
			t.Fatalf("an emptied index keeps %v", index.buckets)
		}
	})
}

func TestTheSearchForLookalikesPassesOverTheDirectoriesBesideAVolume(t *testing.T) {
	directory := func(i int) Identity {
		return Identity{Region: Region{Disk: DiskID{Serial: "S"}}, Filesystem: FilesystemID{Type: "ext4", UUID: "u", Root: fmt.Sprint("/volumes/", i)}}
	}
	var index Index[string]
	for i := range 1000 {
		index.Set(fmt.Sprint(i), directory(i))
	}
	want(t, "the volumes looked at", len(index.near(directory(7), []string{anyDisk})), 1)
}
