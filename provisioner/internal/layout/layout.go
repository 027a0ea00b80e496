// Package layout describes what the agent builds from blank disks: a stripe,
// partitions and encryption, in that order. It holds names, sizes and states
// only, and builds on any system. Package prepare does the work.
package layout

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
)

const (
	// Alignment is where partitions begin and end, and the size of a LUKS header.
	Alignment = 1 << 20
	// MaxPartitions is what a standard GPT has room for.
	MaxPartitions = 128
	// smallestVolume leaves room for a header and a small filesystem.
	smallestVolume = 4 * Alignment
)

// Shape says which of the three layers a layout has. The zero Shape has none.
type Shape struct {
	Stripe     bool `json:"stripe,omitempty"`
	Partitions int  `json:"partitions,omitempty"`
	Encrypt    bool `json:"encrypt,omitempty"`
}

// IsZero reports whether the shape leaves a disk as it is.
func (s Shape) IsZero() bool { return s == Shape{} }

// Count is the number of volumes that the shape gives.
func (s Shape) Count() int { return max(s.Partitions, 1) }

// String is the shape as a class would ask for it.
func (s Shape) String() string {
	var parts []string
	if s.Stripe {
		parts = append(parts, "stripe: true")
	}
	if s.Partitions > 0 {
		parts = append(parts, fmt.Sprintf("partitions: %d", s.Partitions))
	}
	if s.Encrypt {
		parts = append(parts, "encrypt: true")
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

// Describe says what the shape makes of so many disks.
func (s Shape) Describe(disks int) string {
	volumes := "one volume"
	if s.Partitions > 0 {
		volumes = fmt.Sprintf("%d equal partitions", s.Partitions)
	}
	if s.Encrypt {
		volumes += " under encryption"
	}
	if s.Stripe {
		return fmt.Sprintf("%s on a stripe of %d disks", volumes, disks)
	}
	return volumes
}

// PartitionSize is that of each partition of a device. It leaves the device's
// first and last MiB to the two copies of the table.
func (s Shape) PartitionSize(device int64) int64 {
	return (device/Alignment - 2) / int64(s.Count()) * Alignment
}

// Fits says why the shape cannot be made in so many bytes, if it cannot.
func (s Shape) Fits(bytes int64) error {
	if s.PartitionSize(bytes) < smallestVolume {
		return fmt.Errorf("%d bytes are too few for %s; use larger disks or fewer partitions", bytes, s)
	}
	return nil
}

// PriorContents is what a layout's disks held when it was begun.
type PriorContents string

// What they may have held, from the best to the worst.
const (
	// Zeros: each disk was clean.
	Zeros PriorContents = "Zeros"
	// Noise: they held zeros, the labels of an earlier layout, and data whose key was destroyed.
	Noise PriorContents = "Noise"
	// Residue: a wipe that leaves data behind had freed at least one of them.
	Residue PriorContents = "Residue"
)

// Layout is one stripe, or one disk, with all that is built on it. Its JSON form
// is stored in the state directory and on each of its PVs.
type Layout struct {
	// ID is also the UUID of its array and of its partition table.
	ID    uuid.UUID `json:"id"`
	Class string    `json:"class"`
	// Dir is the hostDir in which its volumes are linked.
	Dir string `json:"dir"`
	Shape
	Members       []discovery.Identity `json:"members"`
	PriorContents PriorContents        `json:"ground"`
	// Pristine says that its disks held no data in the clear, or were sanitized since. A
	// lesser wipe may only have unmapped such data.
	Pristine bool `json:"pristine,omitempty"`
	// PartitionBytes is the size of each partition, once the table is written.
	PartitionBytes int64 `json:"partitionBytes,omitempty"`
}

// Validate refuses a layout that this program cannot have written.
func (l Layout) Validate() error {
	switch {
	case l.ID == uuid.Nil || l.IsZero() || l.Dir == "":
		return errors.New("it lacks its ID, its shape or its directory")
	case l.Partitions < 0 || l.Partitions > MaxPartitions || l.PartitionBytes < 0:
		return errors.New("its partitions cannot exist")
	case len(l.Members) == 0, len(l.Members) > 1 && !l.Stripe, slices.ContainsFunc(l.Members, discovery.Identity.IsZero):
		return errors.New("its disks do not fit its shape")
	case !slices.Contains([]PriorContents{Zeros, Noise, Residue}, l.PriorContents):
		return errors.New("it does not say what its disks held before")
	default:
		return nil
	}
}

// Overlaps reports whether the volume shares bytes with one of the layout's disks.
func (l Layout) Overlaps(id discovery.Identity) bool {
	return slices.ContainsFunc(l.Members, id.Overlaps)
}

// Volumes lists the layout's volumes in order.
func (l Layout) Volumes() []Volume {
	volumes := make([]Volume, l.Count())
	for i := range volumes {
		volumes[i] = Volume{l.ID, i + 1}
	}
	return volumes
}

// Extent is where a volume's partition lies.
func (l Layout) Extent(v Volume) discovery.Extent {
	return discovery.Extent{Start: Alignment + int64(v.Number-1)*l.PartitionBytes, Size: l.PartitionBytes}
}

// Volume is one of a layout's volumes. The zero Volume is none.
type Volume struct {
	Layout uuid.UUID `json:"layout"`
	// Number counts from 1.
	Number int `json:"number"`
}

// IsZero reports whether the volume belongs to no layout.
func (v Volume) IsZero() bool { return v == Volume{} }

// Name is that of the volume's link, its mapping and its key.
func (v Volume) Name() string { return fmt.Sprintf("prepared-%x-%d", v.Layout[10:], v.Number) }

// UUID is that of the volume's LUKS header. It is the same under every key, so
// the volume keeps its identity from one tenant to the next.
func (v Volume) UUID() uuid.UUID { return uuid.NewSHA1(v.Layout, []byte(v.Name())) }

var volumeName = regexp.MustCompile(`^prepared-[0-9a-f]{12}-[0-9]+$`)

// NamesVolume reports whether Volume.Name could have given the name.
func NamesVolume(name string) bool { return volumeName.MatchString(name) }
