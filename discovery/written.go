//go:build linux

package discovery

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Written is the kernel's count of the sectors written to a device, which begins anew
// with each boot and each attachment. The zero value is a count that is not known.
// Its JSON form is a released format.
type Written struct {
	Boot    string `json:"boot"`
	DiskSeq int64  `json:"diskseq,omitempty"`
	Sectors int64  `json:"sectors"`
	// Left says that the device has been off the node since, where nothing counted.
	Left bool `json:"left,omitempty"`
}

// MovedSince reports whether the device was written to after the earlier count, or is
// known to have been out of the count's reach.
func (w Written) MovedSince(earlier Written) bool {
	switch {
	case w == Written{} || earlier == Written{}:
		return false
	case earlier.Left, w.Boot == earlier.Boot:
		return w != earlier
	default:
		return w.Sectors != 0
	}
}

// Written reads a device's count now, and asks nothing of the disk. The count is not
// known for a mounted directory, or once the device has left.
func (h Host) Written(v Volume) Written {
	if v.Mount != nil || v.Device == nil {
		return Written{}
	}
	d := v.Device
	sectors, counted := h.sectorsWritten(d)
	if !counted || kernel.Number(d.whole().SysDir, "diskseq") != d.attachment {
		return Written{}
	}
	return Written{Boot: h.BootID(), DiskSeq: d.attachment, Sectors: sectors}
}

func (h Host) sectorsWritten(d *BlockDevice) (sectors int64, counted bool) {
	const writeSectors = 6 // Documentation/block/stat.rst
	dirs := []string{d.SysDir}
	// Older kernels count a multipath namespace's requests only on its hidden paths:
	// nvme2n1 is reached through controller nvme5 as nvme2c5n1.
	if namespace := strings.LastIndexByte(d.Name, 'n'); d.Kind == KindDisk && inSubsystem(d.SysDir) {
		paths, _ := filepath.Glob(h.Sys + "/block/" + d.Name[:namespace] + "c*" + d.Name[namespace:]) // the pattern is sound
		dirs = append(dirs, paths...)
	}
	for _, dir := range dirs {
		if fields := strings.Fields(kernel.Bytes(dir, "stat")); len(fields) > writeSectors {
			n, err := strconv.ParseInt(fields[writeSectors], 10, 64)
			sectors, counted = sectors+n, counted || err == nil
		}
	}
	return sectors, counted
}
