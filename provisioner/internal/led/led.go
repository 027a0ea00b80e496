// Package led answers a request to locate a volume: it picks the disks whose LEDs are
// switched, and words where they are.
package led

import (
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Lights switches the LED of a disk's bay.
type Lights interface {
	Light(disk *discovery.BlockDevice, on bool) error
}

// Bays tells where a disk is.
type Bays interface {
	Bay(disk *discovery.BlockDevice) discovery.Bay
}

// Switch switches the LEDs of disks and says where they are. With no disks it
// tells where they last were. Of several, it lights only those that are to blame.
func Switch(lights Lights, bays Bays, disks []*discovery.BlockDevice, last []marks.Disk, on bool) string {
	faulty := marks.AtFault(last)
	if on && len(faulty) < len(last) {
		last, disks = faulty, slices.DeleteFunc(slices.Clone(disks), func(d *discovery.BlockDevice) bool {
			return !slices.ContainsFunc(faulty, func(f marks.Disk) bool { return f.ID == d.Disk.Key() })
		})
	}
	var places []string
	for _, disk := range disks {
		lit := "its LED is on"
		if err := lights.Light(disk, on); err != nil {
			lit = "not lit: " + err.Error()
		}
		places = append(places, fmt.Sprintf("%s (%s)", bays.Bay(disk).Name, lit))
	}
	if len(disks) == 0 {
		for _, disk := range last {
			places = append(places, disk.Slot+" (not lit: the disk was last seen there)")
		}
	}
	if len(places) == 0 {
		return "No disk is known below this volume."
	}
	return discovery.Printable("Slot: " + strings.Join(places, "; ") + ".")
}
