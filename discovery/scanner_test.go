//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// scanFully scans until every entry has answered.
func scanFully(t *testing.T, dirs ...string) map[string]Listing {
	late := make(chan struct{}, MaxEntries)
	for scanner := Local().NewScanner(func() { late <- struct{}{} }); ; <-late {
		snapshot, err := scanner.Scan(dirs)
		must(t, err)
		pending := false
		for _, e := range snapshot.Listings[dirs[0]].Entries {
			pending = pending || errors.Is(e.Err, ErrPending)
		}
		if !pending {
			return snapshot.Listings
		}
	}
}

func TestScanExplainsEachEntry(t *testing.T) {
	dir, disk := t.TempDir(), testdisk.New(t, mib)
	for _, name := range []string{"tmpfs", "plain", "deleted", "tmpfs-source"} {
		must(t, os.Mkdir(dir+"/"+name, 0o700))
	}
	testdisk.Mount(t, "", dir+"/tmpfs", "tmpfs", 0, "size=1m")
	testdisk.Mount(t, dir+"/tmpfs-source", dir+"/deleted", "", unix.MS_BIND, "")
	must(t, errors.Join(os.Remove(dir+"/tmpfs-source"), unix.Mkfifo(dir+"/fifo", 0o600)))
	point(t, dir+"/disk", disk.Path)
	point(t, dir+"/dangling", "/nowhere\x1b")
	point(t, dir+"/linked", dir+"/tmpfs")
	faults := map[string]string{
		"disk": "<nil>", "tmpfs": "<nil>", "plain": "mount a filesystem there", "deleted": "was deleted",
		"fifo": "neither a block device nor a mount point", "dangling": `leads to /nowhere\x1b`, "linked": "bind-mount that directory instead",
	}
	listings := scanFully(t, dir, dir+"/missing")
	want(t, "the number of entries", len(listings[dir].Entries), len(faults))
	for _, e := range listings[dir].Entries {
		if wantText(t, e.Name, fmt.Sprint(e.Err), faults[e.Name]); e.Err == nil {
			want(t, "the size of "+e.Name, e.Volume.Size, mib)
			want(t, e.Name+" is weak", e.Volume.Identity.Weak(), e.Name == "tmpfs")
		}
	}
	wantText(t, "a missing directory", fmt.Sprint(listings[dir+"/missing"].Err), "create it on the node")
}

func TestHungDirectoryHarmsOnlyItself(t *testing.T) {
	known, unknown, sound := newSlowDir(t, "entry"), newSlowDir(t, "entry"), t.TempDir()
	scanner := Local().NewScanner(func() {})
	names := func(dirs ...string) map[string]string {
		snapshot, err := scanner.Scan(dirs)
		must(t, err)
		texts := map[string]string{}
		for dir, listing := range snapshot.Listings {
			for _, e := range listing.Entries {
				texts[dir] += e.Name
			}
			if listing.Err != nil {
				texts[dir] += listing.Err.Error()
			}
		}
		return texts
	}
	want(t, "the listing at first", names(known.path, sound)[known.path], "entry")

	known.hang()
	unknown.hang()
	point(t, sound+"/new", "/dev/null")
	for range 3 {
		got := names(known.path, unknown.path, sound)
		want(t, "the hung directory that was listed before", got[known.path], "entry")
		wantText(t, "the one that never was", got[unknown.path], "its filesystem does not answer")
		want(t, "the sound directory", got[sound], "new")
	}
	want(t, "the listings that were left waiting", known.resume()+unknown.resume(), 2)

	for _, q := range scanner.listers.asked {
		q.Wait()
	}
	want(t, "the listing afterwards", names(unknown.path)[unknown.path], "entry")
}

func TestShutDownXFSIsNamed(t *testing.T) {
	dir, _ := testdisk.Filesystem(t, "xfs", 320*mib, "")
	testdisk.Run(t, "", "xfs_io", "-x", "-c", "shutdown", dir)
	_, err := Local().Volume(dir)
	wantText(t, "the error", fmt.Sprint(err), "has shut down; unmount and repair it")
	want(t, "the filesystem has stopped", errors.As(err, new(StoppedError)), true)
}

func TestWatcherTellsOfChanges(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, n *tree, dir string){
		"entry":     func(t *testing.T, _ *tree, dir string) { point(t, dir+"/new", "/dev/null") },
		"udev link": func(_ *testing.T, n *tree, _ string) { n.byID("wwn-new", "sda") },
		"mount":     func(t *testing.T, _ *tree, _ string) { testdisk.Filesystem(t, "tmpfs", 0, "") },
	} {
		t.Run(name, func(t *testing.T) {
			n, dir, told := newTree(t), t.TempDir(), make(chan struct{}, 1)
			n.disk("sda")
			w, err := Host{Proc: "/proc", Dev: n.Dev}.Watch(func() {
				select {
				case told <- struct{}{}:
				default:
				}
			})
			must(t, err)
			defer func() { must(t, w.Close()) }()
			w.Follow([]string{dir})
			change(t, n, dir)
			select {
			case <-told:
			case <-time.After(time.Minute):
				t.Error("the watcher said nothing")
			}
		})
	}
}
