//go:build linux

package discovery

import (
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// cachedMounts gives a way to find a mount in a cache of the real table, which it then
// keeps from ageing.
func cachedMounts(t *testing.T) (*mountCache, func(point string) (Mount, bool)) {
	t.Helper()
	cache := &mountCache{}
	t.Cleanup(func() {
		if cache.events != nil {
			closeFD(int(cache.events.Fd))
		}
	})
	return cache, func(point string) (Mount, bool) {
		table, err := cache.read("/proc/self/mountinfo")
		must(t, err)
		cache.readAt = time.Now().Add(time.Hour)
		if i := slices.IndexFunc(table.mounts, func(m Mount) bool { return m.Point == point }); i >= 0 {
			return table.mounts[i], true
		}
		return Mount{}, false
	}
}

func TestEveryMountAndUnmountIsSeenAtOnce(t *testing.T) {
	_, find := cachedMounts(t)
	source, point := testdisk.Mount(t, "tmpfs", t.TempDir(), "tmpfs", 0, ""), t.TempDir()
	for range 20 {
		_, found := find(point)
		want(t, "it is mounted before the mount", found, false)
		must(t, unix.Mount(source, point, "", unix.MS_BIND, ""))
		_, found = find(point)
		want(t, "it is mounted", found, true)
		must(t, unix.Mount("", point, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		mount, _ := find(point)
		want(t, "it is read-only", mount.ReadOnly(), true)
		must(t, unix.Unmount(point, 0))
	}
}

func TestARenamedDirectoryIsSeenOnceTheMountTableHasAged(t *testing.T) {
	cache, find := cachedMounts(t)
	top := testdisk.Mount(t, "tmpfs", t.TempDir(), "tmpfs", 0, "")
	must(t, os.Mkdir(top+"/old", 0o700))
	point := testdisk.Mount(t, top+"/old", t.TempDir(), "", unix.MS_BIND, "")
	mount, _ := find(point)
	want(t, "the root", mount.Root, "/old")
	must(t, os.Rename(top+"/old", top+"/new"))
	cache.readAt = time.Now().Add(-mountsKeepFor)
	mount, _ = find(point)
	want(t, "the root", mount.Root, "/new")
}

// A plain file stands for a mount table in which the kernel announces no change.
func TestAMountTableIsReadOnlyOnceAgedAndParsedOnlyOnceChanged(t *testing.T) {
	const root, data = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n", "2 1 8:16 / /data rw - xfs /dev/sdb rw\n"
	cache, _ := cachedMounts(t)
	path := t.TempDir() + "/mountinfo"
	readAtAge := func(text string, age time.Duration) *mountTable {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		cache.readAt = time.Now().Add(-age)
		table, err := cache.read(path)
		must(t, err)
		return table
	}
	first := readAtAge(root, mountsKeepFor)
	want(t, "a young table is kept", readAtAge(root+data, -time.Hour) == first, true)
	want(t, "an unchanged table is kept", readAtAge(root, mountsKeepFor) == first, true)
	want(t, "the mounts of a changed table", len(readAtAge(root+data, mountsKeepFor).mounts), 2)
}
