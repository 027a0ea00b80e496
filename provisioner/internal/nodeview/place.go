package nodeview

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
)

// Place is one entry of a discovery directory.
type Place struct {
	discovery.Entry
	// Seen is where this process sees it.
	Seen string
	// Class is the class that would publish it; nil if none admits it.
	Class *config.Class
	// Refusal is why Class cannot, if it cannot.
	Refusal  error
	Prepared Prepared
	// WholeDisk marks the place of a retired disk that no directory has an entry for.
	WholeDisk bool
}

// Usable reports whether there is a volume at the place.
func (p Place) Usable() bool { return p.Name != "" && p.Err == nil }

// Publishable reports whether a class takes the place, and can use it.
func (p Place) Publishable() bool { return p.Class != nil && p.Refusal == nil }

// Holds reports whether the volume at the place is this very one.
func (p Place) Holds(id discovery.Identity) bool { return p.Usable() && p.Volume.Identity.Matches(id) }

func refusal(class *config.Class, e discovery.Entry) error {
	switch {
	case e.Err != nil:
		return e.Err
	case discovery.Printable(e.Name) != e.Name:
		return errors.New("its name holds a control character or is not UTF-8; rename it")
	case discovery.IsDoor(e.Name):
		return errors.New("its name is of the form that the agent gives to a tenant's directory; rename it")
	case isKernelName(class, e):
		return fmt.Errorf("another disk may have this name after a reboot; remove the class's hostDir, and select the disk with devices: [{%s}], or link it through /dev/disk/by-id", selectorFor(e.Volume))
	case e.Volume.Mount != nil && class.VolumeMode == corev1.PersistentVolumeBlock:
		return fmt.Errorf("%s is a mounted directory, but class %s has volumeMode Block; link the device instead", e.Volume.Path, class.Name)
	case e.Volume.Size == 0:
		return fmt.Errorf("%s reports a size of zero; mount a real filesystem there", e.Volume.Path)
	case e.Volume.Mount != nil && e.Volume.Mount.Type == "devtmpfs":
		return fmt.Errorf("%s is a directory of /dev, which lives in memory; link the device instead", e.Volume.Path)
	default:
		return nil
	}
}

// isKernelName holds for an entry that goes by a device's number or kernel name, and is
// no link of the admin's that could be pointed at a better one.
func isKernelName(class *config.Class, e discovery.Entry) bool {
	d, isLink := e.Volume.Device, e.Link != discovery.Link{}
	switch {
	case d == nil || e.Volume.Mount != nil:
		return false
	case inDev(Path(filepath.Join(class.HostDir, e.Name))):
		return e.Name == d.Name || e.Name == d.Num.String() || filepath.Base(class.HostDir) == "by-diskseq"
	default:
		return !isLink
	}
}

// selectorFor words a selector that picks the volume's disk and its like.
func selectorFor(v discovery.Volume) string {
	disks := v.Disks()
	if len(disks) > 0 && disks[0].Disk.Model != "" {
		return fmt.Sprintf("model: [%q]", disks[0].Disk.Model)
	}
	return `byID: ["NAME"]`
}

// Same reports whether two scans show the same at a place.
func (p Place) Same(o Place) bool {
	return p.sameEntry(o) && sameVolume(p.Volume, o.Volume) && p.Prepared.same(o.Prepared)
}

func (p Place) sameEntry(o Place) bool {
	sameLink := p.Name == o.Name && p.Link == o.Link
	return sameLink && (p.Class == nil) == (o.Class == nil) && errorText(p.Err) == errorText(o.Err)
}

func sameVolume(a, b discovery.Volume) bool {
	sameBytes := a.Identity.Equal(b.Identity) && a.Size == b.Size && slices.EqualFunc(a.Stack, b.Stack, sameDevice)
	return sameBytes && slices.Equal(a.Holders, b.Holders) && sameMount(a.Mount, b.Mount)
}

func sameDevice(a, b *discovery.BlockDevice) bool {
	sameNode := a.Name == b.Name && a.Num == b.Num
	return sameNode && a.Region == b.Region && a.ReadOnly == b.ReadOnly
}

func sameMount(a, b *discovery.Mount) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ID == b.ID && slices.Equal(a.Options, b.Options)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// LastingName is what a link through a kernel name is pointed at, or "". The links in /dev are udev's.
func (v *View) LastingName(path Path) string {
	volume := v.Places[path].Volume
	if volume.ByKernelName && !inDev(path) {
		return v.Hardware.LastingName(volume.Device)
	}
	return ""
}

func inDev(path Path) bool { return strings.HasPrefix(filepath.Clean(string(path)), "/dev/") }
