//go:build linux

package discovery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func TestMain(m *testing.M) { testdisk.Main(m) }

var must = testdisk.Must

const (
	mib          = testdisk.MiB
	fixtureBytes = 64 * mib
)

// tree is a node's /sys, /proc and /dev, laid out as Linux does.
type tree struct {
	Host
	t *testing.T
	// dirs and nums are keyed by kernel name.
	dirs, nums map[string]string
	count      int
}

func newTree(t *testing.T) *tree {
	root := t.TempDir()
	n := &tree{Host: Host{Sys: root + "/sys", Proc: root + "/proc", Dev: root + "/dev", memory: new(memory)}, t: t, dirs: map[string]string{}, nums: map[string]string{}}
	n.write(root, "proc/self/mountinfo", "", "proc/sys/kernel/random/boot_id", "boot-1", "dev/null", "")
	must(t, os.MkdirAll(n.Sys+"/block", 0o700))
	return n
}

func (n *tree) write(dir string, namesAndTexts ...string) {
	n.t.Helper()
	for pair := range slices.Chunk(namesAndTexts, 2) {
		path := filepath.Join(dir, pair[0])
		must(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(n.t, os.WriteFile(path, []byte(pair[1]), 0o600))
	}
}

func (n *tree) symlink(path, target string) {
	n.t.Helper()
	relative, err := filepath.Rel(filepath.Dir(path), target)
	must(n.t, err)
	must(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(n.t, os.Symlink(relative, path))
}

func (n *tree) node(name, dir string, attributes ...string) {
	n.count++
	n.dirs[name], n.nums[name] = dir, fmt.Sprint("250:", n.count)
	n.write(n.Dev, name, "")
	n.write(dir, "dev", n.nums[name]+"\n", "size", fmt.Sprint(fixtureBytes/sectorSize), "diskseq", fmt.Sprint(n.count))
	n.write(dir, attributes...)
}

// device adds a whole device below a place in /sys/devices.
func (n *tree) device(name, parent string, attributes ...string) {
	n.node(name, n.Sys+"/devices/"+parent+"/"+name, attributes...)
	n.symlink(n.Sys+"/block/"+name, n.dirs[name])
}

// scsi adds a disk at a target. An empty WWID or serial number is left out.
func (n *tree) scsi(name string, target int, wwid, serial string, attributes ...string) {
	host := n.count // as after a reboot, it is never the same
	n.device(name, fmt.Sprintf("pci0000:00/0000:00:05.0/host%d/target%[1]d:0:%d/%[1]d:0:%[2]d:0/block", host, target), "device/model", "Fixture         \n")
	if wwid != "" {
		n.write(n.dirs[name], "device/wwid", wwid+"\n")
		n.byID("wwn-"+name, name)
	}
	if serial != "" {
		n.write(n.dirs[name], "device/vpd_pg80", "\x00\x80\x00\x14  "+serial+"\x00")
	}
	n.write(n.dirs[name], attributes...)
}

// disk adds a SCSI disk with identifiers and a target of its own.
func (n *tree) disk(name string, attributes ...string) {
	n.scsi(name, 100+n.count, "naa."+name, "S-"+name, attributes...)
}

const nvmeAddress = "pci0000:00/0000:00:03.0/0000:01:00.0"

func (n *tree) nvme(name, serial string, attributes ...string) {
	n.device(name, nvmeAddress+"/nvme/"+name[:5], "nsid", name[6:], "device/model", "Fast/Flash  \n", "device/serial", serial+"    \n")
	n.write(n.dirs[name], attributes...)
}

func (n *tree) partition(disk, name string, startMiB, sizeMiB int) {
	n.node(name, n.dirs[disk]+"/"+name, "start", fmt.Sprint(startMiB*mib/sectorSize), "size", fmt.Sprint(sizeMiB*mib/sectorSize))
}

// layer adds a dm or md device.
func (n *tree) layer(name, uuid string, members ...string) {
	n.device(name, "virtual/block", name[:2]+"/uuid", uuid+"\n", name[:2]+"/name", "map-"+name)
	for _, member := range members {
		n.symlink(n.dirs[name]+"/slaves/"+member, n.dirs[member])
	}
}

func (n *tree) pull(name string) {
	must(n.t, os.Remove(n.Sys+"/block/"+name))
	must(n.t, os.RemoveAll(n.dirs[name]))
	must(n.t, os.Remove(n.Dev+"/"+name))
	_ = os.Remove(n.Dev + "/disk/by-id/wwn-" + name) // if it has one
}

func (n *tree) byID(link, name string) { n.symlink(n.Dev+"/disk/by-id/"+link, n.Dev+"/"+name) }

// mounts sets the mount table from lines of "device root point".
func (n *tree) mounts(lines ...string) {
	var table strings.Builder
	for i, line := range lines {
		f := strings.Fields(line)
		fmt.Fprintf(&table, "%d 1 %s %s %s rw shared:1 - ext4 /dev/%s rw\n", 10+i, n.nums[f[0]], f[1], f[2], f[0])
	}
	n.write(n.Proc, "self/mountinfo", table.String())
}

func (n *tree) look() *Inventory {
	n.t.Helper()
	inv, err := n.Inventory()
	must(n.t, err)
	return inv
}

func (n *tree) volume(name string) Volume {
	n.t.Helper()
	inv := n.look()
	if inv.byName[name] == nil {
		n.t.Fatalf("%s is not in the inventory", name)
	}
	return inv.DeviceVolume(inv.byName[name])
}

func (n *tree) identity(name string) Identity { n.t.Helper(); return n.volume(name).Identity }

func want[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

// wantText expects the words in got, or with no words an empty got.
func wantText(t *testing.T, what, got, words string) {
	t.Helper()
	if !strings.Contains(got, words) || words == "" && got != "" {
		t.Errorf("%s: got %q, want %q", what, got, words)
	}
}

func holdersOf(v Volume) string {
	var texts []string
	for _, h := range v.Holders {
		texts = append(texts, h.String())
	}
	return strings.Join(texts, "; ")
}
