//go:build linux

package discovery

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Attachment is one stay of a disk under one kernel name. It is how a name or a
// descriptor is proven to lead to a device that an Inventory found, at a cost
// that does not grow with the node.
type Attachment struct {
	Device *BlockDevice
	// Seq is the kernel's diskseq. It is 0 until Confirm, and before Linux 5.15.
	Seq int64
}

// attached is the stay that the device's Inventory saw.
func (d *BlockDevice) attached() Attachment { return Attachment{d, d.attachment} }

// Confirm gives the present attachment of the same disk under the same name, or
// ErrOtherVolume. An unchanged diskseq is proof enough, so a dying disk that has
// lost its identifiers is still known. A hung virtio disk can block it.
func (a Attachment) Confirm() (Attachment, error) {
	d := a.Device.whole()
	seq := kernel.Number(d.SysDir, "diskseq")
	if seq != 0 && seq == a.Seq {
		return a, nil
	}
	if !d.bearsIdentity() || kernel.Number(d.SysDir, "diskseq") != seq {
		return a, a.gone()
	}
	return Attachment{a.Device, seq}, nil
}

// Holds reports whether this very attachment is still there.
func (a Attachment) Holds() bool {
	now, err := a.Confirm()
	return err == nil && now.Seq == a.Seq
}

// Verify proves that fd is open on this very attachment. The error is
// ErrOtherVolume if the disk has left, though another may have its number.
func (a Attachment) Verify(fd int) error {
	d := a.Device
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK || devNumOf(st.Rdev) != d.Num {
		return fmt.Errorf("%s is not device %s; mount the node's /dev there", d.Node, d.Num)
	}
	if seq, err := unix.IoctlGetInt(fd, unix.BLKGETDISKSEQ); err == nil && a.Seq != 0 {
		if int64(seq) != a.Seq {
			return a.gone()
		}
	} else if !d.whole().bearsIdentity() {
		return a.gone()
	}
	return nil
}

func (a Attachment) gone() error {
	return fmt.Errorf("%s: %w: the device has left, or another has its name", a.Device.Name, ErrOtherVolume)
}

// bearsIdentity reports whether sysfs still shows the identifiers that the whole
// device d was found with.
func (d *BlockDevice) bearsIdentity() bool {
	if kernel.Attribute(d.SysDir, "dev") != d.Num.String() {
		return false
	}
	if d.Disk.DiskSeq != 0 && d.Disk.BackingFile == "" {
		return kernel.Number(d.SysDir, "diskseq") == d.Disk.DiskSeq
	}
	now := readIdentifiers(d.Name, d.SysDir, func() string { return kernel.Attribute(d.SysDir, "serial") }).identifiers()
	for i, id := range d.Disk.identifiers() {
		if id != "" && id != now[i] {
			return false
		}
	}
	return true
}
