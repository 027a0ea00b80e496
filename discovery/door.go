package discovery

import (
	"crypto/rand"
	"fmt"
	"regexp"
)

// Door is the directory at the top of a mounted volume that one tenancy's PV names.
// It exists only on that volume, and only until its wipe, so the PV's path leads
// to its own data or nowhere. The empty Door stands for the top itself.
type Door string

// The chart's admission policy has this pattern too.
var doorName = regexp.MustCompile(`^diskwarden\.[0-9a-f]{16}$`)

// NewDoor gives a name that no tenancy has had.
func NewDoor() Door {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return Door(fmt.Sprintf("diskwarden.%x", random))
}

// IsDoor reports whether NewDoor could have given that name.
func IsDoor(name string) bool { return doorName.MatchString(name) }

// Top is what a mounted volume's top directory shows of its tenancy.
type Top struct {
	// Door is set if the directory has exactly one.
	Door Door
	// Loose says that it holds something beside that and lost+found. DoorEmpty is
	// looked for only then.
	Loose, DoorEmpty bool
	// Unclear says that it has several doors, or too much to list.
	Unclear bool
}

// Data is where the volume's data lies.
func (t Top) Data() Door {
	if t.Loose && t.DoorEmpty {
		return ""
	}
	return t.Door
}
