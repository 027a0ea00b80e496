package blockdev

import (
	"maps"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// TenantFilesystems finds what kubelet or a tenant has mounted from a device, or from
// the partitions, maps and arrays that a tenant has made of it. It reads them anew,
// since a name from the last scan may belong to another volume by now.
func (sys Sysfs) TenantFilesystems(d *discovery.BlockDevice) (found []Filesystem) {
	devices := tenantStack{}
	devices.add(d.Name, d.SysDir, nil)
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		fs, mounted := sys.filesystemOn(name)
		if !mounted || slices.ContainsFunc(found, func(o Filesystem) bool { return o.Mount == fs.Mount }) {
			continue
		}
		fs.Shared = slices.ContainsFunc(fs.Devices, devices.reachesOut)
		if name != d.Name {
			fs.Above = name
		}
		found = append(found, fs)
	}
	return found
}

// tenantStack maps a volume's device, and each one above it, to what that is built on.
// The volume's own is built on nothing.
type tenantStack map[string][]string

func (s tenantStack) add(name, dir string, below []string) {
	if _, known := s[name]; known {
		return
	}
	s[name] = below
	for _, child := range kernel.Children(dir) {
		if strings.HasPrefix(child, name) {
			s.add(child, dir+"/"+child, []string{name})
		}
	}
	for _, holder := range kernel.Children(dir, "holders") {
		above := dir + "/holders/" + holder
		s.add(holder, above, kernel.Children(above, "slaves"))
	}
}

func (s tenantStack) reachesOut(name string) bool {
	below, known := s[name]
	return !known || slices.ContainsFunc(below, s.reachesOut)
}
