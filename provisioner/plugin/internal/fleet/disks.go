package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Model counts the disks of one model and firmware, each once, by the state that
// it is in or left service in.
type Model struct {
	Model    string `json:"model"`
	Firmware string `json:"firmware"`
	Disks    int    `json:"disks"`
	// Left counts those of the disks that have no PV any more.
	Left     int `json:"left"`
	Degraded int `json:"degraded"`
	Failed   int `json:"failed"`
	Missing  int `json:"missing"`
}

// Place says which disk a finding is about.
type Place struct {
	Node    string   `json:"node"`
	Disk    string   `json:"disk"`
	Model   string   `json:"model,omitempty"`
	Serial  string   `json:"serial,omitempty"`
	Volumes []string `json:"volumes"`
}

// WearingDisk will have used its rated endurance within 90 days, or has.
type WearingDisk struct {
	Place
	WearsOut time.Time `json:"wearsOut"`
}

// SlowDisk is far slower than its like.
type SlowDisk struct {
	Place
	Since    time.Time `json:"since"`
	Evidence string    `json:"evidence"`
}

// SlowCode is health.ReasonSlow, whose package builds only on Linux.
const SlowCode = "Slow"

// troubles is in rising order. A disk that failed and was then pulled has failed.
var troubles = []volume.Health{volume.Degraded, volume.Missing, volume.Failed}

// disk is one physical disk, however many volumes and records name it.
type disk struct {
	volume.Disk
	node   string
	health volume.Health
	// volumes names its PVs. With none, it has left service.
	volumes []string
}

func (d *disk) worsen(health volume.Health) {
	if slices.Index(troubles, health) > slices.Index(troubles, d.health) {
		d.health = health
	}
}

func (d *disk) place() Place {
	return Place{Node: d.node, Disk: d.ID, Model: d.Model, Serial: d.Serial, Volumes: d.volumes}
}

func disksOf(volumes []volume.Volume, records []diskrecord.DiskRecord) (disks []*disk) {
	type key struct{ node, id string }
	known := make(map[key]*disk, len(volumes))
	find := func(node string, seen volume.Disk) *disk {
		d := known[key{node, seen.ID}]
		if d == nil {
			d = &disk{Disk: seen, node: node}
			known[key{node, seen.ID}], disks = d, append(disks, d)
		}
		return d
	}
	// A disk's health is taken from its PVs as long as it has any, so they come first.
	for _, retired := range []bool{false, true} {
		for i := range volumes {
			v := &volumes[i]
			if (v.Retired != nil) != retired {
				continue
			}
			for _, seen := range v.Disks {
				d := find(v.Node, seen)
				if !retired {
					d.volumes = append(d.volumes, v.Name)
				}
				if !retired || len(d.volumes) == 0 {
					d.worsen(healthOf(seen, v))
				}
			}
		}
	}
	safe := discovery.Printable
	for _, record := range records {
		for _, left := range record.Spec.Disks {
			d := find(safe(record.Spec.Node), volume.Disk{ID: safe(left.ID), Model: safe(left.Model), Firmware: safe(left.Firmware)})
			// A record does not say which of a volume's several disks had failed.
			if len(d.volumes) == 0 && len(record.Spec.Disks) == 1 {
				d.worsen(volume.Health(record.Spec.Health.State))
			}
		}
	}
	return disks
}

// healthOf gives a volume's only disk the volume's health. Where there are several
// disks, each is judged by its own faults.
func healthOf(seen volume.Disk, v *volume.Volume) volume.Health {
	if len(v.Disks) == 1 {
		return v.Health
	}
	var d disk
	for _, fault := range seen.Standing() {
		d.worsen(volume.Health(fault.State))
	}
	return d.health
}

func models(disks []*disk) []Model {
	groups := map[Model]Model{}
	for _, d := range disks {
		group := Model{Model: d.Model, Firmware: d.Firmware}
		m := cmp.Or(groups[group], group)
		m.Disks++
		if len(d.volumes) == 0 {
			m.Left++
		}
		switch d.health {
		case volume.Degraded:
			m.Degraded++
		case volume.Failed:
			m.Failed++
		case volume.Missing:
			m.Missing++
		}
		groups[group] = m
	}
	return sorted(groups, func(a, b Model) int {
		return cmp.Or(b.Failed-a.Failed, strings.Compare(a.Model, b.Model), strings.Compare(a.Firmware, b.Firmware))
	})
}

func wearingOut(disks []*disk, now time.Time) []WearingDisk {
	found := []WearingDisk{}
	for _, d := range disks {
		if len(d.volumes) > 0 && d.Vitals != nil && d.Vitals.WearsOutSoon(now) {
			found = append(found, WearingDisk{d.place(), d.Vitals.WearsOut})
		}
	}
	slices.SortStableFunc(found, func(a, b WearingDisk) int { return a.WearsOut.Compare(b.WearsOut) })
	return found
}

func slow(disks []*disk) []SlowDisk {
	found := []SlowDisk{}
	for _, d := range disks {
		for _, fault := range d.Standing() {
			if fault.Code == SlowCode && len(d.volumes) > 0 && d.health != volume.Missing {
				found = append(found, SlowDisk{d.place(), fault.Since, fault.Text})
			}
		}
	}
	return found
}
