package medium

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// hugePage is the size of a transparent huge page where pages are 4 KiB.
const hugePage = 2 << 20

// Buffers maps memory that is aligned for direct IO, and costs nothing until
// it is written to. On huge pages a request is one segment instead of hundreds,
// which the kernel would pin and the driver map one by one.
func Buffers(size int, huge bool) (buffers []byte, release func(), err error) {
	mapped, err := unix.Mmap(-1, 0, size+hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot allocate IO buffers: %w", err)
	}
	start := -uintptr(unsafe.Pointer(&mapped[0])) % hugePage
	buffers = mapped[start:][:size]
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(buffers, advice) // a kernel without huge pages refuses both
	return buffers, func() { _ = unix.Munmap(mapped) }, nil
}
