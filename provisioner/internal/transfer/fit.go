package transfer

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// ErrSectorsDiffer refuses a copy in which a partition table would be misread, or a
// filesystem made for smaller sectors would not mount.
var ErrSectorsDiffer = errors.New("the two devices have different logical sector sizes")

// Shape is what decides whether one volume can be copied to another.
type Shape struct {
	Mounted bool `json:"mounted,omitempty"`
	// Size is a device's or a filesystem's. Sector is a device's logical sector size, or 0 if unknown.
	Size   int64 `json:"size"`
	Sector int64 `json:"sector,omitempty"`
}

// ShapeOf asks only sysfs.
func ShapeOf(v discovery.Volume) Shape {
	if v.Identity.IsFilesystem() {
		return Shape{Mounted: true, Size: v.Size}
	}
	queue := v.Device.SysDir
	if v.Device.Kind == discovery.KindPartition {
		queue = v.Device.Below[0].SysDir
	}
	return Shape{Size: v.Size, Sector: kernel.Number(filepath.Join(queue, "queue"), "logical_block_size")}
}

// Fit says why spare should not take source's data: ErrKindsDiffer, ErrTooSmall or
// ErrSectorsDiffer. Whether files fit shows in the warm pass.
func Fit(source, spare Shape) error {
	sectorsKnown := source.Sector != 0 && spare.Sector != 0
	switch {
	case source.Mounted != spare.Mounted:
		return ErrKindsDiffer
	case source.Mounted:
		return nil
	case spare.Size < source.Size:
		return fmt.Errorf("%w: it has %d bytes, and the source %d", ErrTooSmall, spare.Size, source.Size)
	case sectorsKnown && source.Sector != spare.Sector:
		return fmt.Errorf("%w: the source's have %d bytes, and the spare's %d; cordon such spares, and copy again", ErrSectorsDiffer, source.Sector, spare.Sector)
	}
	return nil
}

func spaceInUse(fd int) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return 0, fmt.Errorf("cannot stat the source: %w", err)
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Frsize, nil
}
