//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// ataInformation lays out VPD page 89h as libata does.
func ataInformation(model string) string {
	page := make([]byte, 572)
	page[1], page[56] = 0x89, 0xec
	for i, b := range fmt.Appendf(nil, "%-40s", model) {
		page[114+i^1] = b
	}
	return string(page)
}

func TestDisksAreDescribed(t *testing.T) {
	n := newTree(t)
	n.nvme("nvme0n1", "N1", "nguid", "00000000-0000-0000-0000-000000000000\n", "eui", "00 25 38 01\n", "wwid", "eui.00253801\n")
	n.scsi("sda", 1, "naa.5000", "A\x1b1", "device/vendor", "ATA     \n", "device/vpd_pg89", ataInformation("Fixture SSD 870 EVO 1TB"))
	n.scsi("sdb", 2, "naa.0000000000000000", "B1", "device/sas_address", "0x5000\n", "device/vpd_pg89", ataInformation("behind a translator"))
	n.device("sdc", "pci0000:00/usb1/1-1/host9/target9:0:0/9:0:0:0/block", "device/vendor", "ATA", "device/serial", "C1")
	n.device("vda", "pci0000:00/0000:00:04.0/virtio2/block", "serial", "V1")
	for name, c := range map[string]struct {
		transport Transport
		id        DiskID
	}{
		"nvme0n1": {TransportNVMe, DiskID{EUI: "00253801", WWID: "eui.00253801", Model: "Fast/Flash", Serial: "N1", Namespace: 1, Slot: nvmeAddress + "/nvme/nvme"}},
		"sda":     {TransportSATA, DiskID{WWID: "naa.5000", Model: "Fixture SSD 870 EVO 1TB", Serial: `A\x1b1`, Slot: "pci0000:00/0000:00:05.0/host/target:0:1/:0:1:0"}},
		"sdb":     {TransportSAS, DiskID{Model: "Fixture", Serial: "B1", Slot: "pci0000:00/0000:00:05.0/host/target:0:2/:0:2:0"}},
		"sdc":     {TransportUSB, DiskID{Serial: "C1", Slot: "pci0000:00/usb1/1-1/host/target:0:0/:0:0:0"}},
		"vda":     {TransportVirtio, DiskID{Serial: "V1", Slot: "pci0000:00/0000:00:04.0/virtio"}},
	} {
		d := n.volume(name).Device
		c.id.Size = fixtureBytes
		want(t, name, d.Disk, c.id)
		want(t, name+"'s transport", d.Transport, c.transport)
	}
}

func TestNativeMultipathNamespaceIsOneDiskAtItsController(t *testing.T) {
	n := newTree(t)
	const subsystem = "virtual/nvme-subsystem/nvme-subsys0"
	n.device("nvme0n1", subsystem, "wwid", "eui.1", "nsid", "1")
	n.device("nvme0c0n1", nvmeAddress+"/nvme/nvme0", "wwid", "eui.1", "nsid", "1")
	must(t, os.Remove(n.dirs["nvme0c0n1"]+"/dev"))
	n.symlink(n.Sys+"/devices/"+subsystem+"/nvme0", n.Sys+"/devices/"+nvmeAddress+"/nvme/nvme0")
	want(t, "the number of devices", len(n.look().Devices), 1)
	want(t, "the disk", n.identity("nvme0n1").Disk, DiskID{WWID: "eui.1", Namespace: 1, Slot: nvmeAddress + "/nvme/nvme", Size: fixtureBytes})
}

func TestStacksLeadToTheirDisks(t *testing.T) {
	n := newTree(t)
	n.disk("sda")
	n.disk("sdb")
	n.partition("sda", "sda1", 1, 8)
	n.partition("sda", "sda2", 9, 8)
	n.layer("md0", "1a2b", "sda1", "sdb")
	n.layer("dm-0", "LVM-one", "md0")
	n.layer("dm-1", "LVM-two", "md0")

	lv := n.volume("dm-0")
	want(t, "the number of disks", len(lv.Disks()), 2)
	want(t, "the number of disks in the identity", len(lv.Identity.Hardware()), 2)
	want(t, "the key", lv.Identity.Disk.Key(), "dm:LVM-one")
	want(t, "the partition's place", n.identity("sda2").Partition, Extent{9 * mib, 8 * mib})
	for name, overlaps := range map[string]bool{"md0": true, "sda": true, "sda1": true, "sdb": true, "sda2": false, "dm-1": false} {
		want(t, "overlap with "+name, lv.Identity.Overlaps(n.identity(name)), overlaps)
	}
}

func TestDisksWithoutAnIdentifierOfTheirOwnAreWeak(t *testing.T) {
	n := newTree(t)
	n.scsi("sda", 0, "", "")
	n.partition("sda", "sda1", 1, 8)
	n.scsi("sdb", 1, "naa.twin", "T")
	n.scsi("sdc", 2, "naa.twin", "T")
	n.scsi("sdd", 3, "naa.bridge", "ONE")
	n.scsi("sde", 4, "naa.bridge", "TWO")
	n.scsi("sdf", 5, "naa.1", "SAME")
	n.scsi("sdg", 6, "naa.2", "SAME")
	n.layer("dm-0", "", "sdf")
	keys := map[string]bool{}
	for name, weak := range map[string]bool{"sda1": true, "sdb": true, "sdc": true, "sdd": true, "sde": true, "sdf": false, "sdg": false, "dm-0": true} {
		id := n.identity(name)
		want(t, name+" is weak", id.Weak(), weak)
		want(t, name+" keeps its diskseq", id.Disk.DiskSeq != 0, weak)
		want(t, name+"'s key is taken", keys[id.Disk.Key()], false)
		keys[id.Disk.Key()] = true
	}
	want(t, "twins match", n.identity("sdb").Matches(n.identity("sdc")), false)
	want(t, "twins, which may be two paths, overlap", n.identity("sdb").Overlaps(n.identity("sdc")), true)
	want(t, "disks behind two bridges overlap", n.identity("sdd").Overlaps(n.identity("sde")), false)

	n.layer("dm-1", "mpath-twin", "sdb", "sdc")
	want(t, "a path of a map is weak", n.identity("sdb").Weak(), false)
	want(t, "the kind of the map", n.volume("dm-1").Device.Kind, KindMultipath)
	want(t, "the number of its disks", len(n.identity("dm-1").Hardware()), 1)
}

func TestPresence(t *testing.T) {
	for name, c := range map[string]struct {
		volume string
		change func(n *tree)
		want   Presence
	}{
		"untouched":                {"sda1", func(*tree) {}, Present},
		"pulled":                   {"sda1", func(n *tree) { n.pull("sda") }, Absent},
		"back elsewhere":           {"sda", func(n *tree) { n.pull("sda"); n.scsi("sdz", 9, "naa.a", "A") }, Present},
		"swapped":                  {"sda", func(n *tree) { n.pull("sda"); n.scsi("sda", 0, "naa.b", "B") }, Absent},
		"lost its identifiers":     {"sda", func(n *tree) { n.pull("sda"); n.scsi("sda", 0, "", "") }, Doubtful},
		"dead, with no partitions": {"sda1", func(n *tree) { n.pull("sda"); n.scsi("sda", 0, "naa.a", "A", "size", "0") }, Present},
		"partitioned anew":         {"sda1", func(n *tree) { n.partition("sda", "sda1", 2, 8) }, Reshaped},
		"map taken down":           {"dm-0", func(n *tree) { n.pull("dm-0") }, Reshaped},
		"map gone with its disk":   {"dm-0", func(n *tree) { n.pull("dm-0"); n.pull("sda") }, Absent},
		"no /dev":                  {"sda", func(n *tree) { n.pull("sda"); must(n.t, os.RemoveAll(n.Dev)) }, Undecidable},
		"weak, pulled":             {"sdb", func(n *tree) { n.pull("sdb") }, Absent},
		"one of twins, moved":      {"sdc", func(n *tree) { n.pull("sdc"); n.pull("sdd"); n.scsi("sdc", 7, "naa.t", "T") }, Doubtful},
		"NVMe pulled":              {"nvme0n1", func(n *tree) { n.pull("nvme0n1") }, Absent},
		"NVMe with a dead controller": {"nvme0n1", func(n *tree) {
			n.pull("nvme0n1")
			n.write(n.Sys+"/class/nvme/nvme0", "serial", "N  \n", "state", "dead\n")
		}, Present},
		"NVMe that the driver let go": {"nvme0n1", func(n *tree) {
			n.pull("nvme0n1")
			must(n.t, os.RemoveAll(n.Sys+"/devices/"+nvmeAddress+"/nvme"))
			n.write(n.Sys+"/devices/"+nvmeAddress, "class", "0x010802\n")
		}, Present},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTree(t)
			n.scsi("sda", 0, "naa.a", "A")
			n.partition("sda", "sda1", 1, 8)
			n.layer("dm-0", "LVM-a", "sda1")
			n.scsi("sdb", 1, "", "")
			n.scsi("sdc", 2, "naa.t", "T")
			n.scsi("sdd", 3, "naa.t", "T")
			n.nvme("nvme0n1", "N")
			id := n.identity(c.volume)
			c.change(n)
			want(t, "presence", n.look().Find(id), c.want)
		})
	}
	inv := newTree(t).look()
	want(t, "a volume that was never identified", inv.Find(Identity{}), Undecidable)
	want(t, "a volume with no hardware", inv.Find(Identity{Filesystem: FilesystemID{Type: "zfs", Root: "/"}}), Doubtful)
}

func TestDeviceHolders(t *testing.T) {
	for name, c := range map[string]struct {
		use    func(n *tree)
		holder string
	}{
		"mount":              {func(n *tree) { n.mounts(`sda1 / /mnt/a\040b`) }, "sda1 is mounted at /mnt/a b (unmount it)"},
		"pod":                {func(n *tree) { n.mounts("sda1 / /k/pods/uid-1/volumes/local/pv") }, "mounted for pod uid-1"},
		"ext4, out of sight": {func(n *tree) { n.write(n.Sys, "fs/ext4/sda1/errors_count", "0") }, "mounted as ext4 on the node"},
		"btrfs member":       {func(n *tree) { n.write(n.Sys, "fs/btrfs/u/devices/sda1", "") }, "mounted as btrfs"},
		"swap":               {func(n *tree) { n.write(n.Proc, "swaps", "Filename Type\n/dev/sda1 partition 8 0 -2\n") }, "swapoff /dev/sda1"},
		"swap, from a pod":   {func(n *tree) { n.write(n.Proc, "swaps", "Filename Type\n/sda1 partition 8 0 -2\n") }, "swapoff /dev/sda1"},
		"md":                 {func(n *tree) { n.layer("md0", "1", "sda1") }, "mdadm --stop /dev/md0"},
		"dm":                 {func(n *tree) { n.layer("dm-0", "1", "sda1") }, "dmsetup remove /dev/dm-0"},
		"loop":               {func(n *tree) { n.device("loop0", "virtual/block", "loop/backing_file", "/dev/sda1\n") }, "losetup -d /dev/loop0"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTree(t)
			n.disk("sda")
			n.partition("sda", "sda1", 1, 8)
			n.partition("sda", "sda2", 9, 8)
			wantText(t, "before", holdersOf(n.volume("sda")), "")
			c.use(n)
			wantText(t, "the partition", holdersOf(n.volume("sda1")), c.holder)
			wantText(t, "its disk", holdersOf(n.volume("sda")), c.holder)
			wantText(t, "its neighbour", holdersOf(n.volume("sda2")), "")
		})
	}
}

func TestUserOfADiskHoldsItsPartitions(t *testing.T) {
	n := newTree(t)
	n.disk("sda")
	n.partition("sda", "sda1", 1, 8)
	n.layer("dm-0", "mpath-a", "sda")
	wantText(t, "holders", holdersOf(n.volume("sda1")), `sda is held by the device-mapper map "map-dm-0"`)
}

// hang makes a file's readers wait, until the returned function gives them text.
func hang(t *testing.T, path string) (answer func(text string)) {
	t.Helper()
	must(t, unix.Mkfifo(path, 0o600))
	return func(text string) { must(t, os.WriteFile(path, []byte(text), 0o600)) }
}

func TestHungVirtioDiskHarmsOnlyItself(t *testing.T) {
	n := newTree(t)
	n.device("vda", "pci0000:00/0000:00:04.0/virtio1/block", "serial", "sound")
	n.device("vdb", "pci0000:00/0000:00:05.0/virtio2/block")
	answer := hang(t, n.dirs["vdb"]+"/serial")
	look := func(name string) (*Inventory, Volume, error) {
		inv, err := n.Inventory()
		must(t, err)
		v, err := inv.volume(name, sighting{isDevice: true, device: inv.byName[name].Num})
		return inv, v, err
	}
	inv, sound, err := look("vda")
	must(t, err)
	want(t, "the sound disk's serial number", sound.Identity.Disk.Serial, "sound")
	lastIn := func(slot string) Identity { return Identity{Region: Region{Disk: DiskID{Serial: "late", Slot: slot}}} }
	want(t, "the disk that was in the silent one's slot", inv.Find(lastIn(inv.byName["vdb"].Disk.Slot)), Undecidable)
	want(t, "a disk that may have moved there", inv.Find(lastIn(strings.Replace(sound.Identity.Disk.Slot, "04.0", "09.0", 1))), Undecidable)
	want(t, "a disk of another kind", inv.Find(lastIn("pci0000:00/0000:00:09.0/nvme/nvme")), Absent)
	if _, _, err = look("vdb"); !errors.Is(err, ErrPending) {
		t.Errorf("the silent disk gave %v", err)
	}

	answer("late")
	for _, q := range n.memory.serials.asked {
		q.Wait()
	}
	// It would hang again if it were asked again.
	_, late, err := look("vdb")
	must(t, err)
	want(t, "the late serial number", late.Identity.Disk.Serial, "late")
}

func TestVirtioDiskDoesNotInheritASerialNumber(t *testing.T) {
	const slot = "pci0000:00/0000:00:05.0/virtio2/block"
	n := newTree(t)
	n.device("vdb", slot, "serial", "first")
	first := n.look().byName["vdb"]
	n.device("vda", "pci0000:00/0000:00:04.0/virtio1/block")
	hang(t, n.dirs["vda"]+"/serial")

	var inv *Inventory
	done := make(chan error)
	go func() {
		var err error
		inv, err = n.Inventory()
		done <- err
	}()
	// This returns once the inventory is waiting for vda.
	silent, err := os.OpenFile(n.dirs["vda"]+"/serial", os.O_WRONLY, 0)
	must(t, err)
	n.pull("vdb")
	n.device("vdb", slot, "serial", "second")
	_, err = silent.WriteString("slow")
	must(t, errors.Join(err, silent.Close(), <-done))

	if d := inv.byName["vdb"]; d != nil && d.Num != first.Num {
		if v, err := inv.DeviceVolume(d).identified(); !errors.Is(err, ErrPending) && v.Identity.Disk.Serial != "second" {
			t.Errorf("the second disk passes for %q (%v)", v.Identity.Disk.Serial, err)
		}
	}
	n.pull("vda")
	want(t, "the serial number at the next look", n.identity("vdb").Disk.Serial, "second")
}

func TestUnreadableNodeIsAnError(t *testing.T) {
	n := newTree(t)
	n.write(n.Proc, "self/mountinfo", "36 35 98:0 /\n")
	_, err := n.Inventory()
	wantText(t, "a damaged mount table", fmt.Sprint(err), "cannot understand this line")
	must(t, os.RemoveAll(n.Sys))
	_, err = n.Inventory()
	wantText(t, "no sysfs", fmt.Sprint(err), "mount the node's sysfs")
}

func FuzzMountLine(f *testing.F) {
	f.Add("/a b", "/mnt/\\040\t\n", "")
	f.Add("/ - ", "-", "-")
	escape := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace
	f.Fuzz(func(t *testing.T, root, point, source string) {
		parseMount(root) // for any text, it need only not panic
		root, point = "/"+root, "/"+point
		line := fmt.Sprintf("36 35 98:1 %s %s ro,noatime master:1 shared:2 - ext4 %s rw", escape(root), escape(point), escape(source))
		m, ok := parseMount(line)
		if !ok || m.ID != 36 || m.ParentID != 35 || m.Num != (DevNum{98, 1}) || m.Root != root || m.Point != point || m.Source != source || !m.ReadOnly() {
			t.Errorf("%q is read as %+v, %t", line, m, ok)
		}
	})
}

// A drive's firmware chooses all of these bytes.
func FuzzDiskIdentifiers(f *testing.F) {
	f.Add("naa.5000\n", "\x00\x80\x00\x02S1", ataInformation("model"))
	f.Add("../\x1b", "\x00\x80", ataInformation("../../etc")[:153])
	f.Fuzz(func(t *testing.T, wwid, serialPage, ataPage string) {
		n := newTree(t)
		n.scsi("sda", 0, "", "", "device/vendor", "ATA", "device/wwid", wwid, "device/vpd_pg80", serialPage, "device/vpd_pg89", ataPage)
		c := n.look().Candidates()[0]
		id, link := c.Device.Identity(), c.LinkName()
		if text := fmt.Sprint(id.Disk) + id.String(); Printable(text) != text || !id.Matches(n.identity("sda")) {
			t.Errorf("%#v is not printable, or does not match itself", id)
		}
		if strings.ContainsAny(link, "/ \\") || link[0] == '.' || len(link) > 100 || !linkSuffix.MatchString(link) {
			t.Errorf("the link is named %q", link)
		}
	})
}
