// Package tree empties a directory, whatever a tenant left in it, in bounded
// memory and descriptors. It never follows a link, crosses a mount, or opens a
// FIFO or a device.
package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/inode"
	"github.com/diskwarden/diskwarden/cleaner/internal/ioprio"
	"github.com/diskwarden/diskwarden/discovery"
)

const (
	// maxOpenDepth is how many levels a worker holds open before it burrows.
	maxOpenDepth = 16
	// largeBatch is the buffer for a huge directory. The more entries are sorted
	// by inode at once, the fewer times each block of inodes is visited.
	largeBatch = 2 << 20
	// share is how many files are worth handing to another worker.
	share = 256
	// maxSweeps ends the race with something that keeps making files.
	maxSweeps = 16
)

var errRefilled = errors.New("it does not become empty; stop whatever writes to the volume, or check the filesystem")

// remover is one run of Empty.
type remover struct {
	fence
	// helpers has a slot for each worker beside the first.
	helpers chan struct{}
	// large is held by whoever uses largeBuffer, which is made when first needed.
	large       sync.Mutex
	largeBuffer []byte
	removed     atomic.Int64
	progress    func(int64)
	fail        context.CancelCauseFunc
}

// Empty removes everything in root and counts the entries. It calls progress
// now and then, concurrently. The caller syncs, and lists root again.
func Empty(ctx context.Context, root int, progress func(removed int64)) (int64, error) {
	f, err := newFence(root)
	if err != nil {
		return 0, err
	}
	return f.empty(ctx, root, progress)
}

func (f fence) empty(ctx context.Context, root int, progress func(int64)) (int64, error) {
	if f.btrfs {
		if err := inode.ThawSubvolume(root); err != nil {
			return 0, fmt.Errorf("cannot make the subvolume writable: %w", err)
		}
	}
	unlockOpen(root)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &remover{fence: f, progress: progress, fail: fail, helpers: make(chan struct{}, min(2*runtime.GOMAXPROCS(0), 8)-1)}
	err := ioprio.Low(func() error {
		// A listing may skip entries while others are removed.
		for range maxSweeps {
			before := r.removed.Load()
			r.sweep(ctx, place{fd: root})
			if ctx.Err() != nil || r.removed.Load() == before {
				return context.Cause(ctx)
			}
		}
		return fmt.Errorf("cannot empty the volume: %w", errRefilled)
	})
	progress(r.removed.Load())
	return r.removed.Load(), err
}

// place is an open directory. Its path is for messages only.
type place struct {
	fd    int
	path  string
	depth int
}

func (r *remover) failAt(path string, err error) {
	const longest = 300
	if len(path) > longest {
		path = "..." + path[len(path)-longest:]
	}
	r.fail(fmt.Errorf(`cannot remove "%s": %w`, discovery.Printable(cmp.Or(path, "./")), err))
}

func (r *remover) count() {
	if n := r.removed.Add(1); n%1024 == 0 {
		r.progress(n)
	}
}

// spawn gives work to a free helper, or does it at once.
func (r *remover) spawn(group *sync.WaitGroup, work func()) {
	select {
	case r.helpers <- struct{}{}:
		group.Go(func() {
			defer func() { <-r.helpers }()
			_ = ioprio.Low(func() error { work(); return nil })
		})
	default:
		work()
	}
}

var smallBuffers = sync.Pool{New: func() any { return new([smallBatch]byte) }}

// sweep lists dir once, and removes what it sees.
func (r *remover) sweep(ctx context.Context, dir place) {
	if _, err := unix.Seek(dir.fd, 0, io.SeekStart); err != nil {
		r.failAt(dir.path, err)
		return
	}
	small, _ := smallBuffers.Get().(*[smallBatch]byte)
	defer smallBuffers.Put(small)
	var subdirectories sync.WaitGroup
	defer subdirectories.Wait()
	buf := small[:]
	for read := 0; ctx.Err() == nil; {
		batch, err := list(dir.fd, buf)
		if err != nil {
			r.failAt(dir.path, err)
		}
		if len(batch) == 0 {
			return
		}
		r.removeBatch(ctx, dir, batch, &subdirectories)
		read += len(batch)
		if read > 8*smallBatch && len(buf) == smallBatch && r.large.TryLock() {
			defer r.large.Unlock()
			if r.largeBuffer == nil {
				r.largeBuffer = make([]byte, largeBatch)
			}
			buf = r.largeBuffer
		}
	}
}

func (r *remover) removeBatch(ctx context.Context, dir place, batch []byte, subdirectories *sync.WaitGroup) {
	var files []int32
	for at, e := range entries(batch) {
		if !e.isDir() {
			files = append(files, int32(at))
		} else if name := e.name(); ctx.Err() == nil {
			r.spawn(subdirectories, func() { r.remove(ctx, dir, name, true) })
		}
	}
	slices.SortFunc(files, func(a, b int32) int { return cmp.Compare(entry(batch[a:]).inode(), entry(batch[b:]).inode()) })
	// The kernel locks the directory only for the name, not while it frees the
	// inode and its blocks, so a second worker has something to do. XFS frees
	// them in the background anyway, and there it would only spin on the lock.
	var taken atomic.Int64
	work := func() {
		for ctx.Err() == nil {
			end := int(taken.Add(share))
			if end-share >= len(files) {
				return
			}
			for _, at := range files[end-share : min(end, len(files))] {
				r.remove(ctx, dir, entry(batch[at:]).name(), false)
			}
		}
	}
	var second sync.WaitGroup
	if len(files) > share && !r.xfs {
		r.spawn(&second, work)
	}
	work()
	second.Wait()
}

func (r *remover) remove(ctx context.Context, dir place, name string, isDir bool) {
	for sweeps := 0; ctx.Err() == nil; sweeps++ {
		err := r.unlink(dir.fd, name, isDir)
		switch {
		case err == nil:
			r.count()
			return
		case !errors.Is(err, errFilled):
		case sweeps == maxSweeps:
			err = errRefilled
		default:
			isDir, err = true, r.descend(ctx, dir, name)
		}
		if err != nil {
			r.failAt(dir.path+name, err)
		}
	}
}

func (r *remover) descend(ctx context.Context, parent place, name string) error {
	fd, err := r.enter(parent.fd, name)
	if err != nil {
		return err
	}
	if parent.depth == maxOpenDepth {
		return r.burrow(ctx, fd)
	}
	defer Close(fd)
	r.sweep(ctx, place{fd, parent.path + name + "/", parent.depth + 1})
	return nil
}
