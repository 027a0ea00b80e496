//go:build linux

package discovery

import (
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Project is the ID of a project quota. 0 is none.
type Project uint32

const (
	// getFSXAttr is FS_IOC_FSGETXATTR, and projectInherit FS_XFLAG_PROJINHERIT (linux/fs.h).
	getFSXAttr, projectInherit = 0x801c581f, 0x200
	// getProjectQuota is QCMD(Q_GETQUOTA, PRJQUOTA) (linux/quota.h).
	getProjectQuota = 0x800007<<8 | 2
)

// limitedProject gives the project that new files in dir belong to, if that has a
// limit on its blocks. statfs then tells the limit in place of the filesystem's size.
func (h Host) limitedProject(dir int, device DevNum) Project {
	var attributes struct {
		flags, _, _, project, _ uint32
		_                       [8]byte
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(dir), getFSXAttr, uintptr(unsafe.Pointer(&attributes)))
	if errno != 0 || attributes.project == 0 || attributes.flags&projectInherit == 0 {
		return 0
	}
	sysDir, _ := os.Readlink(h.Sys + "/dev/block/" + device.String()) // quotactl refuses what is no device
	node := append([]byte(h.Dev+"/"+filepath.Base(sysDir)), 0)
	var quota struct { // struct if_dqblk
		hardLimit, softLimit uint64
		_                    [7]uint64
	}
	_, _, errno = unix.Syscall6(unix.SYS_QUOTACTL, getProjectQuota, uintptr(unsafe.Pointer(&node[0])), uintptr(attributes.project), uintptr(unsafe.Pointer(&quota)), 0, 0)
	if errno != 0 || quota.hardLimit == 0 && quota.softLimit == 0 {
		return 0
	}
	return Project(attributes.project)
}
