package guard

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func TestMain(m *testing.M) { testdisk.Main(m) }

var must = testdisk.Must

func TestAPinnedLinkRemembersItsKernelNameWhileItIsClosed(t *testing.T) {
	dir, _ := testdisk.Filesystem(t, "ext4", 32*testdisk.MiB, "")
	disk, other := testdisk.New(t, testdisk.MiB), testdisk.New(t, testdisk.MiB)
	entry, kernelName := dir+"/entry", discovery.Link{Target: disk.Path}
	pinned, closed := discovery.Link{Target: dir + "/by-id"}, discovery.Link{Target: dir + "/by-id", Closed: true}
	must(t, errors.Join(kernelName.Write(entry), os.Symlink(disk.Path, pinned.Target)))
	if Relink(entry, kernelName, discovery.Link{Target: other.Path}) == nil {
		t.Error("the link was pointed at another disk")
	}
	must(t, errors.Join(Relink(entry, kernelName, pinned), Relink(entry, pinned, closed), Relink(entry, kernelName, pinned)))
	if got := discovery.ReadLink(entry); got != closed {
		t.Errorf("after an order from an old scan, the link is %+v", got)
	}
	must(t, errors.Join(Relink(entry, closed, pinned), Unpin(entry), Unpin(entry)))
	if got := discovery.ReadLink(entry); got != kernelName {
		t.Errorf("the link has become %+v", got)
	}
}

func TestOnlyADirectoryThatAMountHidesIsLocked(t *testing.T) {
	root, _ := testdisk.Filesystem(t, "ext4", 32*testdisk.MiB, "")
	for name, hidden := range map[string]bool{"other": true, "entry": false} {
		entry := root + "/entry"
		must(t, errors.Join(os.MkdirAll(entry, 0o755), os.MkdirAll(root+"/"+name, 0o755), unix.Mount(root+"/"+name, entry, "", unix.MS_BIND, "")))
		write := func() error { return os.WriteFile(entry+"/file", nil, 0o600) }
		must(t, errors.Join(Lock(entry), write(), os.Remove(entry+"/file"), unix.Unmount(entry, 0)))
		if err := write(); errors.Is(err, os.ErrPermission) != hidden {
			t.Errorf("below a bind of %s, a write gives %v", name, err)
		}
		must(t, errors.Join(Unlock(entry), write(), os.RemoveAll(entry)))
	}
}
