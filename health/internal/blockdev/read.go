package blockdev

import (
	"errors"
	"fmt"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Handle is an open descriptor on a confirmed attachment.
type Handle struct {
	FD int
	// Size and Block are in bytes. Reads are aligned to Block.
	Size, Block int64
}

// pageSize is the least that a probe reads: one physical sector of most disks.
const pageSize = 4096

// With runs use on a descriptor that it closes afterwards.
func With(a discovery.Attachment, use func(Handle) error) error {
	d := a.Device
	fd, err := unix.Open(d.Node, unix.O_RDONLY|unix.O_DIRECT|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", d.Node, err)
	}
	defer func() { _ = unix.Close(fd) }() // it was only read
	if err := a.Verify(fd); err != nil {
		return err
	}
	size, seekErr := unix.Seek(fd, 0, io.SeekEnd)
	block, blockErr := unix.IoctlGetUint32(fd, unix.BLKSSZGET)
	if err := errors.Join(seekErr, blockErr); err != nil {
		return fmt.Errorf("cannot measure %s: %w", d.Node, err)
	}
	return use(Handle{FD: fd, Size: size, Block: max(int64(block), pageSize)})
}

// Buffer is memory that is aligned for O_DIRECT.
type Buffer struct {
	// Limit is the most that is read at a time, a power of two.
	Limit int64
	bytes []byte
}

func (b *Buffer) sized(size int64) []byte {
	if int64(len(b.bytes)) < size {
		raw := make([]byte, size+pageSize)
		b.bytes = raw[-uintptr(unsafe.Pointer(&raw[0]))&(pageSize-1):]
	}
	return b.bytes[:size]
}

// Read reads the blocks that cover an extent, past every cache of the kernel.
// An extent beyond the end, of a device that has shrunk, reads the last block.
func (h Handle) Read(at discovery.Extent, into *Buffer) error {
	if h.Size == 0 {
		return &fact.ReadError{Cause: unix.ENOMEDIUM}
	}
	start := min(max(at.Start, 0), h.Size-1) / h.Block * h.Block
	size := min((max(at.Size, 1)+h.Block-1)/h.Block*h.Block, h.Size-start)
	for done := int64(0); done < size; {
		piece := discovery.Extent{Start: start + done, Size: min(size-done, max(into.Limit, h.Block))}
		n, err := unix.Pread(h.FD, into.sized(piece.Size), piece.Start)
		var errno unix.Errno
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.As(err, &errno) && faultOfDevice(errno):
			// ENODATA is how BLK_STS_MEDIUM reaches user space.
			return &fact.ReadError{Start: piece.Start, Size: piece.Size, Cause: errno, Medium: errno == unix.ENODATA}
		case err != nil:
			return fmt.Errorf("cannot read: %w", err)
		case n == 0:
			return nil // it has shrunk since it was measured
		default:
			done += int64(n)
		}
	}
	return nil
}

// faultOfDevice follows blk_errors in the kernel's block/blk-core.c. A
// reservation conflict, a full thin pool or a lack of memory is no such fault.
func faultOfDevice(errno unix.Errno) bool {
	switch errno {
	case unix.EIO, unix.ENODATA, unix.EILSEQ, unix.EREMOTEIO, unix.ETIMEDOUT, unix.ENOLINK, unix.ENODEV, unix.ENXIO:
		return true
	default:
		return false
	}
}
