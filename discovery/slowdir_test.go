//go:build linux

package discovery

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// slowDir is a mounted directory of one name, whose listing can be made to hang.
type slowDir struct {
	fs.Inode
	path, name string
	hung       atomic.Bool
	waiting    atomic.Int64
	resumed    chan struct{}
	once       sync.Once
}

func newSlowDir(t *testing.T, name string) *slowDir {
	d := &slowDir{name: name, resumed: make(chan struct{})}
	d.path = testdisk.Serve(t, d, nil)
	t.Cleanup(func() { d.resume() })
	return d
}

func (d *slowDir) hang() { d.hung.Store(true) }

// resume ends the hang for good, and counts the listings that it held.
func (d *slowDir) resume() int64 {
	d.once.Do(func() { close(d.resumed) })
	return d.waiting.Load()
}

func (d *slowDir) Opendir(context.Context) syscall.Errno {
	if d.hung.Load() {
		d.waiting.Add(1)
		<-d.resumed
	}
	return 0
}

func (d *slowDir) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	return fs.NewListDirStream([]fuse.DirEntry{{Name: d.name, Mode: syscall.S_IFREG}}), 0
}
