package tree

import (
	"context"
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

var must = testdisk.Must

func TestMain(m *testing.M) { testdisk.Main(m) }

type volume struct {
	fence
	path string
	fd   int
}

// onEachKernel runs test with openat2, and as on a kernel that lacks it.
func onEachKernel(t *testing.T, kind string, test func(*testing.T, volume)) {
	for _, kernel := range []string{"new", "old"} {
		t.Run(kind+" "+kernel, func(t *testing.T) {
			var options []string
			if kind == "ext4" {
				options = []string{"-N", "50000"}
			}
			path, _ := testdisk.Filesystem(t, kind, 300*testdisk.MiB, "", options...)
			fd, err := unix.Open(path, directory|unix.O_CLOEXEC, 0)
			must(t, err)
			defer Close(fd)
			f, err := newFence(fd)
			must(t, err)
			if kernel == "old" {
				f.mount, err = mountID(fd)
				must(t, err)
			}
			test(t, volume{f, path, fd})
		})
	}
}

func (v volume) wantEmptied(t *testing.T, entries int64) {
	t.Helper()
	_ = os.Remove(v.path + "/" + LostAndFound)
	removed, err := v.empty(t.Context(), v.fd, func(int64) {})
	must(t, err)
	if left, err := os.ReadDir(v.path); len(left) > 0 || err != nil || removed != entries {
		t.Errorf("removed %d of %d entries, and left %d (%v)", removed, entries, len(left), err)
	}
}

// chain nests directories, each with a file, and opens the deepest.
func chain(t *testing.T, root, depth int) int {
	t.Helper()
	dir, err := Reopen(root)
	must(t, err)
	for range depth {
		must(t, unix.Mknodat(dir, "file", unix.S_IFREG, 0))
		must(t, unix.Mkdirat(dir, "d", 0o700))
		next, err := unix.Openat(dir, "d", directory|unix.O_CLOEXEC, 0)
		must(t, err)
		Close(dir)
		dir = next
	}
	return dir
}

func TestDeepTreeNeedsFewDescriptors(t *testing.T) {
	const depth, width = 3 * remembered, 500
	for _, kind := range []string{"ext4", "xfs", "btrfs", "tmpfs"} {
		onEachKernel(t, kind, func(t *testing.T, v volume) {
			bottom := chain(t, v.fd, depth)
			for i := range width {
				must(t, unix.Mkdirat(bottom, strconv.Itoa(i), 0o700))
				must(t, unix.Mknodat(bottom, strconv.Itoa(i)+"/file", unix.S_IFREG, 0))
			}
			Close(bottom)
			var limit unix.Rlimit
			must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
			must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: limit.Max}))
			defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
			v.wantEmptied(t, 2*depth+2*width)
		})
	}
}

// openDepth is how far below root this process's deepest open directory lies.
func openDepth(t *testing.T, root string) (deepest int) {
	fds, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Error(err)
	}
	for _, fd := range fds {
		path, err := os.Readlink("/proc/self/fd/" + fd.Name())
		if errors.Is(err, unix.ENAMETOOLONG) {
			return math.MaxInt
		}
		if below, ok := strings.CutPrefix(path, root); ok {
			deepest = max(deepest, strings.Count(below, "/"))
		}
	}
	return deepest
}

func TestDeepTreeIsNeverOpenedDeeply(t *testing.T) {
	onEachKernel(t, "ext4", func(t *testing.T, v volume) {
		Close(chain(t, v.fd, 8*remembered))
		var deepest atomic.Int64
		_, err := v.empty(t.Context(), v.fd, func(int64) { deepest.Store(max(deepest.Load(), int64(openDepth(t, v.path)))) })
		must(t, err)
		if deepest.Load() == 0 || deepest.Load() > maxOpenDepth+remembered+1 {
			t.Errorf("the deepest open directory was at level %d", deepest.Load())
		}
	})
}

func manyFiles(t *testing.T, dir, files int) {
	t.Helper()
	for i := range files {
		must(t, unix.Mknodat(dir, strings.Repeat("x", 200)+strconv.Itoa(i), unix.S_IFREG, 0))
	}
}

func TestDirectoryLargerThanAnyBatchIsEmptied(t *testing.T) {
	const files = 12000
	for _, kind := range []string{"ext4", "tmpfs"} {
		onEachKernel(t, kind, func(t *testing.T, v volume) {
			manyFiles(t, v.fd, files)
			v.wantEmptied(t, files)
		})
	}
}

func TestBindMountOfTheSameFilesystemIsNotEntered(t *testing.T) {
	for _, depth := range []int{1, 3 * maxOpenDepth} {
		onEachKernel(t, "tmpfs", func(t *testing.T, v volume) {
			testdisk.Run(t, v.path, "sh", "-ec", "mkdir mine theirs; touch theirs/file")
			mine, err := v.enter(v.fd, "mine")
			must(t, err)
			defer Close(mine)
			Close(chain(t, mine, depth))
			point := v.path + "/mine" + strings.Repeat("/d", depth)
			testdisk.Mount(t, v.path+"/theirs", point, "", unix.MS_BIND, "")

			if _, err := v.empty(t.Context(), mine, func(int64) {}); !errors.Is(err, errMounted) {
				t.Errorf("error is %v", err)
			}
			_, err = os.Stat(v.path + "/theirs/file")
			must(t, err)
		})
	}
}

// A name can change between the rmdir that found it full and the open.
func TestFenceRefusesLinksAndMountsInBothDirections(t *testing.T) {
	onEachKernel(t, "tmpfs", func(t *testing.T, v volume) {
		testdisk.Run(t, v.path, "sh", "-ec", "mkdir d mount; ln -s d link")
		testdisk.Mount(t, v.path+"/d", v.path+"/mount", "", unix.MS_BIND, "")
		for _, name := range []string{"link", "mount", ".."} {
			if fd, err := v.enter(v.fd, name); err == nil {
				Close(fd)
				t.Errorf("entered %s", name)
			}
		}
	})
}

func TestCancelStopsTheRemoval(t *testing.T) {
	const files = 10000
	onEachKernel(t, "tmpfs", func(t *testing.T, v volume) {
		manyFiles(t, v.fd, files)
		ctx, cancel := context.WithCancel(t.Context())
		if removed, err := v.empty(ctx, v.fd, func(int64) { cancel() }); !errors.Is(err, context.Canceled) || removed == files {
			t.Errorf("removed %d files, with error %v", removed, err)
		}
	})
}
