//go:build linux

package discovery

import (
	"fmt"
	"testing"
)

func TestAnOverlayIsListedFromTheTopWithAllThatItRestsOn(t *testing.T) {
	n := newTree(t)
	n.disk("sda")
	n.disk("sdb")
	n.disk("sdc")
	n.partition("sda", "sda1", 1, 4)
	n.layer("dm-0", "crypt", "sdb")
	n.layer("md0", "array", "sda1", "dm-0")
	n.layer("dm-1", "data", "md0")
	n.layer("dm-2", "meta", "sdc")
	n.layer("dm-3", "pool", "dm-1", "dm-2", "md0")
	v := n.volume("sda")
	overlay := v.Device.Overlay()
	want(t, "names", overlay.String(), `the map "map-dm-3", the map "map-dm-1" and the array md0`)
	want(t, "commands", overlay.Commands(), "dmsetup remove /dev/dm-3 && dmsetup remove /dev/dm-1 && mdadm --stop /dev/md0")
	var feet []string
	for _, foot := range overlay.Footing(func(d *BlockDevice) bool { return d.Name == "sda" || d.Name == "dm-0" }) {
		feet = append(feet, foot.Name)
	}
	want(t, "feet", fmt.Sprint(feet), "[dm-0 sda sdc]")
	want(t, "users", len(Users(v.Holders)), 0)
}

func TestWhatIsNotALayerOfTheOverlayIsAUser(t *testing.T) {
	for user, build := range map[string]func(*tree){
		"dm-0 is mounted": func(n *tree) { n.layer("dm-0", "LVM-a", "sda1"); n.mounts("dm-0 / /srv") },
		"sda1 is held":    func(n *tree) { n.layer("dm-0", "mpath-a", "sda1") },
		"sda is held":     func(n *tree) { n.layer("dm-0", "LVM-a", "sda") },
	} {
		n := newTree(t)
		n.disk("sda")
		n.partition("sda", "sda1", 1, 4)
		build(n)
		wantText(t, "the users", holdersOf(Volume{Holders: Users(n.volume("sda1").Holders)}), user)
	}
}

func TestAPodsLoopDeviceIsStuckOnceKubeletHasTriedToDetachIt(t *testing.T) {
	for _, c := range []struct {
		autoclear string
		overlaid  bool
		want      HolderKind
	}{{"0", true, User}, {"1", false, User}, {"1", true, StuckLoop}} {
		n := newTree(t)
		n.device("loop0", "virtual/block", "loop/backing_file", "/plugins/kubernetes.io~local-volume/volumeDevices/pv/uid", "loop/autoclear", c.autoclear)
		if c.overlaid {
			n.layer("dm-0", "LVM-a", "loop0")
		}
		if got := loopHolder("sda is mapped", n.volume("loop0").Device); got.Kind != c.want {
			t.Errorf("%+v gives %+v", c, got)
		}
	}
}
