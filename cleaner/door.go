package cleaner

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/rootdir"
	"github.com/diskwarden/diskwarden/cleaner/internal/tree"
	"github.com/diskwarden/diskwarden/discovery"
)

// FitDoor leaves an empty, mounted volume with that door and no other, or for the
// empty Door with none. A new door gets the owner, mode and ACLs of the volume's top,
// and with follow so does one that is there already. It removes nothing that holds data.
func FitDoor(v *discovery.Opened, door discovery.Door, follow bool) error {
	return inTop(v, door, func(top int) (changed bool, err error) {
		doors, err := tree.Doors(top)
		if err != nil {
			return false, err
		}
		for _, other := range doors {
			if other != door {
				changed, err = true, errors.Join(err, unix.Unlinkat(top, string(other), unix.AT_REMOVEDIR))
			}
		}
		if err != nil || door == "" {
			return changed, err
		}
		made, err := makeDoor(top, door, follow)
		return changed || made, err
	})
}

// HandOver gives a volume that holds data that door. If the data lies behind
// another, that one is renamed.
func HandOver(v *discovery.Opened, from, door discovery.Door) error {
	return inTop(v, door, func(top int) (changed bool, err error) {
		if from == "" {
			return makeDoor(top, door, false)
		}
		// This replaces at most an empty directory.
		return true, unix.Renameat(top, string(from), top, string(door))
	})
}

// inTop makes a change durable, since a PV that names a lost door leads nowhere.
func inTop(v *discovery.Opened, door discovery.Door, change func(top int) (changed bool, err error)) error {
	top, err := tree.Reopen(v.Fd())
	if err != nil {
		return err
	}
	defer tree.Close(top)
	changed, err := change(top)
	if err == nil && changed {
		err = unix.Fsync(top)
	}
	if err != nil {
		return fmt.Errorf("cannot make its directory %s: %w", door, err)
	}
	return nil
}

func makeDoor(top int, door discovery.Door, follow bool) (changed bool, err error) {
	switch err := unix.Mkdirat(top, string(door), 0o700); {
	case errors.Is(err, unix.EEXIST) && !follow:
		return false, nil
	case err != nil && !errors.Is(err, unix.EEXIST):
		return false, err
	}
	dir, err := unix.Openat(top, string(door), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return true, err
	}
	defer tree.Close(dir)
	state, err := rootdir.Read(top)
	if err == nil {
		_, err = rootdir.Restore(dir, state, rootdir.Kind{})
	}
	return true, err
}
