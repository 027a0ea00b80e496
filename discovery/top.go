//go:build linux

package discovery

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// topLimit bounds what each scan lists of a directory that a tenant may fill.
const topLimit = 64

// readTop follows no link, since a tenant who has the whole volume can give one a door's name.
func readTop(volume int) (top Top) {
	entries, err := firstEntries(volume, ".", topLimit)
	if err != nil || len(entries) == topLimit {
		return Top{Loose: true, Unclear: true}
	}
	var doors []Door
	for _, entry := range entries {
		switch name := entry.Name(); {
		case IsDoor(name) && entry.IsDir():
			doors = append(doors, Door(name))
		case name != "lost+found":
			top.Loose = true
		}
	}
	if len(doors) != 1 {
		return Top{Loose: top.Loose || len(doors) > 1, Unclear: len(doors) > 1}
	}
	top.Door = doors[0]
	if top.Loose {
		inside, err := firstEntries(volume, string(top.Door), 1)
		top.DoorEmpty = err == nil && len(inside) == 0
	}
	return top
}

func firstEntries(parent int, name string, limit int) ([]os.DirEntry, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// A new access time would be a write to a Bound volume. Only the owner and root may ask for none.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME)
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }() // it was only read
	entries, err := dir.ReadDir(limit)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return entries, err
}
