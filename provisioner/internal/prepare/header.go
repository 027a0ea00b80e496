package prepare

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// writeHeader gives a carrier a new LUKS header. cryptsetup begins by zeroing the old
// header, and after a crash at that point nothing would show that the disk is ours.
// So it formats a file in memory, and the agent copies the header, label first.
func (j *job) writeHeader(ctx context.Context, v layout.Volume, carrier *discovery.BlockDevice, keyFile string) error {
	header, free, err := alignedBuffer(layout.Alignment)
	if err != nil {
		return err
	}
	defer free()
	if err := makeHeader(ctx, v, sectorSize(carrier), keyFile, header); err != nil {
		return err
	}
	opened, err := j.claim(ctx, carrier)
	if err != nil {
		return err
	}
	defer func() { _ = opened.Close() }() // each write was synced
	if err = writeSynced(opened, header[:headBytes], 0); err == nil {
		err = writeSynced(opened, header[headBytes:], headBytes)
	}
	if err != nil {
		return fmt.Errorf("%w: cannot write a LUKS header to %s: %w", cleaner.ErrNoAnswer, carrier.Name, err)
	}
	return nil
}

// writeLabel puts a partition table's label on a device ahead of the table. sfdisk begins at
// the device's end, and after a crash there nothing would show that those bytes are ours.
func (j *job) writeLabel(ctx context.Context, base *discovery.BlockDevice, table label) error {
	head, free, err := alignedBuffer(headBytes)
	if err != nil {
		return err
	}
	defer free()
	copy(head[table.magicAt:], table.magic)
	copy(head[table.uuidAt:], table.uuid)
	opened, err := j.claim(ctx, base)
	if err != nil {
		return err
	}
	defer func() { _ = opened.Close() }() // the write was synced
	if err := writeSynced(opened, head, 0); err != nil {
		return fmt.Errorf("cannot write to %s: %w", base.Name, err)
	}
	return nil
}

// makeHeader keeps the header off the system disk, where a copy could outlive the wipe.
func makeHeader(ctx context.Context, v layout.Volume, sector int64, keyFile string, header []byte) error {
	fd, err := unix.MemfdCreate("header", unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("cannot make a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "header")
	defer func() { _ = file.Close() }() // it is only memory
	// cryptsetup wants room for data after the header.
	if err := file.Truncate(2 * layout.Alignment); err != nil {
		return err
	}
	if err := luksFormat(ctx, v, file, sector, keyFile); err != nil {
		return err
	}
	if _, err := file.ReadAt(header, 0); err != nil {
		return err
	}
	if !luksLabel(v).in(header) {
		return errors.New("cryptsetup made no LUKS header with the volume's UUID")
	}
	return nil
}

func writeSynced(opened *discovery.Opened, data []byte, offset int64) error {
	if n, err := unix.Pwrite(opened.Fd(), data, offset); err != nil {
		return err
	} else if n < len(data) {
		return fmt.Errorf("it took only %d of %d bytes", n, len(data))
	}
	return unix.Fsync(opened.Fd())
}
