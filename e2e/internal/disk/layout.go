package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The layout of a master boot record.
const (
	mbrEntries     = 446
	mbrEntrySize   = 16
	mbrMaxEntries  = 4
	mbrSignature   = 510
	mbrLinuxType   = 0x83
	firstPartition = MiB
)

// Partition writes an MBR with up to four partitions, one after the other from
// the first MiB on.
func (d *Disk) Partition(sizes ...int64) []*Extent {
	d.t.Helper()
	if len(d.partitions) > 0 || len(sizes) > mbrMaxEntries {
		d.t.Fatalf("a disk is partitioned once, into at most %d parts", mbrMaxEntries)
	}
	record := make([]byte, 512)
	copy(record[mbrSignature:], "\x55\xaa")
	offset := firstPartition
	for i, size := range sizes {
		entry := record[mbrEntries+i*mbrEntrySize:]
		entry[4] = mbrLinuxType
		binary.LittleEndian.PutUint32(entry[8:], uint32(offset/sectorSize))
		binary.LittleEndian.PutUint32(entry[12:], uint32(size/sectorSize))
		d.partitions = append(d.partitions, &Extent{disk: d, suffix: fmt.Sprintf("p%d", i+1), offset: offset, size: size})
		offset += size
	}
	if offset > d.size {
		d.t.Fatalf("the partitions need %d bytes, and the disk has %d", offset, d.size)
	}
	d.own(func(*os.File) {
		buffered, err := os.OpenFile(d.Path(), os.O_WRONLY|os.O_SYNC, 0)
		scope.Must(d.t, err)
		_, err = buffered.Write(record)
		scope.Must(d.t, errors.Join(err, buffered.Close()))
		d.showPartitions()
	})
	return d.partitions
}

// showPartitions tells the kernel of each partition, since not every kernel is
// built to read partition tables.
func (d *Disk) showPartitions() {
	d.t.Helper()
	for i, extent := range d.partitions {
		partition := unix.BlkpgPartition{Start: extent.offset, Length: extent.size, Pno: int32(i + 1)}
		arg := unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(partition)), Data: (*byte)(unsafe.Pointer(&partition))}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, d.device.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&arg)))
		if errno != 0 && errno != unix.EBUSY { // Busy: the kernel has read the table itself.
			d.t.Fatalf("add partition %d: %v", i+1, errno)
		}
		scope.Must(d.t, os.Symlink(d.device.Name()+extent.suffix, extent.Path()))
	}
}

// Format makes a filesystem: ext4, xfs (from 300 MiB) or btrfs (from 128 MiB).
func (e *Extent) Format(fstype string, mkfsArgs ...string) {
	t := e.disk.t
	t.Helper()
	debian, force := "e2fsprogs", "-F"
	switch fstype {
	case "xfs":
		debian, force = "xfsprogs", "-f"
	case "btrfs":
		debian, force = "btrfs-progs", "-f"
	}
	proc.Need(t, debian, "mkfs."+fstype)
	e.disk.own(func(*os.File) {
		proc.Run(t, "mkfs."+fstype, append(append([]string{"-q", force}, mkfsArgs...), e.Path())...)
	})
	e.fstype = fstype
}

// Mount mounts the extent at target and returns target. One that was never
// formatted gets ext4 first.
func (e *Extent) Mount(target string) string {
	t := e.disk.t
	t.Helper()
	if e.fstype == "" {
		e.Format("ext4")
	}
	e.disk.own(func(device *os.File) { sandbox.Mount(t, device.Name()+e.suffix, target, e.fstype, 0, "") })
	return target
}
