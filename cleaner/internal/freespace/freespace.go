// Package freespace overwrites a filesystem's free blocks by filling them with
// nameless files, which vanish even if the process is killed. It touches no
// file that it did not make.
package freespace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/inode"
	"github.com/diskwarden/diskwarden/cleaner/internal/ioprio"
	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// Filler holds the free space from Fill until Release.
type Filler struct {
	// Admit and Done are those of medium.Medium.
	Admit func(ctx context.Context, bytes int64) error
	Done  func(bytes int64)

	files []file
}

// file holds noise, since zeros might be compressed or stored as a hole.
type file struct {
	medium.Medium
	pattern medium.Pattern
}

// Fill writes until the filesystem of dir is full, and counts the bytes.
func (f *Filler) Fill(ctx context.Context, dir int) (written int64, err error) {
	buf, release, err := medium.Buffers(medium.Chunk, false)
	if err != nil {
		return 0, err
	}
	defer release()
	if err := f.create(dir); err != nil {
		return 0, err
	}
	// Filesystems free blocks lazily and hold some back for writes in flight, so
	// full is believed only when a sync has made no more room.
	for {
		if err := unix.Syncfs(dir); err != nil {
			return 0, fmt.Errorf("cannot flush the filesystem: %w", err)
		}
		before := written
		err := ioprio.Low(func() error { return f.untilFull(ctx, dir, buf, &written) })
		if err != nil {
			return 0, err
		}
		if written == before {
			return written, f.settle()
		}
	}
}

func (f *Filler) untilFull(ctx context.Context, dir int, buf []byte, written *int64) error {
	for int64(len(buf)) >= f.files[0].Block {
		if err := f.Admit(ctx, int64(len(buf))); err != nil {
			return err
		}
		last := &f.files[len(f.files)-1]
		last.pattern.Fill(buf, last.Size)
		n, err := unix.Pwrite(last.Fd, buf, last.Size)
		switch whole := int64(n) / last.Block * last.Block; {
		case err == nil && whole > 0:
			last.Size, *written = last.Size+whole, *written+whole
			f.Done(whole)
		case err == nil, errors.Is(err, unix.ENOSPC):
			buf = buf[:len(buf)/2]
		case errors.Is(err, unix.EFBIG) && last.Size > 0:
			if err := f.create(dir); err != nil {
				return err
			}
		case !errors.Is(err, unix.EINTR):
			return fmt.Errorf("cannot write after %d bytes: %w", *written, err)
		}
	}
	return nil
}

func (f *Filler) create(dir int) error {
	const flags = unix.O_RDWR | unix.O_CLOEXEC | unix.O_EXCL
	fd, err := unix.Openat(dir, ".", flags|unix.O_TMPFILE, 0o600)
	if errors.Is(err, errors.ErrUnsupported) {
		name := ".diskwarden-" + rand.Text()
		if fd, err = unix.Openat(dir, name, flags|unix.O_CREAT, 0o600); err == nil {
			_ = unix.Unlinkat(dir, name, 0) // if it stays, the last listing finds it
		}
	}
	if err != nil {
		return fmt.Errorf("cannot make a filler file: %w", err)
	}
	const block = 4096
	f.files = append(f.files, file{medium.Medium{Fd: fd, Block: block, Admit: f.Admit, Done: f.Done}, medium.Noise(rand.Text())})
	// Without direct IO, settle drops the cache before anything is read back.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT)
	// The directory's project quota would report a full disk long before it is.
	x, err := inode.GetExtended(fd)
	if err == nil && x.Project != 0 {
		x.Project = 0
		err = inode.SetExtended(fd, x)
	}
	if err != nil {
		return fmt.Errorf("cannot take the filler file out of the project quota: %w", err)
	}
	return nil
}

// settle flushes the files, and checks that it was the filesystem that was
// full, and not some quota.
func (f *Filler) settle() error {
	for _, file := range f.files {
		if err := file.Flush(); err != nil {
			return err
		}
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(f.files[0].Fd, &fs); err != nil {
		return fmt.Errorf("cannot stat the filesystem: %w", err)
	}
	if left := fs.Bavail * uint64(fs.Bsize); left > max(fs.Blocks*uint64(fs.Bsize)/100, 8<<20) {
		return fmt.Errorf("the filesystem refuses writes with %d bytes free; lift the quota on it, or set wipe.freeSpace to false", left)
	}
	return nil
}

// Verify reads back all that Fill wrote.
func (f *Filler) Verify(ctx context.Context) error {
	for _, file := range f.files {
		if err := file.Expect(ctx, file.Whole().All(), file.pattern); err != nil {
			return err
		}
	}
	return nil
}

// Release gives the space back.
func (f *Filler) Release() {
	for _, file := range f.files {
		// XFS frees the blocks of a closed file only in the background.
		_ = unix.Ftruncate(file.Fd, 0)
		_ = unix.Close(file.Fd)
	}
	f.files = nil
}
