package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// remembered is how many levels keep their place in the listing, and how deep
// dig goes if it has the choice. A level that has lost its place lists from the
// start, which is slower but as right.
const remembered = 1024

// burrow empties top, of any depth, and closes it.
func (r *remover) burrow(ctx context.Context, top int) error {
	defer Close(top)
	for {
		if hoisted, err := r.dig(ctx, top); err != nil || !hoisted {
			return err
		}
	}
}

// dig holds one directory open and climbs back through "..". If a directory is
// moved meanwhile, that can lead elsewhere in the volume, all of which is to go,
// but not out of it: the fence refuses to leave the mount.
//
// The kernel keeps every ancestor of an open directory in memory, and on a bind
// mount walks them all for each "..". So what lies very deep is moved into top,
// for the next dig.
func (r *remover) dig(ctx context.Context, top int) (hoisted bool, err error) {
	dir, err := Reopen(top)
	if err != nil {
		return false, err
	}
	defer func() { Close(dir) }()
	var marks [remembered]struct{ depth, position int64 }
	buf := make([]byte, smallBatch)
	var depth, position int64
	for descended := false; ctx.Err() == nil; {
		before := r.removed.Load()
		name, at, err := r.untilFilled(ctx, dir, position, buf)
		var next int
		switch mark := &marks[depth%remembered]; {
		case err != nil:
		case name != "" && depth%remembered == remembered-1 && unix.Renameat(dir, name, top, rand.Text()) == nil:
			hoisted, descended, position = true, false, at
			continue
		case name != "":
			mark.depth, mark.position = depth, at
			next, err = r.enter(dir, name)
			depth, position, descended = depth+1, 0, true
		case depth == 0:
			return hoisted, nil
		case descended && r.removed.Load() == before:
			err = errRefilled // rmdir says that it is not empty, yet it lists nothing
		default:
			next, err = r.open(dir, "..", directory)
			depth, position, descended = depth-1, 0, false
			mark = &marks[depth%remembered]
			if mark.depth == depth {
				position = mark.position
			}
		}
		if err != nil {
			return false, fmt.Errorf(`%d levels below it, at "%s": %w`, depth, discovery.Printable(name), err)
		}
		Close(dir)
		dir = next
	}
	return false, nil
}

// untilFilled removes entries from position on, up to the first directory that
// is not empty, whose name and position it gives.
func (r *remover) untilFilled(ctx context.Context, dir int, position int64, buf []byte) (string, int64, error) {
	if _, err := unix.Seek(dir, position, io.SeekStart); err != nil {
		return "", 0, err
	}
	for {
		batch, err := list(dir, buf)
		if err != nil || len(batch) == 0 {
			return "", 0, err
		}
		for _, e := range entries(batch) {
			if ctx.Err() != nil {
				return "", 0, context.Cause(ctx)
			}
			err := r.unlink(dir, e.name(), e.isDir())
			if errors.Is(err, errFilled) {
				return e.name(), position, nil
			}
			if err != nil {
				return e.name(), 0, err
			}
			r.count()
			position = e.next()
		}
	}
}
