//go:build linux

package discovery

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Candidate is a block device as a Selector sees it.
type Candidate struct {
	Device *BlockDevice
	// Names are its names in /dev/disk/by-id, the most trustworthy first.
	Names []string
	// Unfit lists every reason why no selector may take it.
	Unfit []string
	byID  string
}

// hardware is the disk that gives the candidate its model and transport.
func (c Candidate) hardware() *BlockDevice {
	if c.Device.Kind == KindMultipath && len(c.Device.Below) > 0 {
		return c.Device.Below[0]
	}
	return c.Device
}

// Candidates judges every device of the node.
func (inv *Inventory) Candidates() []Candidate {
	byID := inv.host.Dev + "/disk/by-id"
	names := map[*BlockDevice][]string{}
	for _, name := range kernel.Children(byID) {
		if target, err := os.Readlink(byID + "/" + name); err == nil {
			d := inv.byName[filepath.Base(target)]
			names[d] = append(names[d], name)
		}
	}
	candidates := make([]Candidate, len(inv.Devices))
	for i, d := range inv.Devices {
		steady := inv.steadyName(d, names[d])
		rank := func(name string) int {
			if name == steady {
				return -1
			}
			return linkRank(name)
		}
		slices.SortStableFunc(names[d], func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
		candidates[i] = Candidate{Device: d, Names: names[d], Unfit: inv.unfit(d, names[d]), byID: byID}
	}
	return candidates
}

// steadyName finds the name of an NVMe namespace that is made of its drive's model
// and serial number, if that can mean nothing else. The name made of an EUI is
// worse: it goes when a kernel learns to distrust the drive, and of two drives
// with one EUI it leads to whichever was probed first.
func (inv *Inventory) steadyName(d *BlockDevice, names []string) string {
	id := d.Disk
	if d.Transport != TransportNVMe || d.Kind != KindDisk || len(inv.byKey[id.unitKey()]) != 1 {
		return ""
	}
	ending := func(suffix string) string {
		if i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) }); i >= 0 {
			return names[i]
		}
		return ""
	}
	if name := ending(fmt.Sprintf("_%s_%d", id.Serial, id.Namespace)); name != "" {
		return name
	}
	// An older udev leaves the namespace out of this name. Such a name is safer than the
	// EUI's only on a drive with one namespace, beside a like drive whose EUI the kernel
	// has dropped.
	var sibling, dropped bool
	for _, o := range inv.Devices {
		if o != d && o.Kind == KindDisk && o.Disk.Model == id.Model {
			sibling, dropped = sibling || o.Disk.Serial == id.Serial, dropped || madeUp(o.Disk.WWID) != madeUp(id.WWID)
		}
	}
	if dropped && !sibling {
		return ending("_" + id.Serial)
	}
	return ""
}

// linkRank prefers names made from a world-wide identifier. The name made of
// an NVMe drive's model and serial wanders between its namespaces, and one
// made from a disk's contents is the tenant's to forge.
func linkRank(name string) int {
	for rank, prefix := range []string{"dm-uuid-", "md-uuid-", "nvme-eui.", "nvme-uuid.", "nvme-nvme.", "wwn-"} {
		if strings.HasPrefix(name, prefix) {
			return rank
		}
	}
	if strings.HasPrefix(name, "lvm-pv-") {
		return unusableRank
	}
	return unusableRank - 1
}

const unusableRank = 10

func (inv *Inventory) unfit(d *BlockDevice, names []string) []string {
	if d.Kind != KindDisk && d.Kind != KindMultipath {
		return []string{fmt.Sprintf("it is a %s device, not a whole disk", d.Kind)}
	}
	var reasons []string
	unfit := func(wrong bool, reason string) {
		if wrong {
			reasons = append(reasons, reason)
		}
	}
	unfit(inv.HoldsSystem(d), "it is the system disk")
	unfit(slices.ContainsFunc(d.Above, func(p *BlockDevice) bool { return p.Kind == KindPartition }), "it is partitioned")
	for _, h := range inv.deviceHolders(d) {
		reasons = append(reasons, h.Use)
	}
	unfit(d.Removable, "it is removable")
	unfit(d.ReadOnly, "it is read-only")
	unfit(d.Zoned, "it is a host-managed zoned disk")
	unfit(d.Size == 0, "it has no medium")
	unfit(d.Disk.Weak, "it has no identifier of its own")
	unfit(len(names) == 0 || linkRank(names[0]) == unusableRank, "udev has given it no name in /dev/disk/by-id")
	return reasons
}

// HoldsSystem reports whether the node's own files are on the device.
func (inv *Inventory) HoldsSystem(d *BlockDevice) bool {
	return slices.ContainsFunc(d.andAbove(), func(above *BlockDevice) bool { return inv.system[above.Num] })
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// linkSuffix marks the links that are ours to remove.
var linkSuffix = regexp.MustCompile(`-dw[0-9a-f]{12}$`)

// LinkName names the candidate by its identity, so that another disk in the
// same slot never gets the same name.
func (c Candidate) LinkName() string {
	disk := c.hardware().Disk
	label := strings.Trim(unsafeInName.ReplaceAllString(disk.Model+"-"+disk.Serial, "-"), "-.")
	digest := sha256.Sum256([]byte(c.Device.Disk.Key() + c.Device.Disk.Machine))
	return fmt.Sprintf("%.80s-dw%x", cmp.Or(label, "disk"), digest[:6])
}

// Link makes the candidate an entry of dir. The link leads through
// /dev/disk/by-id, so that it stays right across a reboot with no agent.
func (c Candidate) Link(dir string) error {
	if len(c.Unfit) > 0 {
		return fmt.Errorf("%s cannot be linked: %s", c.Device.Name, c.Unfit[0])
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	path := filepath.Join(dir, c.LinkName())
	// One that dangles was made from a name that udev no longer gives.
	if err := RemoveDeadLink(path); err != nil {
		return err
	}
	if err := os.Symlink(c.byID+"/"+c.Names[0], path); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// IsSelectorLink reports whether Link could have given an entry that name.
func IsSelectorLink(name string) bool { return linkSuffix.MatchString(name) }

// Mend makes path, a link that Link once made for this disk, lead to it through
// the best name that it has now. The path is never missing meanwhile.
func (c Candidate) Mend(path string) (changed bool, err error) {
	if !IsSelectorLink(path) || len(c.Names) == 0 || linkRank(c.Names[0]) == unusableRank {
		return false, nil
	}
	link, target := ReadLink(path), c.byID+"/"+c.Names[0]
	if link.Target == target {
		return false, nil
	}
	if _, err := os.Lstat(path); link.Target == "" && !errors.Is(err, os.ErrNotExist) {
		return false, fmt.Errorf("%s is not a link; remove it", path)
	}
	link.Target = target
	err = link.Write(path)
	return err == nil, err
}

// RemoveDeadLink removes path if Link made it and it leads nowhere.
func RemoveDeadLink(path string) error {
	if _, err := os.Stat(path); !IsSelectorLink(path) || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
