package fleet

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const day = 24 * time.Hour

func drive(id string, vitals marks.Vitals) volume.Disk {
	return volume.Disk{ID: id, Model: "M", Firmware: "1", Vitals: &vitals}
}

func pv(name string, state marks.State, health volume.Health, disks ...volume.Disk) volume.Volume {
	v := volume.Volume{Name: name, Node: "n1", Class: "fast", CapacityBytes: 10, State: state, Health: health, Disks: disks}
	switch state {
	case marks.StateBound:
		v.Claim = &volume.Claim{}
	case volume.StateRetired:
		v.Retired = &volume.Retired{}
	}
	return v
}

func record(health string, ids ...string) Departure {
	spec := diskrecord.Spec{Node: "n1", Health: diskrecord.Health{State: health}}
	for _, id := range ids {
		spec.Disks = append(spec.Disks, diskrecord.Disk{ID: id, Model: "M", Firmware: "1"})
	}
	return DepartureOf(spec)
}

func later(d Departure) Departure {
	d.at = now
	return d
}

// on puts a volume on a node, and gives its disk a serial.
func on(node, serial string, v volume.Volume) volume.Volume {
	v.Node, v.Disks[0].Serial = node, serial
	return v
}

func TestEachPVCountsOnce(t *testing.T) {
	elsewhere, reserved := pv("a", marks.StateUnverified, volume.Unknown), pv("b", marks.StateOffered, volume.Healthy)
	elsewhere.Node, reserved.ReservedFor = "n2", &volume.Claim{}
	s := Summarise(Facts{Volumes: []volume.Volume{
		elsewhere, reserved, pv("c", marks.StateOffered, volume.Healthy), pv("d", marks.StateOffered, volume.Degraded),
		pv("e", marks.StateBound, volume.Healthy), pv("f", marks.StateBound, volume.Missing), pv("g", marks.StateWiping, volume.Healthy),
		pv("h", volume.StateRetired, volume.Failed),
	}}, now)
	one, two := Amount{1, 10}, Amount{2, 20}
	want := []Capacity{
		{Class: "fast", Free: two, Bound: one, Unhealthy: two, Other: two},
		{Class: "fast", Node: "n1", Free: one, Bound: one, Unhealthy: two, Other: two},
		{Class: "fast", Node: "n2", Free: one},
	}
	if diff := cmp.Diff(want, append(s.Classes, s.Nodes...)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEachDiskCountsOnceByItsOwnHealth(t *testing.T) {
	var sound marks.Vitals
	failing := marks.Vitals{Faults: []marks.Fault{{State: "Failed"}}}
	recovered := marks.Vitals{Faults: []marks.Fault{{State: "Failed", Until: now}}}
	for name, c := range map[string]struct {
		volumes []volume.Volume
		records []Departure
		want    Model
	}{
		"two partitions": {
			volumes: []volume.Volume{pv("a", marks.StateBound, volume.Failed, drive("x", failing)), pv("b", marks.StateTainted, volume.Failed, drive("x", failing))},
			want:    Model{Disks: 1, Failed: 1},
		},
		"a mirror with one failed member": {
			volumes: []volume.Volume{pv("a", marks.StateBound, volume.Degraded, drive("x", failing), drive("y", recovered))},
			want:    Model{Disks: 2, Failed: 1},
		},
		"retired, with its record": {
			[]volume.Volume{pv("a", volume.StateRetired, volume.Failed, drive("x", failing))}, []Departure{record("Failed", "x")},
			Model{Disks: 1, Left: 1, Failed: 1},
		},
		"failed, and then pulled": {records: []Departure{record("Failed", "x"), record("Missing", "x")}, want: Model{Disks: 1, Left: 1, Failed: 1}},
		"gone, and back": {
			[]volume.Volume{pv("a", marks.StateOffered, volume.Healthy, drive("x", sound))}, []Departure{record("Missing", "x")},
			Model{Disks: 1},
		},
		"gone, back, and retired": {
			[]volume.Volume{pv("a", volume.StateRetired, volume.Healthy, drive("x", sound))}, []Departure{record("Missing", "x")},
			Model{Disks: 1, Left: 1},
		},
		"gone, back, retired and pulled": {records: []Departure{record("Missing", "x"), later(record("Healthy", "x"))}, want: Model{Disks: 1, Left: 1}},
		"back, and gone again":           {records: []Departure{record("Healthy", "x"), later(record("Missing", "x"))}, want: Model{Disks: 1, Left: 1, Missing: 1}},
		"back on another node": {
			volumes: []volume.Volume{on("n1", "s", pv("a", marks.StateBound, volume.Missing, drive("x", sound))), on("n2", "s", pv("b", marks.StateOffered, volume.Healthy, drive("x", sound)))},
			want:    Model{Disks: 1},
		},
		"a namesake with no serial on another node": {
			volumes: []volume.Volume{pv("a", marks.StateBound, volume.Missing, drive("x", sound)), on("n2", "", pv("b", marks.StateOffered, volume.Healthy, drive("x", sound)))},
			want:    Model{Disks: 2, Missing: 1},
		},
		"the record of a stripe": {records: []Departure{record("Failed", "x", "y")}, want: Model{Disks: 2, Left: 2}},
	} {
		c.want.Model, c.want.Firmware = "M", "1"
		if diff := cmp.Diff([]Model{c.want}, Summarise(Facts{Volumes: c.volumes, Departures: c.records}, now).Models); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestOnlyDisksInServiceAreSlowOrWearingOut(t *testing.T) {
	in := func(d time.Duration) marks.Vitals { return marks.Vitals{WearsOut: now.Add(d)} }
	slowNow := marks.Vitals{WearsOut: now.Add(-day), Faults: []marks.Fault{{Code: SlowCode, Text: "t", Since: now}}}
	s := Summarise(Facts{Volumes: []volume.Volume{
		pv("a", marks.StateBound, volume.Healthy, drive("soon", in(89*day))),
		pv("b", marks.StateBound, volume.Healthy, drive("later", in(91*day))),
		pv("c", marks.StateBound, volume.Degraded, drive("slow", slowNow)),
		pv("d", marks.StateBound, volume.Degraded, drive("slow", slowNow)),
		pv("e", volume.StateRetired, volume.Degraded, drive("retired", slowNow)),
		pv("f", marks.StateBound, volume.Healthy, drive("was slow", marks.Vitals{Faults: []marks.Fault{{Code: SlowCode, Until: now}}})),
	}}, now)
	slowDisk, soon := Place{Node: "n1", Disk: "slow", Model: "M", Volumes: []string{"c", "d"}}, Place{Node: "n1", Disk: "soon", Model: "M", Volumes: []string{"a"}}
	if diff := cmp.Diff([]WearingDisk{{slowDisk, now.Add(-day)}, {soon, now.Add(89 * day)}}, s.WearingOut) + cmp.Diff([]SlowDisk{{slowDisk, now, "t"}}, s.Slow); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
