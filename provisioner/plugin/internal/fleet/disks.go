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

// Departure is what a summary needs of a DiskRecord.
type Departure struct {
	node   string
	disks  []diskrecord.Disk
	health volume.Health
	at     time.Time
}

// DepartureOf reads a record.
func DepartureOf(s diskrecord.Spec) Departure {
	return Departure{discovery.Printable(s.Node), s.Disks, volume.Health(s.Health.State), s.LeftAt}
}

// disk is one physical disk, however many volumes and records name it.
type disk struct {
	volume.Disk
	node   string
	health volume.Health
	// volumes names its PVs. With none, it has left service.
	volumes []string
	// back says that it has been seen, later than by whatever comes next.
	back bool
}

type diskKey struct{ node, id string }

// see takes the sightings of a disk, the latest first. One that has come back is not missing.
func (d *disk) see(health volume.Health) {
	if health != volume.Missing {
		d.back = true
	} else if d.back {
		return
	}
	d.worsen(health)
}

func (d *disk) worsen(health volume.Health) {
	if slices.Index(troubles, health) > slices.Index(troubles, d.health) {
		d.health = health
	}
}

func (d *disk) place() Place {
	return Place{Node: d.node, Disk: d.ID, Model: d.Model, Serial: d.Serial, Volumes: d.volumes}
}

// census finds the one disk behind each mention of it.
type census struct {
	disks  []*disk
	byNode map[diskKey]*disk
	// bySerial has the disks that are on a node now. It has nil where several share a serial, as virtual ones may.
	bySerial map[serialKey]*disk
}

type serialKey struct{ id, serial string }

// present is for a disk that is on the node now.
func (c *census) present(node string, seen volume.Disk) *disk {
	if d := c.byNode[diskKey{node, seen.ID}]; d != nil {
		return d
	}
	d, key := c.add(node, seen), serialKey{seen.ID, seen.Serial}
	if _, shared := c.bySerial[key]; shared {
		c.bySerial[key] = nil
	} else if seen.Serial != "" {
		c.bySerial[key] = d
	}
	return d
}

// absent is for a disk that has left the node, and may have come back there or on another.
func (c *census) absent(node string, seen volume.Disk) *disk {
	if d := cmp.Or(c.byNode[diskKey{node, seen.ID}], c.bySerial[serialKey{seen.ID, seen.Serial}]); d != nil {
		return d
	}
	return c.add(node, seen)
}

func (c *census) add(node string, seen volume.Disk) *disk {
	d := &disk{Disk: seen, node: node}
	c.byNode[diskKey{node, seen.ID}], c.disks = d, append(c.disks, d)
	return d
}

// weight orders volumes by what they say of their disks now.
func weight(v *volume.Volume) int {
	switch {
	case v.Retired != nil:
		return 1
	case v.Health == volume.Missing:
		return 2
	default:
		return 0
	}
}

// disksOf takes a disk's health from its PVs, as long as it has any.
func disksOf(volumes []*volume.Volume, departures []Departure) []*disk {
	c := census{byNode: make(map[diskKey]*disk, len(volumes)), bySerial: make(map[serialKey]*disk, len(volumes))}
	for _, v := range slices.SortedStableFunc(slices.Values(volumes), func(a, b *volume.Volume) int { return weight(a) - weight(b) }) {
		find := c.present
		if v.Retired == nil && v.Health == volume.Missing {
			find = c.absent
		}
		for _, seen := range v.Disks {
			d := find(v.Node, seen)
			if v.Retired == nil {
				d.volumes = append(d.volumes, v.Name)
			}
			if v.Retired == nil || len(d.volumes) == 0 {
				d.see(healthOf(seen, v))
			}
		}
	}
	safe := discovery.Printable
	for _, gone := range slices.SortedFunc(slices.Values(departures), func(a, b Departure) int { return b.at.Compare(a.at) }) {
		for _, left := range gone.disks {
			d := c.absent(gone.node, volume.Disk{ID: safe(left.ID), Model: safe(left.Model), Serial: safe(left.Serial), Firmware: safe(left.Firmware)})
			// A record does not say which of a volume's several disks had failed.
			if len(d.volumes) == 0 && len(gone.disks) == 1 {
				d.see(gone.health)
			}
		}
	}
	return c.disks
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
