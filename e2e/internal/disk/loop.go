package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	loopControl = "/dev/loop-control"
	allUserIDs  = "4294967295" // Only the initial user namespace maps this many.
)

// Available returns nil if loop devices can be made here, or else why not.
func Available() error {
	// Root of a user namespace may be able to open the devices, but not to mount them.
	if ids, err := os.ReadFile("/proc/self/uid_map"); err == nil && !strings.Contains(string(ids), allUserIDs) {
		return errors.New("loop devices need root")
	}
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("loop devices need root: %w", err)
	}
	return control.Close()
}

// AttachedIn lists the loop devices whose backing file is below dir, a folder
// from sandbox.Dir. It goes by that folder's random name alone, because the
// kernel's path loses its start once the scratch space is unmounted.
func AttachedIn(dir string) []string {
	var devices []string
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.Contains(string(backing), "/"+filepath.Base(dir)) {
			devices = append(devices, "/dev/"+filepath.Base(filepath.Dir(filepath.Dir(file))))
		}
	}
	return devices
}
