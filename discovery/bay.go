//go:build linux

package discovery

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Bay is where a disk sits in the machine.
type Bay struct {
	// Name is the enclosure or PCI slot where the kernel knows one, and
	// otherwise the disk's address on its bus.
	Name string
	led  string
	// raw is set behind an Intel VMD, where the LED's file takes the bits of
	// both of the slot's indicators.
	raw bool
	// leds is nil for a Host that has no memory.
	leds *leds
}

var pciAddress = regexp.MustCompile(`[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)

// nvmeFunction cuts a slot path down to its PCI function.
func nvmeFunction(slot string) string {
	function, _, _ := strings.Cut(slot, "/nvme/")
	return function
}

// Bay finds the place of a physical disk.
func (h Host) Bay(d *BlockDevice) Bay {
	bay := h.findBay(d)
	if h.memory != nil && bay.led != "" {
		bay.leds = &h.memory.leds
	}
	return bay
}

func (h Host) findBay(d *BlockDevice) Bay {
	if d.Transport == TransportLoop {
		return Bay{Name: "file " + d.Disk.BackingFile}
	}
	for _, name := range kernel.Children(d.SysDir, "device") {
		if component, ok := strings.CutPrefix(name, "enclosure_device:"); ok {
			dir, _ := filepath.EvalSymlinks(filepath.Join(d.SysDir, "device", name))
			return Bay{
				Name: Printable(fmt.Sprintf("enclosure %s, %s", filepath.Base(filepath.Dir(dir)), component)),
				led:  existing(dir + "/locate"),
			}
		}
	}
	if d.Transport == TransportNVMe {
		if bay, ok := h.pciBay(d); ok {
			return bay
		}
	}
	return Bay{Name: d.Disk.Slot}
}

func (h Host) pciBay(d *BlockDevice) (Bay, bool) {
	addresses := pciAddress.FindAllString(d.Disk.Slot, -1)
	if len(addresses) == 0 {
		return Bay{}, false
	}
	function := addresses[len(addresses)-1]
	bay := Bay{Name: "PCI " + function}
	for _, slot := range kernel.Children(h.Sys, "bus/pci/slots") {
		dir := h.Sys + "/bus/pci/slots/" + slot
		if kernel.Attribute(dir, "address") == function[:len(function)-2] {
			bay = Bay{Name: fmt.Sprintf("PCI slot %s (%s)", Printable(slot), function), led: existing(dir + "/attention")}
			bay.raw = strings.Index(function, ":") > 4 // VMD numbers its domains from 0x10000
		}
	}
	// Native PCIe Enclosure Management puts the LED on the drive or its port.
	for _, address := range addresses[max(0, len(addresses)-2):] {
		if led := existing(h.Sys + "/class/leds/" + address + ":enclosure:locate/brightness"); led != "" {
			bay.led, bay.raw = led, false
		}
	}
	return bay, true
}

func existing(path string) string {
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}
