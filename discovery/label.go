//go:build linux

package discovery

import (
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// labelLayers gives a Label to the layers that would otherwise be known only by
// a kernel name, which goes to whichever is assembled first.
func (h Host) labelLayers(devices []*BlockDevice) {
	arrays := sync.OnceValue(func() map[string]string { return linksBelow(h.Dev+"/disk/by-id", "md-uuid-") })
	zvols := sync.OnceValue(func() map[string]string { return linksBelow(h.Dev+"/zvol", "") })
	for _, d := range devices {
		var kind, name string
		switch {
		case d.Kind == KindRAID && d.Disk.MDUUID == "":
			kind, name = "md:", arrayUUID(arrays()[d.Name], kernel.Attribute(d.SysDir, "md/metadata_version"))
		case d.Kind == KindCache:
			kind, name = "bcache:", meaningful(kernel.Attribute(d.SysDir, "bcache/backing_dev_uuid"))
		case d.Kind == KindDisk && strings.HasPrefix(d.Name, "zd"):
			kind, name = "zvol:", Printable(zvols()[d.Name])
		}
		if name != "" {
			d.Disk.Label = kind + name
		}
	}
}

// linksBelow gives, by kernel name, what follows prefix in the path of udev's
// link to that device.
func linksBelow(dir, prefix string) map[string]string {
	links := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // what cannot be read has no links
		if rest, ok := strings.CutPrefix(path, dir+"/"+prefix); ok {
			if target, err := os.Readlink(path); err == nil {
				links[filepath.Base(target)] = rest
			}
		}
		return nil
	})
	return links
}

// arrayUUID turns mdadm's four words into the form of md/uuid, so that an array
// still matches under a kernel that has that file.
func arrayUUID(words, metadata string) string {
	uuid, err := hex.DecodeString(strings.ReplaceAll(words, ":", ""))
	if err != nil || len(uuid) != 16 {
		return ""
	}
	if metadata == "0.90" { // it stores each word in the host's byte order
		for word := range slices.Chunk(uuid, 4) {
			slices.Reverse(word)
		}
	}
	return formatUUID(uuid)
}

// gceLocalSSD matches the model and serial number of a local SSD of Google
// Compute Engine, on NVMe or SCSI.
var gceLocalSSD = regexp.MustCompile(`^(nvme_card\d*/nvme_card\d*|EphemeralDisk/local-ssd-\d+)$`)

// instanceStoreModels are those of Amazon EC2 and of Azure.
var instanceStoreModels = []string{"Amazon EC2 NVMe Instance Storage", "Microsoft NVMe Direct Disk", "Microsoft NVMe Direct Disk v2"}

func isInstanceStore(id DiskID) bool {
	return slices.Contains(instanceStoreModels, id.Model) || gceLocalSSD.MatchString(id.Model+"/"+id.Serial)
}

// scopeCloudDisks deals with disks that have the same identifiers in every virtual
// machine. A local disk ends with its machine, so the machine's UUID becomes part of
// its identity. A persistent disk moves between machines, so its identity is weak.
func (h Host) scopeCloudDisks(devices []*BlockDevice) {
	machine := sync.OnceValue(func() string {
		return meaningful(strings.ToLower(kernel.Attribute(h.Sys, "class/dmi/id/product_uuid")))
	})
	for _, d := range devices {
		switch id := &d.Disk; {
		case gceLocalSSD.MatchString(id.Model + "/" + id.Serial):
			id.Machine = machine()
		case id.Serial == "nvme_card-pd" && !id.namespaceIsNamed():
			id.Weak = true
		}
	}
}

// namespaceIsNamed holds where an NVMe namespace has an identifier apart from its controller's.
func (d DiskID) namespaceIsNamed() bool {
	return d.NGUID != "" || d.EUI != "" || scheme(d.WWID) == "uuid"
}
