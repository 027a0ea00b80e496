// Package medium moves bytes to and from one descriptor with direct IO, in
// bounded memory. It opens nothing, and does not choose what to erase.
//
// It is exported only so that the copy of a volume can share it.
package medium

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/ioprio"
)

// Chunk is the size of one read or write, unless memory is short.
const Chunk = 2 << 20

// inFlight requests keep a device busy while others are being compared.
const inFlight = 4

// Medium is a block device, or a file.
type Medium struct {
	Fd   int
	Size int64
	// Block is the unit that offsets and lengths must be multiples of.
	Block int64
	// Bulk puts the buffers on huge pages, which pays when most of the medium is read.
	Bulk bool
	// Admit, if set, is asked before bytes are moved, and may delay them.
	Admit func(ctx context.Context, bytes int64) error
	// Done, if set, is told of every finished request.
	Done func(bytes int64)
}

// OfDevice measures the block device that fd has open.
func OfDevice(fd int) (Medium, error) {
	block, err := unix.IoctlGetUint32(fd, unix.BLKSSZGET)
	if err != nil {
		return Medium{}, fmt.Errorf("cannot read the device's block size: %w", err)
	}
	size, err := unix.Seek(fd, 0, io.SeekEnd)
	if err != nil {
		return Medium{}, fmt.Errorf("cannot read the device's size: %w", err)
	}
	// No request can reach a partial last block.
	size -= size % int64(block)
	if size == 0 {
		return Medium{}, errors.New("the device reports a size of zero")
	}
	return Medium{Fd: fd, Size: size, Block: int64(block)}, nil
}

// each hands the spans out in order, and returns when no request is in flight.
func (m Medium) each(ctx context.Context, spans iter.Seq[Span], request func(Span, *buffer) error) error {
	transfers.Add(1)
	defer transfers.Add(-1)
	group, running := errgroup.WithContext(ctx)
	queue := make(chan Span, inFlight)
	for range inFlight {
		group.Go(func() error {
			return ioprio.Low(func() error { return m.serve(running, queue, request) })
		})
	}
	for s := range spans {
		select {
		case queue <- s:
		case <-running.Done():
		}
		if running.Err() != nil {
			break
		}
	}
	close(queue)
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (m Medium) serve(ctx context.Context, queue <-chan Span, request func(Span, *buffer) error) error {
	buf := &buffer{bulk: m.Bulk}
	defer buf.free()
	for s := range queue {
		if m.Admit != nil {
			if err := m.Admit(ctx, s.Length); err != nil {
				return err
			}
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := request(s, buf); err != nil {
			return err
		}
		if m.Done != nil {
			m.Done(s.Length)
		}
	}
	return nil
}

// eachPiece is each for requests that need memory, and are cut to what there is.
func (m Medium) eachPiece(ctx context.Context, spans iter.Seq[Span], request func(Span, []byte) error) error {
	return m.each(ctx, Split(spans, Chunk), func(s Span, buf *buffer) error {
		memory, err := buf.share()
		if err != nil {
			return err
		}
		for piece := range Split(Spans{s}.All(), int64(len(memory))) {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if err := request(piece, memory[:piece.Length]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (m Medium) transfer(verb string, call func(int, []byte, int64) (int, error), buf []byte, at int64) error {
	for len(buf) > 0 {
		n, err := call(m.Fd, buf, at)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("cannot %s %d bytes at byte %d: %w", verb, len(buf), at, err)
		}
		buf, at = buf[n:], at+int64(n)
	}
	return nil
}

// ReadAt fills buf with one request, which nothing delays or cancels.
func (m Medium) ReadAt(buf []byte, at int64) error {
	// A read that claims success and moves nothing must not pass for zeros.
	for i := 0; i < len(buf); i += page {
		buf[i] = 0xff
	}
	return m.transfer("read", unix.Pread, buf, at)
}

// WriteAt is the reverse of ReadAt.
func (m Medium) WriteAt(buf []byte, at int64) error { return m.transfer("write", unix.Pwrite, buf, at) }

// Read shows each piece of the spans to look, which is called concurrently and
// may change the bytes but not keep them.
func (m Medium) Read(ctx context.Context, spans iter.Seq[Span], look func(at int64, data []byte) error) error {
	return m.eachPiece(ctx, spans, func(s Span, buf []byte) error {
		if err := m.ReadAt(buf, s.Offset); err != nil {
			return err
		}
		return look(s.Offset, buf)
	})
}

// Write fills the spans with the pattern.
func (m Medium) Write(ctx context.Context, spans iter.Seq[Span], p Pattern) error {
	return m.eachPiece(ctx, spans, func(s Span, buf []byte) error {
		p.Fill(buf, s.Offset)
		return m.WriteAt(buf, s.Offset)
	})
}

// Scrub writes zeros over the pages of the spans that hold anything else, and so
// gives a thin volume no block that it lacks.
func (m Medium) Scrub(ctx context.Context, spans iter.Seq[Span]) error {
	unit := int(max(m.Block, page))
	return m.Read(ctx, spans, func(at int64, data []byte) error {
		used := func(i int) bool { return i < len(data) && !Blank(data[i:min(i+unit, len(data))]) }
		for from := 0; from < len(data); {
			to := from
			for used(to) {
				to += unit
			}
			run := data[from:min(to, len(data))]
			clear(run)
			if err := m.WriteAt(run, at+int64(from)); err != nil {
				return err
			}
			from = to + unit // the page at to is blank
		}
		return nil
	})
}

// MismatchError is a byte that is not what was expected.
type MismatchError struct{ Offset int64 }

func (e *MismatchError) Error() string { return fmt.Sprintf("data at byte %d", e.Offset) }

// Expect reads the spans, and gives a *MismatchError unless they hold the
// pattern.
func (m Medium) Expect(ctx context.Context, spans iter.Seq[Span], p Pattern) error {
	return m.Read(ctx, spans, p.expect)
}

// ExpectZerosOr is Expect for spans in which any sector may be zeros in place of the pattern.
func (m Medium) ExpectZerosOr(ctx context.Context, spans iter.Seq[Span], p Pattern) error {
	const sector = 512
	return m.Read(ctx, spans, func(at int64, data []byte) error {
		if Blank(data) {
			return nil
		}
		for i := 0; i < len(data); i += sector {
			if Blank(data[i : i+sector]) {
				p.Fill(data[i:i+sector], at+int64(i))
			}
		}
		return p.expect(at, data)
	})
}

// Unmap has the device zero the spans and lets it free their space.
func (m Medium) Unmap(ctx context.Context, spans iter.Seq[Span]) error {
	return m.offload(ctx, spans, "unmap", func(s Span) error {
		return unix.Fallocate(m.Fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, s.Offset, s.Length)
	})
}

// Discard tells the device that the spans are unused. It promises no zeros.
func (m Medium) Discard(ctx context.Context, spans iter.Seq[Span]) error {
	return m.offload(ctx, spans, "discard", func(s Span) error { return m.ioctl(unix.BLKDISCARD, s) })
}

// ZeroOut has the device, or else the kernel, write zeros over the spans.
func (m Medium) ZeroOut(ctx context.Context, spans iter.Seq[Span]) error {
	return m.offload(ctx, spans, "zero", func(s Span) error { return m.ioctl(unix.BLKZEROOUT, s) })
}

// offload gives an error that is errors.ErrUnsupported if the device lacks
// the command, or advertises it and then refuses it.
func (m Medium) offload(ctx context.Context, spans iter.Seq[Span], verb string, command func(Span) error) error {
	return m.each(ctx, spans, func(s Span, _ *buffer) error {
		err := command(s)
		for errors.Is(err, unix.EINTR) {
			err = command(s)
		}
		// ILLEGAL REQUEST and Invalid Field. If the drive is in fact broken, the
		// writes that follow will say so.
		if errors.Is(err, unix.EREMOTEIO) || errors.Is(err, unix.EINVAL) {
			err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		}
		if err != nil {
			return fmt.Errorf("cannot %s %d bytes at byte %d: %w", verb, s.Length, s.Offset, err)
		}
		return nil
	})
}

func (m Medium) ioctl(request uintptr, s Span) error {
	bounds := [2]int64{s.Offset, s.Length}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(m.Fd), request, uintptr(unsafe.Pointer(&bounds))); errno != 0 {
		return errno
	}
	return nil
}

// Flush empties the kernel's and the device's write caches, and drops what the
// kernel has cached for readers that do not use direct IO.
func (m Medium) Flush() error {
	if err := unix.Fsync(m.Fd); err != nil {
		return fmt.Errorf("cannot flush the write cache: %w", err)
	}
	if err := unix.Fadvise(m.Fd, 0, 0, unix.FADV_DONTNEED); err != nil {
		return fmt.Errorf("cannot drop the read cache: %w", err)
	}
	return nil
}

// DropPartition makes the kernel forget one partition of the device. Unlike
// BLKRRPART, it works on devices that are not scanned for partitions.
func (m Medium) DropPartition(number int32) error {
	partition := unix.BlkpgPartition{Pno: number}
	arg := unix.BlkpgIoctlArg{Op: unix.BLKPG_DEL_PARTITION, Datalen: int32(unsafe.Sizeof(partition)), Data: (*byte)(unsafe.Pointer(&partition))}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(m.Fd), unix.BLKPG, uintptr(unsafe.Pointer(&arg)))
	if errno != 0 && errno != unix.ENXIO {
		return errno
	}
	return nil
}
