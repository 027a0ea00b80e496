package disk

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// MapAt does what kubelet does to hand a Block volume to a pod: it binds the
// device to the file at path, in scratch space, and keeps a loop device on that.
func (d *Disk) MapAt(path string) (unmap func()) {
	d.t.Helper()
	scope.Must(d.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o600)))
	scope.Must(d.t, unix.Mount(d.Path(), path, "", unix.MS_BIND, ""))
	d.t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	mapping, err := testdisk.NewLoop(path, sectorSize)
	scope.Must(d.t, err)
	d.t.Cleanup(mapping.Release)
	return func() {
		d.t.Helper()
		mapping.Release()
		sandbox.Unmount(d.t, path)
	}
}
