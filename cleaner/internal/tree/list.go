package tree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// LostAndFound is the directory that fsck keeps at the top of a filesystem.
const LostAndFound = "lost+found"

// smallBatch is the buffer for listing an ordinary directory.
const smallBatch = 8 << 10

// entry is a struct linux_dirent64 (getdents(2)), and whatever follows it.
type entry []byte

func (e entry) inode() uint64 { return binary.NativeEndian.Uint64(e) }

// next is the position in the directory after this entry.
func (e entry) next() int64 { return int64(binary.NativeEndian.Uint64(e[8:])) }

func (e entry) size() int { return int(binary.NativeEndian.Uint16(e[16:])) }

func (e entry) isDir() bool { return e[18] == unix.DT_DIR }

func (e entry) name() string { return string(e[19 : 19+bytes.IndexByte(e[19:], 0)]) }

func (e entry) isDots() bool {
	if e[19] != '.' {
		return false
	}
	return e[20] == 0 || e[20] == '.' && e[21] == 0
}

// entries yields the entries of a batch, each with its offset there.
func entries(batch []byte) iter.Seq2[int, entry] {
	return func(yield func(int, entry) bool) {
		for at := 0; at < len(batch); at += entry(batch[at:]).size() {
			if e := entry(batch[at:]); !e.isDots() && !yield(at, e) {
				return
			}
		}
	}
}

// list reads the next batch, which is empty at the end of the directory.
func list(dir int, buf []byte) ([]byte, error) {
	for {
		n, err := unix.Getdents(dir, buf)
		if err == nil {
			return buf[:n], nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, fmt.Errorf("cannot list it: %w", err)
		}
	}
}

// Leftover describes something that the directory holds, or gives "" if it
// holds nothing but lost+found and doors, all empty. It changes nothing.
func Leftover(root int) (string, error) {
	f, err := newFence(root)
	if err != nil {
		return "", err
	}
	return f.leftover(root, ".", "")
}

func (f fence) leftover(parent int, name, prefix string) (string, error) {
	dir, err := f.open(parent, name, directory)
	noPlainDirectory := errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, errMounted)
	if prefix != "" && noPlainDirectory {
		return describe("file", name), nil
	}
	if err != nil {
		return "", fmt.Errorf("cannot open %q: %w", name, err)
	}
	defer Close(dir)
	buf := make([]byte, smallBatch)
	for {
		batch, err := list(dir, buf)
		if err != nil || len(batch) == 0 {
			return "", err
		}
		for _, e := range entries(batch) {
			switch path := prefix + e.name(); {
			case path == LostAndFound, discovery.IsDoor(path):
				if found, err := f.leftover(dir, path, path+"/"); found != "" || err != nil {
					return found, err
				}
			case e.isDir():
				return describe("directory", path), nil
			default:
				return describe("file", path), nil
			}
		}
	}
}

// Doors lists the doors at the top of a volume that holds little else.
func Doors(root int) (doors []discovery.Door, err error) {
	buf := make([]byte, smallBatch)
	for {
		batch, err := list(root, buf)
		if err != nil || len(batch) == 0 {
			return doors, err
		}
		for _, e := range entries(batch) {
			if name := e.name(); discovery.IsDoor(name) {
				doors = append(doors, discovery.Door(name))
			}
		}
	}
}

func describe(kind, path string) string {
	return "the " + kind + ` "` + discovery.Printable(path) + `"`
}
