package diskrecord

import (
	"fmt"

	"github.com/diskwarden/diskwarden/cleaner/methodlist"
)

// Outcome is what became of the data.
type Outcome string

// The outcomes.
const (
	// Wiped is about the physical disks: verified wipes have sanitized all of each.
	Wiped Outcome = "Wiped"
	// VolumeWiped had its data wiped, but that did not sanitize the whole of its disks.
	VolumeWiped Outcome = "VolumeWiped"
	// Unwiped left with its data, or may have.
	Unwiped Outcome = "Unwiped"
	// Unused was found clean, and is not known to have held data.
	Unused Outcome = "Unused"
)

// Outcomes lists every outcome.
func Outcomes() []Outcome { return []Outcome{Wiped, VolumeWiped, Unwiped, Unused} }

// Contents is what is known of a volume as it leaves. The agent fills it from the
// ledger, and the controller from the PV.
type Contents struct {
	// Clean says that a claim could have been given the volume.
	Clean bool
	// Residue says that old data may be read from its disks all the same.
	Residue bool
	// HeldData says that it was ever in use.
	HeldData bool
	// Wipe is the one that left it clean, if that is on record.
	Wipe Wipe
}

// Outcome is the only source of a record's outcome.
func (c Contents) Outcome() Outcome {
	switch {
	case !c.Clean, c.Residue:
		return Unwiped
	case c.Wipe.Sanitized() && c.Wipe.WholeDisk:
		return Wiped
	case c.HeldData:
		return VolumeWiped
	default:
		return Unused
	}
}

// Sanitized reports whether the wipe is enough for a disk that leaves the building. It
// wrote every block of a device, had the drive purge itself, or destroyed the only key.
func (w Wipe) Sanitized() bool {
	last := methodlist.Last(w.Method)
	switch {
	case w.Remains != "":
		return false
	case w.Level == "Purge", w.Level == "KeyDestroyed":
		return true
	default:
		written := last == "Write" || last == "Overwrite"
		return w.Level == "Clear" && w.Verify != "None" && written
	}
}

// Uncertified says why the record has earned no certificate of erasure, or gives "". It
// does not take the outcome on trust, as earlier releases wrote Wiped for any wipe.
func (s Spec) Uncertified() string {
	var diskBytes int64
	for _, disk := range s.Disks {
		diskBytes += disk.SizeBytes
	}
	switch w := s.Wipe; {
	case s.Outcome != Wiped:
		return "its outcome is " + string(s.Outcome)
	case w.Remains != "":
		return "its wipe may have left copies: " + w.Remains
	case !w.Sanitized():
		return fmt.Sprintf("its wipe (%s, level %s) is not known to have written or purged the disk", w.Method, w.Level)
	case w.WholeDisk:
		return ""
	case diskBytes == 0 || max(w.BytesVerified, s.Volume.CapacityBytes) < diskBytes:
		return "its wipe is not known to have covered the whole disk"
	default:
		return ""
	}
}
