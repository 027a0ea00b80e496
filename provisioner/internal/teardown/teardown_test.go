package teardown

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// sysfs is a node with the disk sda under an array, and that under two maps. It is its own Driver.
type sysfs struct {
	t     *testing.T
	root  string
	count int
	// open names a layer that is seen to be open, and busy counts the removals that fail.
	open    string
	busy    int
	refusal string
	removed []string
	after   func()
}

func (s *sysfs) write(path, text string) {
	path = filepath.Join(s.root, path)
	testdisk.Must(s.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

func (s *sysfs) add(name string, members ...string) {
	s.count++
	for file, text := range map[string]string{"dev": fmt.Sprint("250:", s.count), "size": "8", "wwid": "naa." + name, "dm/name": name, "dm/uuid": name} {
		s.write("sys/block/"+name+"/"+file, text)
	}
	for _, member := range members {
		s.write("sys/block/"+name+"/slaves/"+member, "")
	}
}

func (s *sysfs) Idle(layer *discovery.BlockDevice) error {
	if layer.Name == s.open {
		return errors.New("it is open")
	}
	return nil
}

func (s *sysfs) Remove(layer *discovery.BlockDevice) error {
	if s.busy--; s.busy >= 0 {
		return errors.New("it is busy")
	}
	s.removed = append(s.removed, layer.Name)
	defer s.after()
	return os.RemoveAll(layer.SysDir)
}

func TestClearRemovesOnlyWhatIsStillIdleAndPermitted(t *testing.T) {
	for name, c := range map[string]struct {
		// since happens after the inventory that found the device.
		since         func(s *sysfs, cancel func())
		removed, says string
	}{
		"nothing":                      {func(*sysfs, func()) {}, "dm-0 dm-1 md0", ""},
		"udev probes a layer":          {func(s *sysfs, _ func()) { s.busy = 3 }, "dm-0 dm-1 md0", ""},
		"a layer stays busy":           {func(s *sysfs, _ func()) { s.busy = 99 }, "", "it is busy"},
		"a lower layer is open":        {func(s *sysfs, _ func()) { s.open = "md0" }, "", "it is open"},
		"a layer is mounted":           {func(s *sysfs, _ func()) { s.write("sys/fs/ext4/dm-1/errors_count", "0") }, "", "dm-1 is mounted"},
		"the permit is refused":        {func(s *sysfs, _ func()) { s.refusal = "it is Bound" }, "", "it is Bound"},
		"the permit is ended":          {func(s *sysfs, _ func()) { s.after = func() { s.refusal = "it is Bound" } }, "dm-0", "it is Bound"},
		"the wipe is stopped":          {func(s *sysfs, cancel func()) { s.after = cancel }, "dm-0", "canceled"},
		"a member has left":            {func(s *sysfs, _ func()) { s.write("sys/block/md0/slaves/sdz", "") }, "", "also lies on sdz"},
		"another disk is in its place": {func(s *sysfs, _ func()) { s.write("sys/block/sda/wwid", "naa.other") }, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sysfs{t: t, root: t.TempDir(), after: func() {}}
			s.write("proc/self/mountinfo", "")
			s.add("sda")
			s.add("sdb")
			s.add("md0", "sda")
			s.add("dm-0", "md0")
			s.add("dm-1", "md0")
			s.add("dm-2", "sdb")
			host := discovery.Host{Sys: s.root + "/sys", Proc: s.root + "/proc", Dev: s.root + "/dev"}
			inventory, err := host.Inventory()
			testdisk.Must(t, err)
			sda := inventory.Devices[len(inventory.Devices)-2]
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			c.since(s, cancel)
			removed, err := Node{Host: host, Driver: s}.Clear(ctx, sda, func(*discovery.BlockDevice) string { return s.refusal })
			if got := strings.Join(s.removed, " "); got != c.removed || len(removed) != len(s.removed) {
				t.Errorf("%q are removed, and it tells of %q; want %q", got, removed, c.removed)
			}
			if stands := c.says != "" && ctx.Err() == nil; (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) || errors.Is(err, ErrLeftStanding) != stands {
				t.Errorf("it gives %v, want %q", err, c.says)
			}
		})
	}
}
