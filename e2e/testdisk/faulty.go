package testdisk

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Range is the bytes from From up to To.
type Range struct{ From, To int64 }

func (r Range) meets(offset int64, length int) bool {
	return offset < r.To && r.From < offset+int64(length)
}

// Faults is how a Faulty disk misbehaves. With none, it only cannot discard.
type Faults struct {
	// Drops is where writes are acknowledged and lost.
	Drops                 Range
	ReadError, WriteError Range
	// Read is asked before each read. It may count it, delay it or fail it.
	Read func(Range) syscall.Errno
	// Offload answers discards and write-zeroes, without doing them.
	Offload func() syscall.Errno
}

// Faulty is a loop device over a file that this process serves from memory.
type Faulty struct {
	Disk
	file *faultyFile
}

type faultyFile struct {
	fs.Inode
	mu      sync.Mutex
	data    []byte
	faults  Faults
	written int64
}

// NewFaulty makes a disk of zeros.
func NewFaulty(t testing.TB, size int64, faults Faults) Faulty {
	t.Helper()
	root, file := &fs.Inode{}, &faultyFile{data: make([]byte, size), faults: faults}
	dir := Serve(t, root, func(ctx context.Context) {
		root.AddChild("image", root.NewPersistentInode(ctx, file, fs.StableAttr{}), false)
	})
	return Faulty{Disk{Path: Attach(t, dir+"/image", 512), Size: size}, file}
}

// Serve mounts a filesystem that this process serves. fill, if any, adds its files.
func Serve(t testing.TB, root fs.InodeEmbedder, fill func(context.Context)) (dir string) {
	t.Helper()
	needRoot(t)
	dir, forever := t.TempDir(), time.Hour
	server, err := fs.Mount(dir, root, &fs.Options{
		MountOptions: fuse.MountOptions{DirectMountStrict: true, MaxWrite: MiB, DisableSplice: true},
		AttrTimeout:  &forever, EntryTimeout: &forever,
		OnAdd: fill,
	})
	if err != nil {
		Lacks(t, "FUSE: "+err.Error())
	}
	t.Cleanup(func() {
		if server.Unmount() != nil {
			_ = syscall.Unmount(dir, syscall.MNT_FORCE|syscall.MNT_DETACH)
		}
	})
	return dir
}

// Set changes the faults.
func (d Faulty) Set(faults Faults) {
	d.file.mu.Lock()
	defer d.file.mu.Unlock()
	d.file.faults = faults
}

// Contents copies what is on the medium.
func (d Faulty) Contents(testing.TB) []byte {
	d.file.mu.Lock()
	defer d.file.mu.Unlock()
	return append([]byte(nil), d.file.data...)
}

// Written counts the bytes written since it was last called.
func (d Faulty) Written() int64 {
	d.file.mu.Lock()
	defer d.file.mu.Unlock()
	written := d.file.written
	d.file.written = 0
	return written
}

func (f *faultyFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, uint64(len(f.data))
	return 0
}

func (f *faultyFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *faultyFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return 0 }

func (f *faultyFile) Read(_ context.Context, _ fs.FileHandle, into []byte, at int64) (fuse.ReadResult, syscall.Errno) {
	f.mu.Lock()
	ask := f.faults.Read
	f.mu.Unlock()
	if ask != nil {
		if errno := ask(Range{at, at + int64(len(into))}); errno != 0 {
			return nil, errno
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.faults.ReadError.meets(at, len(into)) {
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(into[:copy(into, f.data[at:])]), 0
}

func (f *faultyFile) Write(_ context.Context, _ fs.FileHandle, data []byte, at int64) (uint32, syscall.Errno) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.faults.WriteError.meets(at, len(data)) {
		return 0, syscall.EIO
	}
	end := at + int64(len(data))
	from, to := min(max(f.faults.Drops.From, at), end), min(max(f.faults.Drops.To, at), end)
	copy(f.data[at:from], data)
	copy(f.data[to:end], data[to-at:])
	f.written += end - at
	return uint32(len(data)), 0
}

func (f *faultyFile) Allocate(context.Context, fs.FileHandle, uint64, uint64, uint32) syscall.Errno {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.faults.Offload == nil {
		return syscall.EOPNOTSUPP
	}
	return f.faults.Offload()
}
