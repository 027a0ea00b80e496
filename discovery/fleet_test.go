//go:build linux

package discovery

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// drive adds an NVMe drive in a slot. With no EUI it has the WWID that the kernel
// makes up. udev's links follow.
func (n *tree) drive(name string, slot int, model, serial, eui string) {
	wwid := fmt.Sprintf("nvme.1ae0-%x-%x-00000001", serial, model)
	if eui != "" {
		wwid = "eui." + eui
	}
	n.device(name, fmt.Sprintf("pci0000:00/0000:00:%02d.0/nvme/%s", slot, name[:5]), "nsid", "1", "device/model", model, "device/serial", serial, "eui", eui, "wwid", wwid)
	for _, link := range []string{wwid, model + "_" + serial, model + "_" + serial + "_1"} {
		_ = os.Remove(n.Dev + "/disk/by-id/nvme-" + link) // udev gives it to the last comer
		n.byID("nvme-"+link, name)
	}
}

func (n *tree) sata(wwid, page string) {
	n.scsi("sda", 0, wwid, "S3Z9", "device/vendor", "ATA", "device/model", "Samsung SSD 860 ", "device/vpd_pg89", page)
}

func (n *tree) gce(machine, model string) {
	n.write(n.Sys, "class/dmi/id/product_uuid", machine+"\n")
	n.drive("nvme0n1", 4, model, model, "")
}

// arrays assembles two mirrors under these names. uuids says who tells their UUIDs.
func (n *tree) arrays(first, second, uuids string) {
	for i, name := range []string{first, second} {
		a, b, uuid := fmt.Sprint("sda", i), fmt.Sprint("sdb", i), ""
		n.scsi(a, 2*i, "naa."+a, a)
		n.scsi(b, 2*i+1, "naa."+b, b)
		if uuids == "kernel" {
			uuid = fmt.Sprintf("0000000%d-1111-2222-3333-444455556666", i+1)
		}
		if n.layer(name, uuid, a, b); uuids == "udev" {
			n.byID(fmt.Sprintf("md-uuid-0000000%d:11112222:33334444:55556666", i+1), name)
		}
	}
}

func (n *tree) zvols(first, second string) {
	for name, dataset := range map[string]string{first: "one", second: "two"} {
		n.device(name, "virtual/block")
		n.symlink(n.Dev+"/zvol/tank/"+dataset, n.Dev+"/"+name)
	}
}

func (n *tree) bcaches(first, second string, uuids bool) {
	for i, name := range []string{first, second} {
		disk := fmt.Sprint("sda", i)
		n.scsi(disk, i, "naa."+disk, disk)
		n.device(name, "virtual/block")
		if n.symlink(n.dirs[name]+"/slaves/"+disk, n.dirs[disk]); uuids {
			n.write(n.dirs[name], "bcache/backing_dev_uuid", fmt.Sprint("uuid-", i+1))
		}
	}
}

func TestDisksAreKnownAcrossBoots(t *testing.T) {
	type boot func(n *tree)
	drives := func(first, second string) boot {
		return func(n *tree) { n.drive("nvme0n1", 3, "M", "A", first); n.drive("nvme1n1", 4, "M", "B", second) }
	}
	arrays := func(first, second, uuids string) boot { return func(n *tree) { n.arrays(first, second, uuids) } }
	gce := func(machine, model string) boot { return func(n *tree) { n.gce(machine, model) } }
	scsi := func(wwid, serial string) boot { return func(n *tree) { n.scsi("sda", 0, wwid, serial) } }
	onGCE := func(machine string, disks boot) boot {
		return func(n *tree) { n.write(n.Sys, "class/dmi/id/product_uuid", machine); disks(n) }
	}
	gceSCSI := func(n *tree) {
		n.scsi("sda", 0, "t10.Google  EphemeralDisk   local-ssd-0", "local-ssd-0", "device/model", "EphemeralDisk")
	}
	gceWithEUI := func(n *tree) { n.drive("nvme0n1", 4, "nvme_card0", "nvme_card0", "01") }
	drive := func(name string, slot int, model, serial string) boot {
		return func(n *tree) { n.drive(name, slot, model, serial, "") }
	}
	const ebs, instanceStore = "Amazon Elastic Block Store", "Amazon EC2 NVMe Instance Storage"
	// Azure's remote disks are the namespaces of one controller, with one serial number.
	azure := func(nguid string) boot {
		return func(n *tree) { n.nvme("nvme0n2", "SN: 00000", "nguid", nguid, "wwid", "eui."+nguid) }
	}
	for name, c := range map[string]struct {
		before, after boot
		// was is the volume's name before. is names the one device that matches it
		// afterwards, and mayBe the one that may be it.
		was, is, mayBe string
		presence       Presence
	}{
		"the kernel drops an EUI":   {drives("01", "02"), drives("", ""), "nvme0n1", "nvme0n1", "", Present},
		"the kernel shows an EUI":   {drives("", ""), drives("01", "02"), "nvme1n1", "nvme1n1", "", Present},
		"a shared EUI moves away":   {drives("01", ""), drives("", "01"), "nvme0n1", "nvme0n1", "", Present},
		"a shared EUI moves here":   {drives("01", ""), drives("", "01"), "nvme1n1", "nvme1n1", "", Present},
		"firmware changes an EUI":   {drives("01", "02"), drives("03", "04"), "nvme0n1", "", "nvme0n1", Doubtful},
		"only its EUI's twin stays": {drives("01", ""), func(n *tree) { n.drive("nvme0n1", 4, "M", "B", "01") }, "nvme0n1", "", "", Absent},
		"libata learns the WWN and the whole model": {
			func(n *tree) { n.sata("t10.ATA     Samsung SSD 860 EVO 1TB                 S3Z9", "") },
			func(n *tree) { n.sata("naa.5002538e", ataInformation("Samsung SSD 860 EVO 1TB")) }, "sda", "sda", "", Present,
		},
		"another kind of WWID":            {scsi("t10.LSI 1", "S"), scsi("naa.1", "S"), "sda", "", "sda", Doubtful},
		"another kind, and no serial":     {scsi("t10.LSI 1", ""), scsi("naa.1", ""), "sda", "", "sda", Doubtful},
		"another WWID, and no serial":     {scsi("naa.2", ""), scsi("naa.1", ""), "sda", "", "", Absent},
		"GCE reboots":                     {gce("vm-1", "nvme_card"), gce("VM-1", "nvme_card"), "nvme0n1", "nvme0n1", "", Present},
		"GCE makes a new machine":         {gce("vm-1", "nvme_card"), gce("vm-2", "nvme_card"), "nvme0n1", "", "", Absent},
		"and with a controller for each":  {gce("vm-1", "nvme_card0"), gce("vm-2", "nvme_card0"), "nvme0n1", "", "", Absent},
		"GCE, stored with no machine":     {gce("", "nvme_card"), gce("vm-1", "nvme_card"), "nvme0n1", "nvme0n1", "", Present},
		"GCE moves a persistent disk":     {gce("vm-1", "nvme_card-pd"), gce("vm-2", "nvme_card-pd"), "nvme0n1", "nvme0n1", "", Present},
		"a new GCE machine, on SCSI":      {onGCE("vm-1", gceSCSI), onGCE("vm-2", gceSCSI), "sda", "", "", Absent},
		"a new GCE machine, same EUI":     {onGCE("vm-1", gceWithEUI), onGCE("vm-2", gceWithEUI), "nvme0n1", "", "", Absent},
		"EBS is attached elsewhere":       {drive("nvme1n1", 27, ebs, "vol0a"), drive("nvme2n1", 28, ebs, "vol0a"), "nvme1n1", "nvme2n1", "", Present},
		"another EBS volume in its slot":  {drive("nvme1n1", 27, ebs, "vol0a"), drive("nvme1n1", 27, ebs, "vol0b"), "nvme1n1", "", "", Absent},
		"EC2 stops and starts":            {drive("nvme1n1", 31, instanceStore, "AWS1"), drive("nvme1n1", 31, instanceStore, "AWS2"), "nvme1n1", "", "", Absent},
		"Azure reboots":                   {azure("a1"), azure("a1"), "nvme0n2", "nvme0n2", "", Present},
		"another Azure disk at its LUN":   {azure("a1"), azure("a2"), "nvme0n2", "", "nvme0n2", Doubtful},
		"arrays swap names":               {arrays("md126", "md127", "udev"), arrays("md127", "md126", "udev"), "md126", "md127", "", Present},
		"and the kernel learns md/uuid":   {arrays("md126", "md127", "udev"), arrays("md127", "md126", "kernel"), "md126", "md127", "", Present},
		"arrays stored with no label":     {arrays("md126", "md127", ""), arrays("md126", "md127", "udev"), "md126", "md126", "", Present},
		"arrays with no label swap names": {arrays("md126", "md127", ""), arrays("md127", "md126", ""), "md126", "", "md127", Reshaped},
		"zvols swap names":                {func(n *tree) { n.zvols("zd0", "zd16") }, func(n *tree) { n.zvols("zd16", "zd0") }, "zd0", "zd16", "", Present},
		"bcache devices swap names": {
			func(n *tree) { n.bcaches("bcache0", "bcache1", true) }, func(n *tree) { n.bcaches("bcache1", "bcache0", true) }, "bcache0", "bcache1", "", Present,
		},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := newTree(t), newTree(t)
			c.before(before)
			after.write(after.Proc, "sys/kernel/random/boot_id", "boot-2")
			c.after(after)
			var stored Identity
			text, err := json.Marshal(before.identity(c.was))
			must(t, err)
			must(t, json.Unmarshal(text, &stored))
			var index Index[string]
			index.Set("stored", stored)
			inv := after.look()
			want(t, "presence", inv.Find(stored), c.presence)
			for _, d := range inv.Devices {
				id := d.Identity()
				want(t, d.Name+" matches", [2]bool{id.Matches(stored), stored.Matches(id)}, [2]bool{d.Name == c.is, d.Name == c.is})
				if d.Name == c.is && len(index.Overlapping(id)) != 1 {
					t.Errorf("the index does not lead from %s to the stored identity", d.Name)
				}
				if d.Name == c.mayBe && len(index.MayOverlap(id)) != 1 || c.mayBe == "" && id.MayOverlap(stored) {
					t.Errorf("%s may be it: %t", d.Name, id.MayOverlap(stored))
				}
			}
		})
	}
}

func TestDisksThatPassForEachOtherAreWeak(t *testing.T) {
	n := newTree(t)
	n.drive("nvme0n1", 3, "M", "SAME", "01")
	n.drive("nvme1n1", 4, "M", "SAME", "")
	n.drive("nvme2n1", 5, "nvme_card-pd", "nvme_card-pd", "")
	for _, name := range []string{"nvme0n1", "nvme1n1", "nvme2n1"} {
		want(t, name+" is weak", n.identity(name).Weak(), true)
	}
	want(t, "they match", n.identity("nvme0n1").Matches(n.identity("nvme1n1")), false)
}

func TestBcacheLeadsToItsDisks(t *testing.T) {
	n := newTree(t)
	n.bcaches("bcache0", "bcache1", false)
	v := n.volume("bcache0")
	want(t, "its disks", fmt.Sprint(len(v.Disks()), len(v.Identity.Hardware()), " ", v.Disks()[0].Name), "1 1 sda0")
	wantText(t, "the disk's holder", holdersOf(n.volume("sda0")), "member of bcache0")
	released := Identity{Region: Region{Disk: DiskID{Weak: true, Slot: "virtual/block/bcache0", Size: fixtureBytes}}}
	want(t, "an identity stored with no disks matches", released.Matches(v.Identity), true)
}

func TestSelectorsLinkThroughANameThatDoesNotMove(t *testing.T) {
	n, dir := newTree(t), t.TempDir()
	n.drive("nvme0n1", 3, "M", "A", "01")
	want(t, "the best name", n.candidate("nvme0n1").Names[0], "nvme-M_A_1")
	must(t, os.Remove(n.Dev+"/disk/by-id/nvme-M_A_1"))
	want(t, "under an older udev", n.candidate("nvme0n1").Names[0], "nvme-eui.01")
	must(t, n.candidate("nvme0n1").Link(dir))
	link := dir + "/" + n.candidate("nvme0n1").LinkName()

	n.drive("nvme1n1", 4, "M", "B", "")
	for _, wantChanged := range []bool{true, false} {
		changed, err := n.candidate("nvme0n1").Mend(link)
		must(t, err)
		want(t, "the link was changed", changed, wantChanged)
	}
	target, _ := os.Readlink(link)
	want(t, "its target, beside a drive that may share its EUI", target, n.Dev+"/disk/by-id/nvme-M_A")
	if changed, _ := n.candidate("nvme0n1").Mend(dir + "/by-hand"); changed {
		t.Error("an admin's link was changed")
	}

	old, fresh := newTree(t), newTree(t)
	old.gce("vm-1", "nvme_card")
	fresh.gce("vm-2", "nvme_card")
	if name := old.candidate("nvme0n1").LinkName(); name == fresh.candidate("nvme0n1").LinkName() {
		t.Errorf("a new machine's blank disk gets the path %s of the old one's PV", name)
	}
}

func TestVolumesThatCannotBeWipedSayWhy(t *testing.T) {
	n := newTree(t)
	n.disk("sound", "queue/zoned", "host-aware")
	n.disk("readonly", "ro", "1")
	n.disk("zoned", "queue/zoned", "host-managed")
	must(t, n.volume("sound").Unwritable())
	wantText(t, "read-only", fmt.Sprint(n.volume("readonly").Unwritable()), "--setrw")
	wantText(t, "zoned", fmt.Sprint(n.volume("zoned").Unwritable()), "zoned")
	wantText(t, "a selector", fmt.Sprint(n.candidate("zoned").Unfit), "zoned")
	wantText(t, "a mount", fmt.Sprint(Volume{Mount: &Mount{Options: []string{"ro", "rw"}}}.Unwritable()), "mounted read-only")
	must(t, Volume{Device: n.volume("zoned").Device, Mount: &Mount{Options: []string{"rw", "ro"}}}.Unwritable())
}

func TestDanglingLinkIsBlamedOnAPodsOwnDev(t *testing.T) {
	n, dir := newTree(t), t.TempDir()
	n.symlink(dir+"/inner", n.Dev+"/disk/by-id/wwn-1")
	n.symlink(dir+"/a", dir+"/inner")
	for kind, blame := range map[string]string{"tmpfs": "mount the hostPath", "devtmpfs": "leads to inner"} {
		n.write(n.Proc, "self/mountinfo", fmt.Sprintf("2 1 0:5 / %s rw - %s dev rw\n", n.Dev, kind))
		_, err := n.Volume(dir + "/a")
		wantText(t, "with "+kind, fmt.Sprint(err), blame)
	}
}

// Each of these lines makes the parser of procfs or of mount-utils refuse the whole table.
func TestOddMountHidesNoOther(t *testing.T) {
	n := newTree(t)
	want(t, "pods are seen", n.look().SeesPods(), false)
	n.write(n.Proc, "self/mountinfo", "2 1 0:5 / /a rw - tmpfs  rw\n3 1 0:6 / /b rw - tmpfs - rw\n"+
		"4 1 0:7 /"+strings.Repeat("deep/", 20000)+" /c rw - xfs x rw\n5 1 8:1 /var/lib/kubelet/pods /k/pods ro - ext4 /dev/sda1 rw\n")
	inv := n.look()
	want(t, "the mount after them", inv.MountHolding("/k/pods/x").ID, 5)
	want(t, "pods are seen", inv.SeesPods(), true)
}

// A name of udev's gives the UUID in the kernel's form, or none.
func FuzzArrayUUID(f *testing.F) {
	f.Add("00000001:11112222:33334444:55556666", "1.2")
	f.Add("00000001:11112222:33334444:55556666", "0.90")
	form := regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?$`)
	f.Fuzz(func(t *testing.T, words, metadata string) {
		if uuid := arrayUUID(words, metadata); !form.MatchString(uuid) {
			t.Errorf("%q is read as %q", words, uuid)
		}
	})
}
