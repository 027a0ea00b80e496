package discovery

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// DiskID holds every identifier that one whole block device offers. It is
// stored on PVs and in the ledger, so its JSON form is a released format.
type DiskID struct {
	NGUID     string `json:"nguid,omitempty"`
	EUI       string `json:"eui,omitempty"`
	WWID      string `json:"wwid,omitempty"`
	Model     string `json:"model,omitempty"`
	Serial    string `json:"serial,omitempty"`
	Namespace int64  `json:"namespace,omitempty"`
	DMUUID    string `json:"dmUUID,omitempty"`
	MDUUID    string `json:"mdUUID,omitempty"`
	// BackingFile and BackingOffset identify a loop device.
	BackingFile   string `json:"backingFile,omitempty"`
	BackingOffset int64  `json:"backingOffset,omitempty"`
	// Label is what udev or bcache calls a layer whose kernel name moves, and that
	// has none of the identifiers above: an md array on an old kernel, a zvol or
	// a bcache device.
	Label string `json:"label,omitempty"`
	// Machine is the virtual machine of a local disk whose identifiers are the
	// same in every machine.
	Machine string `json:"machine,omitempty"`

	// Weak marks a disk with no identifier, or with one that another disk on
	// the node shares. The fields below are then the only evidence.
	Weak bool `json:"weak,omitempty"`
	// Slot is the disk's place in the sysfs device tree.
	Slot    string `json:"slot,omitempty"`
	Size    int64  `json:"size,omitempty"`
	Boot    string `json:"boot,omitempty"`
	DiskSeq int64  `json:"diskseq,omitempty"`
}

// identifiers lists the disk's identifiers, strongest first, each in a fixed
// position; one that the disk lacks is empty.
func (d DiskID) identifiers() [7]string {
	named := func(kind, value string) string {
		if value == "" {
			return ""
		}
		return kind + ":" + value
	}
	var serial, file string
	if d.Serial != "" {
		serial = fmt.Sprintf("%s/%s/%d", d.Model, d.Serial, d.Namespace)
	}
	file = d.BackingFile
	if d.BackingOffset != 0 {
		file = fmt.Sprintf("%s@%d", file, d.BackingOffset)
	}
	return [...]string{
		named("dm", d.DMUUID), named("md", d.MDUUID), named("file", file),
		named("nguid", d.NGUID), named("eui", d.EUI), named("wwid", d.WWID), named("serial", serial),
	}
}

func (d DiskID) strongest() string {
	ids := d.identifiers()
	return cmp.Or(ids[:]...)
}

// bcacheSlot begins the slot of a bcache device.
const bcacheSlot = "virtual/block/bcache"

// stacked holds for a device that is built on others.
func (d DiskID) stacked() bool {
	return strings.HasPrefix(d.Slot, "dm/") || strings.HasPrefix(d.Slot, "md/") || strings.HasPrefix(d.Slot, bcacheSlot)
}

// Key names the disk in metrics and file names. It is stable for as long as
// the disk offers the same identifiers.
func (d DiskID) Key() string {
	switch id := d.strongest(); {
	case id == "":
		return "slot:" + d.Slot
	case d.Weak:
		return id + " slot:" + d.Slot
	default:
		return id
	}
}

// lookupKeys gives keys of which two disks that match or overlap share one.
func (d DiskID) lookupKeys() []string {
	d.BackingOffset = 0
	ids := d.identifiers()
	keys := slices.DeleteFunc(ids[:], func(id string) bool { return id == "" })
	if d.Slot != "" {
		keys = append(keys, "slot:"+d.Slot)
	}
	if d.Serial != "" {
		keys = append(keys, d.unitKey(), "number:"+d.Serial)
	}
	if d.Label != "" {
		keys = append(keys, d.Label)
	}
	return keys
}

// unitKey leaves out the model, which kernels spell in different ways.
func (d DiskID) unitKey() string { return "unit:" + d.Serial + "/" + strconv.Itoa(int(d.Namespace)) }

// label is Label, or what it would be for an array whose kernel tells its UUID.
func (d DiskID) label() string {
	if d.MDUUID != "" {
		return "md:" + d.MDUUID
	}
	return d.Label
}

// evidence is what two sets of identifiers say of each other.
type evidence int

const (
	// inconclusive: they have no identifier that can be compared.
	inconclusive evidence = iota
	same
	different
)

func evidenceOf(agree bool) evidence {
	if agree {
		return same
	}
	return different
}

// conflict holds if both are known, and differ.
func conflict(a, b string) bool { return a != "" && b != "" && a != b }

// compare goes by the strongest identifier that both have.
func (d DiskID) compare(o DiskID) evidence {
	// Bridges hand one placeholder WWID to every disk put behind them, and cheap
	// drives share an EUI, so two different serial numbers overrule the rest.
	if conflict(d.Serial, o.Serial) || conflict(d.Machine, o.Machine) {
		return different
	}
	if d.BackingFile != "" && o.BackingFile != "" {
		return evidenceOf(d.BackingFile == o.BackingFile && d.BackingOffset == o.BackingOffset)
	}
	for _, pair := range [...][2]string{{d.DMUUID, o.DMUUID}, {d.label(), o.label()}, {d.NGUID, o.NGUID}, {d.EUI, o.EUI}} {
		if pair[0] != "" && pair[1] != "" {
			return evidenceOf(pair[0] == pair[1])
		}
	}
	bothWWIDs, bothSerials := d.WWID != "" && o.WWID != "", d.Serial != "" && o.Serial != ""
	sameScheme := bothWWIDs && scheme(d.WWID) == scheme(o.WWID)
	realWWIDs := bothWWIDs && !madeUp(d.WWID) && !madeUp(o.WWID)
	switch {
	case d.WWID != "" && d.WWID == o.WWID:
		return same
	case sameScheme && (!madeUp(d.WWID) || !bothSerials):
		return different
	case !bothSerials, realWWIDs:
		// A RAID controller may give all of its volumes one serial number.
		return inconclusive
	default:
		return evidenceOf(d.Namespace == o.Namespace && sameModel(d.Model, o.Model))
	}
}

// scheme is the kind of a WWID, such as naa, eui or t10.
func scheme(wwid string) string {
	kind, _, found := strings.Cut(wwid, ".")
	if !found {
		return ""
	}
	return kind
}

// madeUp holds for a WWID that the kernel makes from the model and the serial
// number, when it sees no real one or does not trust it. Whether it does changes
// with its version, and with the order in which it meets the drives.
func madeUp(wwid string) bool {
	return strings.HasPrefix(wwid, "nvme.") || strings.HasPrefix(wwid, "t10.ATA")
}

// sameModel allows for older kernels, which tell only 16 characters of a SATA model.
func sameModel(a, b string) bool {
	const inquiryLength = 16
	if len(a) > len(b) {
		a, b = b, a
	}
	return a == b || len(b) > inquiryLength && a == strings.TrimRight(b[:inquiryLength], " ")
}

// Matches reports whether both describe the same disk: their strongest common
// identifier agrees and, if either is weak and has no label, so does all other
// evidence.
func (d DiskID) Matches(o DiskID) bool {
	found := d.compare(o)
	labelled := d.label() != "" && o.label() != "" && d.Label+o.Label != ""
	bothStrong := !d.Weak && !o.Weak
	if bothStrong || labelled || found == different {
		return found == same || d == DiskID{} && o == DiskID{}
	}
	sameDisk := d.Size == o.Size
	sameBoot := d.Boot == o.Boot && d.Boot != ""
	if sameBoot && (d.DiskSeq != 0 || o.DiskSeq != 0) {
		sameDisk = d.DiskSeq == o.DiskSeq // a virtual disk can grow in place
	}
	return d.Slot == o.Slot && sameDisk && d.identifiers() == o.identifiers()
}

// twinOf holds for two disks that agree in every identifier, and have one.
func (d DiskID) twinOf(o DiskID) bool {
	return d.strongest() != "" && d.identifiers() == o.identifiers() && !conflict(d.Machine, o.Machine)
}

// resembles is a looser Matches, for where it is safer to take two disks for one.
func (d DiskID) resembles(o DiskID) bool {
	if d == (DiskID{}) || o == (DiskID{}) {
		return false
	}
	weakInOneSlot := (d.Weak || o.Weak) && d.Slot == o.Slot
	toldApart := conflict(d.label(), o.label()) || conflict(d.Machine, o.Machine)
	return d.Matches(o) || weakInOneSlot && !toldApart
}

// mayBe holds for two disks of one size that do not match, but that may be one
// disk whose identifiers have changed: they share a serial number, or they share
// a slot and no identifier tells them apart.
func (d DiskID) mayBe(o DiskID) bool {
	if d.Size != o.Size || d == o || conflict(d.Machine, o.Machine) {
		return false
	}
	// Behind a SCSI controller, an NVMe drive has no namespace.
	sameNamespace := d.Namespace == o.Namespace || d.Namespace == 0 || o.Namespace == 0
	sameUnit := d.Serial != "" && d.Serial == o.Serial && sameNamespace
	onlySlotTells := d.Slot != "" && d.Slot == o.Slot && d.compare(o) == inconclusive
	return (sameUnit || onlySlotTells) && !d.Matches(o)
}
