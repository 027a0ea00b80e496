//go:build linux

// Package nvmeadmin carries NVMe admin commands through the kernel, for the
// health probes and the cleaner. It does not choose or vet them: the kernel
// confines no admin command to the namespace that is open.
package nvmeadmin

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AllNamespaces is the namespace ID that means the whole controller.
const AllNamespaces = 0xffffffff

// Command is one admin command. Data, if any, is filled with the reply to a command
// that succeeds.
type Command struct {
	Opcode    uint8
	Namespace uint32
	Dword10   uint32
	Data      []byte
	// Timeout is when the kernel gives up and resets the controller. Zero means
	// the kernel's default.
	Timeout time.Duration
}

// GetLogPage asks for the start of a controller-wide log, in whole dwords
// (NVMe Base 2.0, 5.16).
func GetLogPage(page uint8, into []byte) Command {
	const opcode = 0x02
	return Command{Opcode: opcode, Namespace: AllNamespaces, Dword10: uint32(len(into)/4-1)<<16 | uint32(page), Data: into}
}

// StatusError is the status of a command that the drive failed (NVMe Base 2.0,
// 3.3.3.2). The kernel gives it as the ioctl's result, with no errno.
type StatusError uint16

func (s StatusError) code() uint16 { return uint16(s) & 0x7ff }

func (s StatusError) Error() string {
	return fmt.Sprintf("the command ended with NVMe status 0x%03x", s.code())
}

// Unsupported reports whether the drive lacks the command or what it asks for.
func (s StatusError) Unsupported() bool {
	const invalidOpcode, invalidField, invalidLogPage = 0x001, 0x002, 0x109
	return s.code() == invalidOpcode || s.code() == invalidField || s.code() == invalidLogPage
}

// Device is the descriptor of an open namespace block device.
type Device int

// From linux/nvme_ioctl.h, as numbered on amd64 and arm64.
const (
	ioctlID    = 0x4e40
	ioctlAdmin = 0xc0484e41
)

// passthrough is struct nvme_passthru_cmd.
type passthrough struct {
	opcode, _     uint8
	_             uint16
	namespace     uint32
	_             [2]uint32
	_, address    uint64
	_, dataLength uint32
	dword10       uint32
	_             [5]uint32
	timeoutMS, _  uint32
}

// Namespace gives the ID of the namespace that is open.
func (d Device) Namespace() (uint32, error) {
	id, err := unix.IoctlRetInt(int(d), ioctlID)
	return uint32(id), err
}

// Admin sends the command and waits for its completion. An error is a
// unix.Errno or a StatusError.
func (d Device) Admin(c Command) error { return exchange(c, d.submit) }

// exchange gives the drive whole pages of its own to reply into. The drive is told
// of pages, not of bytes, and some fill a page however little was asked for, which
// would overwrite the neighbours of a slice on the heap.
func exchange(c Command, submit func(*passthrough) error) error {
	p := passthrough{opcode: c.Opcode, namespace: c.Namespace, dword10: c.Dword10, timeoutMS: uint32(c.Timeout.Milliseconds())}
	if len(c.Data) == 0 {
		return submit(&p)
	}
	// The kernel aligns a mapping, and rounds it up to whole pages.
	pages, err := unix.Mmap(-1, 0, len(c.Data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(pages) }() // it fails only for what is not a mapping
	p.address, p.dataLength = uint64(uintptr(unsafe.Pointer(&pages[0]))), uint32(len(c.Data))
	if err := submit(&p); err != nil {
		return err
	}
	copy(c.Data, pages)
	return nil
}

func (d Device) submit(p *passthrough) error {
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d), ioctlAdmin, uintptr(unsafe.Pointer(p)))
	switch {
	case errno != 0:
		return errno
	case status != 0:
		return StatusError(status)
	}
	return nil
}
