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
		slices.SortStableFunc(names[d], func(a, b string) int { return cmp.Compare(linkRank(a), linkRank(b)) })
		candidates[i] = Candidate{Device: d, Names: names[d], Unfit: inv.unfit(d, names[d]), byID: byID}
	}
	return candidates
}

// linkRank prefers names made from a world-wide identifier. The name made of
// an NVMe drive's model and serial wanders between its namespaces, and one
// made from a disk's contents is the tenant's to forge.
func linkRank(name string) int {
	for rank, prefix := range []string{"dm-uuid-", "nvme-eui.", "nvme-uuid.", "nvme-nvme.", "wwn-"} {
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
	digest := sha256.Sum256([]byte(c.Device.Disk.Key()))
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

// RemoveDeadLink removes path if Link made it and it leads nowhere.
func RemoveDeadLink(path string) error {
	if _, err := os.Stat(path); !linkSuffix.MatchString(path) || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
