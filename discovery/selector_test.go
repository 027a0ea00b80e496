//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

func (n *tree) candidate(name string) Candidate {
	all := n.look().Candidates()
	return all[slices.IndexFunc(all, func(c Candidate) bool { return c.Device.Name == name })]
}

func TestOnlyFreeWholeDisksAreFit(t *testing.T) {
	n := newTree(t)
	for _, name := range []string{"free", "system", "parted", "held", "mounted", "forged"} {
		n.disk(name)
	}
	n.disk("removable", "removable", "1")
	n.disk("readonly", "ro", "1")
	n.disk("empty", "size", "0")
	n.scsi("nameless", 0, "", "")
	n.scsi("sdx", 1, "naa.lun", "L")
	n.scsi("sdy", 2, "naa.lun", "L")
	n.partition("system", "system1", 1, 8)
	n.partition("parted", "parted1", 1, 8)
	n.layer("dm-0", "LVM-root", "system1")
	n.layer("dm-1", "LVM-a", "held")
	n.layer("dm-2", "mpath-lun", "sdx", "sdy")
	n.byID("dm-uuid-mpath-lun", "dm-2")
	must(t, os.Remove(n.Dev+"/disk/by-id/wwn-forged"))
	n.byID("lvm-pv-uuid-of-a-tenant", "forged")
	n.mounts("dm-0 /var/lib/kubelet/pods/p/etc-hosts /etc/hosts", "mounted / /mnt")
	for name, reason := range map[string]string{
		"free": "", "dm-2": "", "system": "system disk", "parted": "partitioned", "parted1": "not a whole disk", "dm-1": "not a whole disk",
		"held": "held by", "sdx": "held by", "mounted": "mounted at /mnt", "removable": "removable", "readonly": "read-only",
		"empty": "no medium", "nameless": "no identifier", "forged": "no name in /dev/disk/by-id",
	} {
		c := n.candidate(name)
		wantText(t, name, strings.Join(c.Unfit, "; "), reason)
		want(t, name+" can be linked", c.Link(t.TempDir()) == nil, reason == "")
	}
	wantText(t, "a map, by its disk", strings.Join(Selector{Model: []string{"Fixture"}, Transport: []Transport{TransportSCSI}}.Rejects(n.candidate("dm-2")), ""), "")
}

func TestEveryFieldOfASelectorMustAgree(t *testing.T) {
	n := newTree(t)
	n.nvme("nvme0n1", "S123", "wwid", "eui.1")
	n.byID("nvme-Fast_Flash_S123", "nvme0n1")
	n.byID("nvme-eui.1", "nvme0n1")
	c, globs := n.candidate("nvme0n1"), strings.Fields
	want(t, "the name to link through", c.Names[0], "nvme-eui.1")
	for _, row := range []struct {
		selector Selector
		reason   string
	}{
		{Selector{ByID: globs("ata-* nvme-Fast*")}, ""},
		{Selector{ByID: globs("/dev/disk/by-id/nvme-eui.?")}, ""},
		{Selector{ByID: globs("Fast*")}, "no by-id name matches"},
		{Selector{Model: globs("F*h"), Transport: []Transport{TransportSATA, TransportNVMe}, Rotational: new(false)}, ""},
		{Selector{Model: globs("Fast")}, "does not match"},
		{Selector{Model: globs("*"), Transport: []Transport{TransportSATA}}, "transport nvme"},
		{Selector{Rotational: new(true)}, "rotational is false"},
		{Selector{MinSize: fixtureBytes, MaxSize: fixtureBytes}, ""},
		{Selector{MinSize: fixtureBytes + 1}, "below minSize"},
		{Selector{MaxSize: fixtureBytes - 1}, "above maxSize"},
		{Selector{MinSize: 1, Exclude: globs("S12")}, ""},
		{Selector{MinSize: 1, Exclude: globs("S12?")}, "excluded"},
		{Selector{MinSize: 1, Exclude: globs("Fast/*")}, "excluded"},
		{Selector{MinSize: 1, Exclude: globs("nvme-eui.1")}, "excluded"},
	} {
		must(t, row.selector.Validate())
		wantText(t, fmt.Sprintf("%+v", row.selector), strings.Join(row.selector.Rejects(c), "; "), row.reason)
	}
}

func TestBadSelectorsNameTheFix(t *testing.T) {
	for fix, s := range map[string]Selector{
		`write byID: ["*"]`:      {Exclude: []string{"a"}},
		`"a[" is not a valid`:    {Model: []string{"a["}},
		`"a*b*[" is not a valid`: {MinSize: 1, Exclude: []string{"a*b*["}},
		"swap them":              {MinSize: 2, MaxSize: 1},
	} {
		wantText(t, "the error", fmt.Sprint(s.Validate()), fix)
	}
	var transport Transport
	wantText(t, "the error", fmt.Sprint(transport.UnmarshalText([]byte("ide"))), "use one of")
	must(t, transport.UnmarshalText([]byte("NVMe")))
	want(t, "the transport", transport, TransportNVMe)
}

func TestLinkBelongsToOneDisk(t *testing.T) {
	n, dir := newTree(t), t.TempDir()
	n.scsi("sda", 0, "naa.a", "A")
	link := dir + "/" + n.candidate("sda").LinkName()
	// A new name would give the disk of every existing PV a second entry.
	want(t, "the link", link, dir+"/Fixture-A-dw396957f8277e")
	leadsTo := func() string { target, _ := os.Readlink(link); return strings.TrimPrefix(target, n.Dev) }
	must(t, errors.Join(n.candidate("sda").Link(dir), n.candidate("sda").Link(dir), RemoveDeadLink(link)))
	want(t, "its target", leadsTo(), "/disk/by-id/wwn-sda")

	n.pull("sda")
	n.scsi("sdb", 0, "naa.b", "A")
	n.scsi("sdc", 5, "naa.a", "A")
	must(t, errors.Join(n.candidate("sdb").Link(dir), n.candidate("sdc").Link(dir)))
	want(t, "its target, with the disk under another name", leadsTo(), "/disk/by-id/wwn-sdc")

	n.pull("sdc")
	must(t, os.Symlink("/nowhere", dir+"/by-hand"))
	must(t, errors.Join(RemoveDeadLink(link), RemoveDeadLink(dir+"/by-hand")))
	want(t, "what is left", strings.Join(kernel.Children(dir), " "), n.candidate("sdb").LinkName()+" by-hand")
}

func TestBays(t *testing.T) {
	const slot, enclosure = "/bus/pci/slots/7", "/devices/ses/enclosure/6:0:9:0/Slot 04"
	for name, c := range map[string]struct {
		build      func(n *tree)
		bay, led   string
		lit, unlit string
	}{
		"plain": {build: func(n *tree) { n.scsi("sda", 3, "naa.a", "A") }, bay: "pci0000:00/0000:00:05.0/host/target:0:3/:0:3:0"},
		"enclosure": {func(n *tree) {
			n.disk("sda")
			n.symlink(n.dirs["sda"]+"/device/enclosure_device:Slot 04", n.Sys+enclosure)
		}, "enclosure 6:0:9:0, Slot 04", enclosure + "/locate", "1", "0"},
		"PCI": {build: func(n *tree) { n.nvme("nvme0n1", "N") }, bay: "PCI 0000:01:00.0"},
		"PCI slot": {func(n *tree) {
			n.nvme("nvme0n1", "N")
			n.write(n.Sys, slot+"/address", "0000:01:00\n", "bus/pci/slots/8/address", "0000:02:00\n")
		}, "PCI slot 7 (0000:01:00.0)", slot + "/attention", "1", "0"},
		"slot behind VMD": {func(n *tree) {
			n.device("nvme0n1", "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0/nvme/nvme0")
			n.write(n.Sys, slot+"/address", "10000:e1:00\n")
		}, "PCI slot 7 (10000:e1:00.0)", slot + "/attention", "7", "15"},
		"NPEM": {func(n *tree) { n.nvme("nvme0n1", "N") }, "PCI 0000:01:00.0", "/class/leds/0000:00:03.0:enclosure:locate/brightness", "1", "0"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTree(t)
			if c.build(n); c.led != "" {
				n.write(n.Sys, c.led, "")
			}
			bay := n.Bay(n.look().Devices[0])
			if want(t, "the bay", bay.Name, c.bay); c.led == "" {
				want(t, "the error", bay.Light(true), ErrNoLED)
				return
			}
			must(t, bay.Light(true))
			want(t, "the lit LED", kernel.Attribute(n.Sys, c.led), c.lit)
			must(t, bay.Light(false))
			want(t, "the unlit LED", kernel.Attribute(n.Sys, c.led), c.unlit)
		})
	}
}
