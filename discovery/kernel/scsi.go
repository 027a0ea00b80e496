//go:build linux

package kernel

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	sgIO          = 0x2285
	sgNoTransfer  = -1
	sgFromDevice  = -3
	sgTimeoutMS   = 60_000 // when it runs out the kernel resets the drive, so it is generous
	sgDriverSense = 0x08

	statusGood           = 0x00
	statusCheckCondition = 0x02
)

// sgHeader is struct sg_io_hdr of scsi/sg.h.
type sgHeader struct {
	interfaceID, direction     int32
	cdbLength, senseRoom       uint8
	_                          uint16
	dataLength                 uint32
	data, cdb, sense           *byte
	timeout, _                 uint32
	_                          int32
	_                          uintptr
	status, _, _, senseWritten uint8
	hostStatus, driverStatus   uint16
	residue                    int32
	_, _                       uint32
}

// SCSI sends a command that reads up to size bytes. sense is empty if its status
// was GOOD. The error is a unix.Errno if the kernel did not send it.
//
// The reply may land on the heap: unlike an NVMe drive, the host adapter is told
// the length of each piece of the buffer, and stops there.
func SCSI(fd int, cdb []byte, size int) (data, sense []byte, err error) {
	data, sense = make([]byte, size), make([]byte, 64)
	h := sgHeader{
		interfaceID: 'S', direction: sgNoTransfer, timeout: sgTimeoutMS,
		cdbLength: uint8(len(cdb)), cdb: &cdb[0], senseRoom: uint8(len(sense)), sense: &sense[0],
	}
	if size > 0 {
		h.direction, h.dataLength, h.data = sgFromDevice, uint32(size), &data[0]
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), sgIO, uintptr(unsafe.Pointer(&h))); errno != 0 {
		return nil, nil, errno
	}
	return h.reply(data, sense)
}

func (h *sgHeader) reply(data, sense []byte) (_, _ []byte, err error) {
	// Bits 0 and 7 of the status are reserved.
	switch status := h.status & 0x7e; {
	case h.hostStatus != 0:
		return nil, nil, fmt.Errorf("the host adapter failed the command with status 0x%02x", h.hostStatus)
	case h.senseWritten > 0 && (status == statusCheckCondition || h.driverStatus&sgDriverSense != 0):
		return data, sense[:min(int(h.senseWritten), len(sense))], nil
	case status != statusGood:
		return nil, nil, fmt.Errorf("the command ended with SCSI status 0x%02x", status)
	default:
		return data[:len(data)-min(max(int(h.residue), 0), len(data))], nil, nil
	}
}
