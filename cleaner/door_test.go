package cleaner

import (
	"os"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func changeDoors(t *testing.T, root string, change func(*discovery.Opened) error) error {
	t.Helper()
	_, err := with(t, root, discovery.Peek, func(v *discovery.Opened) (Content, error) { return Content{}, change(v) })
	return err
}

func TestADoorIsLikeTheTopAndCountsAsNoData(t *testing.T) {
	root, _ := testdisk.Filesystem(t, "ext4", 32*mib, "")
	old, door := discovery.NewDoor(), discovery.NewDoor()
	shell(t, root, "chown 999:998 . && chmod 2770 . && setfacl -m u:7:rwx,d:u:7:rx . && mkdir "+string(old))
	must(t, changeDoors(t, root, func(v *discovery.Opened) error { return FitDoor(v, door, false) }))
	shell(t, root, `test ! -e `+string(old)+` && look() { stat -c %a:%u:%g $1; getfacl -cn $1; } && test "$(look .)" = "$(look `+string(door)+`)"`)
	if left := found(t, root, Sample); left != "" {
		t.Errorf("a volume with an empty door holds %s", left)
	}
	shell(t, root, "touch "+string(door)+"/table")
	if found(t, root, Sample) == "" {
		t.Error("a file behind the door is overlooked")
	}
}

func TestNoChangeOfDoorsRemovesData(t *testing.T) {
	root, _ := testdisk.Filesystem(t, "ext4", 32*mib, "")
	first, second := discovery.NewDoor(), discovery.NewDoor()
	shell(t, root, "mkdir -p "+string(first)+"/one "+string(second)+"/two")
	if changeDoors(t, root, func(v *discovery.Opened) error { return FitDoor(v, discovery.NewDoor(), false) }) == nil {
		t.Error("a new door was fitted over data")
	}
	if changeDoors(t, root, func(v *discovery.Opened) error { return HandOver(v, first, second) }) == nil {
		t.Error("a door took the place of one that holds data")
	}
	third := discovery.NewDoor()
	must(t, changeDoors(t, root, func(v *discovery.Opened) error { return HandOver(v, first, third) }))
	for _, path := range []string{string(third) + "/one", string(second) + "/two"} {
		_, err := os.Stat(root + "/" + path)
		must(t, err)
	}
}
