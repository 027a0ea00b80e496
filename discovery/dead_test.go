//go:build linux

package discovery

import (
	"os"
	"testing"
)

func TestDeadDiskIsToldFromOneThatIsOnlyOutOfReach(t *testing.T) {
	const function = "/devices/" + nvmeAddress
	controllerIs := func(state string) func(*tree) {
		return func(n *tree) {
			n.pull("nvme0n1")
			n.write(n.Sys+"/class/nvme/nvme0", "serial", "N  \n", "state", state+"\n")
		}
	}
	letGo := func(n *tree) {
		n.pull("nvme0n1")
		must(n.t, os.RemoveAll(n.Sys+function+"/nvme"))
		n.write(n.Sys+function, "class", "0x010802\n")
	}
	sets := func(name string, attributes ...string) func(*tree) {
		return func(n *tree) { n.write(n.dirs[name], attributes...) }
	}
	for name, c := range map[string]struct {
		volume string
		change func(n *tree)
		want   string
	}{
		"untouched":                   {"sda1", func(*tree) {}, ""},
		"pulled":                      {"sda1", func(n *tree) { n.pull("sda") }, ""},
		"offline":                     {"sda1", sets("sda", "device/state", "offline\n"), "the kernel has set sda offline"},
		"blocked for a moment":        {"sda1", sets("sda", "device/state", "blocked\n"), ""},
		"without a size, below a map": {"dm-0", sets("sda", "size", "0"), "sda reports a size of zero"},
		"without its medium":          {"sda", sets("sda", "size", "0", "removable", "1"), ""},
		"without size or identifiers": {"sda", func(n *tree) { n.pull("sda"); n.scsi("sda", 0, "", "", "size", "0") }, "sda reports a size of zero"},
		"swapped for a dead one":      {"sda", func(n *tree) { n.pull("sda"); n.scsi("sda", 0, "naa.b", "B", "size", "0") }, ""},
		"one path of two offline":     {"dm-1", sets("sdc", "device/state", "offline\n"), ""},
		"NVMe, as in Linux 6.12":      {"nvme0n1", sets("nvme0n1", "size", "0", "device/state", "dead\n"), "the controller of nvme0n1 is dead"},
		"NVMe, as in Linux 6.1":       {"nvme0n1", letGo, "the NVMe driver has let go of its controller, as it does after a failed reset"},
		"NVMe without its namespace":  {"nvme0n1", controllerIs("dead"), "its controller nvme0 is dead"},
		"NVMe in a reset":             {"nvme0n1", controllerIs("resetting"), ""},
		"NVMe under another driver": {"nvme0n1", func(n *tree) {
			letGo(n)
			n.symlink(n.Sys+function+"/driver", n.Sys+"/bus/pci/drivers/vfio-pci")
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTree(t)
			n.scsi("sda", 0, "naa.a", "A")
			n.partition("sda", "sda1", 1, 8)
			n.layer("dm-0", "LVM-a", "sda1")
			n.scsi("sdc", 2, "naa.t", "T")
			n.scsi("sdd", 3, "naa.t", "T")
			n.layer("dm-1", "mpath-t", "sdc", "sdd")
			n.nvme("nvme0n1", "N")
			id := n.identity(c.volume)
			c.change(n)
			want(t, "how it died", n.look().Dead(id), c.want)
		})
	}
}
