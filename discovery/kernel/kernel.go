//go:build linux

// Package kernel is how discovery, health and the cleaner ask the kernel: it
// reads the small files of sysfs and procfs, carries SCSI commands, and bounds the
// wait for a call that a hung device can block. It does not know what any answer means.
//
// It is exported only so that those packages can share it.
package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Bytes reads the first page of a kernel file, which is all that a sysfs
// attribute has. It gives nothing for a file that is missing or unreadable. A
// scan reads thousands, so it skips the fstat and poller set-up of os.ReadFile.
func Bytes(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }() // it was only read
	var page [4096]byte
	n, err := unix.Read(fd, page[:])
	if err != nil {
		return ""
	}
	return string(page[:n])
}

// Attribute reads a text attribute without its padding, or gives "".
func Attribute(dir, name string) string { return strings.Trim(Bytes(dir, name), " \t\n\x00") }

// Number reads a decimal or 0x attribute, or gives 0.
func Number(dir, name string) int64 {
	n, _ := strconv.ParseInt(Attribute(dir, name), 0, 64)
	return n
}

// Children lists, in order, a directory that need not exist.
func Children(dir ...string) []string {
	entries, _ := os.ReadDir(filepath.Join(dir...))
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names
}

// MountID gives the ID of the mount that fd is open on, as in mountinfo. It tells
// apart bind mounts of one filesystem, which st_dev cannot.
func MountID(proc string, fd int) (int, error) {
	var stx unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stx) == nil && stx.Mask&unix.STATX_MNT_ID != 0 {
		return int(stx.Mnt_id), nil
	}
	return mountIDFromProc(proc, fd)
}

// mountIDFromProc is the only way before Linux 5.8.
func mountIDFromProc(proc string, fd int) (int, error) {
	for line := range strings.Lines(Attribute(proc, "self/fdinfo/"+strconv.Itoa(fd))) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strconv.Atoi(strings.TrimSpace(id))
		}
	}
	return 0, errors.New("the kernel gives no mount ID")
}
